"""Job runs, from the scheduler through the agent and the table to the archive."""

import pytest

from nodetide.model import job_archive
from nodetide.model.errors import Unavailable
from nodetide.model.job_run import JobBatch
from nodetide.model.machine import MachineState
from nodetide.model.messages import JobNews
from nodetide.model.node import Node
from nodetide.model.pool import Watch
from nodetide.model.record import changed
from nodetide.model.template import DAY, HOUR, MINUTE
from nodetide.operations.doctor import journals
from nodetide.operations.restoring import restore
from nodetide.schedulers.agent import run_once
from nodetide.workflows import job_records
from tests.scenarios.agents.site import INTERVAL
from tests.scenarios.call_in.site import turn_on
from tests.simulation.jobs.job_records import check, recorded
from tests.simulation.jobs.schedulers import Job


def runs(site):
    return sorted(recorded(site.store, site.archive), key=lambda run: run.since)


def archived(site):
    return [run for key in site.archive.keys("jobs/") for run in job_archive.unpack(site.archive.get(key))]


def findings(site):
    return list(journals.of_jobs(job_records.journals(site.store).values(), site.kernel.time))


def hours_pass(site, hours):
    """In which only the archiver runs."""
    ticking, site.host.ticking = site.host.ticking, {"archive"}
    site.kernel.run(hours * HOUR)
    site.host.ticking = ticking
    site.kernel.run(MINUTE)


def test_a_run_is_recorded_with_its_user_account_node_and_share(site):
    site.batch.waiting.append(Job(1, 4 * MINUTE, account="physics", user="bo"))
    site.wait_until(lambda: runs(site))
    [run], [stay] = runs(site), site.batch.job_log.stays
    assert (run.user, run.account, run.node, run.share) == ("bo", "physics", stay.machine.node_id, 0.5)
    assert run.until is None
    site.wait(6)
    assert [(run.since, run.until) for run in runs(site)] == [(stay.since, stay.until)]


def test_a_busy_site_with_no_news_seldom_writes_and_an_idle_one_never_asks(site):
    site.working(2, minutes=25)
    site.wait(2)
    before = len(site.store.list(JobBatch))
    site.wait(15)
    assert len(site.store.list(JobBatch)) - before <= 3
    site.wait(50)
    site.batch.runs = lambda *_: pytest.fail("it asked")
    site.wait(6)


def test_a_long_job_outlives_the_batches_that_leave_and_is_archived_once(site):
    site.working(1, minutes=200)
    site.working(1, minutes=2)
    site.wait(5)
    hours_pass(site, 2.2)
    assert [len(batch.runs) for batch in site.store.list(JobBatch) if batch.runs] == [1]
    site.wait(70)
    hours_pass(site, 2.2)
    assert (len(archived(site)), [batch.runs for batch in site.store.list(JobBatch)]) == (2, [()])
    assert check(site, site.batch)
    first, last = archived(site)
    assert list(job_records.stream(site.store, site.archive, first.until + 1)) == [last]


def test_jobs_that_ended_while_the_agent_was_down_are_found_on_the_machines_that_had_their_names(slurm):
    slurm.define(history_retention=HOUR)
    slurm.working(1, minutes=1)
    slurm.batch.runs, log = None, slurm.batch.runs
    slurm.wait(5)
    slurm.working(1, minutes=1)
    slurm.wait(5)
    hours_pass(slurm, 5)
    slurm.batch.runs = log
    slurm.wait(2)
    assert len({stay.host for stay in slurm.batch.job_log.stays}) == 1
    assert len({run.node for run in runs(slurm)}) == 2
    assert check(slurm, slurm.batch)


def test_a_run_whose_end_no_record_shows_ends_when_it_was_last_seen(site):
    site.batch.job_log.keeps = 0
    site.working(1, minutes=8)
    site.wait_until(lambda: site.batch.finished)
    site.kernel.run(1)
    site.wait(3)
    [run], [stay] = runs(site), site.batch.job_log.stays
    assert -2 * MINUTE < run.until - stay.until <= 0


def test_a_run_ends_with_its_machine_though_its_agent_never_comes_back(site):
    [machine] = site.working(1, minutes=600)
    site.wait(2)
    stopped_at = site.kernel.time
    site.cloud.terminate([machine.id])
    site.kernel.run(5 * MINUTE)
    hours_pass(site, 2.2)
    [run] = runs(site)
    assert -6 * MINUTE < run.until - stopped_at <= 0


@pytest.mark.parametrize("skew", [-2 * HOUR, 2 * HOUR])
def test_a_scheduler_s_wrong_clock_and_lagging_records_move_no_job(slurm, skew):
    slurm.batch.job_log.skew, slurm.batch.job_log.lag = skew, 4 * MINUTE
    slurm.working(1, minutes=3)
    slurm.wait(9)
    assert check(slurm, slurm.batch)
    assert runs(slurm)[0].since == pytest.approx(slurm.batch.job_log.stays[0].since, abs=30)
    assert ("behind" if skew < 0 else "ahead") in findings(slurm)[-1].found


