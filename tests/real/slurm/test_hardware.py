"""The test cluster hides no wrong size: Slurm sees a machine's type, and rejects one that falls short."""

import pytest

from tests.real.slurm import hardware
from tests.real.slurm.cluster import Cluster
from tests.real.support import template

GPU = {"vmType": "g4dn.xlarge", "attributes": {"ngpus": ["Numeric", "1"]}, "cores": 4}
TEMPLATES = [
    template("sound", 1, **GPU),
    template("forgetful", 1, imageId=hardware.LOW_MEMORY),
    template("blind", 1, imageId=hardware.NO_GPU_DRIVER, **GPU),
]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("slurm"), {"templates": TEMPLATES}) as cluster:
        yield cluster


def test_a_machine_has_the_size_of_its_type_and_outlasts_a_restart_of_the_controller(slurm):
    slurm.power_up("sound-1")
    assert "Memory=15400 " in slurm.log(f"{slurm.machine_of('sound-1')}.out")
    assert "CR_CORE_MEMORY" in slurm.run("scontrol", "show", "config")
    slurm.site_lines.append("PartitionName=own Nodes=sound-1")
    slurm.regenerate()
    slurm.until_job(slurm.submit("own", "--gpus=1"), "COMPLETED")


@pytest.mark.parametrize(("node", "why"), [("forgetful-1", "Low RealMemory"), ("blind-1", "gres/gpu count")])
def test_slurm_rejects_a_machine_that_is_too_small(slurm, node, why):
    slurm.update(node, "state=power_up")
    slurm.until(lambda: why in slurm.log("slurmctld.out"), f"Slurm says {why}")
