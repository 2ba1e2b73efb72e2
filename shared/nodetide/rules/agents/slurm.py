"""How a request for Slurm's node names differs from another. Slurm requeues a job, so it fails fast."""

from collections.abc import Sequence

from nodetide.model.node import IN_SERVICE, Node
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.rules import breaker, cooldowns, requests
from nodetide.rules.launches import Halt, Scene, Step, Wait, fallback_at


def for_slots(request: Request, names: Sequence[str]) -> Request:
    """A new request, for those of its names that have no later intent."""
    if request.halted:
        return request
    if not names:
        return requests.refused(request, "Slurm has powered its nodes down since", request.created_at)
    return changed(request, slots=tuple(names), groups=(changed(request.groups[0], total=len(names)),))


def without_patience(step: Step, request: Request, attempts: Sequence[Attempt], scene: Scene) -> Step:
    """Where another request would wait for capacity, this one ends, and its job runs elsewhere."""
    template = scene.sources[request.groups[0].template].template
    if request.together and not attempts:
        room = scene.caps.reach(template)
        need = changed(room, units=len(request.slots), machines=len(request.slots), vcpus=0)
        if not need.within(room):
            return Halt(f"no room for all of them under {scene.caps.name_cap(template, need, room)}")
    if not isinstance(step, Wait) or step.paced:
        return step
    if breaker.is_open(scene.caps.pool(template.name).breaker, template):
        # To give up now would end the probe before it could close the breaker.
        probing = request.together and attempts and attempts[-1].probe and attempts[-1].launched
        return step if probing else Halt(step.why)
    sold_out = attempts and any(refusal.kind in cooldowns.SHORTAGES for refusal in attempts[-1].refusals)
    may_fall_back = scene.now < fallback_at(request, template, scene.now)
    return Halt(step.why) if sold_out and not may_fall_back else step


def reviewed(request: Request, nodes: Sequence[Node]) -> Request:
    """A request for all or none stops as soon as one machine is lost."""
    lost = [node for node in nodes if node.state not in IN_SERVICE and node.ready_at is None]
    if request.halted or request.ended_at is not None or not lost:
        return request
    return changed(request, halted=True, message="; ".join(requests.why_lost(lost)))


def leftovers(request: Request, nodes: Sequence[Node]) -> list[Node]:
    """The machines of a request for all or none that has fallen short. Slurm has not been given any."""
    failed = request.together and (request.halted or (request.ended_at is not None and request.message))
    return [node for node in nodes if node.state in IN_SERVICE and node.claimed_at is None] if failed else []
