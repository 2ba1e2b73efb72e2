"""Reserving room under the caps, and storing the attempt that will use it."""

import contextlib
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from nodetide.model.checkup import RECHECK
from nodetide.model.errors import NodetideError, Unavailable
from nodetide.model.machine import Machine, Market, Order, Placement, RefusalKind, Refused
from nodetide.model.messages import Check
from nodetide.model.node import Node, node_id
from nodetide.model.pool import Cluster, Pool
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request, attempt_id
from nodetide.model.template import Template, TemplateSet
from nodetide.model.usage import NOTHING, Usage
from nodetide.rules.demand.powers import named_requests
from nodetide.rules.launch import breaker, defects, fabrics, outlook, pools, preemption, rate_limits, requests
from nodetide.rules.launch.caps import Caps
from nodetide.rules.launch.choices import apart, unpriced
from nodetide.rules.launch.launches import GIVING_WAY, Call, LaunchInputs, Offering, Restart, Wait
from nodetide.rules.launch.quotes import priced
from nodetide.rules.lifecycle import images, tags, warm
from nodetide.rules.money import allowances
from nodetide.workflows import counting, pricing
from nodetide.workflows.context import TIME_TO_LAUNCH, Context
from nodetide.workflows.launch import call_secrets, calls, registration
from nodetide.workflows.nodes import NodeWriter, commit
from nodetide.workflows.set_aside import STAND_IN
from nodetide.workflows.writing import read, update


class Role(NamedTuple):
    """What a launch for a member of an application has of its own."""

    member: str = ""
    round: int = 0
    second_try: bool = False
    dns_name: str = ""
    environment: Mapping[str, str] = {}
    placement: Placement = Placement()
    prepaid: Usage = NOTHING  # Room that its application holds already.


NO_ROLE = Role()
ANYWHERE = Placement()
MOST_PASSED_OVER = 10


def source(ctx: Context, template: Template, placement: Placement = ANYWHERE) -> Offering:
    """One with no choice says why in `missing`, and its template stops being offered."""
    rate = ctx.provider(template.provider).launch_rate
    try:
        return offering(ctx, template, placement)
    except Refused as error:
        if error.refusal.kind is not RefusalKind.PERMANENT:
            raise
        if placement == ANYWHERE:  # Otherwise the application may be to blame.
            note_lookup(ctx, template, str(error))
        return Offering(template, (), rate, (str(error),))


def offering(ctx: Context, template: Template, placement: Placement = ANYWHERE) -> Offering:
    """Raises Refused if it has no choice."""
    provider = ctx.provider(template.provider)
    call_secrets.check(ctx, template)
    found = provider.choices(template, placement)
    choices = [choice for choice in found if not choice.missing]
    is_spot = provider.traits.sets_market and all(choice.market is Market.SPOT for choice in choices)
    if is_spot and template.on_demand_share == 1:
        template = changed(template, on_demand_share=0.0)
    if remote := template.provider if provider.traits.is_remote else "":
        choices = [changed(choice, fabric=apart(choice.fabric, remote)) for choice in choices]
    missing = [choice.missing for choice in found if choice.missing]
    return Offering(template, choices, provider.launch_rate, missing, remote=remote)


def note_lookup(ctx: Context, template: Template, error: str) -> None:
    update(
        ctx.store, Pool(id=template.name), lambda old: defects.after_lookup(old, template, error, ctx.now())
    )


def note_exhaustion(ctx: Context, template: Template, why: str) -> None:
    update(
        ctx.store, Pool(id=template.name), lambda old: outlook.after_exhaustion(old, template, why, ctx.now())
    )


