"""Replacing the templates. A push takes effect whole, however many templates it has."""

import logging
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from nodetide.model.action import Action, Verb
from nodetide.model.errors import BadInput, Conflict, NewerFormat, NodetideError, Unreadable
from nodetide.model.node import IN_SERVICE, Node
from nodetide.model.pool import Pool, Watch
from nodetide.model.price_sheet import PriceSheet
from nodetide.model.push import Flags, LastPush
from nodetide.model.record import Record, changed
from nodetide.model.request import Attempt, Request
from nodetide.model.sequences import chunks, grouped
from nodetide.model.template import DEFAULT_PROVIDER, AwsPlace, Catalog, StoredTemplate, Template, TemplateSet
from nodetide.model.words import plural
from nodetide.ports import Store
from nodetide.rules.lifecycle import replacement
from nodetide.rules.lifecycle.call_in import no_endpoint
from nodetide.rules.money import edits, renames
from nodetide.templates import changes, destinations, flags, makeup
from nodetide.templates.changes import Change
from nodetide.workflows import books, catalog, counting, pricing, settling, spending
from nodetide.workflows.set_aside import STAND_IN, TolerantStore

log = logging.getLogger(__name__)

LONGEST_SUMMARY = 4000
# With the catalog and the last push, these fit a write of 4 MB. So do the 25 that are archived at a time.
MOST_ACTIONS, ACTION_BYTES = 20, 100_000
_OVERTAKEN = "somebody else pushed templates at the same time; theirs are in force"


class ProposedPush(NamedTuple):
    """What is to be pushed."""

    templates: TemplateSet
    flags: Flags | None = None
    based_on: str | None = None  # The catalog version from which it was worked out, if any.
    warnings: Sequence[str] = ()
    verb: Verb = Verb.PUSH
    sheets: Sequence[PriceSheet] = ()  # The prices that were fetched for it.
    aws_home: Callable[[], AwsPlace] = AwsPlace  # Where the stack is, if that can be told.


class PushReview(NamedTuple):
    before: Catalog
    old: TemplateSet
    changes: list[Change]
    former: dict[str, Template]  # The removed templates that must be remembered.
    in_use: dict[str, str]  # What each template that would be removed still has, if it has anything.
    costlier: dict[str, str]  # Why each template could cost more than its file seems to say.
    new: TemplateSet  # As they would be stored.
    relabels: str = ""  # How it would change the currency of what has been spent.
    ends_jobs: Sequence[str] = ()  # How each new or changed budget would do so at once.

    @property
    def to_confirm(self) -> set[str]:
        return {*self.in_use, *self.costlier, *self.ends_jobs, *filter(None, [self.relabels])}


class Unconfirmed(BadInput):
    """Nothing was pushed, for want of a confirmation."""

    def __init__(self, review: PushReview) -> None:
        used = ", ".join(f'"{name}" ({what})' for name, what in review.in_use.items())
        removes = [f"this removes {plural(len(review.in_use), 'template')} in use: {used}"] if used else []
        costs = [f'template "{name}" can cost more: {why}' for name, why in review.costlier.items()]
        self.summary = "; ".join(filter(None, (*removes, *costs, *review.ends_jobs, review.relabels)))
        self.review = review
        super().__init__(f"{self.summary}; nothing was pushed; to go on, give --yes, or yes=True in Python")


def last_push(store: Store, current: Catalog) -> LastPush:
    """Blank if the templates in force were stored without one, or if it is unreadable."""
    found = _stored_push(store)
    return found if found.catalog_version == current.catalog_version else LastPush()


def _stored_push(store: Store) -> LastPush:
    return store.get_many(LastPush, ["current"], skip=lambda _: None).get("current") or LastPush()


def stored_flags(store: Store, current: Catalog, templates: TemplateSet) -> Flags:
    known = last_push(store, current).flags
    return flags.inferred(templates) if known is None else known


