"""Costs for programs, as JSON and CSV. Both are written row by row, since there may be millions."""

import csv
import json
import math
import time
from collections.abc import Iterator
from typing import TextIO

import msgspec

from nodetide.model.words import iso
from nodetide.reporting.costs import By, CostQuery, CostRow, Costs
from nodetide.reporting.data import csv_cell

PLACES = 6  # As the report's JSON and CSV have, so a job of a fraction of a cent keeps its cost.
_OF_EVERY_ROW = CostRow._fields[:6]


def write_json(found: Costs, query: CostQuery, out: TextIO) -> None:
    total, rows = found.rounded(PLACES)
    sums = dict(zip(_OF_EVERY_ROW[1:], _values(total, By.TEMPLATE)[1:], strict=True))
    head = {
        "by": query.title,
        **_window(query),
        "currency": found.currency or None,
        "total": sums.pop("cost"),
        **sums,
    }
    head["unpriced_stopped_hours"] = round(found.unpriced_stopped_hours, 6)
    out.write(json.dumps(head, indent=2).removesuffix("\n}") + ',\n  "rows": [')
    names, before = _names(query.by), "\n    "
    for row in rows:
        item = dict(zip(names, _values(row, query.by), strict=True))
        text = msgspec.json.encode(item).decode()  # It is the faster, but escapes too little for a terminal.
        out.write(before + (text if text.isascii() and "\x7f" not in text else json.dumps(item)))
        before = ",\n    "
    out.write("\n  ]\n}\n")


def write_csv(found: Costs, query: CostQuery, out: TextIO) -> None:
    """With a byte-order mark, as the report's. What is unknown is left empty."""
    same = {"currency": found.currency, **_window(query)}

    def lines() -> Iterator[list[object]]:
        for row in found.rounded(PLACES)[1]:
            yield [*map(_cell, _values(row, query.by)), *same.values()]

    out.write("\ufeff")
    writer = csv.writer(out)
    writer.writerow([*_names(query.by), *same])
    writer.writerows(lines())


def _cell(value: object) -> object:
    """A job's user chooses its account's name, and the file may be printed on a terminal."""
    if isinstance(value, str) and value.isalnum():
        return value
    if isinstance(value, str) and not value.isprintable():
        value = "".join(c if c.isprintable() else repr(c)[1:-1] for c in value)
    return csv_cell(value)


def _window(query: CostQuery) -> dict[str, str | None]:
    return {"since": iso(query.window.since), "until": iso(query.window.until)}


def _names(by: By) -> tuple[str, ...]:
    return CostRow._fields if by is By.JOB else _OF_EVERY_ROW


def _values(row: CostRow, by: By) -> list[object]:
    name, hours, cost, overhead_cost, overhead_hours, unpriced, user, account, scheduler, start, end = row
    amounts = round(hours, 6), cost, overhead_cost, round(overhead_hours, 6), round(unpriced, 6)
    if by is not By.JOB:
        return [name, *amounts]
    return [name, *amounts, user, account, scheduler, _time(start), _time(end)]


def _time(moment: float | None) -> str | None:
    """As `iso`, in a third of its time."""
    return None if moment in (None, math.inf) else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
