"""Reading a list of prices as somebody saved it from a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from nodetide.model.errors import BadInput
from nodetide.model.machine import Market
from nodetide.reporting import price_cells
from nodetide.reporting.price_cells import Unit
from nodetide.reporting.prices import ListedPrice, PriceList, Scope
from nodetide.templates import documents, values
from nodetide.templates.prices import ANY_TYPE
from nodetide.templates.values import did_you_mean

MOST_ROWS = 100_000
MOST_PROBLEMS = 20
HEADER_WITHIN = 20  # Lines. A title may stand above it.

_SPELLINGS = {
    "template": ("template", "templateid"),
    "type": ("type", "machinetype", "vmtype", "instancetype", "vmsize"),
    "market": ("market", "pricetype"),
    "price": ("price", "priceperhour", "hourlyprice"),
    "ondemand": ("ondemand", "ondemandprice"),
    "spot": ("spot", "spotprice"),
    "currency": ("currency",),
    "unit": ("unit", "units", "priceunit", "unitofmeasure", "per"),
}
_COLUMNS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_PRICE_COLUMNS = ("price", *Market)
_UNIT_COLUMNS = ("currency", "unit")
_UNIT_START = re.compile(r"[(\[]|\sin\s")  # As in "Price (USD)" or "price in cents".


class PriceRow(NamedTuple):
    where: str
    cells: dict[str, str]  # By column.
    units: dict[str, Unit]  # What the header says of each column of prices.


def read_prices(path: Path) -> PriceList:
    text = documents.unix_lines(documents.decode(documents.read_bytes(path), str(path)))
    rows = list(_table_rows(text, str(path)))
    if len(rows) > MOST_ROWS:
        raise BadInput(f"{path}: has {len(rows)} rows; the limit is {MOST_ROWS}")
    prices: dict[Scope, ListedPrice] = {}
    currencies: set[str] = set()
    problems = []
    marks = price_cells.decimal_marks(row.cells.get(column, "") for row in rows for column in row.units)
    for where, cells, units in rows:
        try:
            for scope, column in _scopes(cells):
                own = [price_cells.unit(cells[name], name) for name in _UNIT_COLUMNS if name in cells]
                amount, named = price_cells.price(cells[column], column, marks, [units[column], *own])
                price = ListedPrice(amount, f"{path.name}, {where}")
                if (first := prices.setdefault(scope, price)).amount != price.amount:
                    raise BadInput(f"these machines have another price at {first.source}; keep one")
                currencies |= named
        except BadInput as error:
            problems.append(f"{path}: {where}: {error}")
    if any(one.isalpha() and one.endswith("D") for one in currencies):
        currencies.discard("$")  # The code says which dollar it is.
    if len(currencies) > 1:
        problems.append(f"{path}: has prices in {' and '.join(sorted(currencies))}; use one currency")
    if problems or not prices:
        raise BadInput(*problems[:MOST_PROBLEMS] or [f"{path}: has no prices"])
    return PriceList(prices, max(currencies, default=""))


def _scopes(cells: Mapping[str, str]) -> Iterator[tuple[Scope, str]]:
    """What each price in a row is for, and its column. An empty cell gives no price."""
    market = _name(cells, "market") and values.one_of(cells["market"], "market", options=Market)
    for column in _PRICE_COLUMNS:
        if not values.is_absent(cells.get(column)):
            names = (_name(cells, "template").lower(), _name(cells, "type").lower())
            # A merged cell is saved as an empty one, and its price must not pass for every machine's.
            keys = [cells[key].strip() for key in ("template", "type") if key in cells]
            if keys and not any(keys):
                raise BadInput(f"names no type or template; write one, or {ANY_TYPE} for any")
            yield Scope(*names, market if column == "price" else column), column


def _name(cells: Mapping[str, str], column: str) -> str:
    if values.is_absent(cells.get(column)):
        return ""
    name = values.word(cells[column].strip(), column)
    return "" if name == ANY_TYPE else name


def _name_and_unit(heading: str) -> tuple[str, str]:
    name, *unit = _UNIT_START.split(heading, maxsplit=1)
    return name, "".join(unit)


def _column(heading: str) -> str | None:
    return _COLUMNS.get(values.folded(_name_and_unit(heading)[0]))


def _units(header: list[str], title: list[str], where: str) -> dict[str, Unit]:
    found = {
        column: price_cells.unit(_name_and_unit(heading)[1], f"{where}: the column {values.shown(heading)}")
        for heading in header
        if (column := _column(heading) or "") in _PRICE_COLUMNS
    }
    said = re.search(r"(?i)\b(cents|pence)\b", " ".join(title))
    if said and not any(unit.is_cents for unit in found.values()):
        raise BadInput(
            f"{where}: the text above the header says {values.shown(said[0])}; "
            'say so in the header, as in "price (cents)", or remove that text'
        )
    return found


def _table_rows(text: str, source: str) -> Iterator[PriceRow]:
    lines = text.split("\n")
    above, delimiter, header = _header(lines, source)
    columns = [_column(name) for name in header]
    if twice := next((column for column in columns if column and columns.count(column) > 1), None):
        raise BadInput(f"{source}: line {above}: {twice} is given twice; keep one")
    # It could be a mistyped key, without which a price would be taken for every machine's.
    others = [name for name, column in zip(header, columns, strict=True) if name.strip() and not column]
    for name in others:
        if hint := did_you_mean(name, (one for one in _COLUMNS if _COLUMNS[one] not in (*columns, "unit"))):
            raise BadInput(f"{source}: line {above}: unknown column {values.shown(name)}{hint}")
    if others and not {"template", "type"} & set(columns):
        raise BadInput(f"{source}: line {above}: no column is named type or template; rename one")
    units = _units(header, lines[: above - 1], f"{source}: line {above}")
    body = io.StringIO(re.sub(r'" +(?=[,;|\t\n]|$)', '"', "\n".join(lines[above:])))
    # Strictly, or a quote that is never closed would swallow the rows below it.
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            where = f"line {above + reader.line_num}"
            if not "".join(cells).strip() or cells[0].lstrip().startswith("#") or cells == header:
                continue
            if "".join(cells[len(header) :]).strip():
                raise BadInput(
                    f"{source}: {where}: has more cells than the header; write a price as 0.5, not 0,5"
                )
            yield PriceRow(
                where, {name: cell for name, cell in zip(columns, cells, strict=False) if name}, units
            )
    except csv.Error as error:
        raise BadInput(f"{source}: line {above + reader.line_num}: {error}") from None


def _header(lines: list[str], source: str) -> tuple[int, str, list[str]]:
    """Its line number, the delimiter that makes sense of it, and its cells."""
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        splits = {
            mark: next(csv.reader([line[:9999]], delimiter=mark, skipinitialspace=True)) for mark in ",;\t|"
        }
        mark = max(splits, key=lambda mark: sum(map(bool, map(_column, splits[mark]))))
        header = splits[mark]
        if not line.startswith("#") and any(_column(name) in _PRICE_COLUMNS for name in header):
            while not header[-1].strip():
                header.pop()
            return number, mark, header
    raise BadInput(f'{source}: has no header with a price column; expected CSV such as "type,market,price"')