def from_file(store: Store, path: Path, *, forget: Collection[str] = (), **given: Any) -> ProposedPush:
    """Read with the flags that are given, and the stored ones but for those to forget."""
    from nodetide.templates.reader import load_templates

    current, templates = catalog.load(store)
    stored = stored_flags(store, current, templates)
    loaded = load_templates(path, stored={n: flag for n, flag in stored.items() if n not in forget}, **given)
    unmoved = destinations.unmoved(changed(templates, connections=current.connections), loaded.templates)
    templates = changes.with_revisions(loaded.templates, unmoved, lambda: secrets.token_hex(6))
    return ProposedPush(templates, flags.storable(loaded.flags), current.catalog_version, loaded.warnings)


def proposal_of(store: Store, given: Path | str | TemplateSet | ProposedPush) -> ProposedPush:
    if isinstance(given, ProposedPush):
        return given
    return ProposedPush(given) if isinstance(given, TemplateSet) else from_file(store, Path(given))


def unvetted(stored: TemplateSet) -> TemplateSet:
    """Stored templates, to be pushed again. The images that their own push found may have moved since."""
    return changed(
        stored, templates={name: changed(one, images=()) for name, one in stored.templates.items()}
    )


def review(store: Store, proposal: ProposedPush, now: float) -> PushReview:
    """What a push would change. Raises BadInput if it would be refused."""
    (before, old), templates = catalog.load(store), proposal.templates
    if proposal.based_on not in (None, before.catalog_version):
        raise Conflict(_OVERTAKEN)
    _check_connections(store, before, proposal)
    _check_call_in(store, templates)
    nodes = [node for node in store.scan(Node) if node.ended_at is None]
    revisions = {node.purpose.revision for node in nodes}
    heirs = {n: makeup.inherited(one, old.last_known(n), revisions) for n, one in templates.templates.items()}
    templates = renames.followed(_with_budgets(store, before, old), changed(templates, templates=heirs))
    pools = {pool.id: pool for pool in store.list(Pool)}
    unfinished = [request for request in store.scan(Request) if request.ended_at is None]
    uses = {name: use for name in (*before.names, *old.former) if (use := _use(name, pools, unfinished))}
    # One that this push removes is kept even if it is idle, since a launch of it may be under way.
    known = {name: old.former[name] for name in old.former if name in uses} | old.templates
    former = {name: changed(known[name], spec={}) for name in known if name not in templates.templates}
    old, new = changed(old, connections=before.connections), changed(templates, former=former)
    in_use = {name: uses[name] for name in before.names if name in uses and name not in templates.templates}
    kept = [(one, new.templates[name]) for name, one in old.templates.items() if name in new.templates]
    costlier = {one.name: why for one, after in kept if (why := changes.unasked_spending(one, after))}
    serving = grouped((node for node in nodes if node.state in IN_SERVICE), lambda node: node.template)
    replacing = {
        name: tuple(replacement.effects(old.templates.get(name), one, pools[name], serving[name]))
        for name, one in new.templates.items()
        if name in serving and name in pools
    }
    finances = old.cluster.finance, new.cluster.finance
    of_budgets = list(edits.effects(*finances, spending.stored(store, new), nodes, now))
    found = changes.between(old, new, pools, unfinished, replacing | {"": tuple(e.words for e in of_budgets)})
    relabels, ends_jobs = _relabels(before, new, pools), [one.words for one in of_budgets if one.ends_jobs]
    return PushReview(before, old, found, former, in_use, costlier, templates, relabels, ends_jobs)


def _with_budgets(store: Store, before: Catalog, old: TemplateSet) -> TemplateSet:
    """The stand-in for an unreadable catalog has none."""
    return renames.with_budgets(old, _stored_push(store).budgets) if before.version == STAND_IN else old


def _relabels(before: Catalog, new: TemplateSet, pools: Collection[str]) -> str:
    """Format 1 had no currency, so the first push after it says what its prices were in."""
    was, now = before.cluster.finance.currency, new.cluster.finance.currency
    if was == now or not (before.prices_frozen and pools):
        return ""
    return (
        f"this changes the currency from {was} to {now} and converts nothing, so each {was} that has been "
        f"spent would count as one {now}, which is right only if the prices were in {now} all along"
    )


