"""Jobs that never start on the machines that were launched for them."""

import pytest

from nodetide.rules.demand.watches import stalls
from tests.real.htcondor.pool import MANAGER
from tests.real.htcondor.workers import file, finish, machine_of
from tests.real.support import template

SOON = {"settleTime": "10s", "idleTimeout": "5s"}
BANNED = 'MY.Project = "banned"'
NO_QUOTA = "GROUP_NAMES = none\nGROUP_QUOTA_none = 0\n"


def blocked(site):
    return [stall for agent in site.client.agents() for stall in stalls.blocked(agent.stalls)]


def until_given_up(site):
    (stall,) = site.until(lambda: blocked(site), "the template is blocked")
    site.until_empty()
    site.after_reports()
    assert len(site.instances()) <= 3 and not site.alive()
    return stall


@pytest.mark.parametrize(
    ("image", "manager_config", "commands", "cause"),
    [
        ("small", "LICENCE_LIMIT = 0", ("concurrency_limits = licence",), "concurrency limit licence"),
        ("small", NO_QUOTA, ("accounting_group = none",), "quota"),
        ("small", "", ("requirements = HasTools",), "hastools is undefined"),
        ("small", "", ("request_disk = 900T",), "on the workers, disk is"),
        ("lean", "", ("request_memory = 5000",), "5000 MB of memory, and its machines have 3000"),
        ("small", "", ("executable = /bin/false", "on_exit_remove = false"), "went idle again at once"),
    ],
    ids=["limit", "quota", "attribute", "disk", "memory", "restarts"],
)
def test_a_job_that_cannot_start_gets_a_few_machines_and_keeps_none(
    cluster, image, manager_config, commands, cause
):
    promised = template(image, memory_mb=7000, attributes={"HasTools": True})
    pool, site = cluster(file(promised, **SOON), manager_config)
    pool.submit(*commands)

    assert cause in until_given_up(site).why
    assert cause in site.nodetide("agent", "status").stdout


def test_a_job_that_start_refuses_holds_up_no_other_and_runs_once_it_is_edited(cluster):
    pool, site = cluster(file(template("picky"), **SOON))
    refused = pool.submit(BANNED)
    until_given_up(site)
    assert "START refuses" in site.nodetide("doctor").stdout

    other = pool.submit('MY.Project = "welcome"')
    machine_of(site, other)
    finish(pool, site, other)
    pool.run("condor_qedit", refused.id, "Project", '"welcome"')
    machine_of(site, refused)
    finish(pool, site, refused)


def test_a_job_is_tried_again_once_its_concurrency_limit_has_room(cluster):
    pool, site = cluster(file(template("small"), **SOON), "LICENCE_LIMIT = 1")
    first = pool.submit("concurrency_limits = licence", "request_cpus = 2")
    machine = machine_of(site, first)
    second = pool.submit("concurrency_limits = other:2, licence")
    site.until(lambda: blocked(site) and site.alive() == [machine.id], "only the first job has a machine")

    pool.run("condor_drain", "-reason", "new disk", pool.address(machine.name))
    first.finish()
    assert machine_of(site, second) != machine


def test_another_template_gets_the_job(cluster):
    pool, site = cluster(file(template("picky"), template("small"), **SOON))
    job = pool.submit(BANNED)
    assert machine_of(site, job).template == "small"
    finish(pool, site, job)


def test_nothing_is_concluded_while_the_negotiator_is_down(cluster):
    pool, site = cluster(file(template("small"), **SOON))
    site.until(lambda: pool.run("condor_status", "-negotiator", "-af", "Name"), "the negotiator is up")
    on_manager = ("env", f"CONDOR_CONFIG={pool.directory / MANAGER}/config")
    pool.run(*on_manager, "condor_off", "-negotiator")
    jobs = pool.submit_array(4)

    def has_waited():
        watched = [stall.since for agent in site.client.agents() for stall in agent.stalls if stall.since]
        return watched and site.client.now() - watched[0] > 25

    site.until(has_waited, "the machines have been idle for over twice settleTime")
    assert (len(site.instances()), len(site.alive()), blocked(site)) == (2, 2, [])

    pool.run(*on_manager, "condor_on", "-negotiator")
    for job in jobs:
        machine_of(site, job)
    finish(pool, site, *jobs)
