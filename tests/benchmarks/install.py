"""The wheel with no extra, in a new environment: what it brings, and that this is enough."""

import io
import json
import re
import sys
import tempfile
import tomllib
from pathlib import Path

from nodetide.client import Client
from nodetide.local.cloud import EmbeddedCloud
from nodetide.local.deployment import Deployment
from nodetide.local.runtime import Log
from nodetide.local.sandbox import sandbox
from tests.benchmarks.floor import ROOT, UV, run
from tests.benchmarks.rows import Row
from tests.benchmarks.scripts import Scripts, works
from tests.e2e.support import TEMPLATES
from tests.unit.schedulers.slurm.support import CAPTURED, program

# Run by the new environment's Python. It imports all that a host can run, and names what that loaded.
SURVEY = """
import importlib, importlib.metadata as metadata, json, pkgutil, sys
for package in map(importlib.import_module, ("nodetide.cli", "nodetide.schedulers", "nodetide.templates")):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
importlib.import_module("nodetide.backends.aws.store")
owners = metadata.packages_distributions()
loaded = {owner for name in sys.modules for owner in owners.get(name, ())}
print(json.dumps({d.name: d.name in loaded for d in metadata.distributions()}))
"""


def _plain(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


def only_for_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = {_plain(item) for extra in project["optional-dependencies"].values() for item in extra}
    return extras - {project["name"]}


def _install(folder):
    run([UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT])
    run([UV, "venv", "--python", sys.executable, folder / "venv"])
    run([UV, "pip", "install", "--python", folder / "venv", *folder.glob("*.whl")])
    return folder / "venv"


def _use(nodetide, folder):
    """The CLI, the five scripts, and a round of an agent, whose Slurm is a recording."""
    with sandbox(), EmbeddedCloud(boot_seconds=0) as cloud:
        deployment = Deployment(cloud, Log(io.StringIO()))
        environment = deployment.environment | {"PATH": f"{folder}/slurm:/usr/bin:/bin", "HOME": str(folder)}

        def cli(*arguments):
            return json.loads(run([nodetide, *arguments, "--json"], environment, folder).stdout)

        (folder / "templates.json").write_text(json.dumps(TEMPLATES))
        cli("templates", "push", "templates.json")
        cli("hostfactory", "install", "scripts", "--scripts-only")
        for work in works.small_works(works.Table(Client(deployment.settings))):
            Scripts(cloud, folder / "scripts", {}).call(work)
        assert len(cli("nodes")) == works.SMALL
        run([nodetide, "nodes"], environment, folder)
        scontrol = f"""case "$*" in
            update*) ;;
            *"show config"*) echo 'StateSaveLocation       = {folder}' ;;
            *) cat '{CAPTURED}/24.11/nodes.txt' ;;
        esac"""
        program(folder / "slurm", "scontrol", scontrol)
        program(folder / "slurm", "squeue", "")
        cli("agent", "slurm", "--once")


def rows():
    with tempfile.TemporaryDirectory() as name:
        venv = _install(Path(name))
        size = sum(file.stat().st_size for file in venv.glob("lib/**/*") if file.is_file())
        loaded = json.loads(run([venv / "bin/python", "-I", "-c", SURVEY]).stdout)
        _use(venv / "bin/nodetide", Path(name))
    spare = sorted({_plain(package) for package in loaded} & only_for_extras())
    yield Row(
        work="Install for the scheduler's host",
        target="No package that only an extra needs",
        figure=f"{len(loaded)} packages, {size / 1e6:.0f} MB" + "".join(f", with {name}" for name in spare),
        met=not spare,
    )
