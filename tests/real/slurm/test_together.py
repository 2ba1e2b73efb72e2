"""Jobs of several nodes in a cloud that is short, and two agents for one controller."""

import json
import signal

import pytest

from tests.real.slurm.cluster import Cluster
from tests.real.support import template


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    entries = [template("plain", 2), template("scarce", 3, vmType="c5.large")]
    templates = {"policy": {"idleTimeout": "2s"}, "templates": entries}
    with Cluster(tmp_path_factory.mktemp("slurm"), templates) as cluster:
        yield cluster


def test_a_job_of_three_nodes_buys_nothing_where_two_are_left_and_a_job_of_two_runs(slurm):
    assert slurm.nodetide("local", "sell-out", "--type", "c5.large", "--left", "2").returncode == 0
    large = slurm.submit("scarce", "--nodes=3")
    slurm.until_requeued(large)
    assert slurm.site.client.nodes(template="scarce", ended=True) == []
    assert "lacked 3 at once" in slurm.nodetide("doctor").stdout
    slurm.run("scancel", large)
    slurm.until_job(slurm.submit("scarce", "--nodes=2"), "COMPLETED")
    slurm.site.until_empty()
    assert len(slurm.site.client.nodes(template="scarce", ended=True)) == 2


def test_a_standby_takes_over_from_a_stalled_agent_which_then_stands_by(slurm):
    def lead():
        return slurm.site.client.agents()[0].lead

    def agent():
        return slurm.site.agent(
            "slurm", "--interval=15s", env={"SLURM_CONF": str(slurm.directory / "slurm.conf")}
        )

    with slurm.agent_stopped(), agent() as first:
        slurm.until(lambda: slurm.site.client.agents()[0].interval == 15, "the first agent reports")
        with agent():
            slurm.until(lambda: lead().standbys, "the second agent stands by")
            before = lead().leader
            assert json.loads(slurm.nodetide("agent", "slurm", "--once", "--json").stdout)["leader"] == str(
                before
            )
            first.send_signal(signal.SIGSTOP)
            try:
                job = slurm.submit("plain", "--no-requeue", wait=True)
                slurm.until(lambda: slurm.ran_on(job), "the job runs")
            finally:
                first.send_signal(signal.SIGCONT)
            assert lead().leader.id != before.id
            slurm.until(lambda: before.id in lead().standbys, "the first agent stands by")
            assert f"{before} stands by" in slurm.nodetide("agent", "status").stdout
            slurm.release(job)
            slurm.until_job(job, "COMPLETED")
            slurm.until_at_rest("plain-1", "plain-2")
