"""Writing our files, among them the programs that slurmctld runs with no PATH, HOME or place to write."""

import json
import os
import shlex
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from nodetide.model.errors import NodetideError
from nodetide.schedulers.hostfactory import files, launch, shells
from nodetide.schedulers.hostfactory.files import Content
from nodetide.schedulers.hostfactory.install import carried
from nodetide.schedulers.slurm.conffile import HEADER
from nodetide.schedulers.slurm.site import text_in
from nodetide.settings import Settings

SITE_FILE = "nodetide.env"  # The site's own, and never written.
COPIES = ".nodetide-written.json"  # Our files as we last wrote them, against which edits show.
PROGRAMS = {"ResumeProgram": "resume", "SuspendProgram": "suspend", "ResumeFailProgram": "resume-fail"}

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")


def program_paths(directory: Path) -> dict[str, Path]:
    return {key: directory / f"nodetide-{command}" for key, command in PROGRAMS.items()}


def scripts(directory: Path, settings: Settings, log: Path) -> tuple[dict[Path, str], list[str]]:
    """The programs, and any warnings."""
    variables, warnings = _variables(settings, directory / SITE_FILE)
    paths = program_paths(directory).items()
    return {
        path: _script(PROGRAMS[key], variables, directory / SITE_FILE, log) for key, path in paths
    }, warnings


def last_written(directory: Path) -> dict[str, str]:
    """By file name."""
    try:
        return msgspec.convert(json.loads(text_in(directory / COPIES)), dict[str, str])
    except (ValueError, msgspec.ValidationError):
        return {}


def install(directory: Path, texts: Mapping[Path, str], back_up: Collection[Path]) -> dict[Path, Path]:
    """Returns the backups. A file that is right is left alone: its time shows if slurmctld read it."""
    programs = program_paths(directory).values()
    copies = json.dumps({path.name: text for path, text in texts.items()}, indent=1)
    contents = [
        Content(path, os.fsencode(text), 0o755 if path in programs else None, back_up=path in back_up)
        for path, text in {**texts, directory / COPIES: copies}.items()
        if path in programs or text_in(path) != text
    ]
    try:
        return files.replace(contents)
    except OSError as error:
        raise NodetideError(f"cannot write {error.filename or directory}: {error.strerror}") from error


def _variables(settings: Settings, site_file: Path) -> tuple[dict[str, str], list[str]]:
    variables, warnings = carried(os.environ, settings)
    for name in [name for name in variables if name.lower().endswith("_proxy") and "@" in variables[name]]:
        del variables[name]
        warnings.append(
            f"{name} holds a password, and anyone can read the programs; export it in {site_file}"
        )
    folders = list(_SYSTEM_PATH)
    if scontrol := shutil.which("scontrol"):
        folders.insert(0, os.path.dirname(os.path.abspath(scontrol)))
    else:
        warnings.append(f"scontrol is not on this PATH; the programs look in {', '.join(folders)}")
    variables["PATH"] = os.pathsep.join(dict.fromkeys(folders))
    return variables | settings.environment(), warnings


def _script(command: str, variables: Mapping[str, str], site_file: Path, log: Path) -> str:
    start = launch.of("nodetide.cli")
    exports = shells.exports({**variables, **start.variables})
    return f"""#!/bin/sh
{HEADER}exec </dev/null >/dev/null 2>&1
{exports}log={shlex.quote(str(log))}
site={shlex.quote(str(site_file))}
# A log that cannot be written must not keep a machine from being returned.
if (: >>"$log"); then exec >>"$log" 2>&1; fi
if [ -r "$site" ]; then . "$site"; fi
printf '%s {command} %s\\n' "$(date -u +%FT%TZ)" "$1"
exec {shlex.join(start.command)} slurm {command} -- "$1"
"""
