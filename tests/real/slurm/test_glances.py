"""What the agent does between its rounds, which here never come."""

import time

from nodetide.client import Client
from nodetide.model.node import Owner
from nodetide.schedulers.agent import run_once
from nodetide.schedulers.lookout import Lookout
from nodetide.schedulers.slurm.adapter import Slurm
from tests.real.slurm.cluster import Cluster
from tests.real.support import template


def test_a_job_gets_its_machines_and_runs_between_two_rounds(tmp_path, monkeypatch):
    with Cluster(tmp_path, {"templates": [template("plain", 2)]}) as slurm, slurm.agent_stopped():
        monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
        client, adapter = Client(slurm.site.stack.settings, owner=Owner.SLURM), Slurm()
        lookout = Lookout(adapter, 600, time.monotonic)
        lookout.step = 1
        lookout.round(lambda: run_once(client, adapter, 600))
        assert adapter.glance() == {}

        job = slurm.submit("plain", "--nodes=2")

        def state():
            assert not lookout.glance(client)
            return slurm.job(job)

        slurm.until(state, "the job has run", "COMPLETED".__eq__)
        assert adapter.glance() == {}
        assert len(slurm.site.instances()) == 2
