"""HostFactory's `priceInfo`, such as "price:0.1,billingTimeUnitType:prorated_hour"."""

import re
from functools import lru_cache

from nodetide.model.template import Template

_UNITS_AN_HOUR = {"second": 3600, "minute": 60, "hour": 1}
_NUMBER = re.compile(r"\+?(?:[0-9]{1,12}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(?:e[+-]?[0-9])?")


def of_unit(template: Template) -> float | None:
    """For an hour. Like any attribute, it describes one unit."""
    written = template.attributes.get("priceInfo") or template.extras.get("priceInfo")
    if not written:
        return None
    return _hourly(str(written[-1] if isinstance(written, list | tuple) else written))


@lru_cache(maxsize=256)
def _hourly(text: str) -> float | None:
    # A comma between digits is no separator, or 0,25 would be read as free.
    pairs = (item.partition(":") for item in re.split("[,;](?![0-9])", text.lower()))
    fields = {_folded(key): value for key, _, value in pairs}
    amount = _number(re.sub(r"^(\s*0),|,(?![0-9]{3}\s*$)", r"\1.", fields.get("price", "")))
    count = _number(fields.get("billingtimeunitnumber", "1"))
    unit = _folded(fields.get("billingtimeunittype", "hour")).removesuffix("s")
    an_hour = next((many for name, many in _UNITS_AN_HOUR.items() if unit.endswith(name)), None)
    return None if amount is None or not count or an_hour is None else amount * an_hour / count


def _folded(word: str) -> str:
    return re.sub(r"[\s_-]", "", word)


def _number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text.strip()) else None
