"""From stored templates back to a templates file.

A template's launch keys are stored as they were written, in `extras`. The rest is worked out.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import msgspec

from nodetide import plugins
from nodetide.model.errors import BadInput
from nodetide.model.push import Flags
from nodetide.model.record import changed
from nodetide.model.template import DEFAULT_PROVIDER, ClusterPolicy, Connection, Policy, Template, TemplateSet
from nodetide.model.words import span
from nodetide.templates import boot_key, finance, flags, keys, policy, prices, schedule, values
from nodetide.templates.changes import key_of
from nodetide.templates.reader import SHARED_NAMES, TEMPLATE_KEYS
from nodetide.templates.user_data import is_inline

Json = dict[str, Any]
# Keeps a text as a file, under about this name, and gives the path by which the templates file finds it.
Save = Callable[[str, str], str]
_POLICY_KEYS = {key.field: name for name, key in policy.KEYS.items()}


def document(stored: TemplateSet, given: Flags, save: Save) -> Json:
    written = {name: flag.value for name, flag in given.items()}
    if script := given.get(flags.SCRIPT):
        written[flags.SCRIPT] = _script("common", script.path, script.value, save)
    used = {template.provider for template in stored.templates.values()} - {DEFAULT_PROVIDER}
    providers = {name: _provider(one, save) for name, one in stored.connections.items() if name in used}
    for name, rate in (rates := stored.cluster.launch_rates).items():
        if name in providers or name == DEFAULT_PROVIDER:
            providers.setdefault(name, {})["launchRate"] = {"burst": rate.burst, "perSecond": rate.per_second}
    top = {
        "flags": by_key(flags.KEYS, written),
        **finance.written(stored.cluster.finance, duration),
        "policy": policy_keys(
            stored.cluster, ClusterPolicy(finance=stored.cluster.finance, launch_rates=rates)
        )
        | policy_keys(stored.policy, Policy()),
        "providers": providers,
        "templates": [_template(template, stored, save) for template in stored.templates.values()],
    }
    return {key: value for key, value in top.items() if value}


def by_key(table: keys.Keys, fields: Mapping[str, Any]) -> Json:
    """Those of these fields that a key fills, under that key."""
    names = {name: keys.field_of(name, key.field) for name, key in table.items()}
    return {name: fields[field] for name, field in names.items() if field in fields}


def policy_keys(wanted: msgspec.Struct, base: msgspec.Struct) -> Json:
    """The keys that make the one policy of the other."""
    found: Json = {}
    for field, value in msgspec.structs.asdict(wanted).items():
        if value == getattr(base, field) or field == "idle_follows_spare":
            continue
        if field == "schedule":
            value = schedule.written(value, duration)
        if isinstance(value, msgspec.Struct):
            value = policy_keys(value, getattr(base, field))
        found[field] = "none" if value is None else duration(value) if isinstance(value, float) else value
    if isinstance(wanted, Policy) and wanted.idle_follows_spare:
        found.pop("idle_timeout", None)
    return {_POLICY_KEYS.get(field) or key_of(field): value for field, value in found.items()}


def duration(seconds: float) -> str:
    with suppress(BadInput):
        if values.wait(span(seconds), "") == seconds:
            return span(seconds)
    return f"{seconds:f}s"


def _provider(connection: Connection, save: Save) -> Json:
    """The settings of another package's provider are taken for its keys, unless it says otherwise."""
    write = _hook(connection.kind, "write_connection")
    return {"type": connection.kind, **(write(connection.settings, save) if write else connection.settings)}


def _template(template: Template, stored: TemplateSet, save: Save) -> Json:
    kind = stored.connections.get(template.provider, Connection(kind=template.provider)).kind
    launch, own = _split(template.extras, kind)
    if (path := launch.get("userDataScript")) and not is_inline(path):
        launch["userDataScript"] = _script(template.name, str(path), flags.script_of(template), save)
    others = tuple(name for name in stored.policy.fallback.templates if name != template.name)
    inherited = changed(stored.policy, fallback=changed(stored.policy.fallback, templates=others))
    optional = {
        "attributes": template.attributes,
        "price": {
            name or prices.ANY_TYPE: by_key(prices.MARKETS, {str(market): n for market, n in one.items()})
            for name, one in template.prices.items()
        },
        "policy": policy_keys(template.policy, inherited) | _given_timeout(template.policy),
        "slurm": template.slurm,
        "boot": template.boot and boot_key.written(template.boot),
        "schedulerKeys": own,
    }
    written = {
        "templateId": template.name,
        "maxNumber": -1 if template.max_units is None else template.max_units // template.cap_factor,
        "provider": template.provider,
        **launch,
        **{key: value for key, value in optional.items() if value},
        **({} if template.stopped_price is None else {"stoppedPrice": template.stopped_price}),
    }
    write = _hook(kind, "write_launch")
    return written | (write(template, save) if write else {})


def _given_timeout(own: Policy) -> Json:
    """Under `spare: auto`, even the usual idleTimeout differs from none."""
    is_given = own.uses_auto and not own.idle_follows_spare
    return {"idleTimeout": duration(own.idle_timeout)} if is_given else {}


def _split(extras: Json, kind: str) -> tuple[Json, Json]:
    """The keys that are read, and those that only the scheduler gets."""
    # Another package's provider need not declare its own.
    launch_keys = dict.fromkeys(extras, keys.NO_EFFECT)
    with suppress(BadInput):
        launch_keys = getattr(plugins.dialect(kind), "LAUNCH_KEYS", launch_keys)
    known = {*map(values.folded, (*launch_keys, *TEMPLATE_KEYS))} - SHARED_NAMES
    own = {key: value for key, value in extras.items() if values.folded(key) not in known}
    launch = {key: value for key, value in extras.items() if key not in own}
    for name, key in launch_keys.items():
        if key.form.unit and isinstance(launch.get(name), int | float):
            launch[name] = f"{launch[name]}{key.form.unit}"
    return launch, own


def _script(name: str, path: str, text: str, save: Save) -> str:
    """A file's suffix says how its script is read."""
    return save(name + (PurePath(path).suffix or (".ps1" if "\r" in text else ".sh")), text)


def _hook(kind: str, name: str) -> Callable[[Any, Save], Json] | None:
    try:
        return getattr(plugins.writer(kind), name, None)
    except BadInput:  # Its package is not installed here.
        return None
