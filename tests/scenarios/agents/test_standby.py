"""Two agents for one scheduler, whose hosts' clocks disagree."""

import pytest

from nodetide import commands
from nodetide.client import Client
from nodetide.model.agent import Agent, HostState
from nodetide.model.lead import Sender
from nodetide.model.messages import Bid, Report
from nodetide.model.template import HOUR, MINUTE
from nodetide.operations.doctor import fleet
from nodetide.operations.overview import overview
from nodetide.operations.pausing import keep_alive
from nodetide.schedulers.standby import Candidate
from tests.scenarios.agents.site import INTERVAL, Site
from tests.simulation.jobs.schedulers import Approving, SelfJoining
from tests.simulation.jobs.slurm import PowerSaving


class Pair(Site):
    def __init__(self, kind):
        super().__init__(kind)
        self.running = [self.agent("head"), self.agent("spare", skew=200)]
        self.head, self.spare = self.running
        self.wait(1)

    def agent(self, host, skew=0, boot=0):
        client = Client(
            owner=self.batch.owner,
            backend=self.direct,
            now=lambda: self.kernel.time + skew,
            token=self.token,
            sleep=self.kernel.wait,
        )
        return Candidate(client, self.batch, Sender(id=f"{host}{boot}", host=host, first=True), INTERVAL)

    def round(self):
        for agent in list(self.running):
            agent.round()
            self.kernel.run(2)
        self.kernel.run(INTERVAL - 2 * len(self.running))

    def leader(self):
        return self.store.get(Agent, self.batch.owner).lead.leader.host

    def stall_in_undrain(self, stall):
        """The head is about to reopen a host whose drain was called off, and that is then returned again."""
        [machine] = self.working(1, minutes=2)
        self.define(idle_timeout=0)
        self.wait_until(lambda: self.node(machine).drain)
        self.head.round()
        keep_alive(self.admin, [machine.id], on=True)
        self.kernel.run(MINUTE)
        undrain = self.batch.undrain

        def stalled(host):
            self.batch.undrain, self.running = undrain, [self.spare]
            keep_alive(self.admin, [machine.id], on=False)
            self.admin.return_machines([machine.id])
            stall(machine)
            undrain(host)

        self.batch.undrain = stalled
        return machine


@pytest.mark.parametrize("kind", [SelfJoining, Approving, PowerSaving])
def test_the_standby_takes_over_from_a_silent_agent_and_the_cloud_ends_empty(kind):
    with Pair(kind) as site:
        site.working(1, minutes=2)
        assert {report.sender.host for report in site.sent(Report)[2:]} == {"head"}
        site.running = [site.spare]
        site.submit(2, minutes=1)
        site.wait(4)
        assert site.leader() == "spare"
        site.wait_until(lambda: site.batch.finished == 3 and not site.alive())
        assert not site.killed


@pytest.fixture
def site():
    with Pair(SelfJoining) as made:
        yield made


def test_an_agent_that_wakes_in_a_task_begins_no_command(site):
    def stall(machine):
        site.wait_until(lambda: site.node(machine).state == "terminating" or not machine.alive)
        commands.pass_fence()
        raise AssertionError("it would reopen the host")

    site.stall_in_undrain(stall)
    assert (site.head.round(), site.leader()) == (None, "spare")


def test_no_host_counts_as_drained_while_a_deposed_agent_s_command_may_be_under_way(site):
    machine = site.stall_in_undrain(lambda _: site.wait(8))
    site.head.round()
    assert (site.leader(), site.host_of(machine).state, machine.alive) == ("spare", HostState.UP, True)
    site.running = [site.head, site.spare]  # Its answer ends the wait.
    site.wait(5 * INTERVAL / MINUTE)
    assert not machine.alive


def test_a_restart_of_the_only_agent_costs_no_round_and_a_reboot_one(site):
    assert site.agent("head").round()
    site.running = [site.agent("head", boot=1)]
    site.round()
    assert site.running[0].round()


def test_an_agent_that_is_stopped_hands_over_at_once(site):
    site.head.leave()
    site.running = [site.spare]
    site.wait(2 * INTERVAL / MINUTE)
    assert site.leader() == "spare"


def test_a_single_round_changes_nothing_beside_a_live_agent_and_takes_over_from_a_silent_one(site):
    once, reports = site.agent("laptop"), len(site.sent(Report))
    assert (once.only_round(), len(site.sent(Report))) == (None, reports)
    site.kernel.run(4 * MINUTE)
    assert once.only_round()


def test_a_standby_sends_a_few_messages_an_hour_and_doctor_says_when_they_stop(site):
    def findings():
        found = fleet.of_stack(overview(site.admin))
        return {one.check: one for one in found}

    site.wait(30)
    assert len(site.sent(Bid)) <= 4
    assert "head (head0) leads" in findings()["agent htcondor"].found
    assert findings()["standby htcondor"].state == "ok"
    site.kernel.run(HOUR)
    assert findings()["standby htcondor"].state == "warning"


def test_a_late_report_from_a_clock_that_is_ahead_does_not_undo_a_power_up():
    with Pair(PowerSaving) as site:
        site.head.leave()
        site.running = [site.spare]
        site.working(1, minutes=1)
        site.wait_until(lambda: site.batch.table["small-0"].state is HostState.OFF)
        site.wait(1)
        site.submit(1, minutes=1)
        site.wait(3)
        assert (site.batch.finished, len(site.cloud.machines)) == (2, 2)
