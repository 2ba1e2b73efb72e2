"""Jobs that may not be requeued, where the scheduler powers names up. The fake raises if one fails."""

import pytest

from nodetide.model.agent import HostState
from nodetide.model.errors import Unavailable
from nodetide.model.machine import Tag
from nodetide.model.record import changed
from nodetide.model.template import MINUTE, ClusterPolicy
from nodetide.operations import pausing
from nodetide.rules.demand.agents import joins
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.oracle import Violation


def two_templates(slurm, **cluster):
    small = slurm.templates.templates["small"]
    other = changed(small, name="other", spec={"types": ["medium"]})
    templates = {"small": small, "other": other}
    slurm.push(changed(slurm.templates, templates=templates, cluster=ClusterPolicy(**cluster)))
    slurm.batch = PowerSaving(slurm)
    slurm.round()


def submit(slurm, count, minutes, *partitions, machines=1, **terms):
    slurm.submit(count, minutes, machines=machines)
    found = [slurm.batch.terms(job) for job in slurm.batch.waiting[-count:]]
    for one in found:
        vars(one).update(terms, partitions=partitions or ("small",))
    return found


def test_names_beyond_a_cap_are_closed_with_its_name_and_their_jobs_run_in_turn(slurm):
    slurm.define(cap=1)
    slurm.round()
    assert list(slurm.batch.marked.values()) == ['limited by maxNumber (1) of template "small"'] * 3
    jobs = submit(slurm, 3, 1)
    slurm.wait_until(lambda: slurm.batch.finished == 3)
    assert (len(slurm.cloud.machines), [job.sent_back for job in jobs]) == (1, [0, 0, 0])


def refuse(*_):
    raise Unavailable("squeue did not answer within 30s")


def test_jobs_run_within_a_cap_while_the_queue_is_too_long_to_list(slurm):
    slurm.define(cap=1)
    slurm.batch.waiting_jobs = refuse
    submit(slurm, 1, 1)
    slurm.wait_until(lambda: slurm.batch.finished)
    assert (len(slurm.cloud.machines), len(slurm.batch.marked)) == (1, 3)


def test_a_failure_to_shield_jobs_is_not_reported_as_the_trouble_of_a_host(slurm, monkeypatch):
    submit(slurm, 1, 1)
    slurm.wait_until(lambda: slurm.batch.finished)
    slurm.batch.shield, sent = refuse, []
    monkeypatch.setattr(slurm.client, "send", sent.append)
    assert len(slurm.round().failed) == 1
    assert [(host.id, host.reason) for host in sent[0].hosts] == [("small-0", "")]


def test_a_job_that_is_placed_before_the_agent_hears_of_a_pause_goes_back_once(slurm):
    pausing.pause(slurm.admin, reason="audit")
    [job] = submit(slurm, 1, 1)
    slurm.wait(3)
    assert (job.sent_back, len(slurm.batch.marked), slurm.alive()) == (1, 4, [])
    pausing.resume(slurm.admin)
    slurm.wait_until(lambda: slurm.batch.finished)


def test_a_job_stays_shielded_through_a_round_that_does_not_understand_its_name(slurm):
    [job] = submit(slurm, 1, 1)
    slurm.wait_until(lambda: slurm.alive())
    assert job.placed and job.shielded
    names = slurm.batch.names
    slurm.batch.names = lambda: [name for name in names() if not name.is_coming]
    slurm.round()
    assert job.placed and job.shielded


def test_a_job_stays_shielded_until_it_begins_though_its_names_are_up(slurm):
    slurm.batch.takes = lambda host, job: False
    [job] = submit(slurm, 1, 1)
    slurm.wait_until(lambda: job.placed and job.placed[0].state is HostState.UP)
    slurm.wait(1)
    assert job.placed and job.shielded
    del slurm.batch.takes
    slurm.wait_until(lambda: slurm.batch.finished)
    assert not job.shielded


def test_the_judge_sees_a_job_fail_that_is_not_shielded(slurm):
    slurm.batch.shields = False
    pausing.pause(slurm.admin)
    submit(slurm, 1, 1)
    with pytest.raises(Violation, match="P4"):
        slurm.wait(3)


