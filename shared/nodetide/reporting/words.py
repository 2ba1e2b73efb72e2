"""A report's names and amounts, as people read them."""

import math
from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from nodetide.model import words
from nodetide.model.ending import EndReason
from nodetide.model.machine import RefusalKind
from nodetide.model.template import HOUR, MINUTE
from nodetide.reporting.figures import Failure, Row, Sum, UnmatchedPrice, Window, ranked, total
from nodetide.reporting.lives import Use
from nodetide.reporting.tally import UNANSWERED
from nodetide.templates.values import shown

USES = {
    Use.BUSY: "Busy",
    Use.HANDED_OVER: "Handed over",
    Use.OVERHEAD: "Start and end",
    Use.BOOTING: "Still booting",
    Use.SPARE: "Spare",
    Use.IDLE: "Idle",
    Use.NEVER_USED: "Never used",
    Use.FAILED_BOOT: "Failed boots",
    Use.STOPPED: "Stopped",
}
HANDED_OVER = (
    "Only an agent sees jobs. Of machines that went to HostFactory, the command line or Python, nodetide "
    "knows only that they were handed over, so any idle time of theirs is not counted as waste."
)
WHAT_IF = "What if: the prices of --prices stand in for those that were charged."
_REASONS: dict[str, str] = {
    EndReason.BOOT_TIMEOUT: "Did not boot in time",
    EndReason.TERMINATED_OUTSIDE: "Terminated from outside",
    EndReason.STOPPED_OUTSIDE: "Stopped from outside",
    EndReason.SPOT_RECLAIMED: "Spot machine taken back",
    EndReason.RETIRED_BY_CLOUD: "Retired by the cloud",
    EndReason.HOST_LOST: "Lost by its scheduler",
    EndReason.NEVER_JOINED: "Never joined its scheduler",
    EndReason.QUEUE_TIMEOUT: "Too long in the site's queue",
    RefusalKind.CAPACITY: "Sold out",
    RefusalKind.QUOTA: "Over quota",
    RefusalKind.TRANSIENT: "Throttled or unreachable",
    RefusalKind.PERMANENT: "Rejected",
    UNANSWERED: "No answer",
}
_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£", "INR": "₹"}


def reason(failure: Failure) -> str:
    name = _REASONS.get(failure.reason) or failure.reason.replace("_", " ").capitalize()
    return f"{name} ({failure.code})" if failure.code else name


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def hours(amount: float) -> str:
    """In minutes or seconds, where it is less than one."""
    if amount >= 1 or not amount:
        return f"{number(amount)} h"
    seconds = amount * HOUR
    return f"{number(seconds / MINUTE)} min" if seconds >= MINUTE else f"{_decimals(seconds, 0, 1)} s"


def number(amount: float) -> str:
    return _decimals(amount, 0 if amount >= 100 or not amount else 1, 2)


def money(amount: float, currency: str, *, exact: bool = False, cents: bool = False) -> str:
    amount = round(amount, 6) or amount  # As the JSON has it, so that half a cent goes the same way.
    written = _decimals(amount, 0 if amount >= 10_000 and not cents else 2, 2)
    if exact and round(amount, 2) != amount:
        written = f"{amount:,.6f}".rstrip("0").rstrip(".")
    sign = _SIGNS.get(currency.upper(), currency)
    return f"{written} {sign}" if sign.isalpha() else sign + written


def _decimals(amount: float, places: int, digits: int) -> str:
    """With more places where that many significant digits need them, so that little never reads as none."""
    needed = digits - 1 - math.floor(math.log10(amount)) if amount > 0 else 0
    return f"{amount:,.{max(places, min(needed, 6))}f}"


def spent(failure: Failure, currency: str) -> str:
    part = failure.spent
    return f"ran {hours(part.hours)}, " + (
        "with no price" if part.cost is None else f"cost {cost(part, currency)}"
    )


def cost(part: Sum, currency: str, *, cents: bool = False) -> str:
    """A plus says that some of the hours have no price."""
    if part.cost is None:
        return "no price"
    return money(part.cost, currency, cents=cents) + "+" * bool(part.unpriced)


def percent(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0
    return "<1%" if 0 < share < 1 else f"{share:.0f}%"


def when(moment: float, zone: str, form: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromtimestamp(moment, ZoneInfo(zone)).strftime(form)


def period(window: Window, zone: str) -> str:
    return f"{when(window.since, zone)} to {when(window.until, zone)} {zone}"


def short(text: str, most: int = 64) -> str:
    """Somebody else's text, on one line, and with nothing in it that could reorder what is around it."""
    text = "".join(c if c.isprintable() else " " for c in text[: most + 1])
    return text if len(text) <= most else text[: most - 1] + "…"


def some(names: Sequence[str]) -> str:
    return words.some(map(short, names))


def unmatched_prices(rows: Sequence[UnmatchedPrice], most: int = 10) -> list[str]:
    """A cloud's whole price list has hundreds of them."""
    said = []
    for row in rows[:most]:
        names = {"template": row.template, "type": row.machine_type}
        subject = " with ".join(f"the {kind} {shown(name)}" for kind, name in names.items() if name)
        hint = f"; did you mean {shown(row.suggestion)}?" if row.suggestion else ""
        said.append(f"{row.source}: {subject} matches no template, and no machine of this report{hint}")
    if more := len(rows[most:]):
        said.append(f"{counted(more, 'more row')} of the price list matched nothing; --json lists them")
    return said


def lacking_prices(rows: Sequence[Row]) -> str:
    """Which hours have no price, and how to give one. Empty if all have."""
    if lacking := [row for row in rows if total([row]).unpriced]:
        names = [name for name, _ in ranked(lacking, lambda row: row.template)]
        return (
            f"No price was known for {some(names)}, so costs leave out {hours(total(lacking).unpriced)}. "
            'Give the template the price of one machine for an hour, such as "price: 0.096", and push the '
            "templates again. For machines that have ended, pass --prices FILE, a CSV with the columns type, "
            "market and price."
        )
    if stopped := total(rows, [Use.STOPPED]).unpriced:
        return lacking_volume_prices(stopped)
    return ""


def lacking_volume_prices(stopped: float) -> str:
    return f"No price was known for the volumes of stopped machines, so costs leave out {hours(stopped)}."


def missing_hours(machines: int) -> str:
    whose = counted(machines, "machine")
    return f"The earliest hours of {whose} are missing: a record keeps only its last boots."


def running(present: Sequence[Row]) -> str:
    rate = total(present)
    booting, idle, stopped = (total(present, [use]).hours for use in (Use.BOOTING, Use.IDLE, Use.STOPPED))
    notes = (
        (booting, "of them still booting"),
        (total(present, [Use.SPARE]).hours, "of them spare"),
        (idle, "of them idle"),
        (rate.unpriced, "with no price"),
        (stopped, "more stopped"),
    )
    return ", ".join(
        [f"{counted(rate.hours, 'machine')} running", *(f"{n:,.0f} {what}" for n, what in notes if n)]
    )


def sources(rows: Sequence[Row]) -> str:
    return some(sorted({source.partition(", ")[0] for row in rows for source in row.sources}))
