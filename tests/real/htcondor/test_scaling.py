"""A real pool, the real agent and the local stack, with a real startd on each machine."""

from functools import partial

from nodetide.model.ending import EndReason
from nodetide.model.node import NodeState
from tests.real.htcondor.workers import (
    boot,
    file,
    finish,
    flavored,
    host_name,
    is_draining,
    machine_of,
    wants,
)
from tests.real.support import template


def test_short_jobs_on_an_empty_pool_launch_machines_that_end_afterwards(cluster):
    pool, site = cluster(file(template("small")))
    jobs = [pool.submit() for _ in range(3)]

    used = {machine_of(site, job) for job in jobs}
    assert len(used) >= 2

    finish(pool, site, *jobs)
    assert [len(job.machines()) for job in jobs] == [1, 1, 1]
    assert {site.node(machine.id).reason for machine in used} == {EndReason.SCALED_IN}


def test_held_and_unfit_jobs_launch_nothing_and_a_released_one_gets_its_template(cluster):
    pool, site = cluster(file(flavored("small"), flavored("static")))
    held = pool.submit("hold = true", wants("static"))
    unfit = [pool.submit(need) for need in ("request_cpus = 3", "request_gpus = 1", wants("other"))]

    def reported():
        return {job.label.rpartition("#")[2] for agent in site.client.agents() for job in agent.unfit}

    site.until(reported, "the unfit jobs are reported", {job.id for job in unfit}.__eq__)
    site.after_reports()
    assert not site.instances()

    pool.run("condor_release", held.id)
    machine_of(site, held)
    finish(pool, site, held)
    assert {machine.template for machine in site.started} == {"static"}


def test_busy_machines_outlive_max_lifetime_until_their_jobs_are_done(cluster):
    templates = [flavored(name, cap=1) for name in ("partitionable", "static", "unconfigured")]
    pool, site = cluster(file(*templates))
    jobs = [pool.submit(wants(each["templateId"])) for each in templates]
    *configured, unconfigured = machines = [machine_of(site, job) for job in jobs]

    site.push(file(*templates, maxLifetime="1s"))
    site.until(lambda: all(is_draining(pool, machine) for machine in configured), "HTCondor drains them")
    refusal = f"could not drain {unconfigured.name}: a drain would evict"
    site.until(lambda: refusal in (site.directory / "agent.log").read_text(), "the agent says why not")
    site.after_reports(5)
    assert [site.node(machine.id).state for machine in machines] == [NodeState.DRAINING] * 3
    assert len(site.alive()) == 3 and not is_draining(pool, unconfigured)

    finish(pool, site, *jobs)
    assert [job.machines() for job in jobs] == [[machine.name] for machine in machines]
    assert {site.node(machine.id).reason for machine in machines} == {EndReason.MAX_LIFETIME}


def test_a_draining_machine_is_brought_back_before_another_is_launched(cluster):
    pool, site = cluster(file(template("small", cap=2)))
    jobs = [pool.submit() for _ in range(4)]
    places = {job: machine_of(site, job) for job in jobs}
    site.push(file(template("small"), drainBusy=True, idleTimeout="3s"))
    for job in {machine: job for job, machine in places.items()}.values():
        job.finish()  # Both machines are now half full, so one is enough.
    (drained,) = site.until(lambda: [m for m in site.started if is_draining(pool, m)], "one is drained")
    site.push(file(template("small")))

    more = [pool.submit()]
    machine_of(site, more[0])  # One at a time: a job that is just starting may be counted twice.
    more.append(pool.submit())
    assert drained in {machine_of(site, job) for job in more}
    back = next(step for step in site.node(drained.id).transitions if step.why == "a job needs it")
    assert sum(node.launched_at < back.at for node in site.client.nodes(ended=True)) == 2

    finish(pool, site, *jobs, *more)
    assert all(len(job.machines()) == 1 for job in (*jobs, *more))


def test_a_machine_killed_under_a_job_is_removed_and_the_job_runs_elsewhere(cluster):
    pool, site = cluster(file(template("small", cap=1)))
    job = pool.submit("job_lease_duration = 20")
    first = machine_of(site, job)
    site.until(lambda: site.node(first.id).host.binding, "its host is bound")

    site.kill(first.id)
    site.until(pool.machines, "its ads are removed", lambda names: first.name not in names)
    assert site.node(first.id).reason is EndReason.TERMINATED_OUTSIDE
    assert machine_of(site, job, start=1) != first

    finish(pool, site, job)