def _use(name: str, pools: Mapping[str, Pool], unfinished: Sequence[Request]) -> str:
    pool = pools.get(name) or Pool(id=name)
    return _counted(
        {
            "machine": pool.used.machines,
            "open request": sum(any(group.template == name for group in one.groups) for one in unfinished),
            "unreadable record": pool.version == STAND_IN,
        }
    )


def _counted(counts: Mapping[str, int]) -> str:
    return " and ".join(plural(int(count), noun) for noun, count in counts.items() if count)


def push(
    sources: settling.Sources,
    proposal: ProposedPush,
    token: str,
    action: Action,
    yes: bool | Collection[str] = False,
) -> list[Change]:
    """Replace all templates. Raises Conflict if somebody else pushes at the same time.

    `yes` confirms all that a review wants confirmed, or those parts that it names.
    """
    store = sources.store
    if proposal.templates.cluster.finance.budgets:
        _count_budgets(sources, proposal)  # First, so that the review knows which are spent.
    templates = (found := review(store, proposal, sources.now())).new
    if yes is not True and found.to_confirm.difference(yes or ()):
        raise Unconfirmed(found)
    before = found.before
    if before.version == STAND_IN:
        before = changed(before, version=_version_to_replace(store, Catalog, before.id))
    garbled: list[Unreadable] = []
    store.list(StoredTemplate, skip=garbled.append)
    blanks = [
        StoredTemplate(
            id=one.id, template=Template(name=""), version=_version_to_replace(store, StoredTemplate, one.id)
        )
        for one in garbled
    ]
    version = f"{catalog.number_of(before.catalog_version) + 1}-{token[:12]}"
    record = _record(store, found, version, proposal.flags)
    if not before.prices_frozen:  # A stack with no templates may have old nodes in its archive.
        books.freeze(store, found.old if before.catalog_version else templates)
    catalog.put(store, version, templates.templates.values(), templates.connections)
    catalog.put(store, f"{version}-former", found.former.values(), before.connections)
    after = _pointed_at(before, version, templates, found.former, action.created_at)
    try:
        store.write([after, record, *_actions(action, found, templates)])
    except Conflict:
        if catalog.read(store).catalog_version != version:
            raise Conflict(_OVERTAKEN) from None
    pricing.after_push(store, proposal.sheets, {*templates.templates, *found.former})
    for blank in blanks:  # So that they can be deleted with the rest.
        store.write([blank])
    _delete_older(store, record)
    if found.old.cluster.finance.budgets and not templates.cluster.finance.budgets:
        settling.forget(store)
    return found.changes


def _count_budgets(sources: settling.Sources, proposal: ProposedPush) -> None:
    store = sources.store
    before, old = catalog.load(store)
    if not before.catalog_version:
        # The count needs prices for the old nodes in its archive. They stand, so no refused push gives them.
        books.freeze(store, review(store, proposal, sources.now()).new)
    templates = renames.followed(_with_budgets(store, before, old), proposal.templates)
    try:
        counting.ahead_of_push(sources, templates)
    except NodetideError as error:
        log.warning(
            "the stack will count the budgets itself, and new ones admit nothing until then: %s", error
        )


def _pointed_at(
    before: Catalog, version: str, templates: TemplateSet, removed: Collection[str], now: float
) -> Catalog:
    named = {template.provider for template in templates.templates.values()}
    former = set(before.providers if before.catalog_version else ()) - named
    return changed(
        before,
        catalog_version=version,
        names=tuple(templates.templates),
        former=tuple(removed),
        providers=tuple(sorted(named | former)),
        connections=before.connections | templates.connections,
        retired={name: before.retired.get(name, now) for name in sorted(former)},
        policy=templates.policy,
        cluster=templates.cluster,
        launch_horizon=templates.launch_horizon,
        pushed_at=now,
        prices_frozen=True,
    )


