"""The keys about money at the top of a file: the currency, the time zone, accounts' caps and budgets."""

import re
from collections.abc import Callable, Collection
from datetime import date, timedelta
from functools import cache, partial
from typing import Any

from nodetide.model import periods
from nodetide.model.budget import AccountCaps, Budget, Finance, Period, WhenSpent
from nodetide.model.money import MILLION, millionths
from nodetide.model.words import span
from nodetide.templates import keys
from nodetide.templates.keys import CAP, DURATION, NAME, PERCENTAGE, TEXT, Form, Key, choice
from nodetide.templates.section import Section
from nodetide.templates.values import as_percent, did_you_mean, number, shown, word, words, wrong

MOST_BUDGETS = 500
MOST_MONEY = 1e15
_AMBIGUOUS = re.compile(r"\s*[1-9][0-9]{0,2}[.,][0-9]{3}\s*")


def _currency(value: object, what: str) -> str:
    if not (isinstance(value, str) and re.fullmatch("[A-Za-z]{3}", value.strip())):
        raise wrong(value, what, "a currency's code of three letters, such as USD or EUR")
    return value.strip().upper()


@cache
def _zones() -> dict[str, str]:
    import zoneinfo

    return {name.lower(): name for name in zoneinfo.available_timezones() - {"localtime"}}


def _zone(value: object, what: str) -> str:
    known = _zones()
    if found := known.get(word(value, what).lower().replace(" ", "_")):
        return found
    hint = did_you_mean(str(value), known.values())
    raise wrong(value, what, f"a time zone's name, such as Europe/Zurich{hint}")


def _limit(value: object, what: str) -> int:
    expected = "an amount of money, such as 3000 or 2500.50, with no currency sign or thousands separator"
    if isinstance(value, str) and _AMBIGUOUS.fullmatch(value):
        raise wrong(value, what, expected, "ambiguous")
    return millionths(number(value, what, least=0, most=MOST_MONEY, expected=expected))


def _day(value: object, what: str) -> date:
    try:
        if 1971 <= (day := date.fromisoformat(str(value).strip())).year <= 2999:
            return day
    except ValueError:
        pass
    raise wrong(value, what, "a date, such as 2027-01-31")


def _alerts(value: object, what: str) -> tuple[float, ...]:
    expected = 'percentages of the limit, such as ["80%", "100%"], or "none"'
    items = words(
        re.sub(r"\s+%", "%", value) if isinstance(value, str) else value, what, between=r"[,;]|\s(?!%)"
    )
    if [one.lower() for one in items] in (["none"], ["never"]):
        return ()
    found = [as_percent(one) or 0 for one in items]
    if bad := [one for one, percent in zip(items, found, strict=True) if not 0 < percent <= 1000]:
        raise wrong(bad[0], what, expected)
    return tuple(sorted(set(map(float, found))))


_DATE = TEXT.by(_day)
ACCOUNT_KEYS = {
    "maxMachines": Key(CAP, "The most machines that run for this account; -1 for no limit."),
    "maxVcpus": Key(CAP, "The most vCPUs that run for this account; -1 for no limit."),
}
BUDGET_KEYS = {
    "name": Key(NAME, "What commands, alarms and waiting jobs call it.", required=True),
    "limit": Key(keys.number(0, MOST_MONEY).by(_limit), "The money for one period.", required=True),
    "period": Key(
        choice(*Period), "A day, a week from Monday, a month, or a total between two dates.", required=True
    ),
    "from": Key(_DATE, "The first day of a total.", "since"),
    "until": Key(_DATE, "The last day of a total. By default it has none."),
    "account": Key(NAME, "The account that it counts. By default it counts all."),
    "template": Key(NAME, "The template that it counts. By default it counts all."),
    "reserve": Key(DURATION, "What is left must pay for running and new machines for this long."),
    "whenSpent": Key(choice(*WhenSpent), "Whether it only warns, lets jobs finish, or ends them."),
    "alertAt": Key(
        keys.LIST.by(_alerts), 'When it rings the alarm, such as ["80%", "100%"]. 100% by default.'
    ),
}
_BUDGET = keys.schema_of(BUDGET_KEYS, Budget(name="", limit=0, period=Period.TOTAL))
for _name in ("name", "limit", "period", "account", "template"):
    del _BUDGET["properties"][_name]["default"]
