"""Nodes and partitions that a new configuration drops or resizes.

At its restart, slurmctld kills every job that has or names one of them. So what is in use stays as it was,
and the rest is closed first, or a job could be given it between now and that restart.
"""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from nodetide.model.agent import HostState
from nodetide.schedulers.slurm import conffile
from nodetide.schedulers.slurm.conffile import NODE, Line, compressed
from nodetide.schedulers.slurm.config import Config
from nodetide.schedulers.slurm.controller import Controller
from nodetide.schedulers.slurm.nodes import SlurmNode
from nodetide.schedulers.slurm.site import Site

# Not the agent's usual mark, which it lifts from any node that is powered down.
CLOSED = "nodetide-config: it changes when slurmctld restarts"

_SIZE = (
    *("CPUs", "Sockets", "CoresPerSocket", "ThreadsPerCore", "RealMemory", "Gres", "TmpDisk", "Port"),
    *("CoreSpecCount", "CpuSpecList", "MemSpecLimit"),
)
NOTE = 'As it was, because it is in use. A later "nodetide slurm config" drops this.'


class Names(NamedTuple):
    nodes: set[str]
    partitions: set[str]

    def __bool__(self) -> bool:
        return bool(self.nodes or self.partitions)

    def __str__(self) -> str:
        partitions = [f"partition {name}" for name in sorted(self.partitions)]
        return ", ".join(filter(None, (compressed(sorted(self.nodes)), *partitions)))


def between(before: Config, after: Config, site: Site) -> Names:
    """A name that the site has taken over is not lost, and could not be kept."""
    old, new = conffile.by_name(before.lines), conffile.by_name((*after.lines, *site.lines))
    sizes = {id(line): _size(line) for line in (*before.lines, *after.lines)}
    return Names(
        {
            n
            for n, line in old.items()
            if n not in new or sizes.get(id(new[n])) not in (None, sizes[id(line)])
        },
        set(conffile.partitions(before.lines)) - set(conffile.partitions((*after.lines, *site.lines))),
    )


def _size(line: Line) -> tuple[str, ...]:
    return (line.template, *map(line.get, _SIZE))


def has_never_run(site: Site) -> bool:
    """Whether slurmctld has no saved jobs."""
    try:
        os.stat(os.path.join(site.get("StateSaveLocation") or "/var/spool", "job_state"))
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def in_use(slurm: Controller, leaving: Names, before: Config, after: Config, *, close: bool) -> Names:
    """With `close`, no job can come to use the others afterwards."""
    if not close:
        return _look(slurm, leaving, before, after)[0]
    for name in sorted(leaving.partitions & set(slurm.partitions())):
        slurm.close_partition(name)
    # Slurm ends the job of a node that is drained just after it was chosen.
    with slurm.fence([name for name, n in slurm.nodes().items() if name in leaving.nodes and _is_at_rest(n)]):
        used, nodes = _look(slurm, leaving, before, after)
        free = (nodes[name] for name in sorted(leaving.nodes - used.nodes) if name in nodes)
        slurm.update(
            [n.name for n in free if not n.is_held or n.reason == CLOSED], state="drain", reason=CLOSED
        )
    return used


def _look(
    slurm: Controller, leaving: Names, before: Config, after: Config
) -> tuple[Names, dict[str, SlurmNode]]:
    nodes, (has_job, named, partitions) = slurm.nodes(), slurm.named_by_jobs()
    staying = conffile.by_name(after.lines)
    # A job that waits in a partition, or is requeued there, needs its nodes.
    for name in partitions & leaving.partitions:
        named |= set(conffile.partitions(before.lines)[name].names("Nodes"))
    busy = has_job | (named - set(staying)) | {name for name, node in nodes.items() if not _is_at_rest(node)}
    return Names(leaving.nodes & busy, leaving.partitions & partitions), nodes


def _is_at_rest(node: SlurmNode) -> bool:
    return node.state is HostState.OFF and not (node.is_resting or node.is_chosen)


def keeping(kept: Names, before: Config, after: Config) -> Config:
    """The new configuration, with these as the old one has them."""
    lines = [*_only(after.lines, kept.nodes, wanted=False), *_only(before.lines, kept.nodes, wanted=True)]
    new, dropped = conffile.partitions(lines), kept.nodes - set(conffile.by_name(after.lines))
    defined = set(conffile.by_name(lines))
    for name, line in conffile.partitions(before.lines).items():
        members = line.names("Nodes")
        if name in new and (more := [node for node in members if node in dropped]):
            lines[lines.index(new[name])] = new[name].changed(
                Nodes=compressed(new[name].names("Nodes") + more)
            )
        elif name not in new and (name in kept.partitions or dropped.intersection(members)):
            old = line.changed(State="DRAIN", Default="NO", Alternate="")
            nodes = compressed(node for node in members if node in defined)
            settings = {
                key: nodes if key.lower() == "nodes" else value for key, value in old.settings.items()
            }
            lines.append(Line(settings, note=NOTE))
    gres = [*_only(after.gres, kept.nodes, wanted=False), *_only(before.gres, kept.nodes, wanted=True)]
    return Config(lines, gres)


def _only(lines: Sequence[Line], names: Collection[str], *, wanted: bool) -> Iterable[Line]:
    """Node lines with only these names, or else all lines without them."""
    note = ""
    for line in lines:
        if not line.is_a(NODE) or line.sets_defaults:
            yield from () if wanted else (line._replace(note=line.note or note),)
            note = ""
        elif own := [name for name in line.names() if (name in names) is wanted]:
            yield line.changed(NodeName=compressed(own))._replace(note=NOTE if wanted else line.note)
        else:
            note = line.note
