"""A templates file, in Symphony's dialect or LSF's, with the files that it refers to."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec

from nodetide import plugins
from nodetide.model import sizes
from nodetide.model.push import Flags
from nodetide.model.record import as_data, changed
from nodetide.model.scale import MOST_MACHINES
from nodetide.model.template import DEFAULT_PROVIDER, Connection, Template, TemplateSet
from nodetide.schedulers.hpcpack import keys as hpcpack
from nodetide.schedulers.slurm import keys as slurm
from nodetide.templates import (
    boot_key,
    destinations,
    finance,
    flags,
    keys,
    makeup,
    orb,
    pairs,
    policy,
    prices,
    unknown_keys,
)
from nodetide.templates.connections import PROVIDER, PROVIDERS, Connections
from nodetide.templates.dialects import Launch, Source
from nodetide.templates.documents import Document, read_bytes
from nodetide.templates.keys import ANYTHING, CAP, NO_EFFECT, TEXT, Form, Given, Key
from nodetide.templates.section import Findings, Section, listed
from nodetide.templates.user_data import UserData
from nodetide.templates.values import as_number, folded, shown, wrong

MAX_TEMPLATES = 2000
MAX_ENCODED = 100_000
# Sites have copied Microsoft's sample, which gives this attribute two values.
_LAST_COUNTS = {"cyclecloudprov_templates.json": ("nodearray",)}

TEMPLATE_ID = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,63}")
_ID = Form({**TEXT.schema, "pattern": f"^{TEMPLATE_ID.pattern}$"})
_ATTRIBUTES = Form(pairs.ATTRIBUTES_SCHEMA, read_in=lambda outer, name: pairs.attributes(outer.section(name)))
_TEMPLATES = {"type": "array", "items": keys.defined("template"), "minItems": 1, "maxItems": MAX_TEMPLATES}

FILE_KEYS = {
    "templates": Key(Form(_TEMPLATES), "What can be launched.", required=True),
    "policy": Key(policy.AT_THE_TOP, "Timeouts and limits for every template, and the caps of the cluster."),
    "providers": Key(PROVIDERS, "Where machines come from, by name. EC2 needs no entry."),
    "provider": Key(PROVIDER, "The provider of each template that names none."),
    **finance.KEYS,
    "flags": flags.KEY,
    "message": NO_EFFECT,  # Microsoft's plug-in writes its whole answer to getAvailableTemplates in the file.
    "scheduler_type": NO_EFFECT,  # How Open Resource Broker spelt the file's keys.
}
# The scheduler gets every key of a template but these, which are ours or are answered anew each time.
_NOT_EXTRAS = {
    "templateId": Key(_ID, "Its name: up to 64 letters, digits, dashes, underscores or dots.", required=True),
    "maxNumber": Key(
        CAP,
        "The cap in units (machines times their weights); -1 for none. CycleCloud needs none.",
        required=True,
    ),
    "attributes": Key(
        _ATTRIBUTES, "What one unit offers the scheduler. Each is a value, or a pair [kind, value]."
    ),
    "provider": Key(PROVIDER, "A name from providers, a type, or a whole definition. ec2 by default."),
    "price": prices.KEY,
    "stoppedPrice": prices.STOPPED_KEY,
    "policy": Key(policy.OF_A_TEMPLATE, "Overrides the policy at the top, key by key."),
    "schedulerKeys": Key(
        Form({"type": ["object", "null"]}), "Your own keys, which the scheduler gets as keys of the template."
    ),
    "boot": boot_key.KEY,
    **slurm.KEYS,
    "availableNumber": NO_EFFECT,
    "requestedMachines": NO_EFFECT,
}
_PASSED_ON = Key(ANYTHING, "Only passed to the scheduler.")
TEMPLATE_KEYS = {
    **_NOT_EXTRAS,
    "providerName": Key(TEXT.by(None), "A name from providers."),
    "providerType": Key(TEXT.by(None), "The type of its provider."),
    "priority": Key(keys.whole(-(2**31), 2**31), "For the scheduler, to rank templates."),
    **hpcpack.KEYS,
    **dict.fromkeys(("computeUnit", "gpuextend", "priceInfo", "name", "description"), _PASSED_ON),
}
# The scheduler never gets ours, so it may have keys of its own with these names.
SHARED_NAMES = {"provider", "price", "policy", "slurm", "boot"}


@dataclass(frozen=True)
class Loaded:
    templates: TemplateSet
    warnings: tuple[str, ...]
    flags: Flags


@dataclass(frozen=True)
class _File:
    """What the templates of one file share."""

    folder: Path
    ids: Collection[str]
    policy: Given
    zone: str
    user_data: UserData
    unconverted: list[str] = field(default_factory=list)


def load_templates(
    path: Path,
    *,
    user_data_script: Path | None = None,
    provider_name: str | None = None,
    cluster_name: str | None = None,
    stored: Flags | None = None,  # Those of the last push.
    text: bytes | None = None,
) -> Loaded:
    """Raises BadInput with every problem of the file, or of `text` if that stood in the file's place."""
    document = Document(
        read_bytes(path) if text is None else text, str(path), _LAST_COUNTS.get(path.name, ())
    )
    top = Section(document.value, Findings(document.line), str(path))
    for line, key, value in document.repeats:
        top.warn(f"line {line}: {key} is given again; as in LSF's plug-in, it is {json.dumps(value)}")
    sections = _sections(top)
    ids = {name for name, _ in sections if name}
    money = finance.read(top, ids)
    given, common_policy, cluster = policy.read_top(top.section("policy"), ids, money.time_zone)
    cluster = changed(cluster, finance=money)
    typed = dict(zip(flags.NAMES, (user_data_script, provider_name, cluster_name), strict=True))
    in_force = flags.read(top, path.parent, typed, stored or {})
    file = _File(path.parent, ids, given, money.time_zone, flags.user_data(in_force, path.parent))
    connections = Connections(top, path)
    templates = {
        name: _template(section, name, *provider, file)
        for name, section in sections
        if (provider := connections.of(section))
    }
    cluster = changed(cluster, launch_rates=connections.launch_rates)
    orb.refuse_unconverted(top, file.unconverted, path)
    for name, section in sections:
        _check_fallbacks(section, templates.get(name), templates)
    keys.read(top, {name: key for name, key in FILE_KEYS.items() if name not in finance.KEYS})
    unknown_keys.refuse_at_top(top, TEMPLATE_KEYS)
    if not top.findings.problems:  # A provider that was read in part has no destination.
        for problem in destinations.shared(connections.with_settings):
            top.problem(problem)
    top.findings.check()
    if all(template.largest_cap == 0 for template in templates.values()):
        top.warn("every maxNumber is 0, so nothing can be launched, and Symphony may drop the provider")
    if (cluster.max_machines or 0) > MOST_MACHINES:
        top.warn(
            f"policy.maxMachines is {cluster.max_machines:,}, and with its default memory a stack carries "
            f"{MOST_MACHINES:,} machines; see docs/scaling.md"
        )
    return Loaded(
        TemplateSet(
            templates=templates, policy=common_policy, cluster=cluster, connections=connections.with_settings
        ),
        tuple(dict.fromkeys(top.findings.warnings)),
        in_force,
    )


