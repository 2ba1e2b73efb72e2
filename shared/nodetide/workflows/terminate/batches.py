"""The only calls that terminate or stop machines. Before each batch, the permit is asked again."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from nodetide import plugins
from nodetide.model.ending import Drain
from nodetide.model.errors import NodetideError, Unavailable
from nodetide.model.machine import GONE, Machine, MachineState, Refused
from nodetide.model.node import Node, NodeState, Proposal
from nodetide.model.pool import Cluster, Pool, Watch
from nodetide.model.record import changed
from nodetide.model.sequences import chunks
from nodetide.model.template import TemplateSet
from nodetide.rules import isolation
from nodetide.rules.ending import budgets, calls, marks
from nodetide.rules.ending.permit import Answer, Guard, permit
from nodetide.rules.launch import rate_limits
from nodetide.rules.lifecycle import observations
from nodetide.workflows import catalog, reading, spending
from nodetide.workflows.context import TIME_TO_CALL, WIND_DOWN, Context, OutOfTime
from nodetide.workflows.nodes import NodeWriter, Rule
from nodetide.workflows.terminate.halving import call_isolating, call_splitting
from nodetide.workflows.writing import read, retrying

log = logging.getLogger(__name__)

SHORT_WAIT = 10.0  # A message's handler waits no longer for tokens, since other messages wait for it.
ANY_POOL = Pool(id="")  # The brake and the disruption budget were asked when the node was marked.


class _Waiting(NamedTuple):
    """Nodes for which a provider's bucket had no tokens."""

    nodes: Sequence[Node]
    until: float


def end_machines(
    ctx: Context, templates: TemplateSet, nodes: Iterable[Node], patience: float = SHORT_WAIT
) -> None:
    """Sleeps for tokens for up to `patience` seconds in all. Whatever is left then falls to the timer."""
    give_up_at = min(ctx.now() + patience, ctx.deadline - TIME_TO_CALL - WIND_DOWN)
    while waiting := list(_end_affordable(ctx, templates, nodes)):
        if (until := min(item.until for item in waiting)) > give_up_at or ctx.now() >= give_up_at:
            return
        ctx.pause(until - ctx.now() + 0.1)
        nodes = [node for item in waiting for node in item.nodes]


def _end_affordable(ctx: Context, templates: TemplateSet, nodes: Iterable[Node]) -> Iterator[_Waiting]:
    writer, now, hung = NodeWriter(ctx, templates), ctx.now(), set[str]()
    due = (node for node in nodes if calls.is_due(node, now) and not _is_held(writer, node, now))
    groups = list(calls.in_order(due, ctx.tick, now))
    if len({group[0].provider for group in groups}) > 1:
        watch = read(ctx.store, Watch())
        groups.sort(key=lambda group: isolation.is_slow(watch, group[0].provider))
    for group in groups:
        if (name := group[0].provider) in hung:
            continue
        began = ctx.now()
        try:
            if calls.was_refused(group[0]):
                _retry_refused(ctx, templates, name, group)
            else:
                yield from _end(ctx, templates, name, group)
        except OutOfTime:
            raise
        except NodetideError as error:
            log.warning("could not end machines of %s, and the timer will try again: %s", name, error)
            if ctx.now() - began > reading.PATIENCE:
                hung.add(name)


def _end(ctx: Context, templates: TemplateSet, name: str, nodes: Sequence[Node]) -> Iterator[_Waiting]:
    marked, called = [node for node in nodes if node.state is not NodeState.STOPPED], 0
    try:
        size = ctx.provider(name).terminate_rate.batch
        paid_for, waiting = _take_tokens(ctx, name, marked)
        for batch in chunks(paid_for, size):
            _terminate(ctx, templates, name, _permitted(ctx, templates, name, batch, Answer.TERMINATE))
            called += len(batch)
    except (Unavailable, Refused) as error:
        _note_cloud_error(ctx, templates, marked[called:], str(error))
        raise
    if waiting.nodes:
        yield waiting
    for batch in chunks([node for node in nodes if node.state is NodeState.STOPPED], size):
        _stop(ctx, templates, name, _permitted(ctx, templates, name, batch, Answer.STOP))


