"""A report stays small, however many accounts users make up."""

from nodetide.model.agent import Demand
from nodetide.model.budget import AccountCaps, Finance
from nodetide.rules.demand.agents import accounts


def test_the_smallest_accounts_stand_under_the_nearest_that_has_a_limit():
    finance = Finance(accounts=dict.fromkeys(("physics", "physics.higgs"), AccountCaps()))
    large = [Demand(count=5, account=f"large{n}") for n in range(accounts.MOST_ACCOUNTS)]
    stems = ("Physics.higgs.", "physics.", "other")
    small = [Demand(count=1, account=f"{stem}{n}", label=str(n)) for stem in stems for n in range(300)]
    found = accounts.folded([*large, *small], finance)
    assert found[: len(large)] == large
    rest = {one.account: one.count for one in found[len(large) :]}
    assert (len(found) - len(large), rest) == (3, {"physics.higgs": 300, "physics": 300, "": 300})
