"""Whether a scheduler that asks for machines knows a node.

A script queues a claim and waits a few seconds to see it stored. If it does not, it prints `executing` and
leaves the node to the next call. It claims no node in the last quarter of its claimTimeout, and a claim that
comes three ticks late is dropped, since the scheduler may have stopped asking.
"""

from nodetide import plugins
from nodetide.model.machine import SOUND, MachineState
from nodetide.model.messages import Claim
from nodetide.model.node import IN_SERVICE, IN_USE, Node, NodeState, Tombstone, Way
from nodetide.model.pool import Watch
from nodetide.model.template import Policy
from nodetide.rules.lifecycle import boots
from nodetide.rules.lifecycle.observations import longest_gap


def is_offerable(node: Node, now: float) -> bool:
    """Whether a script may claim this node, so as to tell the scheduler that it is ready."""
    ready_at, claim_by = node.boot.ready_at, node.boot.claim_by
    if node.state is not NodeState.READY or ready_at is None or claim_by is None:
        return False
    is_sound = node.machine_state is MachineState.RUNNING and node.reclaim_at is None
    is_sound = is_sound and node.machine.condition == SOUND
    return is_sound and node.exit.pending is None and now < claim_by - (claim_by - ready_at) / 4


def is_settled(node: Node) -> bool:
    """Claimed, and not in question. Only such a node is printed as `succeed`."""
    return node.state in IN_USE and node.claim.unlisted_since is None and node.exit.pending is None


def wants_claim(node: Node, now: float) -> bool:
    return is_offerable(node, now) or (node.state in IN_USE and not is_settled(node))


def is_askers(node: Node | Tombstone) -> bool:
    return plugins.traits(node.owner).way is Way.ASKS


def is_outdated(claim: Claim, watch: Watch) -> bool:
    """A scheduler that still asks has claimed them again. One that has stopped would never learn of them."""
    return claim.untold and (watch.last_pass or 0) - claim.after > longest_gap(watch.tick)


def claimed(node: Node, generation: int, now: float, *, untold: bool = False) -> Node:
    if node.generation != generation or not is_askers(node) or node.ready_at is None:
        return node
    is_overdue = node.state is NodeState.READY and node.exit.pending is not None
    if untold and (is_overdue or node.state not in IN_SERVICE):  # The scheduler may have stopped asking.
        return node
    node = node.with_claim(unlisted_since=None, stray=False, maybe_told=False).with_exit(pending=None)
    if node.state is NodeState.READY:
        return boots.claimed(node, "the scheduler knows it", now)
    # A node that ended before its claim was stored is still a host that the scheduler must be told of.
    return node.with_boot(claimed_at=node.claimed_at or now, awaits_scheduler=False)


def is_held(node: Node) -> bool:
    """Whether, as far as we know, the scheduler counts this node among its hosts."""
    return is_askers(node) and node.claimed_at is not None and not node.claim.returned


def is_owed(known: Node | Tombstone) -> bool:
    """Whether the scheduler has yet to give it back, and has not been seen to forget it."""
    return isinstance(known, Tombstone) or (is_held(known) and known.claim.unlisted_since is None)


def left_out(node: Node, policy: Policy, after: float, now: float) -> Node:
    """A node that a list of the scheduler's hosts did not name. The list was sent later than `after`.

    It speaks only for that time, so however late or often it arrives, one list cannot make a stray.
    """
    if not is_held(node) or (node.claimed_at or 0) > after:
        return node
    if node.claim.unlisted_since is None:
        return node.with_claim(unlisted_since=now)
    is_stray = node.state in IN_USE and after - node.claim.unlisted_since >= policy.claim_timeout
    return node.with_claim(stray=True) if is_stray else node
