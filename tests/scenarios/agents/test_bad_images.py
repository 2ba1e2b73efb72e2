"""Machines that run and are never usable stop their template's launches, under each scheduler."""

from itertools import pairwise

import pytest

from nodetide.model.pool import Pool
from nodetide.model.record import changed
from nodetide.model.template import MINUTE
from nodetide.operations.explain import explain
from tests.scenarios.agents.site import Site
from tests.scenarios.agents.test_host_states import findings, minutes_pass
from tests.simulation.jobs.images import MUTE, REJECTED, WORDS, Images
from tests.simulation.jobs.schedulers import Approving, SelfJoining
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.staging import hold_messages

QUICK = {"claim_timeout": 5 * MINUTE, "rejoin_timeout": 2 * MINUTE, "breaker_cooldown": 3 * MINUTE}


class SpoiltSite(Site):
    def __init__(self, kind, flaw, **policy):
        super().__init__(kind)
        self.define(**QUICK | policy)
        self.images = Images(self, self.batch)
        self.images.spoil("small", flaw)

    def minutes(self, count):
        for _ in range(count):
            self.images.step()
            minutes_pass(self, 1)

    def until(self, holds, minutes=30):
        for _ in range(minutes):
            if holds():
                return
            self.minutes(1)
        raise AssertionError("it never came to that")

    def breaker(self):
        return self.admin.templates()[0].breaker

    def launches(self):
        return [machine.story[0][0] for machine in self.cloud.machines.values()]


@pytest.mark.parametrize("flaw", [MUTE, REJECTED])
@pytest.mark.parametrize("kind", [SelfJoining, Approving, PowerSaving])
def test_a_bad_image_opens_the_breaker_with_its_cause_and_a_probe_of_the_mended_one_closes_it(kind, flaw):
    with SpoiltSite(kind, flaw) as site:
        site.submit(3, minutes=1)
        site.until(site.breaker)
        site.minutes(1)
        assert (len(site.launches()) <= 5, site.host.health.open_breakers) == (True, 1)
        story = explain(site.admin, next(iter(site.cloud.machines)))
        assert "did not join" in site.breaker() and "counts against its template" in story.warnings[0]
        if flaw == REJECTED:
            assert WORDS in site.breaker() and WORDS in story.summary
        site.images.bad.clear()
        site.until(lambda: site.batch.finished == 3)
        assert site.breaker() == ""


def test_a_burst_with_a_bad_image_is_bought_once_is_not_braked_and_is_probed_ever_less_often():
    with SpoiltSite(Approving, REJECTED, rejoin_timeout=60 * MINUTE) as site:
        site.submit(12, minutes=1)
        site.until(lambda: site.breaker() and not site.alive(), minutes=9)
        assert site.host.health.latched_brakes == 0
        site.until(lambda: len(site.launches()) == 15, minutes=45)
        waits = [later - earlier for earlier, later in pairwise(site.launches()[11:])]
        assert all(wait > 3 * MINUTE * 2**probe for probe, wait in enumerate(waits))


def test_after_a_burst_has_failed_a_changed_template_is_tried_with_one_machine_and_at_once():
    def push(revision):
        template = changed(site.templates.templates["small"], revision=revision)
        site.push(changed(site.templates, templates={"small": template}))

    with SpoiltSite(Approving, REJECTED, breaker_cooldown=600 * MINUTE) as site:
        site.submit(12, minutes=1)
        site.until(lambda: site.breaker() and not site.alive())
        earlier = len(site.launches())
        push("still bad")
        site.minutes(9)
        assert (len(site.launches()), site.alive()) == (earlier + 1, [])
        site.images.bad.clear()
        push("mended")
        site.until(lambda: site.batch.finished == 12)


def test_a_job_of_several_nodes_probes_with_one_machine_and_runs_once_that_joins():
    with SpoiltSite(PowerSaving, REJECTED) as site:
        site.submit(1, minutes=1, machines=3)
        site.until(lambda: len(site.launches()) > 3 and not site.alive())
        assert (len(site.launches()), bool(site.breaker())) == (4, True)
        site.images.bad.clear()
        site.until(lambda: site.batch.finished)
        nodes = [site.node(machine) for machine in site.cloud.machines.values()][4:]
        assert [node.purpose.probe for node in nodes] == [True, False, False]


def test_doctor_and_explain_tell_of_a_machine_that_is_slow_to_join():
    with SpoiltSite(PowerSaving, MUTE, rejoin_timeout=4 * MINUTE) as site:
        site.submit(1, minutes=1)
        site.minutes(5)
        assert "1 machine not usable" in findings(site)["template small"]
        assert "has yet to become usable" in explain(site.admin, site.alive()[0].id).summary


def test_a_machine_from_the_command_line_that_boots_excuses_none_that_does_not_join():
    with SpoiltSite(SelfJoining, MUTE) as site:
        site.submit(3, minutes=1)
        site.until(site.alive)
        site.admin.request("small", 1)
        site.until(site.breaker, minutes=9)


@pytest.mark.parametrize("agent_runs", [True, False])
def test_a_machine_that_dies_before_it_joins_counts_only_if_the_agent_was_reporting(agent_runs):
    with SpoiltSite(SelfJoining, MUTE, claim_timeout=40 * MINUTE) as site:
        site.submit(3, minutes=1)
        site.until(lambda: len(site.alive()) == 3 and all(site.node(m).ready_at for m in site.alive()))
        site.minutes(5) if agent_runs else site.kernel.run(5 * MINUTE)
        site.cloud.terminate([machine.id for machine in site.alive()])
        site.kernel.run(MINUTE + 10)
        assert bool(site.breaker()) is agent_runs


@pytest.mark.parametrize(("agent_runs", "failures"), [(True, 1), (False, 0)])
def test_resume_timeout_counts_only_if_the_agent_was_there_to_give_the_address(agent_runs, failures):
    with SpoiltSite(PowerSaving, MUTE, claim_timeout=40 * MINUTE, rejoin_timeout=15 * MINUTE) as site:
        site.minutes(1)
        site.submit(1, minutes=1)
        site.batch.step()
        site.batch.waiting.clear()
        site.minutes(5) if agent_runs else site.kernel.run(5 * MINUTE)
        (machine,) = site.alive()
        site.until(lambda: not site.alive())
        assert site.node(machine).reason == "returned"
        assert site.store.get(Pool, "small").breaker.failures == failures


def test_a_rejection_counts_though_its_report_comes_after_slurm_has_powered_the_host_down():
    """Seed 2627."""
    with SpoiltSite(PowerSaving, REJECTED) as site:
        site.submit(1, minutes=1, machines=3)
        site.batch.step()
        site.kernel.run(2 * MINUTE)
        site.images.step()
        reports, send = hold_messages(site, "events", "report")
        site.wait(1)
        machines, site.batch.waiting = site.alive(), []
        for machine in machines:
            site.batch.lose(site.host_of(machine))
        site.kernel.run(1)
        assert [site.node(machine).reason for machine in machines] == ["returned"] * 3
        send(reports[-1])
        site.kernel.run(10)
        assert WORDS in site.breaker()
