"""Bugs in what counts against an account that a seed once showed, each cut down to its cause."""

import pytest

from nodetide.model.agent import HostReport, HostState
from nodetide.model.budget import LedgerPart
from nodetide.model.job_run import JobRun
from nodetide.model.ledger import Uses
from nodetide.model.money import Bill, Billed, Charge, Price
from nodetide.model.node import Node, NodeState, Owner
from nodetide.model.node_parts import PowerUp
from nodetide.model.template import HOUR
from nodetide.rules.jobs.looks import LONGEST_WAIT
from nodetide.rules.money import payers, shares, uses
from tests.scenarios.money.history import History
from tests.scenarios.money.support import budget
from tests.unit.rules.records import NOW, READY_AT, booting, gone, ready

BUSY = HostReport(id="host", name="", state=HostState.UP, busy_cores=1, accounts=("physics",))
DEAD = gone(ready("i-0"))


@pytest.mark.parametrize(
    ("node", "others", "now", "payer"),
    [
        (booting(account="biology"), [], NOW, "biology"),
        (ready(account="biology"), [DEAD], NOW, "biology"),
        (ready(account="biology"), [DEAD], READY_AT + payers.SHORTEST_TURN, "physics"),
        (ready(account="biology"), [], NOW, "physics"),
        (booting(account="biology", power=PowerUp(name="host")), [], NOW, "physics"),
    ],
)
def test_the_jobs_on_a_dead_machines_host_do_not_take_the_next_machine_off_its_account(
    node, others, now, payer
):
    """Seed 2179."""
    assert payers.followed(node, BUSY, payers.reused_addresses([node, *others]), now).payer == payer


def test_a_machine_that_came_back_is_divided_among_its_jobs_as_a_whole():
    """Seed 3207."""
    past, halves = History(), {"physics": 4, "biology": 4}
    past.push(*(budget(100, name, account=name) for name in halves))
    id = past.launch(owner=Owner.SLURM)
    past.wait(6)
    run = past.start(id, "physics")
    past.wait(1)
    past.finish(run)
    past.move(id, NodeState.TERMINATING, NodeState.TERMINATED, NodeState.CLAIMED)
    past.start(id, "biology")
    past.wait(1)
    past.end(id)
    past.wait(LONGEST_WAIT / HOUR - 2)
    for _ in range(8):
        past.wait(0.5)
        past.archive_history()
        assert past.count() == halves
    assert not past.store.list(Node)
    past.store.tables[LedgerPart].clear()
    assert past.count() == halves


@pytest.mark.parametrize("cuts", [(900,), (150, 900), (150, 250, 350, 900)])
def test_jobs_that_began_after_a_machines_charges_ended_divide_it_as_in_cost(cuts):
    """Seed 191."""
    bill = Bill(charges=(Charge(0, Billed.RUNNING, Price(3600)), Charge(100, Billed.NOT)))
    node = ready(account="biology", bill=bill)
    runs = [
        JobRun(Owner.SLURM, "1", "ann", "physics", node.id, 200, None, 1.0),
        JobRun(Owner.SLURM, "1", "ann", "physics", node.id, 200, 400, 1.0),
        JobRun(Owner.SLURM, "2", "ann", "art", node.id, 300, 320, 1.0),
    ]
    used = Uses(through=0, edges=(0,), kept_from=0)
    for cut in cuts:
        used = uses.extended(used, [node], {node.id: runs}, cut)
    listed = {share.account: share.cost / 100 for share in shares.divide(node, runs, 0, 900)}
    counted = dict(uses.divided(node, used.nodes.get(node.id, ()), 0, 900, 100))
    assert counted == listed == {"physics": 0.5, "art": 0.5}
