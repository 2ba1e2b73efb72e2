"""Hosts that take no work, on the real program."""

import json

from nodetide.model.agent import HostState
from nodetide.model.ending import EndReason
from tests.real.htcondor import workers
from tests.real.htcondor.pool import WORKER_CONFIG
from tests.real.htcondor.test_adapter import WORKER, host
from tests.real.support import template


def test_a_suspended_job_and_somebody_s_drain_show_in_htcondor_s_words(pool):
    pool.start(WORKER)
    job = pool.submit()
    assert host(lambda one: job.machines() and one.busy_cores and not one.stalled).reason == ""
    pool.run("condor_suspend", job.id)
    assert host(lambda one: one.stalled).reason == "Claimed/Suspended"
    pool.run("condor_rm", job.id)
    host(lambda one: not one.busy_cores)
    pool.run("condor_drain", "-reason", "new disks", pool.address(WORKER))
    found = host(lambda one: one.state is HostState.CORDONED and not one.busy_cores)
    assert (found.reason, found.stalled, found.site_cordon) == ("drained: new disks", False, True)


def test_an_image_whose_start_is_false_opens_the_breaker_and_a_probe_of_the_mended_one_closes_it(
    cluster, monkeypatch
):
    monkeypatch.setitem(workers.CONFIGS, "shut", f"{WORKER_CONFIG}\nSTART = false\n")
    pool, site = cluster(workers.file(template("shut", 3), rejoinTimeout="10s", breakerCooldown="30s"))
    jobs = [pool.submit("request_cpus = 2") for _ in range(3)]
    site.until(lambda: site.client.templates()[0].breaker, "the breaker opens")
    monkeypatch.delitem(workers.CONFIGS, "shut")
    assert "HTCondor: START is false" in json.dumps(json.loads(site.nodetide("doctor", "--json").stdout))
    assert site.node(site.started[0].id).reason is EndReason.NEVER_JOINED
    for job in jobs:
        job.finish()
    site.until(lambda: all(job.is_done() for job in jobs), "the jobs have run")
    assert site.client.templates()[0].breaker == ""
