"""Loading the templates in force, and storing those of one catalog version."""

import re
from collections.abc import Collection, Iterable, Mapping

from nodetide.model.budget import Spend
from nodetide.model.errors import Unreadable
from nodetide.model.pool import Cluster, Pool, Watch
from nodetide.model.record import changed
from nodetide.model.request import Request
from nodetide.model.sequences import chunks
from nodetide.model.status import BudgetStatus
from nodetide.model.template import Catalog, Connection, StoredTemplate, Template, TemplateSet
from nodetide.ports import Store
from nodetide.rules.applications import queue
from nodetide.rules.ending import pauses
from nodetide.rules.launch import outlook
from nodetide.rules.launch.caps import Caps
from nodetide.rules.launch.outlook import Outlook
from nodetide.rules.money import allowances, statuses
from nodetide.workflows import pricing, spending, writing
from nodetide.workflows.context import Context
from nodetide.workflows.set_aside import STAND_IN, TolerantStore, holds_of

TEMPLATES_A_WRITE = 25  # Of up to 100 KB each, in a write of up to 4 MB.


def read(store: Store) -> Catalog:
    """For an unreadable one, a stand-in that knows only what the newest push's templates say."""
    try:
        return store.get(Catalog, "current") or Catalog()
    except Unreadable:
        items = store.list(StoredTemplate, skip=lambda _: None)
    newest = max((re.sub("(-former)?/.*", "", item.id) for item in items), key=number_of, default="0-")
    items = [item for item in items if item.id.startswith(newest)]
    return Catalog(
        version=STAND_IN,
        catalog_version=newest,
        names=tuple(item.template.name for item in items if item.id.startswith(f"{newest}/")),
        former=tuple(item.template.name for item in items if not item.id.startswith(f"{newest}/")),
        providers=tuple({item.template.provider for item in items}) or Catalog().providers,
        connections={item.template.provider: item.connection for item in items if item.connection},
    )


def providers(catalog: Catalog, ctx: Context) -> tuple[str, ...]:
    return catalog.watched(ctx.now()) if catalog.catalog_version else ctx.home_providers


def load(
    store: Store, *, only: Collection[str] | None = None, watch: Watch | None = None, audit: bool = False
) -> tuple[Catalog, TemplateSet]:
    """The templates in force, or `only` those of these names.

    A store that keeps templates needs the `watch`, and reads it if none is given. A pass wants an `audit`.
    """
    catalog = read(store)
    if only is not None:
        names, former = (tuple(n for n in some if n in only) for some in (catalog.names, catalog.former))
        part = changed(catalog, names=names, former=former)
        items = store.get_many(StoredTemplate, part.stored_ids(), skip=lambda _: None)
        templates = _as_set(part, part.templates_in(items.values()))
    elif isinstance(store, TolerantStore) and store.kept:
        found = store.kept.recall(store, catalog, lambda: watch or writing.read(store, Watch()), audit)
        if found is None:
            store.kept.keep(catalog, found := _listed(store, catalog))
        templates = _as_set(catalog, found)
    else:
        templates = templates_of(store, catalog)
    if templates.holds and read(store).catalog_version != catalog.catalog_version:
        return load(store, only=only)  # They were replaced while they were being read.
    return catalog, templates


def templates_of(store: Store, catalog: Catalog) -> TemplateSet:
    return _as_set(catalog, _listed(store, catalog))


def _listed(store: Store, catalog: Catalog) -> dict[str, Template]:
    folders = dict.fromkeys(id.partition("/")[0] for id in catalog.stored_ids())
    items = (item for one in folders for item in store.list(StoredTemplate, f"{one}/", skip=lambda _: None))
    return catalog.templates_in(items)


def _as_set(catalog: Catalog, found: Mapping[str, Template]) -> TemplateSet:
    """A template that is unreadable, or has been deleted, is left out, and has a hold in its place."""
    holds = [*pauses.for_record(catalog.kind, catalog.id)] if catalog.version == STAND_IN else []
    templates, former = dict[str, Template](), dict[str, Template]()
    for id, name in catalog.stored_ids().items():
        if id in found:
            (templates if id.startswith(f"{catalog.catalog_version}/") else former)[name] = found[id]
        else:
            holds.extend(pauses.for_record(StoredTemplate.kind, id, template=name))
    return TemplateSet(
        templates=templates, former=former, policy=catalog.policy, cluster=catalog.cluster, holds=tuple(holds)
    )


def lacking(catalog: Catalog, templates: TemplateSet) -> set[tuple[str, str]]:
    """The kind and id of each template's record that is unreadable or has been deleted."""
    ids = catalog.stored_ids().items()
    return {(StoredTemplate.kind, id) for id, name in ids if templates.last_known(name) is None}


def put(store: Store, folder: str, templates: Iterable[Template], ways: Mapping[str, Connection]) -> None:
    records = [
        StoredTemplate(id=f"{folder}/{t.name}", template=t, connection=ways.get(t.provider))
        for t in templates
    ]
    for chunk in chunks(records, TEMPLATES_A_WRITE):
        store.write(chunk)


def caps(store: Store, templates: TemplateSet, now: float) -> Caps:
    """As a plain request meets them."""
    cluster = store.get(Cluster, "current") or Cluster()
    pools = {pool.id: pool for pool in store.list(Pool)}
    paused = (*cluster.pauses, *templates.holds, *holds_of(pools.values()))
    waiting = aged_applications(store, templates, cluster, now)
    found = with_money(Caps(templates.cluster, pools, paused, now=now), store, templates, now)
    return queue.with_claims_of(waiting, found, now)


def with_money(
    found: Caps, store: Store, templates: TemplateSet, now: float, spend: Spend | None = None
) -> Caps:
    """It reads nothing unless there are budgets. `spend` is for a caller who has just read it."""
    if not templates.cluster.finance.budgets:
        return found
    purses = allowances.purses(templates.cluster.finance, spend or spending.stored(store, templates), now)
    return found._replace(purses=purses, prices=pricing.read(store, templates))


def budgets(store: Store, templates: TemplateSet, now: float) -> list[BudgetStatus]:
    found = Caps(templates.cluster, {pool.id: pool for pool in store.list(Pool)}, (), now=now)
    spend = spending.stored(store, templates)
    return statuses.of_all(templates, with_money(found, store, templates, now, spend), spend, now)


def outlooks(store: Store, templates: TemplateSet, now: float) -> dict[str, Outlook]:
    return outlook.of_all(templates, caps(store, templates, now), now)


def aged_applications(store: Store, templates: TemplateSet, cluster: Cluster, now: float) -> list[Request]:
    """Those for which headroom is kept. Each is read, so one that has left the queue holds nothing."""
    named = store.get_many(Request, cluster.aged) if cluster.aged else {}
    return [request for request in named.values() if queue.is_aged(request, templates.cluster, now)]


def remember(store: Store, backup: TemplateSet) -> None:
    """Give the machines of a backup's templates their last policy, where the stack knows none."""

    def once() -> None:
        before, known = read(store), backup.former | backup.templates
        if lacking := [name for name in known if name not in (*before.names, *before.former)]:
            folder = f"{before.catalog_version}-former"
            stored = {item.template.name for item in store.list(StoredTemplate, f"{folder}/")}
            put(store, folder, (changed(known[name], spec={}) for name in lacking if name not in stored), {})
            store.write([changed(before, former=(*before.former, *lacking))])

    writing.retrying(once)


def number_of(catalog_version: str) -> int:
    return int(catalog_version.partition("-")[0] or 0)