KEYS = {
    "currency": Key(TEXT.by(_currency), "Of every price and budget. USD by default."),
    "timeZone": Key(
        TEXT.by(_zone), "For budgets, schedules and reports, such as Europe/Zurich. UTC by default."
    ),
    "pricing": Key(
        keys.nested({"discount": Key(PERCENTAGE, "What is taken off the prices that are fetched.")}),
        "How fetched prices are used.",
    ),
    "accounts": Key(
        Form({"type": ["object", "null"], "additionalProperties": keys.schema_of(ACCOUNT_KEYS)}),
        "Caps for each account, by its name.",
    ),
    "budgets": Key(
        Form({"type": ["array", "null"], "items": _BUDGET, "maxItems": MOST_BUDGETS}), "Limits in money."
    ),
}


def read(top: Section, templates: Collection[str]) -> Finance:
    given = keys.read(top, KEYS)
    zone = given.get("time_zone", Finance().time_zone)
    budgets: dict[str, Budget] = {}
    for section in top.sections("budgets", MOST_BUDGETS):
        budget = _budget(section, zone, templates)
        if budgets.setdefault(budget.name, budget) is not budget and budget.name:
            section.problem(f"two budgets are named {shown(budget.name)}; give each its own name")
    return keys.fill(Finance, given | given["pricing"], accounts=_accounts(top), budgets=budgets)


def _accounts(top: Section) -> dict[str, AccountCaps]:
    section = top.section("accounts")
    found: dict[str, AccountCaps] = {}
    for written, value in section.items():
        # Not by `section.section`, to which a_b and ab are one key.
        inner = Section(
            {} if value is None else value,
            top.findings,
            top.where,
            (*section.place, written),
            f"accounts.{written}",
        )
        name = section.attempt(partial(word, written, "a name in accounts")) or ""
        if name.casefold() in map(str.casefold, found):
            section.problem(f"accounts has {shown(name)} twice, since letter case is ignored; keep one")
        found[name] = AccountCaps(**keys.read_all(inner, ACCOUNT_KEYS))
    return found


def _budget(section: Section, zone: str, templates: Collection[str]) -> Budget:
    given = keys.read_all(section, BUDGET_KEYS)
    first, last = given.pop("since", None), given.pop("until", None)
    if given.get("period") is Period.TOTAL and not section.has("from"):
        section.problem(f"{section.what('from')} is missing; a total needs its first day, such as 2027-01-01")
    elif given.get("period") not in (None, Period.TOTAL) and (first or last):
        section.problem(f"{section.what('period')} is {given['period']}; only a total has from and until")
    elif first and last and last < first:
        section.problem(f"{section.what('until')} ({last}) is before from ({first})")
    if (template := given.get("template")) and template not in templates:
        unknown = f"{section.what('template')} is {shown(template)}, which this file does not have"
        section.problem(unknown + did_you_mean(template, templates))
    since = periods.start_of(first, zone) if first else None
    until = periods.start_of(last + timedelta(1), zone) if last else None
    return keys.fill(Budget, given, since=since, until=until)


def written(finance: Finance, duration: Callable[[float], str] = span) -> dict[str, Any]:
    """The keys that give it. One that has its default is empty."""
    usual = Finance()
    return {
        "currency": finance.currency != usual.currency and finance.currency,
        "timeZone": finance.time_zone != usual.time_zone and finance.time_zone,
        "pricing": finance.discount and {"discount": f"{finance.discount:.12g}%"},
        "accounts": {
            name: _set({"maxMachines": one.max_machines, "maxVcpus": one.max_vcpus})
            for name, one in finance.accounts.items()
        },
        "budgets": [_written(one, finance.time_zone, duration) for one in finance.budgets.values()],
    }


def compared(finance: Finance) -> dict[str, Any]:
    """As a push shows what it changes."""
    found = {key: value or None for key, value in written(finance).items()}
    budgets = {one.pop("name"): one for one in found["budgets"] or ()}
    return found | {"currency": finance.currency, "timeZone": finance.time_zone, "budgets": budgets or None}


def _written(budget: Budget, zone: str, duration: Callable[[float], str]) -> dict[str, Any]:
    whole, part = divmod(budget.limit, MILLION)
    return _set(
        {
            "name": budget.name,
            "limit": budget.limit / MILLION if part else whole,
            "period": budget.period.value,
            "from": budget.since and periods.day_of(budget.since, zone).isoformat(),
            "until": budget.until and periods.day_of(budget.until - 1, zone).isoformat(),
            "account": budget.account or None,
            "template": budget.template or None,
            "reserve": duration(budget.reserve),
            "whenSpent": budget.when_spent.value,
            "alertAt": [f"{percent:.12g}%" for percent in budget.alert_at] or "none",
        }
    )


def _set(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
