"""The site's own configuration, read from its files, so that slurmctld need not run."""

import glob
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nodetide.model.errors import BadInput
from nodetide.schedulers.slurm import conffile
from nodetide.schedulers.slurm.conffile import HEADER, INCLUDE, NODE, NODE_SET, PARTITION, Line

CONF = "nodetide.conf"
GRES_CONF = "nodetide-gres.conf"

_USUAL_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc")


class Site(NamedTuple):
    """An Include that remains among its lines is that of a file of ours. With no `path`, none was found."""

    path: Path | None = None
    lines: Sequence[Line] = ()  # Those of nodes and partitions have what they inherit from DEFAULT lines.
    gres: Sequence[Line] = ()
    inherited: Mapping[str, Line] = {}  # What our NodeName and PartitionName lines get from DEFAULT lines.

    def setting(self, key: str) -> Line | None:
        return next((line for line in reversed(self.lines) if line.is_a(key)), None)

    def get(self, key: str) -> str:
        return line.value if (line := self.setting(key)) else ""

    def defaults(self, kind: str) -> Line:
        return self.inherited.get(kind) or Line({kind: "DEFAULT"})

    @property
    def our_file(self) -> Path | None:
        """If it is included."""
        return self.path.parent / self.get(INCLUDE) if self.path and self.get(INCLUDE) else None

    def members(self, partition: Line, nodes: Mapping[str, Line]) -> set[str]:
        """With ALL and node sets spelt out."""
        if partition.get("Nodes").upper() == "ALL":
            return set(nodes)
        names = set(partition.names("Nodes"))
        for one in [line for line in self.lines if line.is_a(NODE_SET) and line.value in names]:
            names |= {name for name, line in nodes.items() if (one.get("Feature") or None) in line.features}
            names |= set(nodes if one.get("Nodes").upper() == "ALL" else one.names("Nodes"))
        return names & set(nodes)

    def gpu_lines(self, node: str) -> list[Line]:
        """Those of its own gres.conf."""
        gpus = (line for line in self.gres if line.get("Name").lower() == "gpu")
        return [line for line in gpus if not line.is_a(NODE) or node in line.names()]


def find(directory: Path | None) -> Path | None:
    if named := os.environ.get("SLURM_CONF"):
        return Path(os.path.abspath(named)) if os.path.exists(named) else None
    installed = [Path(program).resolve().parents[1] / "etc"] if (program := shutil.which("scontrol")) else []
    folders = [directory] * bool(directory) + [*_USUAL_FOLDERS, *installed]
    return next((path for folder in folders if os.path.exists(path := Path(f"{folder}/slurm.conf"))), None)


def read(path: Path | None, directory: Path | None = None) -> Site:
    """With no `directory`, any file that we wrote is taken for ours."""
    if path is None:
        return Site()

    def is_ours(file: Path) -> bool:
        if directory:
            return file.resolve() in ((directory / name).resolve() for name in (CONF, GRES_CONF))
        return file.name in (CONF, GRES_CONF) or text_in(file).startswith(HEADER)

    lines: list[Line] = []
    defaults: dict[str, Line] = {}
    ours = None
    for line in _expanded((path,), is_ours, lines):
        kind = NODE if line.is_a(NODE) else PARTITION if line.is_a(PARTITION) else ""
        if before := defaults.get(kind):
            line = line.changed(**{key: v for key, v in before.settings.items() if not line.get(key)})
        if line.sets_defaults:
            defaults[kind] = line
        if line.is_a(INCLUDE):
            ours = dict(defaults)
        lines.append(line)
    gres = path.with_name("gres.conf")
    gres_lines = list(_expanded((gres,), is_ours, lines)) if os.path.exists(gres) else []
    return Site(path, lines, gres_lines, defaults if ours is None else ours)


def _expanded(
    files: Sequence[Path], is_ours: Callable[[Path], bool], so_far: Sequence[Line]
) -> Iterator[Line]:
    """The lines of the last of these files, each of which has included the next."""
    for line in conffile.parse(text_in(files[-1]), str(files[-1])):
        if not line.is_a(INCLUDE):
            yield line
            continue
        name = line.value.replace("%c", Site(lines=so_far).get("ClusterName").lower())
        path = files[0].parent / name
        for file in map(Path, sorted(glob.glob(str(path)))) if "*" in name else [path]:
            if is_ours(file):
                yield line.changed(Include=str(file) if "*" in name else name)
            elif not os.path.exists(file):
                raise BadInput(f"{line.where}: it includes {file}, which is missing; correct that line")
            elif file.resolve() in map(Path.resolve, files):
                raise BadInput(f"{line.where}: {file} comes to include itself; correct that line")
            else:
                yield from _expanded((*files, file), is_ours, so_far)


def text_in(path: Path) -> str:
    """Empty if there is no such file."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}; run this as a user who can") from error
