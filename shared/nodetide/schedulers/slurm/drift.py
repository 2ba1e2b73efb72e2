"""Where the configuration that slurmctld runs with is not the one that the templates call for."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path

from nodetide.model import hostlist
from nodetide.model.agent import HostState, Review
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.sequences import grouped
from nodetide.model.sizes import Size
from nodetide.model.template import TemplateSet
from nodetide.model.words import some
from nodetide.schedulers.slurm import allocations, config, hardware, outgoing, site
from nodetide.schedulers.slurm.conffile import Line, compressed
from nodetide.schedulers.slurm.controller import Controller, reason
from nodetide.schedulers.slurm.nodes import FEATURE, SlurmNode

OUTGROWN = "nodetide-config: it is larger than its template's machines"

_AGAIN = 'run "nodetide slurm config --dir DIR" with no FILE, and restart slurmctld'


def review(slurm: Controller, nodes: Mapping[str, SlurmNode], file: TemplateSet) -> Review:
    """It also closes the names whose machines Slurm would reject, and hands back those that fit again."""
    settings, ours = slurm.settings(), [node for node in nodes.values() if node.template]
    exempt = _exempt(nodes, settings)
    if file.holds:
        return Review(exempt=exempt)
    is_checked = "config_overrides" not in settings.get("SlurmdParameters", "").lower()
    large = _too_large(ours, file) if is_checked else set()
    started_at = settings.get("BOOT_TIME", "")
    problems = [*_of_files(settings, file), *_of_nodes(ours, settings, file)]
    # After "scontrol reconfigure", or a run of config that could not write, no file shows it.
    if not problems and (drained := [node.name for node in ours if _awaits_restart(node, started_at)]):
        problems.append(f"{compressed(drained)} stay drained until slurmctld restarts; {_AGAIN}")
    try:
        _mark(slurm, ours, large, started_at)
    except Unavailable as error:
        problems.append(f"cannot close or reopen the nodes whose configuration changes: {error}")
    if large:
        problems.append(
            f"{compressed(large)} would get machines that are too small, and are drained; {_AGAIN}"
        )
    if idle := [n.name for n in ours if n.name in exempt and n.state is HostState.UP and not n.allocated]:
        problems.append(
            f"SuspendExcNodes or SuspendExcParts keeps {compressed(idle)} up with no job; "
            "take them out of it, and use minNumber to keep machines ready"
        )
    return Review(tuple(problems), exempt)


def _too_large(ours: list[SlurmNode], file: TemplateSet) -> set[str]:
    found: set[str] = set()
    for (name, cpus, memory_mb, gres), alike in grouped(ours, _size).items():
        size = Size(cpus, memory_mb, allocations.gpus(gres))
        if name in file.templates and hardware.exceeds_a_type(size, file.templates[name], file):
            found.update(node.name for node in alike)
    return found


def _size(node: SlurmNode) -> tuple[str, int, int, str]:
    return node.template, node.cores, node.memory_mb, node.gres


def _awaits_restart(node: SlurmNode, started_at: str) -> bool:
    return node.is_barred and node.reason == outgoing.CLOSED and node.marked_at >= started_at


def _mark(slurm: Controller, ours: list[SlurmNode], large: set[str], started_at: str) -> None:
    close, hand_back, in_use = [], [], []
    for node in ours:
        is_closed = node.is_barred and node.reason in (outgoing.CLOSED, OUTGROWN)
        if node.state is not HostState.OFF:
            if is_closed:  # Somebody has powered it up all the same.
                in_use.append(node.name)
        elif node.name in large:
            if not node.is_held:
                close.append(node)
        elif is_closed and not _awaits_restart(node, started_at):
            hand_back.append(node.name)
    # With the agent's usual mark, a name returns to service when its template can launch.
    slurm.update(hand_back, state="drain", reason=reason("its configuration has changed"))
    slurm.update(in_use, state="undrain")
    slurm.drain_vacant(close, OUTGROWN)


def _of_files(settings: Mapping[str, str], file: TemplateSet) -> Iterator[str]:
    try:
        path = site.read(Path(settings["SLURM_CONF"])).our_file if "SLURM_CONF" in settings else None
        text, written_at = (site.text_in(path), int(path.stat().st_mtime)) if path else ("", 0)
    except (BadInput, OSError) as error:
        yield f"cannot check Slurm's configuration: {error}"
        return
    if path is None:
        return
    written = dict(config.STAMP.findall(text))
    wanted = {template.name: config.version(template, file) for template in config.used(file)}
    if stale := [name for name in written | wanted if written.get(name) != wanted.get(name)]:
        yield f"{path} no longer matches the templates ({some(stale)}); {_AGAIN}"
    elif datetime.fromtimestamp(written_at).isoformat() > settings.get("READ_AT", "9"):
        yield f"{path} has changed since slurmctld read it; restart slurmctld"
    elif outgoing.NOTE in text:
        yield f"{path} keeps outdated nodes or partitions that were in use; once they are not, {_AGAIN}"


def _of_nodes(ours: list[SlurmNode], settings: Mapping[str, str], file: TemplateSet) -> Iterator[str]:
    if not ours:
        yield f"Slurm lists no node of ours; slurm.conf needs Include {site.CONF} and PrivateData=cloud"
    wait = int(re.sub(r"\D", "", settings.get("ResumeTimeout", "")) or 0)
    by_template = grouped(ours, lambda node: node.template)
    for template in config.used(file):
        timed = {config.partition_name(template), FEATURE + config.stem(template)}
        bare = [node.name for node in by_template.get(template.name, ()) if timed.isdisjoint(node.partitions)]
        if bare and wait < config.resume_timeout(template, file):
            yield f"{compressed(bare)} are in no partition of ours, and may get {wait}s to boot; {_AGAIN}"


def _exempt(nodes: Mapping[str, SlurmNode], settings: Mapping[str, str]) -> frozenset[str]:
    """The nodes that the site keeps from power saving. `list:N` keeps the first N that are idle."""
    partitions = set(settings.get("SuspendExcParts", "").split(","))
    exempt = {name for name, node in nodes.items() if partitions.intersection(node.partitions)}
    for listed, count in re.findall(r"([^:]+)(?::([0-9]+))?", settings.get("SuspendExcNodes", "")):
        try:
            names = hostlist.expand(listed)
        except BadInput:
            continue  # Slurm ignores it too.
        if unknown := set(names) - set(nodes):
            names += _in_node_sets(unknown, nodes, settings)
        if count:
            usable = (nodes[name] for name in names if name in nodes)
            names = [n.name for n in usable if n.state is HostState.UP and not n.allocated][: int(count)]
        exempt.update(names)
    return frozenset(exempt)


def _in_node_sets(names: set[str], nodes: Mapping[str, SlurmNode], settings: Mapping[str, str]) -> list[str]:
    """From 23.02, the list may name a NodeSet, which scontrol does not show."""
    lines = {name: Line({"Features": FEATURE + node.template}) for name, node in nodes.items()}
    try:
        found = site.read(Path(settings.get("SLURM_CONF", ""))).members(
            Line({"Nodes": ",".join(names)}), lines
        )
    except BadInput:
        return []
    return [name for name in nodes if name in found]
