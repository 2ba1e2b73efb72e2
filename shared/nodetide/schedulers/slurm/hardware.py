"""The size that Slurm is told of a template's nodes. It rejects a machine that has less."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodetide.model import amounts, sizes
from nodetide.model.machine import Choice
from nodetide.model.template import Template, TemplateSet
from nodetide.schedulers.slurm import allocations

_AMD = re.compile(r"radeon|mi[0-9]|v[67][0-9]0")
_FIRST_RENDER_DEVICE = 128


class Hardware(NamedTuple):
    """With what `slurm.node` says, if it does."""

    cpus: int
    sockets: int
    cores: int  # Of each socket.
    threads: int  # Of each core.
    memory_mb: int  # 0 if it is not known.
    gres: str
    is_amd: bool

    def settings(self) -> dict[str, str]:
        names = ("CPUs", "Sockets", "CoresPerSocket", "ThreadsPerCore", "RealMemory", "Gres")
        return {name: str(value) for name, value in zip(names, self[:-1], strict=True) if value}

    def devices(self) -> Iterator[dict[str, str]]:
        """The settings of its lines in gres.conf, where AutoDetect does not serve cloud nodes."""
        first, path = (_FIRST_RENDER_DEVICE, "/dev/dri/renderD") if self.is_amd else (0, "/dev/nvidia")
        for model, count in gpus(self.gres):
            numbers = f"[{first}-{first + count - 1}]" if count > 1 else first
            yield {"Name": "gpu", **({"Type": model} if model else {}), "File": f"{path}{numbers}"}
            first += count


def gpus(gres: str) -> list[tuple[str, int]]:
    """The models and their counts, from such as `gpu:a100:4,bandwidth:1G`."""
    found = (re.fullmatch(r"gpu(?::(.*?))??(?::([0-9]+))?(?:\(.*)?", item) for item in gres.split(","))
    return [(one[1] or "", int(one[2] or 1)) for one in found if one and int(one[2] or 1)]


def of(template: Template, file: TemplateSet) -> Hardware:
    own, types, told = template.slurm.get("node", {}), _types(template, file), sizes.told(template)
    cpus = told.cpus or 1
    sockets = int(own.get("Sockets", 1))
    if "CoresPerSocket" in own:
        threads = int(own.get("ThreadsPerCore", cpus // (sockets * int(own["CoresPerSocket"])) or 1))
    else:
        threads = int(own.get("ThreadsPerCore") or _threads(template, types, cpus))
    models = {re.sub(r"[^a-z0-9]+", "_", one.gpu_model.lower()).strip("_") for one in types}
    model = min(models) if len(models) == 1 else ""
    gres = own.get("Gres", "")
    if told.gpus and not gpus(gres):
        gres = ",".join(filter(None, (":".join(filter(None, ("gpu", model, str(told.gpus)))), gres)))
    return Hardware(
        cpus=cpus,
        sockets=sockets,  # No cloud tells them, and Slurm compares only the product of the three.
        cores=int(own.get("CoresPerSocket", cpus // (sockets * threads))),
        threads=threads,
        memory_mb=int(own.get("RealMemory") or _memory(template, types)),
        gres=gres,
        is_amd=any(_AMD.match(name) for name in (*models, *(name for name, _ in gpus(gres)))),
    )


def _types(template: Template, file: TemplateSet) -> list[Choice]:
    """All that may be launched under its names."""
    sources = filter(None, map(file.templates.get, template.policy.fallback.templates))
    types = [one for source in (template, *sources) for one in source.sizes or ()]
    return [one for one in types if not sizes.why_too_small(one, template)]


def _threads(template: Template, types: Sequence[Choice], cpus: int) -> int:
    """Slurm gives jobs whole cores. So whoever states only ncpus has that many, whatever the type."""
    if sizes.written(template).cpus is not None:
        counts = {cpus // (amounts.size(template.attributes, "ncores") or cpus)}
    else:
        counts = {one.vcpus // one.cores if one.cores else 1 for one in types}
    threads = min(counts, default=1)
    return threads if threads and cpus % threads == 0 else 1


def _memory(template: Template, types: Sequence[Choice]) -> int:
    known = (sizes.memory_for_jobs(template), *map(sizes.usable_memory, types))
    return min(filter(None, known), default=0)


def exceeds_a_type(size: sizes.Size, template: Template, file: TemplateSet) -> bool:
    pairs = (pair for one in _types(template, file) for pair in zip(sizes.of_choice(one), size, strict=True))
    return any(has is not None and has < (told or 0) for has, told in pairs)


def problems(template: Template, file: TemplateSet) -> Iterator[str]:
    """With what `slurm.node` says of its size."""
    size, told = of(template, file), sizes.told(template)
    if size.sockets * size.cores * size.threads != size.cpus:
        yield (
            f"it has {size.cpus} CPUs, which the Sockets, CoresPerSocket and ThreadsPerCore of slurm.node "
            "do not multiply to; correct them, or its attribute ncpus"
        )
    whole = min(filter(None, (one.memory_mb for one in _types(template, file))), default=None)
    if whole is not None and size.memory_mb > whole:
        yield f"slurm.node.RealMemory is {size.memory_mb}, and one of its types has {whole} MB; lower it"
    if told.gpus is not None and allocations.gpus(size.gres) > told.gpus:
        yield f"slurm.node.Gres is {size.gres}, and its machines have {told.gpus}; lower it, or raise ngpus"
    if int(template.slurm.get("node", {}).get("MemSpecLimit", 0)) >= max(1, size.memory_mb):
        yield f"slurm.node.MemSpecLimit leaves jobs nothing of its {size.memory_mb} MB; lower it"


def warnings(template: Template, file: TemplateSet) -> Iterator[str]:
    memory, stated = of(template, file).memory_mb, sizes.written(template).memory_mb
    if not memory:
        yield "it has no attribute nram or mem, so Slurm counts 1 MB"
    elif stated is None or "RealMemory" in template.slurm.get("node", {}):
        return
    elif memory < stated:
        yield (
            f"its RealMemory is {memory}, not the {stated} of its attributes, since the kernel keeps a part "
            "of a machine's memory; slurm.node.RealMemory overrides that"
        )
    elif not template.sizes and stated % 512 == 0:
        yield (
            f"its RealMemory is {stated} as stated, and a machine shows less than its type has; "
            "push the templates and leave FILE out, to have it fitted to the types"
        )
