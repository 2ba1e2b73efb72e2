"""Counting what has been spent of the budgets: in a pass, for an admission, and around the archive."""

import contextlib
import logging
from collections import deque
from collections.abc import Callable, Collection, Sequence

from nodetide.model.budget import Spend
from nodetide.model.errors import Conflict, NodetideError, Unavailable
from nodetide.model.ledger import Ledger, Uses
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.model.template import HOUR, TemplateSet
from nodetide.rules.money import counts, ledgers, standings, uses
from nodetide.rules.money.counts import Count
from nodetide.rules.money.ledgers import BudgetScope
from nodetide.rules.money.tallies import Owed
from nodetide.workflows import books, catalog, job_records, settling, spending
from nodetide.workflows.context import WIND_DOWN, Context, OutOfTime
from nodetide.workflows.settling import Sources
from nodetide.workflows.writing import retrying

log = logging.getLogger(__name__)

TICKS_A_COUNT_LASTS = 3
# Of the time that a pass, or the archive function, has left: the most that it reads the archive for.
PASS_SHARE, ARCHIVE_SHARE = 0.3, 0.8
LONGEST_UNSETTLED = 3 * HOUR  # Then a pass does what the archive function has not.
BEHIND = "the archive is being read for it"


def in_pass(
    ctx: Context,
    templates: TemplateSet,
    nodes: Collection[Node],
    is_alive: Callable[[str], bool] = lambda id: True,
) -> Spend:
    """`nodes` are the table's. `is_alive` says whether the cloud may have the machine of this node id."""
    if not templates.cluster.finance.budgets:
        return Spend()
    sources = _for_a_share(ctx, PASS_SHARE)
    known = {node.id: node for node in nodes}
    unread = tuple(sorted(id for kind, id in ctx.store.met if kind == Node.kind and id not in known))
    count, is_behind = _count(sources, templates, known.values())
    if is_behind:
        try:
            _settle(sources, templates)
            count, _ = _count(sources, templates, known.values())
        except (Conflict, OutOfTime):
            log.info("the budgets' ledger is behind; the next pass goes on from here")
        except NodetideError as error:
            count = count._replace(trouble=str(error))
    count = count._replace(unread=unread, unread_alive=sum(map(is_alive, unread)))
    return retrying(lambda: _store(sources, count))


def fresh(ctx: Context, templates: TemplateSet) -> Spend:
    """For an admission, which must not go by an old count, nor wait for a pass."""
    spend, finance, now = spending.stored(ctx.store, templates), templates.cluster.finance, ctx.now()
    is_whole = all(standings.basis(budget, finance) in spend.budgets for budget in finance.budgets.values())
    if not finance.budgets or (is_whole and now - spend.at <= TICKS_A_COUNT_LASTS * ctx.tick):
        return spend
    sources = Sources(ctx.store, ctx.archive, ctx.now)
    old = settling.replaceable(ctx.store, Spend())
    nodes, unread = settling.table_nodes(ctx.store)
    spend = counts.applied(
        old, _count(sources, templates, nodes, has_archive=False)[0]._replace(unread=unread)
    )
    with contextlib.suppress(Conflict):  # Somebody else has counted too, and either count will do.
        ctx.store.write([spend])
    return spend


def ahead_of_push(sources: Sources, templates: TemplateSet, *, anew: bool = False) -> None:
    """So that these budgets are counted when they take effect. `anew` is for when the past has changed."""
    finance = templates.cluster.finance
    if not finance.budgets:
        return
    stored, wanted = settling.read(sources.store), ledgers.scopes(finance, sources.now())
    ledger = None if anew else stored.ledger
    counted = settling.replaceable(sources.store, Spend()).budgets
    if ledger and all(ledgers.usable(ledger, scope) and scope.basis in counted for scope in wanted):
        return
    # The push may yet be refused, and must leave what the budgets in force need.
    in_force = ledgers.scopes(catalog.read(sources.store).cluster.finance, sources.now())
    wanted = [*{scope.basis: scope for scope in (*in_force, *wanted)}.values()]

    def settle() -> None:
        """Nothing is stored until all is, since the budgets in force still go by the ledger."""
        nonlocal ledger, stored
        (ledger,) = deque(settling.steps(sources, templates, wanted, ledger), maxlen=1)
        try:
            settling.write(sources.store, stored, ledger)
        except Conflict:  # Nodes may have left the table since, up to the other's floor.
            stored = settling.read(sources.store)
            ledger = ledgers.with_floor(ledger, wanted, (stored.ledger or Ledger()).floor)
            raise

    retrying(settle)
    nodes, unread = settling.table_nodes(sources.store)
    count = _count(sources, templates, nodes)[0]._replace(unread=unread)
    retrying(lambda: _store(sources, count, pushed_at=count.at))


