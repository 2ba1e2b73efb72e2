"""The lines of slurm.conf and gres.conf that the templates call for. Each is valid from 22.05 on."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nodetide.model import ids, sizes
from nodetide.model.errors import BadInput
from nodetide.model.template import Template, TemplateSet
from nodetide.model.words import span
from nodetide.rules.demand.powers.gate import SHORTEST_SUSPEND_TIME
from nodetide.rules.launch import rate_limits, requests
from nodetide.schedulers.slurm import conffile, hardware
from nodetide.schedulers.slurm.conffile import NODE, NODE_SET, PARTITION, Line
from nodetide.schedulers.slurm.keys import LONGEST_STEM, MEMORY_DEFAULTS
from nodetide.schedulers.slurm.nodes import FEATURE
from nodetide.schedulers.slurm.site import Site

LONGEST_TIMEOUT = 65533  # Slurm keeps these in 16 bits, and the last two values have meanings.
LONGEST_SUSPEND_TIME = 2**31 - 1
STAMP = re.compile(r"^# Template (\S+), version (\w+)", re.MULTILINE)

# What a NodeName=DEFAULT line says of the site's hardware does not hold for ours.
_NEUTRAL = {"Boards": "1", "RealMemory": "1", "TmpDisk": "0"}


class ConfigOptions(NamedTuple):
    programs: Mapping[str, Path] = {}  # The path for each of Slurm's keys, such as ResumeProgram.
    default: str | None = None
    max_nodes: int = 1000
    suspend_timeout: float = 120.0


class Config(NamedTuple):
    lines: Sequence[Line]
    gres: Sequence[Line]


def used(file: TemplateSet) -> list[Template]:
    return [template for template in file.templates.values() if template.largest_cap != 0]


def write(file: TemplateSet, options: ConfigOptions, site: Site, before: Config) -> Config:
    if problems := list(_problems(file, options)):
        raise BadInput(*problems)
    settings = {key: str(path) for key, path in options.programs.items()}
    # A limit would split one job's nodes over several calls, and the stack has a rate limit of its own.
    settings |= {"ResumeRate": "0", "SuspendRate": "0"}
    lines = [Line({key: value}) for key, value in settings.items() if not site.setting(key)]
    gres: list[Line] = []
    default, earlier = options.default or _last_default(file, site, before), conffile.by_name(before.lines)
    named_by_site = {line.template for line in site.lines if line.is_a(NODE)}
    for template in used(file):
        nodes, size = _nodes(template, options.max_nodes), hardware.of(template, file)
        first = f"{stem(template)}-1"
        if theirs := site.gpu_lines(first):
            size = _retyped(size, template, theirs[0].get("Type"))
        else:
            size = _retyped(size, template, "") if _has_untyped_gpus(earlier.get(first)) else size
            gres += [Line({NODE: nodes, "AutoDetect": "off", **device}) for device in size.devices()]
        note = f"Template {template.name}, version {version(template, file)}"
        timers = _timers(template, file, options)
        partition = _partition_line(template, nodes, size, timers, site)
        lines += [
            _node_line(template, nodes, size, site)._replace(note=note),
            partition.changed(Default="YES") if template.name == default else partition,
        ]
        if template.name in named_by_site:
            lines += _timers_for_site_nodes(template, timers)
    return Config(lines, gres)


def version(template: Template, file: TemplateSet) -> str:
    """It changes when the template's lines would, whatever the site and the options are."""
    size, nodes = hardware.of(template, file), _nodes(template, LONGEST_TIMEOUT)
    partition = _partition_line(
        template, nodes, size, _timers(template, file, ConfigOptions(suspend_timeout=1)), Site()
    )
    return ids.digest(f"{_node_line(template, nodes, size, Site())} {partition}", 8)


def stem(template: Template) -> str:
    """Of its node names, which must be host names."""
    return template.slurm.get("name") or re.sub(r"[^a-z0-9]+", "-", template.name.lower()).strip("-")


def partition_name(template: Template) -> str:
    # A partition named "default" would only set defaults for those that follow it.
    return stem(template) + "_" * (stem(template).lower() == "default")


