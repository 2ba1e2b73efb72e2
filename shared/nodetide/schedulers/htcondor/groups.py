"""A job's account, which is its accounting group: AcctGroup, or else AccountingGroup without its user."""

import re
import string
from collections.abc import Collection, Sequence

from nodetide.model.money import NO_ACCOUNT
from nodetide.schedulers.htcondor import ads
from nodetide.schedulers.htcondor.ads import Ad

LONGEST = 100  # In bytes. A report's part has up to a thousand names, which users choose.
_ATTRIBUTES = ("AcctGroup", "AccountingGroup")
_PLAIN = string.ascii_letters + string.digits + "_-"


def _expression(job: str) -> str:
    """`job` is a scope with its dot, or empty. With no backslash, it means the same in either syntax."""
    group, older = (job + name for name in _ATTRIBUTES)
    without_user = f'ifThenElse(isString({older}), replace("[.]?[^.]*$", {older}, ""), "")'
    return f'ifThenElse(isString({group}) && {group} != "", {group}, {without_user})'


def column(job: str = "") -> str:
    """For `-af`. It stays on its line whatever a user has put there."""
    return f'replaceall("[[:cntrl:]]", substr({_expression(job)}, 0, {LONGEST}), "?")'


def cleaned(text: str) -> str:
    short = text.strip().encode(errors="replace")[:LONGEST].decode(errors="replace")
    return "".join(c if c.isprintable() else "?" for c in short)


def is_within(accounts: Collection[str], job: str = "") -> str:
    """An expression for `budget.is_within`, for any of these. The empty one stands for all."""
    if "" in accounts:
        return "true"
    names = sorted({"".join(map(_pattern, name.lower())) for name in accounts})
    names += [""] * (NO_ACCOUNT in names)
    return f'regexp("^({"|".join(names)})[.]", strcat({_expression(job)}, "."), "i") =?= true'


def _pattern(character: str) -> str:
    """A name goes into a worker's configuration, so an unusual character only stands for any such."""
    if character in _PLAIN:
        return character
    return "[.]" if character == "." else f"[^a-z0-9_.-]{{{len(character.encode(errors='replace'))}}}"


def read(program: str, *query: str, attributes: Sequence[str], timeout: float) -> list[Ad]:
    """Job ads, each with its `account`. HTCondor is asked again only if some group is an expression."""
    found = ads.read(
        program, *query, attributes=("ClusterId", "ProcId", *attributes, *_ATTRIBUTES), timeout=timeout
    )
    evaluated: dict[object, str] = {}
    if any(ads.is_expression(ad.get(name.lower())) for ad in found for name in _ATTRIBUTES):
        lines = ads.lines(program, *query, "-af", "ClusterId", "ProcId", column(), timeout=timeout)
        rows = filter(None, (re.fullmatch("([0-9]+) ([0-9]+)(.*)", line) for line in lines))
        evaluated = {(int(row[1]), int(row[2])): row[3] for row in rows}
    return [{**ad, "account": cleaned(evaluated.get(ads.id_of(ad)) or _stated(ad))} for ad in found]


def _stated(ad: Ad) -> str:
    values = (ad.get(name.lower()) for name in _ATTRIBUTES)
    group, older = (one if isinstance(one, str) and not ads.is_expression(one) else "" for one in values)
    return group or older.rpartition(".")[0]
