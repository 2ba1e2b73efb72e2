"""How a request for Slurm's node names differs from another. Slurm requeues a job, so it fails fast."""

from collections import Counter
from collections.abc import Sequence

from nodetide.model.node import IN_SERVICE, Node, NodeState
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.template import Policy
from nodetide.model.usage import Usage
from nodetide.rules.launch import breaker, cooldowns, requests
from nodetide.rules.launch.launches import Halt, LaunchInputs, Step, Wait, fallback_at, pause_wait


def for_slurm_nodes(request: Request, names: Sequence[str]) -> Request:
    """A new request, for those of its names that have no later intent."""
    if request.halted:
        return request
    if not names:
        return requests.refused(request, "Slurm has powered its nodes down since", request.created_at)
    return changed(request, slurm_nodes=tuple(names), groups=(changed(request.groups[0], total=len(names)),))


def unfilled(request: Request, attempts: Sequence[Attempt]) -> tuple[str, ...]:
    """The names that have had no machine, or only ones that the cloud refused late."""
    given = Counter(name for attempt in attempts for name in attempt.slurm_nodes[: len(attempt.nodes)])
    return tuple(Counter((*request.slurm_nodes, *request.vacated)) - given)


def fail_fast(step: Step, request: Request, attempts: Sequence[Attempt], inputs: LaunchInputs) -> Step:
    """Where another request would wait for capacity, this one ends, and its job runs elsewhere."""
    template = inputs.sources[request.groups[0].template].template
    if request.together and not attempts:
        headroom, price = inputs.caps.reach(template), inputs.caps.price(template)
        vcpus = min((choice.vcpus for choice in inputs.sources[template.name].choices), default=0)
        each = Usage(units=1, machines=1, vcpus=vcpus, rate=price.running if price else 0)
        need = each * len(request.slurm_nodes)
        if not need.within(headroom):
            short = inputs.caps.allowance_short_of(template, need)
            why = f"no room for all of them under {inputs.caps.name_cap(template, need, headroom)}"
            return Halt(why, by_account=short is not None and short.is_own)
    if not isinstance(step, Wait) or step.rate_limited:
        return step
    if paused := pause_wait(template, inputs):
        return Halt(paused.why)
    may_fall_back = inputs.now < fallback_at(request, template, inputs.now)
    if may_fall_back and template.policy.fallback.templates:
        return step
    if breaker.is_open(inputs.caps.pool(template.name).breaker, template) and not request.acceptance:
        # To give up now would end the probe before it could close the breaker.
        probing = request.together and attempts and attempts[-1].probe and attempts[-1].launched
        return step if probing else Halt(step.why)
    latest = [a for a in attempts if a is attempts[-1] or a.late.at >= attempts[-1].created_at]
    sold_out = any(refusal.kind in cooldowns.SHORTAGES for a in latest for refusal in a.all_refusals)
    return Halt(step.why) if sold_out and not may_fall_back else step


def reviewed(request: Request, nodes: Sequence[Node]) -> Request:
    """A request for all or none stops as soon as one machine is lost, and is not to be replaced."""
    ended = (node for node in nodes if node.state not in IN_SERVICE and not node.exit.replaced)
    lost = [node for node in ended if node.ready_at is None or node.purpose.probe]
    if request.halted or request.ended_at is not None or not lost:
        return request
    return changed(request, halted=True, message="; ".join(requests.why_lost(lost)))


def waiting_for_the_rest(node: Node, request: Request, policy: Policy, now: float) -> Node:
    """No machine of a request for all or none joins before the last, so pacing is no part of claimTimeout."""
    is_paced = request.rate_limited_since is not None or request.rate_limited_for > 0
    is_open = request.together and not request.halted and request.ended_at is None
    waits = node.state is NodeState.READY and node.request == request.id
    if is_paced and is_open and waits and (node.boot.claim_by or 0) - now < policy.claim_timeout / 2:
        return node.with_boot(claim_by=now + policy.claim_timeout)
    return node


def leftovers(request: Request, nodes: Sequence[Node]) -> list[Node]:
    """The machines of a request for all or none that has fallen short. Slurm has not been given any."""
    failed = request.together and (request.halted or (request.ended_at is not None and request.message))
    return [node for node in nodes if node.state in IN_SERVICE and node.claimed_at is None] if failed else []
