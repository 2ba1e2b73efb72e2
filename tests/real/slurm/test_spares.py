"""Spares and a schedule's cap, under Slurm's own power saving."""

from nodetide.model.ending import EndReason
from nodetide.rules.demand.powers.gate import SHORTEST_SUSPEND_TIME
from tests.real.slurm.cluster import AT_REST, Cluster
from tests.real.support import template


def templates(**policy):
    return {"templates": [template("one", 3, policy={"idleTimeout": "2s", "spare": 1, **policy})]}


def test_jobs_go_to_the_spare_and_a_window_s_cap_lets_them_finish(tmp_path):
    with Cluster(tmp_path, templates()) as slurm:
        site = slurm.site

        def until_idle(name):
            slurm.until(lambda: slurm.flags(name), f"{name} is ready", {"idle"}.__eq__)

        def runs_on(name):
            job = slurm.submit("one", "--exclusive", wait=True)
            slurm.until(lambda: slurm.job(job, "NodeList"), "Slurm places it", lambda n: n.startswith("one"))
            assert slurm.job(job, "NodeList") == name
            return job

        def finish(job):
            slurm.release(job)
            slurm.until_job(job, "COMPLETED")

        until_idle("one-1")
        first = runs_on("one-1")
        until_idle("one-2")
        site.client.return_machines([slurm.machine_of("one-1")])
        finish(first)
        slurm.until(lambda: slurm.flags("one-1"), "one-1 is off", AT_REST.__contains__)

        until = site.client.now() + SHORTEST_SUSPEND_TIME + 10
        slurm.until(site.client.now, "SuspendTime has passed", until.__lt__)
        assert len(site.started) == 2
        last = runs_on("one-2")  # Not the first name, which is off.
        until_idle("one-1")

        busy = slurm.machine_of("one-2")
        slurm.push(templates(schedule=[{"start": "* * * * *", "duration": "1h", "maxNumber": 0}]))
        slurm.until(site.alive, "only the busy machine is left", [busy].__eq__)
        assert "drain" in slurm.flags("one-2")
        finish(last)
        site.until_empty()
        assert site.node(busy).reason is EndReason.OVER_CAP