@pytest.mark.parametrize("error", [Unavailable("squeue timed out"), KeyError("squeue")])
def test_a_log_that_cannot_be_read_stops_no_round_and_shows_in_doctor_until_it_is_made_up_for(site, error):
    def fail(*_):
        raise error

    site.batch.runs, log = fail, site.batch.runs
    site.working(1, minutes=2)
    site.wait(15)
    assert not site.alive()
    assert [bool(one.problem) for one in site.sent(JobNews)] == [True]
    [finding] = findings(site)
    assert finding.state == "warning" and "squeue" in finding.found
    site.batch.runs = log
    site.wait(2)
    assert check(site, site.batch)
    assert [finding.state for finding in findings(site)] == ["ok"]


def test_a_scheduler_s_first_job_is_recorded_though_its_agent_is_away_for_longer_than_history_is_kept(site):
    """Seeds 1315 and 2635."""
    site.define(history_retention=10 * MINUTE)
    site.submit(1, minutes=1)
    site.wait_until(site.alive)
    site.agent_runs = False
    site.wait_until(lambda: site.batch.finished)
    site.cloud.harm(site.alive()[0], MachineState.TERMINATED)
    site.wait(30)
    site.agent_runs = True
    site.wait(3)
    assert len(runs(site)) == 1


@pytest.mark.parametrize("away", [4, 40])
def test_a_job_on_a_machine_that_was_never_found_ready_is_recorded_to_its_end(site, away):
    """Seeds 2187, 3339 and 3491."""
    turn_on(site)
    site.wait(2)
    site.define(history_retention=10 * MINUTE, call_in=True)
    site.submit(1, minutes=30)
    site.wait_until(site.alive)
    site.agent_runs = False
    site.wait_until(lambda: site.batch.running)
    site.wait(2)
    [machine] = site.alive()
    assert site.node(machine).ready_at is None
    site.cloud.harm(machine, MachineState.TERMINATED)
    site.wait(away)
    site.agent_runs = True
    site.wait_until(lambda: site.batch.job_log.stays[0].until)
    site.wait(3)
    stay = site.batch.job_log.stays[0]
    assert [(run.since, run.until) for run in runs(site) if run.node == machine.node_id] == [
        (stay.since, stay.until)
    ]


def test_a_job_runs_on_though_its_node_is_unreadable_and_no_pass_has_met_that(site):
    machine, _ = site.working(2, minutes=30)
    site.wait(2)
    site.host.ticking = set()
    site.store.garble(Node, machine.node_id)
    site.wait(4)
    assert not site.store.get(Watch, "current").unreadable
    assert [run.until for run in runs(site) if run.node == machine.node_id] == [None]


def test_what_an_unreadable_batch_held_is_asked_for_again(site):
    site.working(1, minutes=1)
    site.working(1, minutes=40)
    site.wait(25)
    for batch in [batch for batch in site.store.list(JobBatch) if batch.runs]:
        site.store.garble(JobBatch, batch.id)
    site.wait(20)
    assert check(site, site.batch)


@pytest.mark.parametrize("keeps", [0, DAY])
def test_a_restore_brings_back_the_runs_of_a_lost_table_and_doubles_none(site, keeps):
    site.working(1, minutes=1)
    site.working(1, minutes=12)
    site.wait(2)
    backup = site.store.copy()
    site.batch.job_log.keeps = keeps or 2 * MINUTE
    site.store.clear()
    for _ in range(2):
        restore(site.admin, backup)
    site.wait(15)
    assert check(site, site.batch)


def test_no_news_of_jobs_goes_to_functions_that_are_yet_to_be_upgraded(site):
    site.batch.runs, log = None, site.batch.runs
    site.working(1, minutes=20)
    site.batch.runs, site.host.ticking, ticking = log, set(), site.host.ticking
    site.kernel.run(3 * MINUTE)
    site.store.write([changed(site.store.get(Watch, "current"), takes_jobs=False)])
    run_once(site.client, site.batch, INTERVAL)
    assert not site.sent(JobNews)
    site.host.ticking = ticking
    site.wait(3)
    assert [run.since for run in runs(site)] == [site.batch.job_log.stays[0].since]


def test_the_first_look_at_an_old_machine_asks_for_a_day_and_finds_its_running_job(site):
    site.batch.runs, log, asked = None, site.batch.runs, []
    site.working(1, minutes=6000)
    site.host.ticking, ticking = set(), site.host.ticking
    site.kernel.run(2 * DAY)
    site.host.ticking = ticking
    site.wait(2)
    site.batch.runs = lambda hosts, since: asked.append(site.kernel.time - since) or log(hosts, since)
    site.wait(3)
    assert max(asked) < DAY + HOUR
    assert [run.since for run in runs(site)] == [site.batch.job_log.stays[0].since]


def test_a_job_that_is_preempted_and_a_later_one_with_its_id_have_each_run_recorded_once(site):
    site.working(1, minutes=60)
    log, [job] = site.batch.job_log, site.batch.running
    namesake = Job(1, MINUTE, account="physics", user="bo")
    namesake.id, namesake.hosts = log.id_of(job), job.hosts
    for ending, starting, seconds in ((job, job, 20), (job, job, 200), (job, namesake, 200)):
        log.end(ending)
        site.kernel.run(5)
        log.begin(starting)
        site.wait(seconds / MINUTE)
    log.end(namesake)
    site.wait(15)
    assert [(run.since, run.until) for run in runs(site)] == [(one.since, one.until) for one in log.stays]
    assert runs(site)[-1].account == "physics"