def _template_id(value: object, what: str) -> str:
    name = str(value).strip() if isinstance(value, str) or as_number(value) is not None else ""
    if not TEMPLATE_ID.fullmatch(name):
        raise wrong(value, what, "up to 64 letters, digits, dashes, underscores or dots")
    return name


def _sections(top: Section) -> list[tuple[str, Section]]:
    """Each template with its id, which is empty if it is bad."""
    entries = top.require("templates", partial(listed, most=MAX_TEMPLATES))
    if entries == []:
        top.problem("templates is empty; expected at least one template")
    found = []
    first: dict[str, Section] = {}
    for index, entry in enumerate(entries or []):
        section = Section(
            entry, top.findings, f"{top.where}: template {index + 1}", (*top.place_of("templates"), index)
        )
        if name := section.require("templateId", _template_id):
            section.where = f"{top.where}: template {shown(name)}"
            if first.setdefault(name, section) is not section:
                lines = top.findings.lines(first[name].place_of("templateId"), section.place_of("templateId"))
                section.problem(f"duplicate templateId{lines}; give each template its own")
        if section.readable:
            found.append((name or "", section))
    return found


def _template(section: Section, name: str, provider: str, connection: Connection, file: _File) -> Template:
    if connection.kind == DEFAULT_PROVIDER:
        section = orb.checked(section, file.unconverted)
    dialect = plugins.dialect(connection.kind)
    cap = TEMPLATE_KEYS["maxNumber"]._replace(required=not getattr(dialect, "HAS_OWN_CAP", False))
    given = keys.read(section, TEMPLATE_KEYS | {"maxNumber": cap})
    max_units, attributes = given.get("max_number"), given["attributes"]
    source = Source(name, file.folder, file.user_data, connection.settings, max_units, attributes)
    launch: Launch = dialect.read_launch(section, source)
    mixed = section.tidied.get("priceType") == "heterogeneous"
    own_policy = policy.read_own(
        section.section("policy"),
        file.policy,
        file.ids,
        name=name,
        zone=file.zone,
        launch=launch,
        heterogeneous=mixed,
    )
    boot = file.user_data.boot_of(section)
    template = Template(
        name=name,
        provider=provider,
        max_units=max_units and max_units * launch.cap_factor,
        cap_factor=launch.cap_factor,
        weights=dict(launch.weights),
        on_demand_share=launch.on_demand_share,
        spec=as_data(launch.spec),
        revision=_revision(launch),
        makeup=makeup.of(launch.spec, boot),
        prices=prices.read(section, [*launch.weights, *launch.types]),
        stopped_price=given.get("stopped_price"),
        policy=own_policy,
        attributes=attributes,
        sizes=launch.sizes,
        slurm=given["slurm"],
        boot=boot,
        extras=_extras(section),
    )
    unknown_keys.refuse_in_template(section, connection.kind)
    if own_policy.call_in:
        file.user_data.check_call_in(section)
    else:
        file.user_data.check_no_call_in(section)
    _check(section, template)
    return template


