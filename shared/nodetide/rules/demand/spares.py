"""How many spares each template wants, and how many the limits and other templates' jobs leave it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from nodetide.model.agent import Agent
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.node import IN_SERVICE, Node
from nodetide.model.record import changed
from nodetide.model.spares import AUTO, Spares
from nodetide.model.template import Policy, Template, TemplateSet
from nodetide.model.usage import UNLIMITED
from nodetide.rules.demand import rises
from nodetide.rules.demand.agents import joins
from nodetide.rules.launch import outlook, pools
from nodetide.rules.launch.caps import Caps, typical, under_caps

NONE = Spares()


class Stock(NamedTuple):
    """One template, once the waiting jobs have been placed on paper. The counts are in machines."""

    template: Template
    nodes: Sequence[Node]
    wanted: int
    free: int  # Ready, booting or requested, and needed by no job.
    lacking: Mapping[str, int]  # By account: what its jobs need beyond those that there are.
    requested: int = 0  # With no machine yet.


def wanted(before: Spares, policy: Policy, level: int, now: float) -> Spares:
    """`policy` is the one in force. It learns outside a window of `auto` too, so as to be ready for it."""
    found = NONE
    if policy.uses_auto:
        learned = rises.learned(before.rises, level, before.boot or rises.USUAL_BOOT, now)
        found = Spares(boot=before.boot, timed=before.timed, rises=learned)
    return changed(found, wanted=rises.spares(found.rises) if policy.spare == AUTO else policy.spare)


def still_allowed(stored: Spares | None, policy: Policy) -> int:
    """`policy` is the one in force, which a push or a window may have lowered since they were counted."""
    count = stored.allowed if stored else 0
    return min(count, policy.spare) if isinstance(policy.spare, int) else count


def with_boot_timed(before: Spares, nodes: Sequence[Node], agent: Agent, now: float) -> Spares:
    """No node stores when its host joined, so one boot at a time is watched. `nodes` are those in service."""

    def began(node: Node) -> float:
        return node.restarted_at or node.launched_at

    if node := next((node for node in nodes if node.id == before.timed), None):
        if not joins.has_joined(node):
            return before
        if agent.unbroken_since <= began(node):  # Or it may have joined long ago.
            seconds = max(1, round(now - began(node)))
            before = changed(before, boot=round((3 * (before.boot or seconds) + seconds) / 4))
    newest = max(filter(joins.has_yet_to_join, nodes), key=began, default=None)
    return changed(before, timed=newest.id if newest else "")


def allowed(stocks: Sequence[Stock], caps: Caps, now: float) -> dict[str, tuple[int, str]]:
    """By template, with what allows no more. Waiting jobs come first, even to the room that spares hold."""
    keeping = [stock for stock in stocks if stock.wanted]
    if not keeping:
        return {}
    held = {stock.template.name: min(stock.wanted, stock.free) for stock in keeping}
    caps, found = caps._replace(account=NO_ACCOUNT), {}
    left = _after_jobs(stocks, caps, now, with_requested=True)
    if any(stock.lacking for stock in stocks):
        kept = _kept(stocks, held, caps, now)
        why = "waiting jobs need the room"
        found = {name: (count, why) for name, count in kept.items() if count < held[name]}
    for template, name, count in ((s.template, s.template.name, s.wanted) for s in keeping):
        if name not in found:
            more, why = _room(template, left, count - held[name], now)
            left, found[name] = _with(left, template, more), (held[name] + more, why)
    return found


def _kept(stocks: Sequence[Stock], held: Mapping[str, int], caps: Caps, now: float) -> dict[str, int]:
    """The spares that would fit again if all had gone, and the waiting jobs had got their machines."""
    for stock in stocks:
        caps = _with(caps, stock.template, -held.get(stock.template.name, 0) - _leaving(stock.nodes))
    caps, kept = _after_jobs(stocks, caps, now), {}
    for template in (stock.template for stock in stocks if stock.template.name in held):
        sample = typical(template, caps.pool(template.name))
        units = under_caps(template, sample, caps).units
        kept[template.name] = min(held[template.name], UNLIMITED if units is None else units // sample.weight)
        caps = _with(caps, template, kept[template.name])
    return kept


def _leaving(nodes: Iterable[Node]) -> int:
    """Their room is about to come free, so no further spare need go for it."""
    counted = (node for node in nodes if node.counted.machines and not pools.is_warm(node))
    return sum(n.state not in IN_SERVICE or bool(n.drain and n.idle_since is not None) for n in counted)


def _after_jobs(stocks: Sequence[Stock], caps: Caps, now: float, *, with_requested: bool = False) -> Caps:
    for stock in stocks:
        caps = _with(caps, stock.template, stock.requested * with_requested)
        for account, machines in stock.lacking.items():
            own = caps._replace(account=account)
            own = _with(own, stock.template, _room(stock.template, own, machines, now)[0])
            caps = caps._replace(pools=own.pools)
    return caps


def _room(template: Template, caps: Caps, machines: int, now: float) -> tuple[int, str]:
    """How many of so many it can launch, with no fallback."""
    if not machines:
        return 0, ""
    found = outlook.of(template.name, TemplateSet(templates={template.name: template}), caps, now)
    return (machines, "") if found.allows(machines) else (found.machines or 0, found.why)


def _with(caps: Caps, template: Template, machines: int) -> Caps:
    if not machines:
        return caps
    sample = changed(typical(template, caps.pool(template.name)), price=caps.price(template))
    return caps.shifted({template.name: sample.usage * machines}, 1)