def ahead_of_archive(ctx: Context, templates: TemplateSet) -> Callable[[Node], bool]:
    """Settle the nodes that are old enough to leave the table. Returns the test of whether one may."""
    if not templates.cluster.finance.budgets:
        settling.forget(ctx.store)
        return lambda node: True
    sources = _for_a_share(ctx, ARCHIVE_SHARE)
    try:
        _settle(sources, templates, ledgers.oldest_kept(templates, ctx.now()))
    except NodetideError as error:  # If this lasts, passes try too, and ring the alarm.
        log.warning("could not settle the budgets, so their nodes stay in the table: %s", error)
    ledger = settling.read(ctx.store).ledger or Ledger()
    return lambda node: ledgers.may_leave(ledger, node)


def _for_a_share(ctx: Context, share: float) -> Sources:
    """They give up in time for the function's other work."""
    stop_at = ctx.now() + (ctx.deadline - WIND_DOWN - ctx.now()) * share

    def check_time() -> None:
        if ctx.now() > stop_at:
            raise OutOfTime(BEHIND)

    return Sources(ctx.store, ctx.archive, ctx.now, check_time)


def _settle(sources: Sources, templates: TemplateSet, floor: float = 0) -> None:
    """As far as the time allows. The floor rises only as far as every budget is settled."""
    sources.check_time()
    stored, ledger = settling.read(sources.store), None
    wanted = ledgers.scopes(templates.cluster.finance, sources.now())
    try:
        for ledger in settling.steps(sources, templates, wanted, stored.ledger):  # noqa: B007
            sources.check_time()
    finally:
        if ledger is not None:
            floor = min(floor, *(ledger.settled[scope.basis].through for scope in wanted))
            settling.write(sources.store, stored, ledgers.with_floor(ledger, wanted, floor))


def _store(sources: Sources, count: Count, **fields: float) -> Spend:
    spend = counts.applied(changed(settling.replaceable(sources.store, Spend()), **fields), count)
    sources.store.write([spend])
    sources.store.met.pop((Spend.kind, spend.id), None)
    return spend


def _count(
    sources: Sources, templates: TemplateSet, table: Collection[Node], *, has_archive: bool = True
) -> tuple[Count, bool]:
    """And whether the ledger is behind. That is read after the nodes, so it has any that they lack."""
    ledger, now = settling.read(sources.store).ledger or Ledger(), sources.now()
    wanted = ledgers.scopes(templates.cluster.finance, now)
    entries = [(scope, one) for scope in wanted if (one := ledgers.usable(ledger, scope))]
    nodes, known_from = _with_charges(sources, ledger, ledgers.edges(wanted), table)
    entries = [(scope, one) for scope, one in entries if scope.span.since >= known_from]
    used, trouble, shared = None, "", ledgers.of_accounts(scope for scope, _ in entries)
    if shared and ledger.uses and ledgers.has_uses(ledger, shared) and ledger.uses.through >= ledger.floor:
        try:
            used = _uses_now(sources, ledger.uses, shared, nodes, now, has_archive)
        except NodetideError as error:
            trouble = str(error)
    entries = [(scope, one) for scope, one in entries if used or not scope.budget.account]
    open_part = ledgers.unsettled(entries, nodes, used, now)
    owed = {s.basis: open_part[s.basis].plus(Owed(one.spent, one.unpriced_hours)) for s, one in entries}
    is_behind = len(owed) < len(wanted) and not trouble
    is_late = now - ledger.whole_at > LONGEST_UNSETTLED
    return Count(now, wanted, nodes, owed, trouble=BEHIND if is_behind else trouble), is_behind or is_late


def _with_charges(
    sources: Sources, ledger: Ledger, edges: Sequence[float], table: Collection[Node]
) -> tuple[list[Node], float]:
    """The nodes, and the time from which all their charges are known."""
    whole, nodes, known_from = books.reader(sources.store, None), [], 0.0
    for node in table:
        if not node.bill.charges:
            node = whole(node)
        elif node.bill.moved_until > edges[0]:
            if summary := ledgers.summary_for(node, ledger.summaries, edges):
                node = ledgers.summarised(node, summary)
            else:
                known_from = max(known_from, node.bill.moved_until)
        nodes.append(node)
    return nodes, known_from


def _uses_now(
    sources: Sources,
    used: Uses,
    wanted: Sequence[BudgetScope],
    nodes: list[Node],
    now: float,
    has_archive: bool,
) -> Uses:
    """The table has the recent runs, unless the ledger has not been kept up."""
    journals = job_records.journals(sources.store).values()
    if all(one.progress.floor <= used.through for one in journals):
        runs = grouped((run for one in journals for run in one.runs), lambda run: run.node)
    elif not has_archive:
        raise Unavailable("the jobs' records that it needs are in the archive")
    else:
        runs = settling.runs_between(sources, used.through, now)
    shared = (node for node in nodes if node.id in runs and uses.is_contested(node, used, runs[node.id]))
    return uses.extended(changed(used, edges=ledgers.edges(wanted)), shared, runs, now)
