"""A report for programs: JSON, and its rows as CSV."""

import csv
import io
import re
from collections.abc import Sequence

from nodetide.model.words import iso
from nodetide.reporting.figures import FORECAST_DAYS, Failure, Figures, Row, mean_price, ranked, total
from nodetide.reporting.lives import RUNNING, WASTE, Use

_NAMES = ("template", "account", "machine_type", "market")
# So that no earlier one moves.
_LAST_COLUMNS = ("stopped_cost", "unpriced_stopped_hours", "what_if", "spare_hours")
_PERCENTILES = {"p50": 50, "p90": 90, "max": 100}
# A spreadsheet that splits at semicolons or tabs starts a cell after each, whatever the quotes.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def as_json(report: Figures) -> dict[str, object]:
    rate = total(report.present)
    return {
        "since": iso(report.window.since),
        "until": iso(report.window.until),
        "template": report.template,
        "currency": report.currency or None,
        "what_if": report.is_what_if,
        "total": _sums(report.rows),
        "now": {
            "running": round(rate.hours),
            "booting": round(total(report.present, [Use.BOOTING]).hours),
            "spare": round(total(report.present, [Use.SPARE]).hours),
            "idle": round(total(report.present, [Use.IDLE]).hours),
            "stopped": round(total(report.present, [Use.STOPPED]).hours),
            "unpriced": round(rate.unpriced),
            "cost_per_hour": _rounded(rate.cost),
        },
        "forecast": {"days": FORECAST_DAYS, "cost": _rounded(report.forecast.cost)},
        "templates": _groups(report.rows, "template"),
        "accounts": _groups(report.accounts, "account"),
        "rows": [_row(row) for row in report.rows],
        "fleet": {
            "peak": report.fleet.peak,
            "steps": [
                {"since": iso(since), **{use: report.fleet.machines[use][n] for use in RUNNING}}
                for n, since in enumerate(report.fleet.edges[:-1])
            ],
        },
        "time_to_ready": [
            {
                "template": boots.template,
                "restart": boots.is_restart,
                "count": len(boots.seconds),
                **{name: round(boots.percentile(n), 1) for name, n in _PERCENTILES.items()},
            }
            for boots in report.boots
        ],
        "failed_machines": [_failure(failure) for failure in report.failed],
        "refused_launches": [_failure(failure) for failure in report.refused],
        "machines_with_hours_missing": report.cut,
        "unmatched_prices": [
            {name: text or None for name, text in row._asdict().items()} for row in report.unmatched_prices
        ],
    }


def as_csv(report: Figures) -> bytes:
    """With a byte-order mark, without which Excel does not read UTF-8. What is unknown is left empty."""
    window = {"since": iso(report.window.since), "until": iso(report.window.until)}
    sums = [name for name in _sums([]) if name not in _LAST_COLUMNS]
    header = [*_NAMES, *sums, "price", "price_source", "currency", *window, *_LAST_COLUMNS]
    text = io.StringIO()
    writer = csv.DictWriter(text, header)
    writer.writeheader()
    for row in report.rows:
        cells = {**_row(row), "currency": report.currency, "what_if": int(report.is_what_if), **window}
        writer.writerow({name: csv_cell(value) for name, value in cells.items()})
    return text.getvalue().encode("utf-8-sig", "replace")


def csv_cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def _row(row: Row) -> dict[str, object]:
    amount, source = mean_price([row]) or (None, None)
    names = {name: getattr(row, name) for name in _NAMES}
    return names | _sums([row]) | {"price": _rounded(amount), "price_source": source}


def _groups(rows: Sequence[Row], key: str) -> list[dict[str, object]]:
    return [{key: name, **_sums(alike)} for name, alike in ranked(rows, lambda row: getattr(row, key))]


def _sums(rows: Sequence[Row]) -> dict[str, object]:
    whole, stopped = total(rows), total(rows, [Use.STOPPED])
    costs = {"cost": (), "waste_cost": WASTE, **{f"{use}_cost": (use,) for use in WASTE}}
    return {
        "machines": sum(row.machines for row in rows),
        "hours": _rounded(whole.hours),
        **{f"{use}_hours": _rounded(sum(row.hours[use] for row in rows)) for use in Use},
        "unpriced_hours": _rounded(whole.unpriced),
        **{
            name: None if whole.cost is None else _rounded(total(rows, uses).cost)
            for name, uses in costs.items()
        },
        "stopped_cost": _rounded(stopped.cost),
        "unpriced_stopped_hours": _rounded(stopped.unpriced),
    }


def _failure(failure: Failure) -> dict[str, object]:
    return {
        "reason": failure.reason,
        "code": failure.code or None,
        "count": failure.count,
        "hours": _rounded(failure.spent.hours),
        "unpriced_hours": _rounded(failure.spent.unpriced),
        "cost": _rounded(failure.spent.cost),
        "templates": dict(failure.templates.most_common()),
        "last_at": iso(failure.last_at),
        "last_message": failure.last_message,
    }


def _rounded(amount: float | None) -> float | None:
    return None if amount is None else round(amount, 6)
