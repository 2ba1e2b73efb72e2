"""The size of a template's unit: what its attributes say, and where they are silent, what its types have."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from nodetide.model import amounts
from nodetide.model.machine import Choice
from nodetide.model.template import Template
from nodetide.model.words import plural

USUAL_PLATFORM = "X86_64"


class Size(NamedTuple):
    """None is not known."""

    cpus: int | None
    memory_mb: int | None
    gpus: int | None


def platform(architecture: str, *, windows: bool) -> str:
    """For a Choice, from the cloud's word for its processor."""
    return "ARM64" if architecture.lower().startswith("arm64") else "NTX64" if windows else ""


def gpu_model(azure_size: str) -> str:
    """Azure tells it only in the names of its newer sizes, such as Standard_NC24ads_A100_v4."""
    found = re.fullmatch(r"Standard_N[^_]+_([A-Z]+[0-9]+[A-Z]*)_v[0-9]+", azure_size, re.IGNORECASE)
    return found[1] if found else ""


def written(template: Template) -> Size:
    names = (("ncpus", "ncores"), ("nram", "mem"), ("ngpus",))
    return Size(*(amounts.size(template.attributes, *either) for either in names))


def of_choice(choice: Choice) -> Size:
    return Size(choice.vcpus or None, choice.memory_mb or None, choice.gpus)


def _least(template: Template, values: Iterable[int | None]) -> int | None:
    """What each of its types can give to each unit. `values` has one for each type."""
    types = zip(template.sizes or (), values, strict=True)
    return min((value // one.weight for one, value in types if value is not None), default=None)


def told(template: Template) -> Size:
    """What a scheduler is told of one unit."""
    types = [of_choice(one) for one in template.sizes or ()]
    return Size(
        *(
            _least(template, (one[index] for one in types)) if given is None else given
            for index, given in enumerate(written(template))
        )
    )


def memory_for_jobs(template: Template) -> int | None:
    """Of one unit: what is written, or else what a host of its smallest type is sure to show."""
    if (given := written(template).memory_mb) is not None:
        return given
    return _least(template, (usable_memory(one) or None for one in template.sizes or ()))


def usable_memory(choice: Choice) -> int:
    """Without what a hypervisor and a kernel may keep."""
    whole = choice.memory_mb
    return whole if choice.is_allocation else whole - min(whole // 2, 128 + whole * 75 // 1000)


def attributes(template: Template) -> dict[str, tuple[str, str]]:
    """The template's own, and those that its types add."""
    if not (types := template.sizes):
        return template.attributes
    given, size = written(template), told(template)
    numbers: dict[str, int | None] = {}
    if given.cpus is None and size.cpus is not None:
        cores = _least(template, (one.cores or one.vcpus or None for one in types))
        numbers |= {"ncpus": size.cpus or 1, "ncores": cores or 1}
    if given.memory_mb is None:
        numbers |= {"nram": size.memory_mb, "mem": size.memory_mb}
    if given.gpus is None:
        numbers["ngpus"] = size.gpus
    added = {"type": ("String", types[0].platform or USUAL_PLATFORM)}
    return added | {name: ("Numeric", str(n)) for name, n in numbers.items() if n} | template.attributes


def is_unknown(template: Template) -> bool:
    """Its size is yet to be looked up, and a scheduler would take each machine for one core."""
    return template.sizes is None and written(template).cpus is None


def _lacks(has: Size, needs: Size, units: int = 1) -> str:
    """Such as "2 CPUs, not 64"; empty if nothing is known to be short."""
    said = (plural(has.cpus or 0, "CPU"), f"{has.memory_mb} MB", plural(has.gpus or 0, "GPU"))
    return ", and ".join(
        f"{words}, not {need * units}"
        for words, have, need in zip(said, has, needs, strict=True)
        if have is not None and need is not None and have < need * units
    )


def why_too_small(choice: Choice, template: Template) -> str:
    lacks = _lacks(of_choice(choice), told(template), choice.weight)
    return lacks and f'{choice.machine_type} is smaller than the attributes of "{template.name}": {lacks}'


def small_types(template: Template) -> list[str]:
    """Why each of its types that is too small for an agent's jobs is so."""
    return list(filter(None, (why_too_small(one, template) for one in template.sizes or ())))


def has_only_small_types(template: Template) -> bool:
    return bool(template.sizes) and len(small_types(template)) == len(template.sizes or ())


def why_no_stand_in(fallback: Template, template: Template) -> str:
    lacks = _lacks(told(fallback), told(template))
    return lacks and (
        f'its fallback "{fallback.name}" is smaller: a unit has {lacks}; '
        "name a larger one in policy.fallback.templates, or give this template smaller attributes"
    )