def _record(store: TolerantStore, found: PushReview, version: str, new_flags: Flags | None) -> LastPush:
    """A push that changes nothing, or that repairs unreadable templates, leaves the way back as it was."""
    last, before = last_push(store, found.before), found.before
    if found.changes and before.catalog_version and not found.old.holds:
        last = LastPush(previous=changed(before, former=()), previous_flags=last.flags)
    try:
        replaced = (store.get(LastPush, last.id) or LastPush()).version
    except Unreadable:
        replaced = _version_to_replace(store, LastPush, last.id)
    budgets = found.new.cluster.finance.budgets
    return changed(last, version=replaced, catalog_version=version, flags=new_flags, budgets=budgets)


def _actions(action: Action, found: PushReview, new: TemplateSet) -> list[Action]:
    """One, unless its old and new values need more."""
    parts: list[list[Change]] = [[]]
    room, lost = ACTION_BYTES, 0
    for change in found.changes:
        change = changes.with_all_values(change, found.old, new)
        size = len(msgspec.json.encode(change.as_json()))
        if room < size <= ACTION_BYTES and len(parts) < MOST_ACTIONS:
            parts.append([])
            room = ACTION_BYTES
        if size <= room:
            parts[-1].append(change)
            room -= size
        else:
            lost += 1
    preface = f"there is no room for {plural(lost, 'more change')}; " if lost else ""
    return [
        changed(
            action,
            id=f"{action.id}-{number:02d}" if number else action.id,
            detail=(preface + "; ".join(map(str, part)))[:LONGEST_SUMMARY] or "nothing changed",
            changes=tuple(change.as_json() for change in part),
        )
        for number, part in enumerate(parts)
    ]


def _delete_older(store: Store, record: LastPush) -> None:
    kept = (record.catalog_version, *([f"{record.previous.catalog_version}/"] if record.previous else ()))
    # A higher number belongs to a push that began after ours, and may be about to take effect.
    number = catalog.number_of(record.catalog_version)
    old = [item for item in store.list(StoredTemplate) if catalog.number_of(item.id) <= number]
    for chunk in chunks([item for item in old if not item.id.startswith(kept)], catalog.TEMPLATES_A_WRITE):
        try:
            store.write(delete=chunk)
        except Conflict:
            break  # That later push is clearing up too.


def _version_to_replace(store: TolerantStore, kind: type[Record], id: str) -> int:
    try:
        store.strict.get(kind, id)
    except Unreadable as error:
        if isinstance(error.cause, NewerFormat) or not error.version:
            raise
        return error.version
    raise Conflict(_OVERTAKEN)


def _check_connections(store: Store, before: Catalog, proposal: ProposedPush) -> None:
    def in_use(provider: str) -> str:
        unread: list[Unreadable] = []  # Each may be a machine or a launch of this provider.
        machines = sum(node.ended_at is None for node in store.list(Node, f"{provider}/", skip=unread.append))
        attempts = store.scan(Attempt, skip=unread.append)
        launches = sum(attempt.open and attempt.provider == provider for attempt in attempts)
        return _counted({"machine": machines, "open launch call": launches, "unreadable record": len(unread)})

    pushed = proposal.templates.connections
    home = proposal.aws_home() if any(one.kind == DEFAULT_PROVIDER for one in pushed.values()) else AwsPlace()
    twins = destinations.shared(pushed, home) if home.account else ()  # The file's reader saw the others.
    if problems := [*twins, *destinations.changed_unsafely(before.connections, pushed, in_use, home)]:
        raise BadInput(*problems)


def _check_call_in(store: Store, templates: TemplateSet) -> None:
    """Before the first pass nothing is known of the endpoint, and it is the launch that is refused."""
    asking = [template.name for template in templates.templates.values() if template.policy.call_in]
    if asking and (watch := store.get(Watch, "current")) and watch.last_pass and not watch.has_call_in:
        raise BadInput(f"{no_endpoint(asking[0])}; a new endpoint shows after the next pass")
