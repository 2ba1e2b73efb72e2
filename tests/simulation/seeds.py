"""Running one seed, and counting what happened in it."""

from collections import Counter
from typing import NamedTuple

from nodetide.model.node import Node
from nodetide.model.request import Request
from tests.simulation.cloud import SimCloud
from tests.simulation.kernel import Violation
from tests.simulation.named_cloud import NamedCloud
from tests.simulation.scenario import Scenario

CLOUDS = {"tokens": SimCloud, "names": NamedCloud}


class Outcome(NamedTuple):
    seed: int
    violation: str | None
    faults: Counter
    reasons: Counter
    work: Counter
    trace: list | None


def simulate(seed, rates=None, tracing=False, sabotage=lambda world: None, cloud="tokens"):
    with Scenario(seed, rates, tracing, CLOUDS[cloud]) as world:
        sabotage(world)
        try:
            world.play()
            violation = None
        except Violation as error:
            violation = str(error)
        except Exception as error:
            violation = f"bug: {error!r}"
            if tracing:
                raise
        world.repair_records()
        entries = world.final_history()
        nodes = [entry for entry in entries if isinstance(entry, Node)]
        requests = [entry for entry in entries if isinstance(entry, Request)]
        work = {
            "seeds with no fault": world.calm,
            "machines launched": sum(machine.ours for machine in world.cloud.machines.values()),
            "machines restarted": sum(max(0, node.generation) for node in nodes),
            "machines adopted": sum(node.transitions[0].why == "adopted" for node in nodes),
            "requests": len(requests),
            "applications": sum(request.application is not None for request in requests),
            "applications queued again": sum(bool(r.execution and r.execution.requeued) for r in requests),
        }
        work |= world.oracle.tally
        reasons = Counter(node.reason.value for node in nodes if node.reason)
        return Outcome(seed, violation, world.faults.struck, reasons, Counter(work), world.kernel.trace)
