"""The lines of slurm.conf that the templates call for. Each is valid from 22.05 on."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nodetide.model import sizes
from nodetide.model.errors import BadInput
from nodetide.model.template import Template, TemplateSet
from nodetide.model.words import span
from nodetide.rules.launch import requests
from nodetide.schedulers.slurm import hardware
from nodetide.schedulers.slurm.nodes import FEATURE

HEADER = "# Written by nodetide.\n"
MOST_NODES = 65533
LONGEST_TIMEOUT = 65533  # Slurm keeps these in 16 bits, and the last two values have meanings.
LONGEST_SUSPEND_TIME = 2**31 - 1
LONGEST_NAME = 63


class Config(NamedTuple):
    text: str
    site_settings: Sequence[str]  # For slurm.conf itself: given here, each would replace the site's value.
    warnings: Sequence[str]


def write(
    file: TemplateSet,
    *,
    programs: Mapping[str, Path],
    default: str | None,
    max_nodes: int,
    suspend_timeout: float,
) -> Config:
    """`programs` gives the path for each of Slurm's keys, such as ResumeProgram."""
    used = [template for template in file.templates.values() if template.max_units != 0]
    if problems := _problems(used, file, default, programs):
        raise BadInput(*problems)
    site = ["PrivateData=cloud", "TreeWidth=65533"]
    site += ["GresTypes=gpu"] if any(hardware.of(template, file).gres for template in used) else []
    lines = [f"# slurm.conf itself needs: {' '.join(site)}", ""]
    lines += [f"{key}={path}" for key, path in programs.items()]
    lines += ["# A limit would split one job's nodes over several calls. The stack has a rate limit."]
    lines += ["ResumeRate=0", "SuspendRate=0"]
    for template in used:
        count = min(template.max_units or max_nodes, max_nodes)
        nodes = f"{_prefix(template)}-[1-{count}]" if count > 1 else f"{_prefix(template)}-1"
        partition = _partition(template, file, nodes, suspend_timeout)
        lines += ["", _nodes(template, file, nodes), partition + " Default=YES" * (template.name == default)]
    warnings = [
        f'template "{template.name}": {warning}'
        for template in file.templates.values()
        for warning in _warnings(template, file, max_nodes)
    ]
    return Config(HEADER + "".join(f"{line}\n" for line in lines), site, warnings)


def _prefix(template: Template) -> str:
    """Of its node names, which must be host names."""
    return template.slurm.get("name") or re.sub(r"[^a-z0-9]+", "-", template.name.lower()).strip("-")


def _nodes(template: Template, file: TemplateSet, nodes: str) -> str:
    own, size = template.slurm.get("node", {}), hardware.of(template, file).settings()
    features = ",".join(filter(None, (FEATURE + template.name, own.get("Features"))))
    settings = size | own | size | {"Features": features}
    return f"NodeName={nodes} State=CLOUD " + " ".join(f"{key}={value}" for key, value in settings.items())


def _resume_timeout(template: Template, file: TemplateSet) -> float:
    """The longest that a power-up can take. Our deadlines must come before Slurm's, since they say why."""
    waits = []
    for source in filter(None, map(file.templates.get, (template.name, *template.policy.fallback.templates))):
        boot = max(source.policy.boot_timeout, template.policy.boot_timeout)
        waits.append(boot + max(source.policy.rejoin_timeout, template.policy.rejoin_timeout))
    # A resume is accepted until it is requestTimeout old, and then has requestTimeout to launch.
    return 2 * template.policy.request_timeout + max(waits)


def _partition(template: Template, file: TemplateSet, nodes: str, suspend_timeout: float) -> str:
    times = {
        "SuspendTime": min(template.policy.idle_timeout, LONGEST_SUSPEND_TIME),
        "ResumeTimeout": _resume_timeout(template, file),
        "SuspendTimeout": min(suspend_timeout, LONGEST_TIMEOUT),
    }
    # A partition named "default" would only set defaults for those that follow it.
    name = "default_" if _prefix(template) == "default" else _prefix(template)
    timing = " ".join(f"{key}={max(1, math.ceil(seconds))}" for key, seconds in times.items())
    own, size = template.slurm.get("partition", {}), hardware.of(template, file)
    if size.memory_mb and not any(key.startswith("DefMem") for key in own):
        own = {"DefMemPerCPU": max(1, size.memory_mb // size.cpus)} | own
    return f"PartitionName={name} Nodes={nodes} {timing}" + "".join(f" {k}={v}" for k, v in own.items())


def _problems(
    templates: Sequence[Template], file: TemplateSet, default: str | None, programs: Mapping[str, Path]
) -> list[str]:
    problems = [] if templates else ["there is no template with a maxNumber above 0 to write nodes for"]
    first: dict[str, str] = {}
    for template in templates:
        where, prefix = f'template "{template.name}"', _prefix(template)
        if set(template.weights.values()) - {1}:
            problems.append(
                f"{where} has weights, and a Slurm node is one machine; give each size a template"
            )
        if sizes.told(template).cpus is None:
            problems.append(
                f"{where} has no attribute ncpus, and its size has not been looked up; give it ncpus and "
                'nram, or run "nodetide templates push FILE" and then this command with no FILE'
            )
        problems += [f"{where}: {why}" for why in hardware.problems(template, file)]
        if sizes.has_only_small_types(template):
            problems.append(f"{where}: {sizes.small_types(template)[0]}; lower them, or give a larger type")
        if (seconds := _resume_timeout(template, file)) > LONGEST_TIMEOUT:
            problems.append(
                f"{where} can take {span(seconds)} to power a node up, and Slurm's ResumeTimeout is at most "
                f"{LONGEST_TIMEOUT}s; shorten requestTimeout (it counts twice), bootTimeout or "
                "rejoinTimeout, here or in its fallback templates"
            )
        if not 0 < len(prefix) <= (most := LONGEST_NAME - len(f"-{MOST_NODES}")):
            problems.append(f"{where} cannot name nodes; give it a letter or digit, and up to {most} in all")
        elif (other := first.setdefault(prefix, template.name)) != template.name:
            problems.append(f'{where} and "{other}" would both name their nodes {prefix}-1; rename one')
    if default is not None and default not in (names := [template.name for template in templates]):
        problems.append(f"--default: {requests.unknown_template(default, names)}")
    for folder in {str(path.parent) for path in programs.values()}:
        if odd := re.search(r"[^\w./+@-]", folder):
            problems.append(f"slurm.conf cannot name a program in {folder!r}, because of the {odd[0]!r}")
    return problems


def _warnings(template: Template, file: TemplateSet, max_nodes: int) -> list[str]:
    if template.max_units == 0:
        return ["its maxNumber is 0, so it gets no nodes"]
    is_cut = (template.max_units or math.inf) > max_nodes
    return [f"it gets {max_nodes} nodes; --max-nodes gives more"] * is_cut + [
        *hardware.warnings(template, file)
    ]
