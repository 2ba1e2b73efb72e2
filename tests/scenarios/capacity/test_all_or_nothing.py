"""Jobs that need all their machines at once, in a cloud that has only some."""

from itertools import pairwise

import pytest

from nodetide.client import Client
from nodetide.model.machine import RefusalKind
from nodetide.model.node import Owner
from nodetide.model.template import MINUTE, Fallback
from nodetide.schedulers.slurm import power
from nodetide.workflows import catalog
from tests.scenarios.capacity.site import SPOT, group, tally, template
from tests.scenarios.capacity.test_one_zone import close


def power_up(site, count, together=True):
    """As Slurm's resume program does, for names that have had no machine."""
    slurm = Client(owner=Owner.SLURM, backend=site.direct, now=site.kernel.now, token=site.token)
    names = [f"n{site.token()[:8]}" for _ in range(count)]
    return power.resume(slurm, "t", names, site.now, together=together)[0]


def offered(site):
    return catalog.outlooks(site.admin.store, site.templates, site.now)["t"].machines


def keep_two(site, zones="a"):
    """As under a quota, a machine that ends can be had again."""
    site.cloud.sell_out("small", left=2, zones=zones)

    def give_back(machine, _):
        site.cloud.stock["small", machine.choice.zone, machine.choice.market] += 1

    site.cloud.on_end = give_back


def test_a_cloud_that_takes_a_minimum_sells_nothing_to_a_job_that_it_cannot_fill(site):
    site.offer(template())
    keep_two(site)
    assert site.outcome(power_up(site, 3)).state == "complete_with_error"
    assert (site.launched(), offered(site)) == ([], 2)
    assert site.outcome(power_up(site, 2)).state == "complete"


def test_a_shortage_for_three_sends_no_smaller_job_to_the_fallback(site):
    site.offer(template(fallback=Fallback(templates=("dear",))), template("dear", types=["large"]))
    keep_two(site)
    site.cloud.sell_out("large")
    site.outcome(power_up(site, 3))
    site.cloud.sell_out("large", left=2)
    site.outcome(power_up(site, 2))
    assert tally(site.alive(), "machine_type") == {"small": 2}


def test_a_part_is_taken_where_another_call_can_give_the_rest(site):
    site.offer(template(share=0, fallback=Fallback(on_demand_after=10)))
    site.cloud.sell_out("small", left=1)
    site.cloud.sell_out("small", left=2, markets=SPOT)
    assert site.outcome(power_up(site, 3)).state == "complete"


def test_a_job_on_one_fabric_goes_to_the_zone_that_has_enough(site):
    site.offer(close())
    keep_two(site)
    assert (site.outcome(power_up(site, 3)).state, tally(site.launched(), "zone")) == ("complete", {"b": 3})


@pytest.mark.parametrize("by", ["slurm", "application"])
def test_each_rollback_doubles_the_wait_and_a_smaller_job_does_not_wait(site, by):
    site.cloud.takes_minimum = False
    site.offer(template(request_timeout=60 * MINUTE))
    keep_two(site)
    request_id = power_up(site, 3) if by == "slurm" else site.submit(group("worker", 3))
    while len(site.launched()) < 6:
        site.run(10)
        if site.admin.status(request_id).ended_at:
            request_id = power_up(site, 3)
    waits = [b.launched_at - a.launched_at for a, b in pairwise(site.launched()[::2])]
    assert [wait // (3 * MINUTE) for wait in waits] == [1, 2]
    site.run(MINUTE)
    assert offered(site) == 2
    assert site.outcome(power_up(site, 2), within=2 * MINUTE).state == "complete"


def test_after_a_rollback_the_job_tries_another_zone_however_late_it_comes_back(site):
    site.cloud.takes_minimum = False
    site.offer(close())
    keep_two(site)
    site.outcome(power_up(site, 3))
    site.run(4 * MINUTE)
    assert (site.outcome(power_up(site, 3)).state, tally(site.alive(), "zone")) == ("complete", {"b": 3})


def test_a_quota_holds_in_every_zone_until_the_template_is_released(site):
    site.cloud.takes_minimum = False
    site.offer(close())
    site.cloud.sell_out("small", left=2)
    site.intercept = lambda order: site.refuse(RefusalKind.QUOTA, "VcpuLimitExceeded")
    fill = site.cloud._fill
    site.cloud._fill = lambda *given: (fill(*given)[0], ())  # As RunInstances, it gives no reason for a part.
    site.outcome(power_up(site, 3))
    site.intercept = lambda order: None
    site.cloud.restock()
    again = power_up(site, 3)
    site.run(MINUTE)
    assert site.admin.status(again).message == 'the cloud lacked 3 at once of template "t": VcpuLimitExceeded'
    site.admin.release("t")
    site.until(lambda: len(site.alive()) == 3, within=MINUTE + 5)


def test_a_scheduler_s_machines_share_a_zone_until_it_has_none(site):
    site.offer(close())
    site.cloud.sell_out("small", left=1, zones="a")
    site.outcome(power_up(site, 1, together=False))
    refused = site.outcome(power_up(site, 2))
    assert refused.message.endswith("(its machines must stay together, in a)")
    assert tally(site.launched(), "zone") == {"a": 1}
    assert site.get("t", 1).state == "complete"  # The command line's machine joins no job of Slurm's.
    site.cloud.evict(site.launched()[0])
    site.run(MINUTE)
    assert (site.outcome(power_up(site, 2)).state, tally(site.alive(), "zone")) == ("complete", {"b": 3})


def test_requests_that_come_at_once_share_a_zone(site):
    site.offer(close(zones="abc"))
    site.cloud.sell_out("small", zones="a")
    site.cloud.sell_out("small", left=3, zones="b")
    for request_id in [power_up(site, 1, together=False) for _ in range(5)]:
        site.outcome(request_id)
    assert tally(site.launched(), "zone") == {"b": 3}


def test_a_template_that_has_lost_its_machines_zone_waits_for_them_to_end(site):
    site.offer(close())
    site.outcome(power_up(site, 1, together=False))
    site.offer(close(zones="b", revision="2"))
    waiting = power_up(site, 2)
    site.run(30)
    assert "no longer offers a" in site.admin.status(waiting).message
    site.cloud.evict(site.launched()[0])
    assert (site.outcome(waiting).state, tally(site.alive(), "zone")) == ("complete", {"b": 2})


@pytest.mark.parametrize("together", [False, True])
def test_a_fallback_whose_machines_are_in_a_zone_of_its_own_gives_more_there(site, together):
    spare = template("spare", types=["large"], zones="c")
    site.offer(close(fallback=Fallback(templates=("spare",))), spare)
    site.cloud.sell_out("small")
    site.outcome(power_up(site, 1, together=False))
    site.run(5 * MINUTE)
    assert site.outcome(power_up(site, 2, together), within=5 * MINUTE).state == "complete"
    assert tally(site.alive(), "zone") == {"c": 3}
