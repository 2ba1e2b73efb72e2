import pytest

from nodetide.schedulers.slurm import reboots
from nodetide.schedulers.slurm.nodes import SlurmNode


@pytest.mark.parametrize(
    ("state", "reason", "is_back"),
    [
        ("DOWN+CLOUD", "Node unexpectedly rebooted", True),
        ("DOWN+CLOUD", "Not responding", True),
        ("DOWN+CLOUD+NOT_RESPONDING", "Not responding", False),
        ("DOWN+CLOUD+DRAIN", "Node unexpectedly rebooted", False),
        ("DOWN+CLOUD+POWERING_DOWN", "Node unexpectedly rebooted", False),
        ("DOWN+CLOUD+REBOOT_ISSUED", "Not responding", False),
        ("DOWN+CLOUD", "a bad disk", False),
        ("DOWN+CLOUD", "nodetide: host_lost", False),
    ],
)
def test_only_slurm_s_own_mark_on_a_node_that_answers_is_lifted(state, reason, is_back):
    assert reboots.is_back(SlurmNode("a-1", frozenset(state.split("+")), reason=reason)) is is_back
