"""What a slot on a new machine of a template would advertise."""

import re
from typing import NamedTuple

from nodetide.model import sizes
from nodetide.model.template import Template
from nodetide.rules.demand.watches.packing import PLENTY, Shape
from nodetide.schedulers.htcondor.ads import quoted, record

MOST_GPUS = 64
# Of the plug-ins that HTCondor's own packages enable. The last three are Pelican's, which Debian's lacks.
URL_SCHEMES = (
    *("data", "dav", "davs", "file", "ftp", "gs", "http", "https", "s3"),
    *("box", "gdrive", "onedrive", "osdf", "pelican", "stash"),
)
_ABILITIES = (
    *("filetransfer", "ioproxy", "jiclocalconfig", "jiclocalstdin", "jobdeferral", "jobtransferplugins"),
    *("mpi", "perfileencryption", "reconnect", "selfcheckpointtransfers", "sshd", "tdp"),
    "transferinputremaps",
)

# What any Linux startd has, of all that a job's Requirements usually ask for.
_ALWAYS = {
    "machine": '"new.invalid"',  # So that a job that only avoids certain machines fits.
    "name": '"slot1@new.invalid"',
    "opsys": '"LINUX"',
    # condor_submit asks for a least version on behalf of jobs that use some features.
    "condorversion": '"$CondorVersion: 99.0.0 $"',
    "disk": str(PLENTY),
    "totaldisk": str(PLENTY),
    "totalslotdisk": str(PLENTY),
    "hasfiletransferpluginmethods": quoted(",".join(URL_SCHEMES)),
    **{f"has{ability}": "true" for ability in _ABILITIES},
}
# What a startd advertises by itself once it has found each of these programs.
_COMES_WITH = {
    "hasdocker": {"hascontainer": "true", "hasdockerurl": "true", "dockernetworks": '"bridge,host,none"'},
    "hassingularity": dict.fromkeys(("hascontainer", "hasdockerurl", "hassif", "hassandboximage"), "true"),
}
_NAME = re.compile("[a-z_][a-z0-9_]*")
_RESERVED = ("true", "false", "undefined", "error", "is", "isnt", "parent", "my", "target", "nodetidejob")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")


class Offer(NamedTuple):
    template: str
    slot: dict[str, str]  # Expressions, by name in lower case.
    gpus: str  # A list, with the ad of each GPU.


def stated(template: Template) -> dict[str, str]:
    """Its attributes. A name that no startd could advertise is there for another scheduler."""
    return {
        name.lower(): _literal(kind, value)
        for name, (kind, value) in sizes.attributes(template).items()
        if _NAME.fullmatch(name.lower()) and name.lower() not in _RESERVED
    }


def offer(template: Template) -> Offer:
    shape, given = Shape.of(template), stated(template)
    arm = given.get("type", "").lower() in ('"aarch64"', '"arm64"')
    slot = {**_ALWAYS, "arch": '"aarch64"' if arm else '"X86_64"'}
    if given.get("type", "").lower() == '"ntx64"':
        slot["opsys"] = '"WINDOWS"'
    for name, implied in _COMES_WITH.items():
        slot |= implied if given.get(name) == "true" else {}
    for name, amount in (("cpus", shape.cores), ("memory", shape.memory_mb), ("gpus", shape.gpus)):
        slot |= dict.fromkeys((name, f"total{name}", f"totalslot{name}", f"detected{name}"), str(amount))
    gpu = {
        name.removeprefix("gpus_"): value
        for name, value in given.items()
        if name.startswith("gpus_") and _NAME.fullmatch(name[5:]) and name[5:] not in _RESERVED
    }
    return Offer(
        template.name, slot | given, "{ " + ", ".join([record(gpu)] * min(shape.gpus, MOST_GPUS)) + " }"
    )


def _literal(kind: str, value: str) -> str:
    if kind == "Boolean":
        return "true" if value == "1" else "false"
    if kind == "String":
        return quoted(value)
    # A range, such as [1:4], promises only its lower end.
    number = _NUMBER.match(value.lstrip("[ "))
    return number[0] if number else "undefined"
