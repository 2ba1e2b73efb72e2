"""How one set of templates differs from another, and what that means for the machines."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec

from nodetide.model.application import ApplicationState
from nodetide.model.budget import Finance
from nodetide.model.pool import Pool
from nodetide.model.push import Difference
from nodetide.model.record import as_data, changed
from nodetide.model.request import Request
from nodetide.model.template import Outdated, Policy, StrayNodes, Template, TemplateSet
from nodetide.model.words import plural
from nodetide.templates import finance, hiding, schedule
from nodetide.templates.boot import handover
from nodetide.templates.policy import shortly_before_expiry

# Keys that name a file. What the file holds is compared, under `spec`, and where it was is of no account.
_PATHS = {f"extras.{key}" for key in ("userDataScript", "ec2FleetConfig", "sshPublicKeyFile", "keyFile")}
_DERIVED = ("revision", "sizes", "makeup", "images", f"spec.exports.{handover.VARIABLE}")
_CLUSTER_CAPS = ("max_machines", "max_vcpus")
# By policy field: what a shorter time does to machines that already run.
_LIMITS = {
    "max_lifetime": "older ones are drained, retired or, if they are the command line's, ended",
    "drain_timeout": "those that have drained for longer are ended, with their jobs",
    "scheduler_lost_timeout": "those of a scheduler that has been silent for longer are ended",
    "rejoin_timeout": "those whose hosts have been missing or dead for longer are ended",
    "claim_timeout": "those that their scheduler has not taken, or no longer lists, are given up on sooner",
    "boot_timeout": "those that have been booting for longer are ended",
    "site_queue_timeout": "those that have been in the site's queue for longer are ended",
    "settle_time": "those that have been missing, stopped or broken for longer are ended",
    "idle_timeout": "those that have been idle for longer are drained and ended",
    "retire_grace": "HostFactory gives the jobs of a retired host less time",
}


class Change(NamedTuple):
    kind: str  # template, provider or cluster.
    name: str
    change: str  # added, removed or changed.
    differences: tuple[Difference, ...] = ()
    effects: tuple[str, ...] = ()

    def __str__(self) -> str:
        what = f'{self.kind} "{self.name}"' if self.name else f"the {self.kind}"
        values = f" ({', '.join(map(str, self.differences))})" if self.change == "changed" else ""
        return f"{what} {self.change}{values}"

    def as_json(self) -> dict[str, Any]:
        differences = [item._asdict() for item in self.differences]
        return self._asdict() | {"differences": differences, "effects": list(self.effects)}


def between(
    old: TemplateSet,
    new: TemplateSet,
    pools: Mapping[str, Pool],
    unfinished: Sequence[Request] = (),
    replacing: Mapping[str, Sequence[str]] = {},
) -> list[Change]:
    """`replacing` has, by template, what the push does about outdated machines, and under "" for budgets."""
    found = []
    for name in {**old.templates, **new.templates}:
        before, after = old.templates.get(name), new.templates.get(name)
        differences = tuple(_differences("", before, after)) if before and after else ()
        if differences or not (before and after):
            change = "changed" if differences else "added" if after else "removed"
            effects = (
                *_effects(old, new, pools.get(name) or Pool(id=name), replacing.get(name, ())),
                *_undone(name, old, new, unfinished),
            )
            found.append(Change("template", name, change, differences, effects))
    for name, connection in new.connections.items():
        if name not in old.connections:
            found.append(Change("provider", name, "added"))
        elif differences := tuple(_differences("", old.connections[name], connection)):
            found.append(Change("provider", name, "changed", differences))
    if shared := (
        *_differences("", *(changed(one.cluster, finance=Finance()) for one in (old, new))),
        *_differences("", *(finance.compared(one.cluster.finance) for one in (old, new))),
        *_differences("policy", old.policy, new.policy),
    ):
        # The top policy reaches no other machines but through their templates, which have changed too.
        unknown = [name for name, pool in pools.items() if pool.used.machines and not new.last_known(name)]
        effects = (
            *(
                f'"{name}": {e}'
                for name in unknown
                for e in _tightened(old.policy_of(name), new.policy_of(name))
            ),
            *replacing.get("", ()),
            *_undone("", old, new, unfinished),
        )
        found.append(Change("cluster", "", "changed", shared, effects))
    return found


def with_revisions(new: TemplateSet, old: TemplateSet, token: Callable[[], str]) -> TemplateSet:
    """A template keeps its revision, and so its warm machines, unless a difference in its launch is shown.

    Any other gets a random one. Revisions are listed, and a password could be guessed from a digest.
    """

    def revision(template: Template) -> str:
        before = old.templates.get(template.name)
        if before is None or any(_differences("", _launch_of(before), _launch_of(template))):
            return token()
        return before.revision

    templates = {name: changed(one, revision=revision(one)) for name, one in new.templates.items()}
    return changed(new, templates=templates)


def _launch_of(template: Template) -> dict[str, Any]:
    return {
        "spec": template.spec,
        "weights": template.weights,
        "share": template.on_demand_share,
        "boot": template.boot,
    }


def with_all_values(change: Change, old: TemplateSet, new: TemplateSet) -> Change:
    """For history: what was added or removed gets each of its values that is not the default."""
    if change.change == "changed":
        return change
    if change.kind == "provider":
        return change._replace(differences=tuple(_differences("", None, new.connections[change.name])))
    blank = Template(name=change.name)
    before, after = (one.templates.get(change.name, blank) for one in (old, new))
    return change._replace(differences=tuple(_differences("", before, after)))


def _differences(path: str, old: Any, new: Any) -> Iterator[Difference]:
    """With no secret in them."""
    if old == new:
        return
    old, new = (_fields(value) if isinstance(value, msgspec.Struct) else value for value in (old, new))
    if isinstance(old, dict | None) and isinstance(new, dict | None) and (old or new):
        old, new = old or {}, new or {}
        for key in {**old, **new}:
            if (inner := f"{path}.{key}".lstrip(".")) not in _DERIVED and inner not in _PATHS:
                yield from _differences(inner, old.get(key), new.get(key))
    # Through JSON, since what was stored has lists where what was just read may have tuples.
    elif (pair := as_data([old, new]))[0] != pair[1]:
        yield Difference(path, *hiding.shown(path, *pair))


def _fields(value: msgspec.Struct) -> dict[str, Any]:
    """By the names that a templates file has for them."""
    fields = msgspec.structs.asdict(value)
    if isinstance(value, Policy):
        fields["schedule"] = schedule.written(value.schedule)
    return {key_of(name): field for name, field in fields.items()}


@cache
def key_of(field: str) -> str:
    return "maxNumber" if field == "max_units" else re.sub("_(.)", lambda match: match[1].upper(), field)


def _is_more(count: int | str, earlier: int | str) -> bool:
    return isinstance(count, int) and isinstance(earlier, int) and count > earlier


def _is_lower(limit: float | None, earlier: float | None) -> bool:
    return limit is not None and (earlier is None or limit < earlier)


def unasked_spending(before: Template, after: Template) -> str:
    """How a template can come to cost more though nobody raised a number in its file, if it can."""
    if after.cap_factor > before.cap_factor and _is_lower(before.max_units, after.max_units):
        return (
            f"its cap rises from {before.max_units} to {after.max_units} units, "
            "since a weighted fleet's maxNumber is multiplied by ncpus"
        )
    was_spot_alone = before.on_demand_share == 0 and before.policy.fallback.on_demand_after is None
    is_mixed = before.extras.get("priceType") == after.extras.get("priceType") == "heterogeneous"
    if (
        was_spot_alone
        and is_mixed
        and after.policy.fallback.on_demand_after == shortly_before_expiry(after.policy)
    ):
        return "being heterogeneous, it takes on demand what spot cannot give, unless its priceType is spot"
    return ""


def _effects(old: TemplateSet, new: TemplateSet, pool: Pool, replacing: Sequence[str]) -> Iterator[str]:
    before, after, policy = old.last_known(pool.id), new.templates.get(pool.id), old.policy_of(pool.id)
    running, warm = pool.used.machines - pool.warm.machines, pool.warm.machines
    replaced = after is None or (before is not None and before.revision != after.revision)
    tightened = list(_tightened(policy, after.policy if after else changed(policy, min_units=0)))
    if (
        before
        and before.spec
        and after
        and after.spec.get("safe_defaults")
        and not before.spec.get("safe_defaults")
    ):
        yield (
            "unless the template says otherwise, new machines get encrypted volumes, a metadata service "
            "that requires tokens, and no public address"
        )
    if before and after and (spending := unasked_spending(before, after)):
        yield spending
    yield from replacing
    if running and replaced and not replacing:
        under = ", under its last policy" if after is None else ", under the new limits" if tightened else ""
        yield f"{plural(running, 'machine')} will run on as launched{under}"
    if warm and (replaced or (after and not after.policy.warm_pool.max_count)):
        yield f"{plural(warm, 'stopped machine')} will be ended"
    elif warm and after and after.policy.warm_pool.max_age < policy.warm_pool.max_age:
        yield "stopped machines that are older than the shorter warmPool.maxAge will be ended"
    if after and after.has_scheduled_cap:
        if running and (
            before is None or (before.max_units, policy.schedule) != (after.max_units, after.policy.schedule)
        ):
            yield "its schedule sets maxNumber, so an agent drains the machines beyond the cap in force"
    elif after and _is_lower(after.max_units, pool.used.units):
        used = plural(pool.used.units, "unit")
        yield f"the use, {used}, is over the cap: none is ended for that, and none is launched"
    if running:
        yield from tightened


def _tightened(old: Policy, new: Policy) -> Iterator[str]:
    """Every way in which the new policy can end or drain a machine that the old one would have left."""
    for field, outcome in _LIMITS.items():
        if _is_lower(getattr(new, field), getattr(old, field)):
            yield f"the shorter {key_of(field)} applies to machines that already run: {outcome}"
    if new.stray_nodes is StrayNodes.TERMINATE and old.stray_nodes is not StrayNodes.TERMINATE:
        yield "strayNodes: terminate ends the machines that are strays already, with any job on them"
    if new.outdated is Outdated.RETIRE and old.outdated is not Outdated.RETIRE:
        yield "outdated: retire drains the machines that it would no longer launch, also when its image moves"
    if new.drain_busy and not old.drain_busy:
        yield "drainBusy lets scale-in drain machines that already run jobs"
    if new.drain_ahead > old.drain_ahead:
        yield "the longer drainAhead drains machines that already run further ahead of their wall time"
    if new.min_units < old.min_units:
        yield f"minNumber no longer keeps {plural(old.min_units, 'unit')}: idle ones are drained and ended"
    if old.spare and new.spare != old.spare and not _is_more(new.spare, old.spare):
        yield "the new spare may keep fewer machines ready: idle ones are drained and ended"
    if new.idle_follows_spare and new.uses_auto and not (old.idle_follows_spare and old.uses_auto):
        yield "with no idleTimeout, spare: auto drains and ends idle machines after a minute or two"
    if new.schedule != old.schedule:
        yield "the new schedule applies at once: idle machines that it no longer keeps are drained and ended"
    if new.disruption_budget != old.disruption_budget:
        yield "the new disruptionBudget decides how many of the machines that already run drain at once"


def _undone(name: str, old: TemplateSet, new: TemplateSet, unfinished: Sequence[Request]) -> Iterator[str]:
    """What the loss of a template, or a lower cap of it or ("") of the cluster, does to applications."""
    before, after = old.templates.get(name), new.templates.get(name)
    if name:
        shrinks = before is not None and (after is None or _is_lower(after.largest_cap, before.largest_cap))
    else:
        shrinks = any(_is_lower(getattr(new.cluster, c), getattr(old.cluster, c)) for c in _CLUSTER_CAPS)
    for request in unfinished if shrinks else ():
        is_starting = request.execution and request.execution.state is ApplicationState.STARTING
        if is_starting and name in ("", *(group.template for group in request.groups)):
            yield f"the application {request.id} is still starting: if it cannot finish, its machines end"
