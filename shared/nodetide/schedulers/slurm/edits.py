"""Finding what somebody has changed by hand in a file of ours, and how they can keep it."""

import difflib
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nodetide.model import sizes
from nodetide.model.sequences import grouped
from nodetide.model.template import TemplateSet
from nodetide.schedulers.slurm import conffile, keys
from nodetide.schedulers.slurm.conffile import NODE, PARTITION, Line
from nodetide.schedulers.slurm.config import LONGEST_TIMEOUT
from nodetide.schedulers.slurm.nodes import FEATURE

# In a program of which we have no copy, the lines that depend on the shell and the options that wrote it.
_VARIES = re.compile(
    r"export (PATH|(?i:https?_proxy|no_proxy)|\w+_ENDPOINT|REQUESTS_CA_BUNDLE|AWS_\w+(?==local$)"
    r"|(NODETIDE|AWS|AZURE)_(?!ACCESS_KEY|SESSION|\w*(SECRET|PASSWORD))\w+)=.*"
    r"|(log|site)=.*|exec .* -I -(m nodetide\.cli|c .*) slurm [a-z-]+ -- \"\$1\""
)
_OUR_COMMENT = re.compile(
    r"# (slurm.conf itself needs|A limit would split|Template \S+, version|As it was, )"
)
_TIMERS = ("SuspendTime", "ResumeTimeout", "SuspendTimeout")


class Edits(NamedTuple):
    lost: Sequence[str] = ()  # Each with its way out.
    doubtful: Sequence[str] = ()  # Lines that change nothing, or may be our own.


class _Fact(NamedTuple):
    part: str  # node, partition, or empty for any other line.
    owner: str  # A node's template, or else what the line names.
    key: str
    value: str


def _facts(lines: Iterable[Line]) -> dict[_Fact, tuple[Line, str]]:
    """Each setting, whatever its order and spelling, with its line and its key as written."""
    found = {}
    for line in lines:
        part = "node" if line.is_a(NODE) else "partition" if line.is_a(PARTITION) else ""
        owner = (line.template or line.value) if len(line.settings) > 1 else ""
        for key, value in line.settings.items():
            name = "features" if key.lower() == "feature" and part else key.lower()
            found[_Fact(part, owner, name, ",".join(sorted(value.lower().split(","))))] = (line, key)
    return found


def in_conf(path: Path, now: str, written: str | None, new: str, file: TemplateSet, elsewhere: str) -> Edits:
    """`written` is what we last wrote, if that is known. What `new` has too is not lost."""
    lines = list(conffile.parse(now, str(path)))
    ours = _facts(_as_first_released(lines, file) if written is None else conffile.parse(written, ""))
    coming, nodes = _facts(conffile.parse(new, "")), conffile.by_name(lines)
    safe = ours | coming
    owners = {(fact.part, fact.owner) for fact in ours if fact.part}
    lost = []
    for line in lines:
        facts = _facts([line])
        added = {key: line.settings[key] for fact, (_, key) in facts.items() if fact not in safe}
        if added:
            part, owner, *_ = next(iter(facts))
            template = next((nodes[name] for name in line.names("Nodes") if name in nodes), line).template
            is_ours = template and (part, owner) in owners
            way_out = _way_out(template, part, added) if is_ours else f"move the line to {elsewhere}"
            lost.append(f"{line.where}: {Line(added)} would be lost; to keep it, {way_out}")
    removed = {fact[:3] for fact in ours} - {fact[:3] for fact in _facts(lines)}
    returning = grouped((told for fact, told in coming.items() if fact[:3] in removed), lambda t: t[0].where)
    for (line, first), *others in returning.values():
        what = "" if first == line.key else ", ".join([first, *(key for _, key in others)]) + " of "
        lost.append(f"{path}: {what}{line.key}={line.value} was taken out, and would come back")
    own = set(re.findall("#.*", f"{written or ''}\n{new}"))
    return Edits(lost, [c for c in re.findall("#.*", now) if c not in own and not _OUR_COMMENT.match(c)])


