"""Times the work on one large stack, in a process of its own. Prints JSON."""

import gc
import json
import runpy
import sys

from nodetide import plugins
from nodetide.model.ending import EndReason
from nodetide.model.machine import MachineState
from nodetide.model.node import Node, NodeState, Proposal
from nodetide.model.record import changed, decode
from nodetide.providers import aws
from nodetide.rules.ending.reasons import intent
from nodetide.workflows import catalog, terminate
from nodetide.workflows.nodes import NodeWriter
from tests.benchmarks.floor import ROOT
from tests.benchmarks.passes import HEADLINE
from tests.benchmarks.passes.table import Stack
from tests.benchmarks.rows import cpu_time, in_turns, peak_megabytes
from tests.simulation.host import TICK


def load_function():
    """What the function holds before it does any work: its imports, and its SDK clients."""
    runpy.run_path(str(ROOT / "functions/reconcile_status/handler.py"))
    import nodetide.backends.aws.store
    import nodetide.providers.ec2.provider  # noqa: F401

    return [
        aws.client(name, "us-east-1", "http://127.0.0.1", profile=None, attempts=1)
        for name in ("ec2", "dynamodb", "sqs")
    ]


def _alone(work):
    gc.collect()
    return cpu_time(work)


def _ending(stack):
    """The time of a pass that finds every machine gone."""
    ctx = stack.context()
    _, templates = catalog.load(ctx.store)
    writer, returned = NodeWriter(ctx, templates, hurry=False), (intent(EndReason.RETURNED),)
    marked = len(writer.update(ctx.store.list(Node), lambda node, _: Proposal(node, returned)))
    stack.time += TICK
    terminate.sweep(stack.context())
    assert stack.cloud.ended == marked > 0
    stack.cloud.machines = [changed(one, state=MachineState.TERMINATED) for one in stack.cloud.machines]
    changing = _alone(stack.run_pass)
    assert all(node.state is NodeState.TERMINATED for node in stack.store.list(Node))
    return changing


def _report(stack):
    """The time that it takes to apply an agent's report of every host."""
    bodies = stack.next_report()
    return _alone(lambda: stack.take(bodies))


def measure(scheduler, nodes):
    _clients, base = load_function(), peak_megabytes()
    stack = Stack(scheduler, nodes)
    bodies = dict(stack.store.bodies[Node])
    sample = list(bodies.values())[:1000] * 20
    gc.collect()
    gc.freeze()  # The collector would not have the table and the cloud to walk through.
    times = in_turns(
        5 if nodes > HEADLINE else 9,
        seconds=lambda: _alone(stack.run_pass),
        decoding=lambda: _alone(lambda: [decode(Node, body) for body in bodies.values()]),
        yardstick=lambda: cpu_time(lambda: all(decode(Node, body) for body in sample)),
    )
    assert stack.store.bodies[Node] == bodies
    result = {name: spread.values for name, spread in times.items()}
    result |= {"megabytes": peak_megabytes(), "base": base}
    if nodes == HEADLINE:
        result |= {
            "busy": (_report if plugins.traits(stack.owner).has_agent else _ending)(stack),
            "most": peak_megabytes(),
        }
    return result


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