def _check_fallbacks(section: Section, template: Template | None, templates: dict[str, Template]) -> None:
    for other in filter(None, map(templates.get, template.policy.fallback.templates if template else ())):
        if template and (why := sizes.why_no_stand_in(other, template)):
            section.problem(why)


def _revision(launch: Launch) -> str:
    data = msgspec.json.encode([launch.spec, launch.weights, launch.on_demand_share], order="sorted")
    return hashlib.sha256(data).hexdigest()[:12]


def _extras(section: Section) -> dict[str, object]:
    extras = {
        name: int(value)
        if isinstance(value, float) and name in section.tidied and value.is_integer()
        else value
        for name, value in section.items()
        if name not in _NOT_EXTRAS
    }
    taken = {*map(folded, section.known)} - SHARED_NAMES
    own = dict(section.section("schedulerKeys").items())
    for name in own:
        if folded(name) in taken:
            section.problem(f"schedulerKeys has {shown(name)}, a key of the template; give it only there")
    return extras | own


def _check(section: Section, template: Template) -> None:
    all_spot = template.on_demand_share == 0
    if all_spot and template.policy.warm_pool.max_count:
        section.problem(
            "policy.warmPool cannot be used, because its spot machines cannot be stopped; "
            "set maxCount to 0 in this template's policy"
        )
    if (size := len(msgspec.json.encode(template))) >= MAX_ENCODED:
        section.problem(f"it takes {size} bytes with its files; it must stay under {MAX_ENCODED}")