def _as_first_released(now: Sequence[Line], file: TemplateSet) -> list[Line]:
    """Release 0.1.0 kept no copy. This is what it would have written, with the names in `now`."""
    lines = [line for line in now if line.is_a("ResumeProgram", "SuspendProgram", "ResumeFailProgram")]
    lines += [Line({"ResumeRate": "0"}), Line({"SuspendRate": "0"})]
    for node in (line for line in now if line.is_a(NODE) and line.template):
        name = node.names()[0].rpartition("-")[0]
        name += "_" * (name == "default")
        partition = conffile.partitions(now).get(name) or Line({})
        size: dict[str, object] = {key: node.get(key) for key in ("CPUs", "RealMemory", "Gres")}
        timers: dict[str, object] = {key: partition.get(key) for key in _TIMERS}
        if template := file.templates.get(node.template):
            stated, policy = sizes.written(template), template.policy
            size = {"CPUs": stated.cpus or 1, "RealMemory": stated.memory_mb}
            size["Gres"] = stated.gpus and f"gpu:{stated.gpus}"
            waits = (
                policy.idle_timeout,
                min(policy.boot_timeout + policy.rejoin_timeout, LONGEST_TIMEOUT),
                120,
            )
            timers = dict(zip(_TIMERS, map(math.ceil, waits), strict=True))
        for settings in (
            {NODE: node.value, "State": "CLOUD", **size, "Features": FEATURE + node.template},
            {PARTITION: name, "Nodes": node.value, **timers, "Default": partition.get("Default")},
        ):
            lines.append(Line({key: str(value) for key, value in settings.items() if value}))
    return lines


def _way_out(template: str, part: str, settings: dict[str, str]) -> str:
    proper = {key.lower(): key for key in keys.SETTINGS[part]} | {"feature": "Features"}
    hints = {key.lower(): why for key, why in keys.REFUSED[part].items()}
    hints |= dict.fromkeys(("nodename", "nodes"), "give maxNumber or slurm.name")
    own = {proper[key.lower()]: value for key, value in settings.items() if key.lower() in proper}
    if "Features" in own:
        own["Features"] = ",".join(
            name for name in own["Features"].split(",") if not name.startswith(FEATURE)
        )
    ways = [f'give template "{template}" the key "slurm": {json.dumps({part: own})}'] * bool(own)
    others = (key for key in settings if key.lower() not in proper)
    return "; ".join(ways + [f"for {key}, {hints.get(key.lower(), 'there is no key')}" for key in others])


def in_program(path: Path, now: str, written: str | None, new: str, site_file: Path, site_text: str) -> Edits:
    kept = {*new.splitlines(), *site_text.splitlines()}
    changes = difflib.ndiff((new if written is None else written).splitlines(), now.splitlines())
    lost, doubtful = [], []
    for sign, line in _changed(changes):
        if written is None and _VARIES.fullmatch(line):
            doubtful += [_without_value(line)] * (
                sign == "+" and line.startswith("export") and line not in kept
            )
        elif sign == "+" and line.lstrip().startswith("#"):
            doubtful.append(line)
        elif sign == "+" and line not in kept:
            lost.append(f"{path}: {_without_value(line)!r} would be lost; to keep it, move it to {site_file}")
        elif sign == "-" and line in new.splitlines() and not line.startswith("#"):
            lost.append(f"{path}: {_without_value(line)!r} was taken out, and would come back")
    return Edits(lost, doubtful)


def _changed(difference: Iterable[str]) -> Iterator[tuple[str, str]]:
    return ((line[0], line[2:]) for line in difference if line[0] in "+-" and line[2:].strip())


def _without_value(line: str) -> str:
    """It may be a secret."""
    return re.sub(r"^(\s*(export )?\w+=).*", r"\1...", line)
