"""What the machines' image does in a real pool: it joins again after a reboot, and powers off."""

from nodetide.model.ending import EndReason
from tests.real.htcondor.pool import MANAGER, WORKER_CONFIG
from tests.real.support import Site, template

TEMPLATES = {"policy": {"idleTimeout": "1h", "settleTime": "10s"}, "templates": [template("plain")]}
WHOLE = "request_cpus = 2"


def test_a_rebooted_machine_joins_again(new_pool):
    pool = new_pool()
    hooks = {"start": lambda one: pool.start(one.name), "stop": lambda one: pool.kill(one.name)}
    with Site(pool.directory, TEMPLATES, **hooks) as site, site.agent("htcondor", env=pool.environment):
        site.until(pool.is_up, "the schedd is up")
        (first := pool.submit()).finish()
        site.until(first.is_done, "a job has run")
        site.after_reports()
        [machine] = site.started
        before = site.node(machine.id).host.binding.host
        pool.kill(machine.name)
        pool.start(machine.name)
        site.until(
            lambda: site.node(machine.id).host.binding, "it is a new host", lambda b: b and b.host != before
        )
        (second := pool.submit()).finish()
        site.until(second.is_done, "another job has run")
        assert (second.machines(), site.alive()) == ([machine.name], [machine.id])


def test_only_a_machine_with_no_job_and_no_mark_powers_off(new_pool):
    pool = new_pool()

    def start(machine):
        kept = "NodetideKeepAlive = true" if not site.started else ""
        pool.start(machine.name, f"{WORKER_CONFIG}\n{kept}", site.watchdog_variables(machine.id, 5))

    def log_of(machine):
        return (pool.directory / machine.name / "log/console").read_text()

    site = Site(
        pool.directory, TEMPLATES, start=start, stop=lambda one: pool.kill(one.name), logs=["*/log/console"]
    )
    with site:
        site.until(pool.is_up, "the schedd is up")
        with site.agent("htcondor", env=pool.environment):
            jobs = pool.submit_array(3, WHOLE)
            site.until(lambda: all(job.machines() for job in jobs), "all three run")
            kept, busy, idle = site.started
            for job in jobs:
                if job.machines() != [busy.name]:
                    job.finish()
            for machine in (kept, idle):
                site.until(
                    lambda one=machine: [ad["State"] for ad in pool.slots(one.name)],
                    "it is free",
                    ["Unclaimed"].__eq__,
                )
            site.after_reports()
        pool.kill(MANAGER)
        site.until(site.alive, "the idle machine has ended", lambda ids: idle.id not in ids)
        assert site.node(idle.id).reason is EndReason.POWERED_OFF
        site.until(
            lambda: "condor_starter" in log_of(busy) and "NodetideKeepAlive" in log_of(kept), "both say why"
        )
        assert [site.states()[one.id] for one in (kept, busy)] == ["running"] * 2
