import pytest

from nodetide.model.agent import HostReport, HostState
from nodetide.model.budget import Budget, Period, Standing, WhenSpent
from nodetide.model.ending import Drain, EndClass, EndReason, Exit, Keeper
from nodetide.model.node import NodeState, Owner, Transition
from nodetide.model.node_parts import Activity, Binding
from nodetide.model.record import changed
from nodetide.rules.ending import budgets
from nodetide.rules.ending.reasons import intent
from nodetide.rules.money.allowances import Purse
from tests.unit.rules.ending.support import PAUSE, after, busy, draining, host, warm
from tests.unit.rules.records import NOW, claimed, ending

DRAINS = Budget(name="site", limit=5 * 10**6, period=Period.MONTH)
WARNS = changed(DRAINS, when_spent=WhenSpent.WARN)
ENDS = changed(DRAINS, name="hard", when_spent=WhenSpent.TERMINATE)
OWN_DRAINS, OWN_ENDS = (changed(one, account="physics") for one in (DRAINS, ENDS))
CORDON = intent(EndReason.BUDGET_SPENT, 'budget "site" is spent')
HARD_CORDON = changed(CORDON, detail='budget "hard" is spent')
KILL = changed(HARD_CORDON, end_class=EndClass.LIMIT, drain=Drain.NO)
JOINED = Binding(host="h", name="h", since=NOW)


def purse(of, spent=5):
    return Purse(of, None if spent is None else Standing(since=0, until=None, spent=spent * 10**6), 3600)


def test_only_a_counted_budget_that_refuses_is_spent_and_one_that_ends_jobs_comes_first():
    found = [purse(DRAINS), purse(WARNS), purse(ENDS), purse(ENDS, 4), purse(ENDS, None)]
    assert budgets.spent(found) == [ENDS, DRAINS]


def test_a_drain_cordons_an_agents_machine_at_once_and_its_jobs_finish():
    assert budgets.reached(busy(), [DRAINS]) == (CORDON,)
    assert (CORDON.end_class, CORDON.drain) == (EndClass.DEADLINE, Drain.FIRST)
    assert after(busy(), CORDON).state is NodeState.DRAINING


@pytest.mark.parametrize("owner", [Owner.API, Owner.HOSTFACTORY])
def test_a_machine_that_cannot_be_drained_runs_on_unless_the_budget_ends_jobs(owner):
    node = claimed(owner=owner, account="physics")
    assert budgets.reached(node, [DRAINS, OWN_DRAINS]) == ()
    assert budgets.runs_on(node, [DRAINS])
    assert budgets.reached(node, [ENDS]) == budgets.reached(node, [OWN_ENDS]) == (KILL,)


def test_what_runs_on_is_what_a_spent_budget_counts_and_no_drain_will_end():
    assert budgets.runs_on(busy(kept_by=(Keeper.OPERATOR,)), [DRAINS])
    assert not budgets.runs_on(busy(), [DRAINS])
    assert not budgets.runs_on(claimed(), [OWN_DRAINS])
    assert not budgets.runs_on(ending(claimed()), [DRAINS])


def test_a_pause_holds_the_end_and_not_the_cordon():
    assert (wishes := budgets.reached(busy(), [ENDS])) == (KILL, HARD_CORDON)
    assert after(busy(), *wishes).state is NodeState.TERMINATING
    assert after(busy(), *wishes, pauses=(PAUSE,)).state is NodeState.DRAINING


def test_a_budget_touches_no_machine_of_another_account_or_template_nor_one_that_is_marked():
    assert budgets.reached(claimed(account="biology"), [OWN_ENDS, changed(ENDS, template="large")]) == ()
    assert budgets.reached(claimed(), [changed(ENDS, template="small")]) == (KILL,)
    assert budgets.reached(ending(claimed()), [ENDS]) == ()


def test_one_accounts_budget_drains_a_shared_machine_only_once_it_is_idle():
    assert budgets.reached(busy(account="physics", binding=JOINED), [OWN_DRAINS]) == ()
    assert budgets.reached(host(Activity.OPEN, account="physics", idle_since=NOW), [OWN_DRAINS]) == (CORDON,)


def test_one_accounts_budget_that_ends_jobs_first_cordons_a_shared_machine_that_has_joined():
    assert budgets.reached(busy(account="physics", binding=JOINED), [OWN_ENDS]) == (HARD_CORDON,)
    assert budgets.reached(host(Activity.NONE, account="physics"), [OWN_ENDS]) == ()


def test_a_stopped_machine_is_ended_for_its_volumes():
    assert budgets.reached(warm(), [DRAINS]) == (changed(CORDON, end_class=EndClass.PLANNED, drain=Drain.NO),)


def shown(*accounts, state=HostState.CORDONED, cordon=3):
    return HostReport(id="h", name="h", state=state, busy_cores=1, cordon=cordon, accounts=accounts)