def read_inputs(
    ctx: Context, templates: TemplateSet, sources: Mapping[str, Offering], account: str
) -> LaunchInputs:
    finance, rates = templates.cluster.finance, templates.cluster.launch_rates
    sources = {
        name: item._replace(rate=rate_limits.as_set(item.rate, rates.get(item.template.provider)))
        for name, item in sources.items()
    }
    names = {item.template.name for item in sources.values()}  # An application's sources are by group.
    prices = pricing.read(ctx.store, templates, None if finance.budgets else names)
    spend = counting.fresh(ctx, templates)
    # The cluster is read first: whoever takes room after this read makes our write to it fail.
    cluster = read(ctx.store, Cluster())
    providers = {item.template.provider for item in sources.values() if not item.is_out}
    capped = templates.cluster.max_machines is not None or templates.cluster.max_vcpus is not None
    if cluster.version != STAND_IN and (new := providers - set(cluster.adopted)):
        everywhere = {template.provider for template in templates.templates.values()}
        counts_all = capped or finance.accounts or finance.budgets
        _adopt_first(ctx, templates, new, everywhere if counts_all and not cluster.adopted else set())
        cluster = read(ctx.store, Cluster())
    caps = Caps(
        templates.cluster,
        {pool.id: pool for pool in ctx.store.list(Pool, whole=True)},
        account=account,
        purses=allowances.purses(finance, spend, ctx.now()),
        prices=prices,
        now=ctx.now(),
    )
    for purse in caps.purses:
        binds = any(purse.budget.covers(item.template.name, account) for item in sources.values())
        if binds and purse.budget.refuses and purse.standing is None:
            raise Unavailable(f'what has been spent of budget "{purse.budget.name}" is yet to be counted')
    stopped: list[Node] = []
    in_the_way = caps.pools if capped else [item.template.name for item in sources.values()]
    unknown = {*cluster.uncounted, *(name for name, pool in caps.pools.items() if pool.version == STAND_IN)}
    is_bound = capped or any(caps.allowances(item.template) for item in sources.values())
    if unread := sorted(unknown if is_bound else unknown.intersection(in_the_way)):
        raise Unavailable(f"the pool record {unread[0]!r} is unreadable, or has yet to be counted again")
    if any(caps.pool(name).warm.machines for name in in_the_way):
        stopped = [node for node in ctx.store.list(Node) if pools.is_warm(node)]
    return priced(LaunchInputs(sources, caps, cluster, ctx.now(), stopped), prices)


def read_home(ctx: Context, request: Request, inputs: LaunchInputs) -> fabrics.Home:
    """After the cluster, which each new attempt writes. Then attempts, which have nodes once settled."""
    offered = inputs.sources[request.groups[0].template].choices
    if not fabrics.may_have_home(request, offered, inputs.caps):
        return fabrics.Home()
    attempts = ctx.store.list(Attempt)
    return fabrics.home(request, offered, attempts, ctx.store.list(Node))


def _adopt_first(ctx: Context, templates: TemplateSet, needed: Set[str], others: Set[str]) -> None:
    """A new table may follow a lost one, whose machines still run and count against the caps.

    One of the `others` that cannot be listed holds the launch up only if a loss is known.
    """
    adopted, failures = set(), []
    for provider in (*sorted(needed), *sorted(others - needed)):
        try:
            machines = _whole_listing(ctx, provider)
        except NodetideError as error:
            if provider in needed:
                raise
            failures.append(f"{provider} may have machines that count against the cluster's caps: {error}")
            continue
        recorded = ctx.store.existing(Node, [node_id(provider, machine.id) for machine in machines])
        unrecorded = [machine for machine in machines if node_id(provider, machine.id) not in recorded]
        registration.register_found(ctx, templates, provider, unrecorded)
        adopted.add(provider)
    if failures and read(ctx.store, Cluster()).lost_at is not None:
        raise Unavailable(failures[0])
    update(ctx.store, Cluster(), lambda old: changed(old, adopted=tuple(sorted({*old.adopted, *adopted}))))


def _whole_listing(ctx: Context, provider: str) -> Sequence[Machine]:
    machines = ctx.provider(provider).list()
    if not all(machine.ours for machine in machines):
        raise Unavailable(f"the listing of {provider} has machines without their tags")
    return machines


def preempt(ctx: Context, templates: TemplateSet, request: Request, victims: Sequence[Node]) -> Wait:
    """A victim that has changed since it was picked, as by a restart, is left alone."""
    NodeWriter(ctx, templates).store((node, preemption.giving_way(node, request.id)) for node in victims)
    return Wait(ctx.now() + rate_limits.FIRST_BACKOFF, GIVING_WAY)


