"""The command that lists the budgets."""

from collections.abc import Iterator, Sequence

from nodetide.cli import output
from nodetide.cli.options import Session, root
from nodetide.cli.output import Styled
from nodetide.cli.shapes import Json
from nodetide.model.money import MILLION
from nodetide.model.status import BudgetState, BudgetStatus
from nodetide.model.words import iso

_STYLES = {
    BudgetState.SPENT: "red",
    BudgetState.UNCOUNTED: "red",
    BudgetState.FULL: "yellow",
    BudgetState.ALERT: "yellow",
}


@root.command()
def budgets(session: Session) -> None:
    """List the budgets, with what has been spent of each in its period.

    Reserved is what its machines would cost for the budget's reserve. The forecast is for the whole period,
    at its pace since spending began.

    \b
    Examples:
      nodetide budgets
      nodetide budgets --json | jq -r '.[] | select(.state == "spent") | .name'
    """
    items = [shape(status) for status in session.client().budgets()]
    none = 'There are no budgets. Add "budgets" to the templates file, and push it.'
    session.answer(items, output.table(*rows(items)) if items else [none])
    output.warn(_warnings(items))


def shape(status: BudgetStatus) -> Json:
    def money(amount: int | None) -> float | None:
        return None if amount is None else round(amount / MILLION, 6)

    budget, standing = status.budget, status.standing
    return {
        "name": budget.name,
        "limit": money(budget.limit),
        "spent": money(standing.spent if standing else None),
        "reserved": money(status.reserved),
        "forecast": money(status.forecast),
        "state": status.state.value,
        "currency": status.currency,
        "cost_per_hour": money(status.rate),
        "unpriced_machines": standing.unpriced if standing else None,
        "unpriced_hours": round(standing.unpriced_hours, 6) if standing else None,
        "period": budget.period.value,
        "since": iso(standing.since if standing else budget.since),
        "until": iso(standing.until if standing else budget.until),
        "account": budget.account or None,
        "template": budget.template or None,
        "when_spent": budget.when_spent.value,
    }


def rows(items: Sequence[Json]) -> tuple[Sequence[str], list[Sequence[object]]]:
    """With their header."""

    def row(item: Json) -> Sequence[object]:
        amounts = (item[key] for key in ("limit", "spent", "reserved", "forecast"))
        scope = [f"{key} {item[key]}" for key in ("account", "template") if item[key]]
        return (
            item["name"],
            *(None if amount is None else f"{amount:,.2f}" for amount in amounts),
            Styled(item["state"], _STYLES.get(item["state"], "")),
            ", ".join(scope) or "all",
            item["until"],
        )

    limit = f"limit ({items[0]['currency']})" if items else "limit"
    return ("name", limit, "spent", "reserved", "forecast", "state", "counts", "until"), [*map(row, items)]


def _warnings(items: Sequence[Json]) -> Iterator[str]:
    for item in (item for item in items if item["unpriced_machines"] or item["unpriced_hours"]):
        yield f'budget "{item["name"]}" leaves out hours that have no price; "nodetide doctor" says more'