def test_a_machine_survives_a_restart_of_its_daemon_and_is_ended_when_that_stays_dead(cluster):
    small = template("small", cap=1)
    pool, site = cluster(file(small), "CLASSAD_LIFETIME = 10")
    job = pool.submit()
    machine = machine_of(site, job)
    job.finish()
    site.until(lambda: not pool.run("condor_q", "-af", "ClusterId"), "the job has left the queue")
    before = site.until(lambda: site.node(machine.id).host.binding, "its host is bound")

    pool.kill(machine.name)
    boot(pool, machine)
    site.until(
        lambda: site.node(machine.id).host.binding, "it is bound anew", lambda b: b and b.host != before.host
    )
    assert site.alive() == [machine.id]

    pool.kill(machine.name)
    site.push(file(small, rejoinTimeout="3s"))
    finish(pool, site, idle="1h")
    assert site.node(machine.id).reason is EndReason.HOST_LOST


def test_a_busy_host_with_a_name_of_the_sites_is_matched_and_outlives_claim_timeout(cluster):
    renamed = template("renamed", cap=1)
    pool, site = cluster(file(renamed))
    job = pool.submit()
    machine = machine_of(site, job)

    # A machine that is not claimed by this time is ended, so being claimed is what saves it.
    site.until(lambda: site.node(machine.id).state is NodeState.CLAIMED, "its host is matched")
    site.push(file(renamed, claimTimeout="1s", rejoinTimeout="1s"))
    site.after_reports(5)
    assert site.alive() == [machine.id]

    site.push(file(renamed))
    finish(pool, site, job)
    assert (job.machines(), site.node(machine.id).reason) == ([host_name(machine)], EndReason.SCALED_IN)


def test_the_job_of_a_startd_that_is_cut_off_outlives_rejoin_timeout(cluster):
    small = template("small", cap=1)
    pool, site = cluster(file(small), "CLASSAD_LIFETIME = 10")
    job = pool.submit()
    machine = machine_of(site, job)
    site.until(lambda: site.node(machine.id).state is NodeState.CLAIMED, "its host is matched")

    pool.cut_off(machine.name)
    site.until(pool.slots, "its ads expire", lambda slots: not slots)
    site.push(file(small, rejoinTimeout="1s"))
    site.after_reports(6)
    assert site.alive() == [machine.id]

    finish(pool, site, job, idle="1h")
    assert (job.machines(), site.node(machine.id).reason) == ([machine.name], EndReason.HOST_LOST)


def test_a_machine_that_was_cordoned_for_the_warm_pool_takes_jobs_when_it_starts_again(cluster):
    small = template("small", cap=1)
    pool, site = cluster(file(small, warmPool={"maxCount": 1}))
    first = pool.submit()
    machine = machine_of(site, first)
    first.finish()
    site.push(file(small, warmPool={"maxCount": 1}, idleTimeout="3s"))
    site.until(lambda: site.states()[machine.id] == "stopped" and not site.running, "it is stopped")

    site.push(file(small, warmPool={"maxCount": 1}))
    second = pool.submit()
    machine_of(site, second)
    assert list(site.instances()) == [machine.id]

    site.push(file(small))
    finish(pool, site, second)


def test_a_host_that_an_administrator_drained_is_left_alone(cluster):
    small = template("small", cap=1)
    pool, site = cluster(file(small))
    job = pool.submit()
    machine = machine_of(site, job)
    site.until(lambda: site.node(machine.id).state is NodeState.CLAIMED, "its host is matched")
    pool.run("condor_drain", "-reason", "new disk", pool.address(machine.name))
    job.finish()
    site.until(lambda: [slot["State"] for slot in pool.slots()] == ["Drained"], "it is empty")
    site.after_reports()

    site.push(file(small, idleTimeout="1s"))
    site.after_reports(6)
    assert site.alive() == [machine.id] and is_draining(pool, machine)

    pool.run("condor_drain", "-cancel", pool.address(machine.name))
    finish(pool, site)


def test_an_administrators_return_drains_first_unless_it_is_forced(cluster):
    pool, site = cluster(file(template("small", cap=2)), agent=False)
    agent = partial(site.agent, "htcondor", env=pool.environment)
    with agent():
        jobs = [pool.submit("request_cpus = 2") for _ in range(2)]
        drained, forced = (machine_of(site, job) for job in jobs)
        site.after_reports()

        assert site.nodetide("return", drained.id).returncode == 0
        site.until(lambda: is_draining(pool, drained), "HTCondor drains it")
        site.after_reports()
        assert drained.id in site.alive()
        jobs[0].finish()
        site.until(site.alive, "it has ended", [forced.id].__eq__)
        assert jobs[0].is_done() and site.node(drained.id).reason is EndReason.RETURNED

    site.check_that_a_return_needs_force(forced.id)
    assert not jobs[1].is_done()