def _numbered(ctx: Context, request: Request, template: Template, units: int) -> tuple[Request, Attempt]:
    earlier = ctx.store.list(Attempt, f"{request.id}/") if request.slurm_nodes else ()
    now = ctx.now()
    request = changed(
        requests.end_rate_limit_wait(request, now), attempts=request.attempts + 1, retry_at=0.0, message=""
    )
    first = request.groups[0].template
    attempt = Attempt(
        id=attempt_id(request.id, request.attempts),
        template=template.name,
        provider=template.provider,
        revision=template.revision,
        account=request.account,
        stands_in_for="" if request.application or template.name == first else first,
        token=ctx.token(),
        units=units,
        created_at=now,
        called_at=now,
        lease_until=ctx.deadline,
        slurm_nodes=named_requests.unfilled(request, earlier)[:units],
        gathered=sum(one.gave for one in earlier) if request.together else None,
    )
    return request, attempt


def launch(
    ctx: Context,
    templates: TemplateSet,
    request: Request,
    call: Call,
    inputs: LaunchInputs,
    role: Role = NO_ROLE,
) -> None:
    """Reserve room and a turn among the cloud's calls, and call when that turn comes."""
    attempt = _reserve(ctx, request, call, inputs, role)
    turn = inputs.now + rate_limits.call_delay(inputs.cluster, attempt.provider, call.source.rate, inputs.now)
    ctx.pause(turn - ctx.now())
    calls.call(ctx, templates, attempt)
    template = call.source.template
    if images.is_news(inputs.caps.pool(template.name), template, call.choices):
        with contextlib.suppress(Unavailable):  # A pass asks too, only later.
            ctx.send(Check(sent_at=ctx.now(), check=RECHECK, templates=(template.name,)))


def _reserve(ctx: Context, request: Request, call: Call, inputs: LaunchInputs, role: Role) -> Attempt:
    """Store the attempt before its call: if we die during the call, its token finds the machines."""
    template = call.source.template
    request, attempt = _numbered(ctx, request, template, call.units)
    missing = (why[: defects.LONGEST_MESSAGE] for one in inputs.sources.values() for why in one.missing)
    passed_over = tuple(dict.fromkeys((*request.passed_over, *missing)))[:MOST_PASSED_OVER]
    request = changed(request, passed_over=passed_over)
    attempt = changed(
        attempt,
        tags=tags.for_the_books(request, template),
        choices=call.choices,
        market=call.choices[0].market,
        fabric=call.choices[0].fabric,
        held=call.held + role.prepaid.without(call.held),  # All of it goes back if the call is refused.
        probe=call.probe,
        whole=call.whole,
        member=role.member,
        round=role.round,
        second_try=role.second_try,
        dns_name=role.dns_name,
    )
    order = Order(
        token=attempt.token,
        units=call.units,
        whole=call.whole,
        choices=call.choices,
        tags=tags.for_launch(request, attempt, template.policy),
        account=tags.told_account(request),
        site_names=request.site_names,
        environment=dict(role.environment),
        placement=role.placement,
    )
    attempt = call_secrets.prepared(ctx, template, attempt, order)
    pool = pools.holding(
        inputs.caps.pool(template.name), attempt.held, request.account, attempt.stands_in_for
    )
    pool = pools.holding(pool, role.prepaid * -1, request.account)
    pool = changed(
        images.after_launch(pool, template, call.choices),
        sample=unpriced(call.source.choices[0]),
        unusable=None if role.placement == ANYWHERE else pool.unusable,
        breaker=breaker.probing(pool.breaker, template, inputs.now) if call.probe else pool.breaker,
    )
    cluster = rate_limits.launched(
        inputs.cluster, template.provider, call.source.rate, call.held.machines, inputs.now
    )
    ctx.check_time(TIME_TO_LAUNCH + rate_limits.LONGEST_TURN + 1)
    ctx.store.write([request, attempt, pool, cluster])
    return attempt


def reserve_restart(ctx: Context, request: Request, restart: Restart, inputs: LaunchInputs) -> Attempt:
    """Stopped machines hold their room already. They change hands before they are started."""
    ctx.check_time(TIME_TO_LAUNCH)
    units = sum(node.usage.units for node in restart.nodes)
    request, attempt = _numbered(ctx, request, restart.template, units)
    nodes = tuple(node.id for node in restart.nodes)
    attempt = changed(attempt, restart=True, fabric=restart.fabric, nodes=nodes, launched=units)
    changes = [
        (node, warm.restarted(node, attempt, request, restart.prices.get(node.machine_type), inputs.now))
        for node in restart.nodes
    ]
    pool = inputs.caps.pool(restart.template.name)
    commit(ctx.store, changes, pool, restart.template, inputs.now, request, attempt, inputs.cluster)
    return attempt