def _retry_refused(ctx: Context, templates: TemplateSet, name: str, nodes: Sequence[Node]) -> None:
    """They get a small share of the provider's tokens and calls, and wait for none."""
    rate, left = ctx.provider(name).terminate_rate, calls.RETRIES_A_TICK
    turn = calls.to_retry(nodes, max(1, rate.burst // 4), ctx.tick, ctx.now())
    for batch in chunks(_take_tokens(ctx, name, turn)[0], rate.batch):
        permitted = _permitted(ctx, templates, name, batch, Answer.TERMINATE)
        if (left := left - _terminate(ctx, templates, name, permitted, most_refusals=left)) <= 0:
            return


def _note_cloud_error(ctx: Context, templates: TemplateSet, nodes: Sequence[Node], error: str) -> None:
    """Once only, since an error's words may differ at each try."""

    def is_news(node: Node) -> bool:
        return node.state is NodeState.TERMINATING and not node.call_error

    with contextlib.suppress(Unavailable):  # It may be the table that has failed.
        _note(
            ctx,
            templates,
            filter(is_news, nodes),
            lambda n, _: n.with_exit(cloud_error=error) if is_news(n) else n,
        )


def _note(ctx: Context, templates: TemplateSet, nodes: Iterable[Node], rule: Rule) -> None:
    """Even while the function winds down, or each run would find out the same and get no further."""
    NodeWriter(ctx.winding_down(), templates, hurry=False).update(nodes, rule)


def _is_held(writer: NodeWriter, node: Node, now: float) -> bool:
    """So that what will be held in any case uses no tokens. Whose it is, only a read of the cloud can say."""
    decision = permit(node, marks.standing(node), writer.guards(node, ANY_POOL, now))
    return decision.answer is Answer.HOLD and decision.guard is not Guard.OWNERSHIP


def _take_tokens(ctx: Context, provider: str, nodes: Sequence[Node]) -> tuple[Sequence[Node], _Waiting]:
    rate, bucket = ctx.provider(provider).terminate_rate, rate_limits.terminations(provider)

    def once() -> tuple[Sequence[Node], _Waiting]:
        cluster, now = read(ctx.store, Cluster()), ctx.now()
        level = rate_limits.tokens(cluster, bucket, rate, now)
        if count := rate_limits.affordable(level, rate, len(nodes)):
            ctx.store.write([rate_limits.spent(cluster, bucket, rate, count, now)])
        left = nodes[count : count + 2 * rate.burst]  # Enough for one invocation.
        return nodes[:count], _Waiting(left, now + rate_limits.ending_delay(level - count, rate, len(left)))

    return retrying(once) if nodes else ((), _Waiting((), 0.0))


def _read(ctx: Context, templates: TemplateSet, provider: str, batch: Sequence[Node]) -> dict[str, Machine]:
    """By id. Raises if it can read none, so that the next batch does not fail in the same way."""
    machines, unread, error = reading.read_by_id(
        ctx, provider, {node.machine_id: node.zone for node in batch}
    )
    if len(unread) == len(batch):
        raise Unavailable(error)
    _note_cloud_error(ctx, templates, [node for node in batch if node.machine_id in unread], error)
    # One that counts as failed for its condition alone may have recovered.
    doubted = {
        node.machine_id: machines[node.machine_id]
        for node in batch
        if node.machine.condition.unreachable
        and node.machine_id in machines
        and marks.standing(node).drain is not Drain.NO
    }
    if not reading.must_inspect(ctx, provider, doubted.values()):
        return machines
    others = {id: machine for id, machine in machines.items() if id not in doubted}
    return others | (reading.inspected(ctx, provider, doubted) or {})


def _permitted(
    ctx: Context, templates: TemplateSet, provider: str, batch: Sequence[Node], call: Answer
) -> list[Node]:
    """Those for which the permit still answers `call`, on fresh reads of the cloud and then the table."""
    ctx.check_time()
    machines = _read(ctx, templates, provider, batch)
    writer = NodeWriter(ctx, templates)
    # Before the nodes: an agent's record moves on only once its report has been applied to them.
    _ = any(plugins.traits(node.owner).has_agent for node in batch) and writer.live_agents
    permitted: list[Node] = []
    others: list[tuple[Node, Node | Proposal]] = []
    fresh = ctx.store.get_many(Node, (node.id for node in batch))
    funded = _with_money_again(ctx, templates, fresh.values())
    for node in (fresh[one.id] for one in batch if one.id in fresh):
        machine, policy, now = machines.get(node.machine_id), templates.policy_of(node.template), ctx.now()
        # The cloud may not know a machine of a moment ago. If it never does, the node settles as gone.
        if machine is None or machine.state in GONE or not calls.is_due(node, now):
            continue
        if not calls.is_due(seen := observations.noted(node, machine, policy, now), now):
            continue
        if node.id in funded:
            others.append((node, budgets.spared(seen, now)))
            continue
        decision = permit(seen, intent := marks.standing(seen), writer.guards(seen, ANY_POOL, now))
        if decision.answer is call and (call is Answer.STOP) == (node.state is NodeState.STOPPED):
            permitted.append(node)
        elif decision.guard is Guard.OWNERSHIP and observations.is_untagged(seen, policy, now):
            others.append((node, node.with_exit(call_error=f"{decision.why}, and is left running")))
        elif decision.answer is not Answer.HOLD and machine.state is not MachineState.UNKNOWN:
            others.append((node, Proposal(seen, (intent,))))
    # That takes time, in which a machine could be marked keep-alive.
    return (
        _permitted(ctx, templates, provider, permitted, call)
        if writer.store(others) and permitted
        else permitted
    )


def _with_money_again(ctx: Context, templates: TemplateSet, nodes: Iterable[Node]) -> set[str]:
    """Since a budget marked them, its limit may have been raised, or its period may have turned."""
    if not (marked := [node for node in nodes if budgets.may_be_spared(node)]):
        return set()
    purses = spending.purses(
        ctx.store, changed(templates, cluster=catalog.read(ctx.store).cluster), ctx.now()
    )
    return {node.id for node in marked if not budgets.is_still_spent(node, purses)}


def _leased(ctx: Context, templates: TemplateSet, nodes: Sequence[Node]) -> list[Node]:
    """One that may be spared takes a lease, so that nobody puts it back to work during this call."""

    def lease(node: Node, _: float) -> Node:
        is_due = budgets.may_be_spared(node) and not node.kept_by
        return node.with_exit(stop_lease=max(ctx.deadline, node.exit.stop_lease or 0)) if is_due else node

    def needs_one(node: Node) -> bool:
        return budgets.may_be_spared(node) and (node.exit.stop_lease or 0) < ctx.deadline

    leased = NodeWriter(ctx, templates, hurry=False).update(filter(needs_one, nodes), lease)
    return [*(node for node in nodes if not needs_one(node)), *leased]


def _terminate(
    ctx: Context,
    templates: TemplateSet,
    provider: str,
    nodes: Sequence[Node],
    most_refusals: int | None = None,
) -> int:
    """Returns how many were refused."""
    nodes = _leased(ctx, templates, nodes)
    errors: dict[str, str] = {}

    def failed(node: Node, _: float) -> Node:
        return node.with_exit(call_error=errors[node.id]) if node.state is NodeState.TERMINATING else node

    try:
        for id, error in islice(call_isolating(ctx, ctx.provider(provider).terminate, nodes), most_refusals):
            errors[id] = error
    finally:
        news = [node for node in nodes if errors.get(node.id, node.exit.call_error) != node.exit.call_error]
        _note(ctx, templates, news, failed)
    return len(errors)


def _stop(ctx: Context, templates: TemplateSet, provider: str, nodes: Sequence[Node]) -> None:
    """Unlike a terminate, a late stop could hit the machine's next user, so each call takes a lease."""
    leased = NodeWriter(ctx, templates).store(
        (node, node.with_exit(stop_lease=ctx.deadline)) for node in nodes
    )
    errors: dict[str, str] = {}

    def release(node: Node, _: float) -> Node | Proposal:
        if node.state is not NodeState.STOPPED or node.exit.stop_lease != ctx.deadline:
            return node
        node = node.with_exit(stop_lease=None)
        if error := errors.get(node.id):
            return marks.not_stopped(node, error)
        return (
            node.with_machine(state=MachineState.STOPPING)
            if node.machine_state is MachineState.RUNNING
            else node
        )

    try:
        for id, error in call_splitting(ctx, ctx.provider(provider).stop, leased):
            errors[id] = error
    except NodetideError:  # The others keep their leases, since a call for them may be in flight.
        _note(ctx, templates, (node for node in leased if node.id in errors), release)
        raise
    NodeWriter(ctx, templates).update(leased, release)