def _nodes(template: Template, most: int) -> str:
    count = min(template.largest_cap or most, most)
    return f"{stem(template)}-[1-{count}]" if count > 1 else f"{stem(template)}-1"


def _has_untyped_gpus(earlier: Line | None) -> bool:
    """They stay so, since the image may have a gres.conf of its own, with another name for their type."""
    return earlier is not None and any(not model for model, _ in hardware.gpus(earlier.get("Gres")))


def _retyped(size: hardware.Hardware, template: Template, model: str) -> hardware.Hardware:
    if hardware.gpus(template.slurm.get("node", {}).get("Gres", "")):
        return size
    return size._replace(gres=re.sub(r"^gpu:(\w+:)?", lambda _: f"gpu:{model}{':' * bool(model)}", size.gres))


def _node_line(template: Template, nodes: str, size: hardware.Hardware, site: Site) -> Line:
    own = template.slurm.get("node", {})
    settings = size.settings() | {key: value for key, value in own.items() if key != "Gres"}
    settings |= {k: v for k, v in _NEUTRAL.items() if k not in settings and site.defaults(NODE).get(k)}
    settings["Features"] = ",".join(filter(None, (FEATURE + template.name, own.get("Features"))))
    return Line({NODE: nodes, "State": "CLOUD", **settings})


def resume_timeout(template: Template, file: TemplateSet, pacing: float = 0.0) -> float:
    """The longest that a power-up can take. Our deadlines must come before Slurm's, since they say why."""
    waits = []
    for source in filter(None, map(file.templates.get, (template.name, *template.policy.fallback.templates))):
        boot = max(source.policy.boot_timeout, template.policy.boot_timeout)
        waits.append(boot + max(source.policy.rejoin_timeout, template.policy.rejoin_timeout))
    # A resume is accepted until it is requestTimeout old, and then has requestTimeout to launch.
    unpaced = 2 * template.policy.request_timeout + max(waits)
    # Pacing is no part of requestTimeout. It counts twice too, since later and smaller requests go first.
    return max(unpaced, min(2 * pacing + max(waits), LONGEST_TIMEOUT))


def _pacing(file: TemplateSet, max_nodes: int) -> float:
    """The longest wait for a provider's launch rate, which is when Slurm powers every node up at once."""
    nodes = sum(min(template.largest_cap or max_nodes, max_nodes) for template in used(file))
    return rate_limits.longest_pacing(
        min(nodes, file.cluster.max_machines or nodes), file.cluster.launch_rates.values()
    )


def _timers(template: Template, file: TemplateSet, options: ConfigOptions) -> dict[str, str]:
    """A node has the longest of those that its partitions set, and the cluster's only if none does."""
    idle = max(template.policy.idle_timeout, SHORTEST_SUSPEND_TIME if template.policy.may_keep_idle else 0)
    times = {
        "SuspendTime": min(idle, LONGEST_SUSPEND_TIME),
        "ResumeTimeout": resume_timeout(template, file, _pacing(file, options.max_nodes)),
        "SuspendTimeout": min(options.suspend_timeout, LONGEST_TIMEOUT),
    }
    return {key: str(max(1, math.ceil(seconds))) for key, seconds in times.items()}


