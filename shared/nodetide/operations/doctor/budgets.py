"""How the budgets stand, and what a person can do about it. Pure."""

from collections.abc import Iterator

from nodetide.model.budget import WhenSpent
from nodetide.model.money import in_words
from nodetide.model.status import BudgetState, BudgetStatus
from nodetide.model.words import iso, plural, some, span
from nodetide.operations.doctor.findings import Finding, State
from nodetide.operations.overview import Overview

_RAISE = "raise its limit and push the file"
_OUTCOMES = {
    WhenSpent.WARN: "it only warns",
    WhenSpent.DRAIN: "nothing more is launched, and running jobs finish",
    WhenSpent.TERMINATE: "nothing more is launched, and its machines are ended",
}


def of_stack(seen: Overview) -> Iterator[Finding]:
    for status in seen.budgets:
        check = f"budget {status.budget.name}"
        yield Finding(check, *_of_budget(status, seen))
        if status.standing and status.standing.unpriced_hours and not status.standing.unpriced:
            what = (
                f"it leaves out {status.standing.unpriced_hours:,.1f} machine hours that had no known price"
            )
            yield Finding(check, State.WARNING, what, "lower its limit by what you think that they cost")
        if status.standing and status.standing.unpriced:
            what = f"it leaves out {plural(status.standing.unpriced, 'machine')} with no known price"
            yield Finding(check, State.FAILED, what, 'give their template a "price", and push it')
    if seen.budget_trouble:
        fix = "the stack keeps trying; if this lasts, see the log of reconcile_status"
        yield Finding(
            "budgets", State.WARNING, f"a count is missing or estimated: {seen.budget_trouble}", fix
        )
    if nodes := seen.troubles.over_budget:
        names = some(node.machine_id for node in nodes)
        what = f"{plural(len(nodes), 'machine')} past a spent budget, which nodetide does not drain ({names})"
        yield Finding("overshoot", State.WARNING, what, f"return each when its work allows, or {_RAISE}")


def _of_budget(status: BudgetStatus, seen: Overview) -> tuple[State, str, str]:
    budget, standing = status.budget, status.standing
    if status.state is BudgetState.NOT_BEGUN:
        return State.OK, f"it limits nothing until {iso(budget.since)}", ""
    if status.state is BudgetState.OVER:
        others = (
            one.budget for one in seen.budgets if one.state not in (status.state, BudgetState.NOT_BEGUN)
        )
        has_heir = any((one.account, one.template) == (budget.account, budget.template) for one in others)
        found = f"it has limited nothing since {iso(budget.until)}"
        fix = "add the next one; to stop this spending, give that a limit of 0"
        return (State.OK, found, "") if has_heir else (State.WARNING, found, fix)
    if standing is None:
        fix = "push the file again, which counts it; or see the log of archive_history"
        return State.FAILED, "what has been spent of it is yet to be counted, so it admits nothing", fix
    found = (
        f"{in_words(standing.spent, status.currency)} of {in_words(budget.limit, status.currency)} is spent"
    )
    turn = f", or wait until {iso(standing.until)}" if budget.since is None else ""
    match status.state:
        case BudgetState.SPENT:
            return State.WARNING, f"{found}, so {_OUTCOMES[budget.when_spent]}", _RAISE + turn
        case BudgetState.FULL:
            found += f", and the rest cannot pay for one more machine for {span(budget.reserve)}"
            return State.WARNING, found, f"shorten its reserve, or {_RAISE}{turn}"
        case BudgetState.ALERT:
            return State.WARNING, found, '"nodetide cost --by account" shows who spent it'
    return State.OK, found, ""
