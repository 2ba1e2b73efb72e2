"""Where our lines and the site's would stop slurmctld, or change what the site has set."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nodetide.schedulers.slurm import conffile
from nodetide.schedulers.slurm.conffile import (
    DOWN_NODES,
    INCLUDE,
    NODE,
    NODE_SET,
    PARTITION,
    Line,
    compressed,
)
from nodetide.schedulers.slurm.config import Config
from nodetide.schedulers.slurm.keys import MEMORY_DEFAULTS
from nodetide.schedulers.slurm.site import CONF, Site, text_in

# No value of ours can undo these.
_HARDWARE_DEFAULTS = ("Gres", "CoreSpecCount", "CpuSpecList", "MemSpecLimit", "SocketsPerBoard", "NodeAddr")
_NEVER = ("", "infinite", "unlimited", "none", "-1")
_WIDEST_TREE = "65533"


def problems(site: Site, ours: Config, before: Config, programs: Mapping[str, Path]) -> Iterator[str]:
    yield from _repeated_names(site, ours.lines)
    yield from _lost_names(site, ours.lines, before.lines)
    yield from _leaking_defaults(site, ours.lines)
    for again in [line for line in site.lines if line.is_a(INCLUDE)][1:]:
        yield f"{again.where}: our file is included a second time, which stops slurmctld; keep one Include"
    mine = [line for line in conffile.partitions(ours.lines).values() if line.is_on("Default")]
    for line in conffile.partitions(site.lines).values() if mine else ():
        if line.is_on("Default") and line.value != mine[0].value:
            yield (
                f"{line.where}: {line.value} is the default partition, and {mine[0].value} would be too; "
                "take Default=YES off that line, or leave out --default and slurm.partition.Default"
            )
    for key, path in programs.items():
        if (theirs := site.setting(key)) and theirs.value != str(path) and not _calls_ours(theirs):
            yield (
                f"{theirs.where}: the site has its own {key}, and Slurm takes only one; remove that line, "
                f"or have {theirs.value} run {path} with the names of our nodes"
            )
    if programs and site.get("SuspendProgram") in ("", str(programs["SuspendProgram"])):
        yield from _site_nodes_at_risk(site)


def without_copies(site: Site, ours: Sequence[Line]) -> Site:
    """A site may have pasted what we once printed, and will paste this over it."""
    nodes = conffile.by_name(ours)
    pasted = [
        line for line in site.lines if line.is_a(NODE) and line.template and set(line.names()) & set(nodes)
    ]
    names = {name for line in pasted for name in line.names()}
    for name, line in conffile.partitions(site.lines).items():
        if name in conffile.partitions(ours) and set(line.names("Nodes")) & names:
            pasted.append(line)
    return site._replace(lines=[line for line in site.lines if line not in pasted])


def _repeated_names(site: Site, ours: Sequence[Line]) -> Iterator[str]:
    nodes, partitions = conffile.by_name(ours), conffile.partitions(ours)
    for line in site.lines:
        if line.is_a(NODE) and not line.sets_defaults:
            taken = [name for name in (*line.names(), *line.names("NodeHostname")) if name in nodes]
            if taken:
                yield _repeated(line, f"node {compressed(taken)}", nodes[taken[0]].template)
        elif line.is_a(PARTITION) and line.value in partitions:
            first = partitions[line.value].names("Nodes")[0]
            yield _repeated(
                line, f"partition {line.value}", nodes[first].template if first in nodes else first
            )


def _repeated(line: Line, what: str, template: str) -> str:
    return (
        f'{line.where}: the site has the {what}, and template "{template}" would repeat that, which stops '
        "slurmctld; give the template another name, as in slurm: {name: cloud-NAME}, or remove that line "
        "while no job uses it"
    )


def _lost_names(site: Site, ours: Sequence[Line], before: Sequence[Line]) -> Iterator[str]:
    known, earlier = conffile.by_name((*site.lines, *ours)), conffile.by_name(before)
    stems = {name.rpartition("-")[0] for name in conffile.by_name(ours)}
    gone = set(conffile.partitions(before)) - set(conffile.partitions((*site.lines, *ours)))

    def is_lost(name: str) -> bool:
        stem, _, number = name.rpartition("-")
        return name not in known and (name in earlier or (stem in stems and number.isdecimal()))

    for line in site.lines:
        names = line.names("Nodes") if line.is_a(PARTITION, NODE_SET) else []
        if line.is_a(DOWN_NODES, "SuspendExcNodes"):
            names = line._replace(settings={line.key: re.sub(":[0-9]+", "", line.value)}).names(line.key)
        lost = compressed(filter(is_lost, names)) or ",".join(
            name
            for key in ("Alternate", "SuspendExcParts")
            for name in line.get(key).split(",")
            if name in gone
        )
        if lost:
            yield (
                f"{line.where}: it names {lost}, which the templates do not give, and Slurm rejects that; "
                "take them off that line first. A NodeSet with Feature=nodetide-TEMPLATE follows the template"
            )
    for name, line in conffile.partitions(ours).items():
        if (other := line.get("Alternate")) in gone:
            yield f"the Alternate of partition {name} is {other}, which is gone; correct slurm.partition"


def _leaking_defaults(site: Site, ours: Sequence[Line]) -> Iterator[str]:
    defaults, nodes = site.defaults(NODE), [line for line in ours if line.is_a(NODE)]
    leaks = [key for key in _HARDWARE_DEFAULTS if defaults.get(key) and not all(n.get(key) for n in nodes)]
    if leaks:
        yield (
            f"{defaults.where}: our nodes would get {' and '.join(leaks)} from NodeName=DEFAULT; put "
            f'"Include {CONF}" above that line, or move the setting to the site\'s own nodes'
        )


def _calls_ours(program: Line) -> bool:
    return Path(program.value).is_file() and "nodetide" in text_in(Path(program.value))


def _site_nodes_at_risk(site: Site) -> Iterator[str]:
    """A SuspendTime does nothing until Slurm has a SuspendProgram, and then applies to everybody's nodes."""
    nodes = {name: line for name, line in conffile.by_name(site.lines).items() if not line.template}
    timed: dict[str, Line] = {}
    spared = set(
        Line({"Nodes": re.sub(r"[^,\[]*(\[[^]]*])?:[0-9]+", "", site.get("SuspendExcNodes"))}).names("Nodes")
    )
    for name, line in conffile.partitions(site.lines).items():
        time = line.get("SuspendTime").lower()
        if (time and time in _NEVER) or name in site.get("SuspendExcParts").split(","):
            spared |= site.members(line, nodes)
        elif time:
            timed |= dict.fromkeys(site.members(line, nodes), line)
    if (everywhere := site.setting("SuspendTime")) and everywhere.value.lower() not in _NEVER:
        timed = dict.fromkeys(nodes, everywhere) | timed
    spared |= site.members(Line({"Nodes": ",".join(spared)}), nodes)
    if names := [name for name in timed if name not in spared]:
        yield (
            f"{timed[names[0]].where}: with our programs, this SuspendTime would power down the site's own "
            f"nodes; remove it, since ours have their own, or add SuspendExcNodes={compressed(names)}"
        )


