"""`slurm config` on a cluster that is in use: sizes, edited templates, and the site's own partitions."""

from functools import partial

import pytest

from tests.real.slurm.cluster import Cluster
from tests.real.support import template

FOUR = {"cores": 4, "memory_mb": 16384, "vmType": "m5.xlarge"}


def unsized(name, types, **keys):
    return template(name, 1, vmType=types, **keys) | {"attributes": {}}


@pytest.fixture
def sized(tmp_path):
    own = {"name": "Cloud_4", "partition": {"MaxTime": "1:00:00", "TRESBillingWeights": "CPU=1.0,Mem=0.25G"}}
    templates = [
        template("four", 4, **FOUR, slurm=own | {"node": {"Weight": 10, "Features": ["avx512", "ssd"]}}),
        unsized("nano", "t3.nano"),
        unsized("mixed", "c5.xlarge, m5.2xlarge"),
        unsized("gpu", "g4dn.12xlarge"),
    ]
    with Cluster(tmp_path, {"templates": templates}) as cluster:
        yield cluster


def test_nodes_register_with_the_size_that_is_taken_from_their_types(sized):
    sized.power_up("nano-1", "mixed-1", "gpu-1")
    assert [sized.show(node, "SocketCoreThread") for node in ("nano-1", "mixed-1")] == ["1:1:2", "1:2:2"]
    sized.until_job(sized.submit("gpu", "--gres=gpu:t4:4"), "COMPLETED")


def test_four_jobs_that_name_no_memory_share_a_machine_of_four_cores(sized):
    jobs = [sized.submit("Cloud_4", "--constraint=avx512", wait=True) for _ in range(4)]
    for job in jobs:
        sized.until_job(job, "RUNNING")
    assert {sized.job(job, "NodeList") for job in jobs} == {"Cloud_4-1"}


def test_no_edit_of_the_templates_costs_a_job(tmp_path):
    def templates(*entries):
        return {"templates": list(entries)}

    first = templates(template("a", 4), template("b", 2), template("c", 2), template("d", 1))
    with Cluster(tmp_path, first) as slurm:
        slurm.power_up("a-4", "b-1", "c-1")
        places = {"a-4": "a", "b-1": "b", "c-1": "c"}
        jobs = [slurm.submit(part, "-w", node, "--no-requeue", wait=True) for node, part in places.items()]
        waiting = slurm.submit("d", "--hold")
        for job in jobs:
            slurm.until_job(job, "RUNNING")

        last = templates(template("a", 2), template("b", 2, **FOUR), template("c", 2, slurm={"name": "e"}))
        slurm.site.push(last)
        done = slurm.slurm_config()
        assert "for jobs or machines: a-4,b-1,c-[1-2],d-1, partition c, partition d;" in done.stderr
        assert all("drain" in slurm.flags(node) for node in ("a-3", "b-2"))
        late = slurm.submit("b", "--exclusive", "--no-requeue")
        slurm.regenerate()
        slurm.until_job(late, "COMPLETED")
        assert (slurm.job(late, "NodeList"), slurm.show("b-2", "CPUs")) == ("b-2", "4")
        assert [slurm.job(job) for job in (*jobs, waiting)] == ["RUNNING"] * 3 + ["PENDING"]

        slurm.run("scancel", waiting)
        for job in jobs:
            slurm.release(job)
            slurm.until_job(job, "COMPLETED")
        slurm.update("a-4,b-[1-2],c-1", "state=power_down")
        slurm.until_at_rest("b-2")
        slurm.until(lambda: "kept as before" not in slurm.slurm_config().stderr, "nothing is in use")
        slurm.regenerate()
        listed = slurm.run("sinfo", "--noheader", "--format=%R:%N:%c")
        assert listed.split() == ["a:a-[1-2]:2", "b:b-[1-2]:4", "e:e-[1-2]:2"]
        slurm.until_at_rest("b-1")


def test_slurmctld_starts_beside_the_sites_own_lines(tmp_path):
    with Cluster(tmp_path, {"templates": [template("a", 2)]}) as slurm:
        conf = tmp_path / "slurm.conf"
        defaults = "NodeName=DEFAULT TmpDisk=90000000 Boards=2\nPartitionName=DEFAULT Default=YES\n"
        conf.write_text(f"{defaults}{conf.read_text()}")
        assert slurm.slurm_config().returncode == 0
        with slurm.controller_stopped():
            pass
        slurm.power_up("a-1")
        assert (slurm.show("a-1", "Disk"), slurm.show("a-1", "Partition")) == ("0", "a")


def test_idle_machines_end_and_boots_last_in_the_sites_own_partitions(tmp_path):
    with Cluster(tmp_path, {"templates": [template("a", 3, policy={"idleTimeout": "5s"})]}) as slurm:
        slurm.site_lines += [
            "NodeName=rack-1 NodeAddr=127.0.0.9",
            "NodeName=own-1 State=CLOUD CPUs=2 RealMemory=1024 Features=nodetide-a",
            "PartitionName=all Nodes=ALL SuspendTime=INFINITE ResumeTimeout=1",
            "SuspendExcNodes=a-2",
        ]
        slurm.regenerate()
        slurm.update("a-[1-2],own-1", "state=power_up")
        for node in ("a-1", "own-1"):
            slurm.until(partial(slurm.marks, node), f"{node} is drained", lambda marks: "scaled_in" in marks)
        slurm.until(lambda: len(slurm.site.alive()) == 1, "only the excluded node has a machine")
        assert slurm.flags("a-2") == {"idle"} and "powered_down" not in slurm.flags("rack-1")
        assert "ResumeTimeout reached" not in slurm.log("slurmctld.out")
        assert "keeps a-2 up with no job" in slurm.nodetide("doctor").stdout


def test_the_controller_sends_machines_the_lines_for_their_gpus(tmp_path):
    with Cluster(tmp_path, {"templates": [unsized("gpu", "g4dn.12xlarge")]}) as slurm:
        (tmp_path / "gres.conf").unlink()
        assert slurm.slurm_config().returncode == 0
        with slurm.controller_stopped():
            ours = tmp_path / "nodetide-gres.conf"
            ours.write_text(ours.read_text().replace("/dev/", "/run/"))  # Where these machines have them.
        slurm.power_up("gpu-1")
        slurm.until_job(slurm.submit("gpu", "--gres=gpu:t4:4"), "COMPLETED")