@pytest.mark.slow
def test_a_terminals_job_keeps_its_names_through_a_pause_that_outlasts_resume_timeout(slurm):
    pausing.pause(slurm.admin)
    [job] = submit(slurm, 1, 1, machines=2, is_batch=False)
    slurm.wait(9)
    pausing.resume(slurm.admin)
    slurm.wait_until(lambda: slurm.batch.finished)
    assert (job.sent_back, len({machine.tags[Tag.REQUEST] for machine in slurm.alive()})) == (0, 1)


def test_a_good_machine_that_a_terminals_job_holds_while_its_other_never_joins_rings_the_alarm(slurm):
    """Seed 1511."""
    slurm.define(rejoin_timeout=4 * MINUTE)
    [good] = slurm.working(1, minutes=1)
    slurm.batch.dead_daemons.update(f"i-{number:04d}" for number in range(2, 10))
    [job] = submit(slurm, 1, 1, machines=2, is_batch=False)
    slurm.wait(6)
    assert slurm.host_of(good) in job.placed and not slurm.host.health.held_machines
    slurm.wait(8)
    assert slurm.host.health.held_machines == 1
    assert "cannot be requeued, and waits for a working machine" in joins.trouble(slurm.node(good))
    slurm.batch.dead_daemons.clear()
    slurm.wait_until(lambda: slurm.batch.finished == 2)
    slurm.wait(1)
    assert (job.sent_back, slurm.killed, slurm.host.health.held_machines) == (0, [], 0)


@pytest.mark.slow
def test_a_sold_out_template_is_closed_and_its_machine_stays_in_service(slurm):
    two_templates(slurm)
    submit(slurm, 1, 10)
    slurm.wait_until(lambda: slurm.batch.running)
    slurm.cloud.sell_out("small")
    [job] = submit(slurm, 1, 1)
    slurm.wait_until(lambda: job.sent_back)
    job.partitions = ("small", "other")
    assert (sorted(slurm.batch.marked), len(slurm.batch.running)) == (["small-1", "small-2", "small-3"], 1)
    slurm.wait_until(lambda: slurm.batch.finished)
    assert job.sent_back == 1


@pytest.mark.slow
def test_headroom_that_comes_free_is_kept_for_the_first_job_however_many_nodes_it_needs(slurm):
    two_templates(slurm, max_machines=2)
    submit(slurm, 1, 1), submit(slurm, 1, 4)
    slurm.wait_until(lambda: len(slurm.batch.running) == 2)
    submit(slurm, 1, 1, "other", machines=3)  # It can never run, and holds up no other.
    submit(slurm, 1, 1, "other", machines=2)
    slurm.wait_until(lambda: len(slurm.alive()) == 1)
    slurm.wait(1)
    assert [name for name in slurm.batch.table if name not in slurm.batch.marked] == ["small-1", "other-0"]
    slurm.wait_until(lambda: slurm.batch.finished == 3)


@pytest.mark.slow
def test_a_template_that_is_never_idle_makes_way_for_an_older_job_of_another(slurm):
    two_templates(slurm, max_machines=2, ageing=2 * MINUTE)
    submit(slurm, 2, 1)
    slurm.wait_until(lambda: len(slurm.batch.running) == 2)
    submit(slurm, 1, 1, "other", machines=2)
    wide = slurm.batch.waiting[-1]
    submit(slurm, 40, 1)
    slurm.wait_until(lambda: wide.started_at)
    assert (slurm.batch.finished < 10, slurm.killed) == (True, [])


def test_min_number_keeps_the_same_machines_within_the_cap_and_replaces_none_in_a_pause(slurm):
    slurm.define(cap=2, min_units=3)
    slurm.wait(12)
    assert len(slurm.alive()) == len(slurm.cloud.machines) == 2
    pausing.pause(slurm.admin)
    slurm.cloud.reclaim(slurm.alive()[0])
    slurm.wait(4)
    assert len(slurm.alive()) == 1
    pausing.resume(slurm.admin)
    slurm.wait(1)
    assert len(slurm.alive()) == 2
