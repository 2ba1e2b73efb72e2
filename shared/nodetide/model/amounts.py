"""A machine's memory and processors as people write them. Stored attributes may hold any of these forms."""

import math
import re
from collections.abc import Callable, Mapping

_RANGE = re.compile(r"\[\s*+([0-9.]*+)\s*+:\s*+[0-9.]*+\s*+\]")
_MEMORY = re.compile(r"([0-9][0-9.,'\u2019_\s]*+|\.[0-9]++\s*+)(?:([kmgt])(?:i?b)?)?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,'\u2019_\s])[0-9]{3}(?:\1[0-9]{3})*(?:\.[0-9]+)?")
_MEGABYTES = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
_PROCESSORS = re.compile(r"([0-9]{1,9})(?:\.0{1,2})?\s*(?:(?:v?cpu|v?core|thread|gpu)s?)?")


def is_range(written: str) -> bool:
    """Such as LSF's [1:4]."""
    return _RANGE.fullmatch(written) is not None


def megabytes(written: str) -> int | None:
    """None unless it has just one reading. A gigabyte is 1,024 megabytes, as it is to every scheduler."""
    if len(written) > 40 or not (found := _MEMORY.fullmatch(written.strip().lower())):
        return None
    number, scale = found[1].strip(), _MEGABYTES[found[2] or "m"]
    # The mark in 16.384 MB or 1,024 GB could be a decimal one. That in 16,384 MB or 15.625 GB is plain.
    if re.fullmatch(rf"[1-9][0-9]{{0,2}}[{',' if scale > 1 else '.'}][0-9]{{3}}", number):
        return None
    if grouped := _GROUPED.fullmatch(number):
        number = number.replace(grouped[1], "")
    elif scale > 1:
        number = number.replace(",", ".")
    return math.floor(float(number) * scale) if re.fullmatch(r"[0-9]*\.?[0-9]+", number) else None


def processors(written: str) -> int | None:
    found = _PROCESSORS.fullmatch(written.strip().lower())
    return int(found[1]) if found else None


SIZES: Mapping[str, Callable[[str], int | None]] = {
    **dict.fromkeys(("ncpus", "ncores", "nthreads", "ngpus"), processors),
    **dict.fromkeys(("nram", "mem"), megabytes),
}


def size(attributes: Mapping[str, tuple[str, str]], *names: str) -> int | None:
    """From the first of these attributes that can be read. A range promises only its lower end."""
    given = {name.lower(): value for name, (_, value) in attributes.items()}
    for name in names:
        if not (written := given.get(name)):
            continue
        if (found := SIZES[name](least[1] if (least := _RANGE.fullmatch(written)) else written)) is not None:
            return found
        if re.fullmatch(r"[0-9]{1,9}\.[0-9]+", written):  # A push once took any fraction.
            return int(float(written))
    return None
