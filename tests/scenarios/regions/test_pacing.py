"""launchRate sets the pace, and no clock runs out only because of it."""

import pytest

from nodetide.model.record import changed
from nodetide.model.template import MINUTE, ClusterPolicy, LaunchRate
from nodetide.schedulers.slurm import config
from tests.scenarios.agents.site import Site
from tests.simulation.bursts import burst
from tests.simulation.jobs import slurm
from tests.simulation.jobs.schedulers import SelfJoining

SLOW = LaunchRate(burst=1, per_second=1 / (6 * MINUTE))


@pytest.mark.slow
def test_a_small_bucket_that_refills_fast_is_kept_up_with():
    done = burst(300, bucket=LaunchRate(burst=20, per_second=2))
    assert done.launch.seconds < 1.25 * done.launch.ideal
    assert (done.handed_out, done.cloud["throttled"]) == (300, 0)


@pytest.mark.slow
def test_hostfactory_gets_every_machine_of_a_request_that_is_paced_past_its_timeouts():
    done = burst(9, bucket=SLOW)
    assert (done.launch.seconds > 45 * MINUTE, done.handed_out, done.left) == (True, 9, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "machines"), [(slurm.PowerSaving, 1), (slurm.PowerSaving, 4), (SelfJoining, 1)]
)
def test_jobs_run_on_their_first_machines_however_long_those_are_paced(kind, machines, monkeypatch):
    with Site(kind) as site:
        waits = ("request_timeout", "boot_timeout", "rejoin_timeout", "idle_timeout")
        site.define(cap=4, claim_timeout=5 * MINUTE, **dict.fromkeys(waits, 3 * MINUTE))
        site.push(changed(site.templates, cluster=ClusterPolicy(launch_rates={"ec2": SLOW})))
        timers = config._timers(site.templates.templates["small"], site.templates, config.ConfigOptions())
        monkeypatch.setattr(slurm, "RESUME_TIMEOUT", int(timers["ResumeTimeout"]))
        site.submit(4 // machines, 25, machines=machines)
        for job in site.batch.waiting if kind is slurm.PowerSaving else ():
            site.batch.terms(job).is_batch = False  # It would not outlive ResumeTimeout.
        site.wait(24)
        assert (site.batch.waiting, len(site.batch.running)) == ([], 4 // machines)
        assert len(site.cloud.machines) == 4