def test_behind_its_cordon_a_shared_machine_ends_only_with_jobs_of_budgets_that_end_them():
    node, other = draining(busy(cordons=3), HARD_CORDON), changed(ENDS, name="second", account="chemistry")
    one, both = (changed(KILL, accounts=names) for names in (("physics",), ("physics", "chemistry")))
    assert budgets.behind_cordon(node, shown("physics"), [OWN_ENDS]) == (one,)
    assert budgets.behind_cordon(node, shown("physics", "chemistry"), [other, OWN_ENDS]) == (both,)
    assert budgets.behind_cordon(node, shown("physics"), [changed(OWN_ENDS, template="small")]) == (one,)
    for spared in (
        None,
        shown(),
        shown("physics", "biology"),
        shown("biology", "physics"),
        shown("physics", "physics.a", "physics.b", "physics.c"),
        shown("physics", cordon=2),
        shown("physics", state=HostState.UP),
    ):
        assert budgets.behind_cordon(node, spared, [OWN_ENDS]) == ()
    assert budgets.behind_cordon(node, shown("physics"), [OWN_DRAINS]) == ()
    assert budgets.behind_cordon(busy(cordons=3), shown("physics"), [OWN_ENDS]) == ()


@pytest.mark.parametrize(
    "purses", [[], [purse(DRAINS, 4)], [purse(WARNS), purse(WARNS, None), purse(OWN_DRAINS)]]
)
def test_a_drain_is_called_off_when_the_money_is_back(purses):
    node = budgets.lifted(draining(busy(), CORDON), purses, NOW + 5)
    assert (node.state, node.since, node.host.reopen) == (NodeState.CLAIMED, NOW + 5, True)
    assert node.transitions[-1].why == "its budget has money again"


@pytest.mark.parametrize("spent", [5, None])
def test_a_drain_goes_on_while_its_budget_is_spent_or_yet_to_be_counted(spent):
    assert budgets.lifted(node := draining(busy(), CORDON), [purse(DRAINS, spent)], NOW) == node


def test_no_other_drain_is_called_off():
    assert budgets.lifted(node := draining(busy(), intent(EndReason.SPOT_RECLAIMED)), [], NOW) == node


def test_only_a_machine_that_a_budget_would_end_with_its_jobs_may_be_spared():
    marked = after(busy(), KILL)
    assert budgets.may_be_spared(marked) and budgets.may_be_spared(after(claimed(), KILL))
    for other in (
        draining(busy(), KILL),
        marked.moved(NodeState.TERMINATED, NOW),
        marked.with_boot(claimed_at=None),
        changed(marked, purpose=changed(marked.purpose, member="head-0")),
        marked.with_exit(intent=CORDON),
        after(marked, intent(EndReason.RETURNED)),
        after(claimed(), intent(EndReason.EXPIRED)),
    ):
        assert not budgets.may_be_spared(other)


def test_a_marked_machine_ends_only_while_spent_budgets_still_end_all_its_jobs():
    def ends(node, *accounts, under):
        return budgets.is_still_spent(after(node, changed(KILL, accounts=accounts)), under)

    own, chemistry = claimed(account="physics"), purse(changed(ENDS, account="chemistry"))
    assert ends(own, under=[chemistry, purse(changed(OWN_ENDS, template="small"))])
    for purses in ([], [purse(ENDS, 4)], [purse(ENDS, None)], [purse(DRAINS)], [chemistry]):
        assert not ends(own, under=purses)
    assert not ends(own, under=[purse(changed(ENDS, template="large"))])
    shared = busy(account="physics")
    assert ends(shared, under=[purse(ENDS)]) and not ends(shared, under=[purse(OWN_ENDS)])
    assert ends(shared, "chemistry", under=[chemistry])
    assert ends(shared, "physics", "chemistry", under=[chemistry, purse(OWN_ENDS)])
    assert not ends(shared, "physics", "chemistry", under=[chemistry, purse(OWN_ENDS, 4)])


def test_a_machine_is_spared_once_no_call_can_be_in_flight():
    marked = after(busy(), KILL).with_exit(stop_lease=NOW + 5, call_error="no", cloud_error="down")
    assert budgets.spared(marked, NOW + 4) == marked
    node = budgets.spared(marked, NOW + 5)
    assert (node.state, node.exit, node.host.reopen) == (NodeState.CLAIMED, Exit(), True)
    assert node.transitions[-2:] == (
        Transition(NOW + 5, NodeState.DRAINING, "budget_spent"),
        Transition(NOW + 5, NodeState.CLAIMED, "its budget has money again"),
    )
    assert budgets.spared(after(busy(), KILL), 0.5).state is NodeState.CLAIMED


def test_a_spared_machine_that_had_been_returned_goes_on_draining():
    returned = intent(EndReason.RETURNED, drain=Drain.FIRST)
    node = budgets.spared(after(draining(busy(), returned), KILL), NOW + 5)
    assert (node.state, node.exit) == (NodeState.DRAINING, Exit(intent=returned, since=NOW + 5))
    assert budgets.spared(after(draining(busy(), CORDON), KILL), NOW).state is NodeState.CLAIMED
    assert after(draining(busy(), returned), intent(EndReason.EXPIRED)).exit.return_drain is None


def test_a_spent_budget_ends_the_keeping_of_a_failed_machine_unless_that_could_cost_a_job():
    def kept_until(node, *spent, until=NOW + 1):
        return budgets.kept_no_longer(ending(node).with_exit(keep_until=until), spent, NOW).keep_until

    assert kept_until(busy(), DRAINS) == kept_until(claimed(), DRAINS, ENDS) == NOW
    assert kept_until(claimed().with_boot(claimed_at=None), DRAINS) == NOW
    assert kept_until(claimed(), DRAINS) == kept_until(busy(), OWN_ENDS) == kept_until(busy()) == NOW + 1
    assert kept_until(busy(), ENDS, until=None) is None
    assert kept_until(busy(), ENDS, until=NOW - 1) == NOW - 1
