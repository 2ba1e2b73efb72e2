"""A budget stops one account's request, and holds back no other."""

from nodetide.local.demo.stage import DemoStage
from nodetide.model.money import in_words
from nodetide.model.status import BudgetState, RequestStatus

TITLE = "A budget stops a request, and holds back no other account"


def play(stage: DemoStage) -> None:
    def request(count: int, account: str) -> RequestStatus:
        id = stage.client.request("large", count, account=account)
        return stage.until(lambda: stage.client.status(id), lambda status: status.done, f"{id} to end")

    stage.push("budget_templates.yaml")
    stage.passed("Loaded a template at 10.00 USD an hour, and a budget of 35.00 USD for the account physics")

    poor = request(5, "physics")
    stage.check(len(poor.nodes) == 3 and 'budget "physics"' in poor.message, "money for 3 machines", poor)
    stage.passed("physics asked for 5 machines", [poor.message])

    other = request(4, "biology")
    running = list(stage.states().values()).count("running")
    stage.check(len(other.nodes) == 4 and running == 7, "4 more machines, and 7 in all", (other, running))
    stage.passed("biology asked for 4 machines, and got them. EC2 shows 7 running")

    found = stage.client.budgets()
    stage.check(
        [one.state for one in found] == [BudgetState.OK, BudgetState.FULL], "physics to be full", found
    )
    stage.passed(
        "The budgets now stand so",
        (
            f"{one.budget.name}: {one.state}, with {in_words(one.reserved, one.currency)} "
            f"of {in_words(one.budget.limit, one.currency)} reserved"
            for one in found
        ),
    )
    id = stage.client.return_machines([node.machine_id for node in (*poor.nodes, *other.nodes)])
    stage.until(lambda: stage.client.status(id), lambda status: status.done, "every machine to end")
    stage.passed("Returned all 7 machines")