def warnings(site: Site, ours: Config) -> Iterator[str]:
    if site.path is None:
        yield "found no slurm.conf to check these lines against; SLURM_CONF can name it"
    if (rate := site.setting("ResumeRate")) and rate.value != "0":
        yield f"{rate.where}: this ResumeRate stays, and can split a job's nodes over several launches"
    inherited, nodes = site.defaults(PARTITION), conffile.by_name((*site.lines, *ours.lines))
    mine = conffile.partitions(ours.lines).values()
    if keys := [key for key in inherited.settings if not all(line.get(key) for line in mine)]:
        settings = Line({key: inherited.settings[key] for key in keys})
        yield f"{inherited.where}: PartitionName=DEFAULT gives our partitions {settings} too"
    for line in conffile.partitions(site.lines).values():
        sized = (nodes[name] for name in site.members(line, nodes) if nodes[name].template)
        shares = {int(n.get("RealMemory")) // int(n.get("CPUs")) for n in sized if _has_size(n)}
        if shares and not any(line.get(key) or site.get(key) for key in MEMORY_DEFAULTS):
            yield (
                f"{line.where}: in partition {line.value}, a job that names no memory takes a whole machine; "
                f"DefMemPerCPU={min(shares)} there lets jobs share one"
            )


def _has_size(node: Line) -> bool:
    return all(re.fullmatch("[1-9][0-9]*", node.get(key)) for key in ("RealMemory", "CPUs"))


def needed(site: Site, ours: Config, file: Path | None) -> dict[str, bool]:
    """The lines that slurm.conf itself must have, with its own values, and whether it has each.

    Given in our file, each would replace the site's value.
    """
    items = (item for line in ours.lines if line.is_a(NODE) for item in line.get("Gres").split(","))
    lists = {
        "PrivateData": ["cloud"],
        "SlurmctldParameters": ["enable_configless"],
        "GresTypes": sorted({item.partition(":")[0] for item in items} - {""}),
    }
    found = {f"TreeWidth={_WIDEST_TREE}": site.get("TreeWidth") == _WIDEST_TREE}
    # srun and salloc wait for a node by the cluster's ResumeTimeout, whatever its partition says.
    waits = [line.get("ResumeTimeout") for line in ours.lines]
    longest = max(int(wait) for wait in (*waits, site.get("ResumeTimeout")) if wait.isdecimal())
    found[f"ResumeTimeout={longest}"] = site.get("ResumeTimeout") == str(longest)
    for key, wanted in lists.items():
        has = list(filter(None, site.get(key).split(",")))
        lacks = [item for item in wanted if item.lower() not in map(str.lower, has)]
        found |= {f"{key}={','.join(has + lacks)}": not lacks} if wanted else {}
    if file:
        found[f"{INCLUDE} {included_as(file, site)}"] = site.get(INCLUDE) == included_as(file, site)
    return found


def included_as(file: Path, site: Site) -> str:
    """slurmctld sends an included file to the nodes only if it is named with no directory."""
    is_elsewhere = site.path is not None and site.path.parent.resolve() != file.parent.resolve()
    return str(file) if is_elsewhere else file.name