def _partition_line(
    template: Template, nodes: str, size: hardware.Hardware, timers: Mapping[str, str], site: Site
) -> Line:
    own, inherited = template.slurm.get("partition", {}), site.defaults(PARTITION)
    settings = {PARTITION: partition_name(template), "Nodes": nodes, **timers}

    def in_force(key: str) -> str:
        return own.get(key) or inherited.get(key) or site.get(key).lstrip("0")

    # With no default, a job that names no memory takes all of a node's.
    if size.memory_mb and not any(map(in_force, MEMORY_DEFAULTS)):
        free = size.memory_mb - int(template.slurm.get("node", {}).get("MemSpecLimit", 0))
        limits = [int(most) for most in [in_force("MaxMemPerCPU")] if most.isdecimal() and int(most)]
        limits += [int(most) // size.cpus for most in [in_force("MaxMemPerNode")] if most.isdecimal()]
        settings["DefMemPerCPU"] = str(min(filter(None, (free // size.cpus or 1, *limits))))
    if inherited.is_on("Default"):
        settings["Default"] = "NO"
    return Line(settings | own)


def _timers_for_site_nodes(template: Template, timers: Mapping[str, str]) -> list[Line]:
    """Only a partition can give a node timers of its own. This one takes no job."""
    name = f"{FEATURE}{stem(template)}"
    note = f"Timers for the nodes to which the site gives the feature {FEATURE}{template.name}"
    closed = {"State": "INACTIVE", "Hidden": "YES", "Default": "NO"}
    return [
        Line({NODE_SET: name, "Feature": FEATURE + template.name}, note=note),
        Line({PARTITION: name, "Nodes": name, **timers, **closed}),
    ]


def _last_default(file: TemplateSet, site: Site, before: Config) -> str | None:
    """Without it, every job that names no partition would be refused from the next restart."""
    is_claimed = any("Default" in template.slurm.get("partition", {}) for template in used(file))
    if is_claimed or any(line.is_on("Default") for line in conffile.partitions(site.lines).values()):
        return None
    nodes = conffile.by_name(before.lines)
    defaults = (line for line in conffile.partitions(before.lines).values() if line.is_on("Default"))
    return next((nodes[n].template for line in defaults for n in line.names("Nodes") if n in nodes), None)


def _problems(file: TemplateSet, options: ConfigOptions) -> Iterator[str]:
    if not (templates := used(file)):
        yield "there is no template with a maxNumber above 0 to write nodes for"
    first: dict[str, str] = {}
    for template in templates:
        where, name = f'template "{template.name}"', stem(template)
        yield from (where + problem for problem in _problems_of(template, file))
        if not 0 < len(name) <= LONGEST_STEM:
            yield f"{where} cannot name nodes; give it a slurm.name of up to {LONGEST_STEM} characters"
        elif (other := first.setdefault(name.lower(), template.name)) != template.name:
            yield f'{where} and "{other}" would both name their nodes {name}-1; give one another slurm.name'
    defaults = {t.name for t in templates if t.slurm.get("partition", {}).get("Default") == "YES"}
    if options.default is not None:
        defaults.add(options.default)
        if options.default not in (names := [template.name for template in templates]):
            yield f"--default: {requests.unknown_template(options.default, names)}"
    if len(defaults) > 1:
        yield (
            f"--default and slurm.partition.Default name {' and '.join(sorted(defaults))}, "
            "and Slurm has one default partition; keep one"
        )
    for folder in {str(path.parent) for path in options.programs.values()}:
        if odd := re.search(r"[^\w./+@-]", folder):
            yield f"slurm.conf cannot name a program in {folder!r}, because of the {odd[0]!r}"


def _problems_of(template: Template, file: TemplateSet) -> Iterator[str]:
    if set(template.weights.values()) - {1}:
        yield " has weights, and a Slurm node is one machine; give each size a template"
    if sizes.told(template).cpus is None:
        yield (
            " has no attribute ncpus, and its size has not been looked up; give it ncpus and "
            'nram, or run "nodetide templates push FILE" and then this command with no FILE'
        )
    else:
        yield from (f": {why}" for why in hardware.problems(template, file))
    if sizes.has_only_small_types(template):
        yield f": {sizes.small_types(template)[0]}; lower them, or give a larger type"
    if (seconds := resume_timeout(template, file)) > LONGEST_TIMEOUT:
        yield (
            f" can take {span(seconds)} to power a node up, and Slurm's ResumeTimeout is at most "
            f"{LONGEST_TIMEOUT}s; shorten requestTimeout (it counts twice), bootTimeout or "
            "rejoinTimeout, here or in its fallback templates"
        )


def warnings(file: TemplateSet, max_nodes: int) -> Iterator[str]:
    for template in file.templates.values():
        where = f'template "{template.name}"'
        if template.largest_cap == 0:
            yield f"{where}: its maxNumber is 0, so it gets no nodes"
            continue
        if (template.largest_cap or math.inf) > max_nodes:
            yield f"{where}: it gets {max_nodes} nodes; --max-nodes gives more"
        yield from (f"{where}: {warning}" for warning in hardware.warnings(template, file))
