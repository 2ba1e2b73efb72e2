"""What the agent does between its rounds."""

import time

from nodetide.client import Client
from nodetide.model.lead import Sender
from nodetide.model.node import Owner
from nodetide.schedulers.htcondor.adapter import HTCondor
from nodetide.schedulers.standby import Candidate
from tests.real.htcondor.workers import file, machine_of
from tests.real.support import template

INTERVAL = 600


def test_a_submission_begins_the_next_round_and_a_held_job_is_no_news(cluster, monkeypatch):
    pool, site = cluster(file(template("small")), agent=False)
    for name, value in pool.environment.items():
        monkeypatch.setenv(name, value)
    client, condor = Client(site.stack.settings, owner=Owner.HTCONDOR), HTCondor()
    candidate = Candidate(client, condor, Sender(id="head", host="head", first=True), INTERVAL)
    candidate.round()
    pool.submit("hold = true")
    assert list(condor.glance().values()) == [0]

    job, waits = pool.submit(), []
    assert list(condor.glance().values()) == [1]
    candidate.rest(INTERVAL, lambda seconds: waits.append(seconds) or time.sleep(1) or len(waits) > 100)
    assert len(waits) <= 100
    assert candidate.round().waiting == 1
    machine_of(site, job)
    assert len(site.instances()) == 1
