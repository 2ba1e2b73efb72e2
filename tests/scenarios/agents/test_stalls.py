"""Jobs that never start on the machines that were launched for them."""

import pytest

from nodetide.model.record import changed
from nodetide.model.template import HOUR, MINUTE, Fallback
from nodetide.operations.doctor import fleet
from nodetide.operations.overview import overview
from nodetide.rules.demand.watches import stalls
from tests.scenarios.agents.site import Site
from tests.simulation.jobs.schedulers import Approving, Job, SelfJoining

QUICK = {"settle_time": MINUTE, "idle_timeout": MINUTE, "breaker_cooldown": 3 * MINUTE}


def stuck(kind=SelfJoining, flaw="refused", count=1):
    site = Site(kind)
    site.define(**QUICK)
    site.batch.waiting += [Job(2, MINUTE, flaw=flaw) for _ in range(count)]
    site.wait_until(lambda: blocked(site) and not site.alive())
    return site


def blocked(site):
    return [stall for agent in site.admin.agents() for stall in stalls.blocked(agent.stalls)]


def repair(site):
    for job in site.batch.waiting:
        job.flawed_on = ()


def with_second_template(site, **policy):
    small = site.templates.templates["small"]
    first = changed(small, policy=changed(small.policy, **policy))
    site.push(changed(site.templates, templates={"small": first, "other": changed(small, name="other")}))


def found_by_doctor(site):
    return [one.found for one in fleet.of_stack(overview(site.admin)) if one.check.startswith("jobs")]


@pytest.mark.parametrize(
    ("kind", "flaw"), [(SelfJoining, "refused"), (SelfJoining, "restarts"), (Approving, "refused")]
)
def test_it_gets_two_machines_keeps_none_and_holds_up_no_other_job(kind, flaw):
    site = stuck(kind, flaw)
    assert len(site.cloud.machines) == 2
    assert f'did not start on 2 empty machines of template "small" ({flaw})' in found_by_doctor(site)[0]

    site.submit(1, minutes=1)
    site.wait_until(lambda: site.batch.finished and not site.alive())
    assert not site.killed


def test_one_machine_is_tried_ever_more_rarely_and_all_come_once_that_works():
    site = stuck(count=4)
    site.wait_until(lambda: blocked(site)[0].tries == 2)
    assert len(site.cloud.machines) == 5
    assert blocked(site)[0].retry_at - site.kernel.now() > HOUR

    site = stuck(count=8)
    for job in site.batch.waiting:
        job.seconds, job.flawed_on = HOUR, ()
    site.wait_until(lambda: len(site.alive()) > 1)
    assert len(site.alive()) == 1 + stalls.GROWTH
    site.wait(4)
    assert len(site.batch.running) == 8 and not blocked(site)


@pytest.mark.parametrize("change", ["release", "push"])
def test_a_release_or_a_changed_template_tries_again_at_once(change):
    site = stuck()
    repair(site)
    if change == "release":
        site.admin.release("small")
    else:
        small = changed(site.templates.templates["small"], revision="2")
        site.push(changed(site.templates, templates={"small": small}))
    site.wait(1)
    assert site.alive() and not blocked(site)


def test_the_next_template_gets_a_job_that_the_first_refuses():
    site = Site(SelfJoining)
    site.define(**QUICK)
    with_second_template(site)
    site.batch.waiting.append(Job(2, HOUR, flaw="refused", flawed_on=("small",)))
    site.wait_until(lambda: site.batch.running)
    assert [machine.template for machine in site.cloud.machines.values()] == ["small", "small", "other"]


def failed_by_a_fallback():
    site = Site(SelfJoining)
    site.define(**QUICK)
    with_second_template(site, fallback=Fallback(templates=("other",)))
    small, other = site.templates.templates.values()
    small = changed(small, spec={"types": ["large"]})
    site.push(changed(site.templates, templates={"small": small, "other": other}))
    site.cloud.sell_out("large")
    site.batch.waiting.append(Job(2, HOUR, flaw="refused", flawed_on=("other",)))
    site.wait_until(lambda: blocked(site) and not site.alive())
    return site


def test_a_fallback_that_refuses_the_job_is_not_bought_without_end_and_still_serves_others():
    site = failed_by_a_fallback()
    bought = len(site.cloud.machines)
    site.wait(10)
    assert len(site.cloud.machines) == bought <= 4

    site.submit(1, minutes=1)
    site.wait(5)
    assert site.batch.finished == 1
    assert [machine.template for machine in site.cloud.machines.values()] == ["other"] * (bought + 1)


def test_the_first_template_gets_that_job_as_soon_as_it_has_capacity_again():
    site = failed_by_a_fallback()
    site.cloud.restock()
    site.wait(6)
    assert site.batch.running and [machine.template for machine in site.alive()] == ["small"]


def test_a_negotiator_that_is_down_blocks_nothing_and_rings_an_alarm():
    site = Site(SelfJoining)
    site.define(**QUICK)
    site.batch.negotiator_back_at = site.kernel.time + 20 * MINUTE
    site.submit(3, minutes=1)
    site.wait(19)
    assert (len(site.cloud.machines), site.host.health.held_machines) == (3, 3)
    assert "has not been seen to try them" in found_by_doctor(site)[0]

    site.wait_until(lambda: site.batch.finished == 3)
    assert len(site.cloud.machines) == 3 and not blocked(site)
