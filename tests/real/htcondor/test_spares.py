"""Spares and a schedule's cap, in a real pool."""

from nodetide.model.ending import EndReason
from tests.real.htcondor.workers import file, finish, is_draining, machine_of
from tests.real.support import template


def test_a_job_goes_to_the_spare_and_a_window_s_cap_lets_it_finish(cluster):
    pool, site = cluster(file(template("small"), spare=1))

    def ready():
        return sum(one.ready for agent in site.client.agents() for one in agent.spares.values())

    site.until(ready, "a spare is ready")
    site.after_reports(8)  # For longer than its idleTimeout.
    [first] = site.alive()
    job = pool.submit()
    machine = machine_of(site, job)
    assert machine.id == first
    site.until(lambda: len(site.alive()) == 2 and ready(), "another is ready in its place")

    window = {"start": "* * * * *", "duration": "1h", "maxNumber": 0}
    site.push(file(template("small"), spare=1, schedule=[window]))
    site.until(site.alive, "only the busy machine is left", [first].__eq__)
    site.until(lambda: is_draining(pool, machine), "HTCondor drains it")
    finish(pool, site, job)
    assert job.machines() == [machine.name]
    assert [site.node(machine.id).reason for machine in site.started] == [EndReason.OVER_CAP] * 2
