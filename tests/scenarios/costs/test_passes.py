"""What the timers and reports ask of the table and the cloud, and what a machine's life writes."""

import pytest

from tests.benchmarks.passes import MOST_UNITS, lives, table


@pytest.mark.parametrize("scheduler", ["HostFactory", "Slurm"])
@pytest.mark.parametrize("nodes", [200, 600])
def test_a_pass_in_which_nothing_has_changed_lists_once_and_writes_one_record(scheduler, nodes):
    counts = table.quiet_pass(scheduler, nodes)
    assert (counts["list"], counts["terminate"], counts["items_written"], counts["write_units"]) == (
        1,
        0,
        1,
        1,
    )
    assert counts["items_read"] < nodes * (
        2.1 if scheduler == "Slurm" else 1.1
    )  # Each node, and its slot, once.


def test_a_sweep_with_nothing_to_end_reads_no_node_and_writes_nothing():
    counts = table.quiet_sweep("Slurm", 600)
    assert (counts["calls"], counts["items_read"], counts["writes"], counts["terminate"]) == (2, 1, 0, 0)


@pytest.mark.parametrize("nodes", [200, 600])
def test_a_report_with_no_news_writes_only_what_the_agent_is_known_by(nodes):
    counts = table.quiet_report("Slurm", nodes)
    assert (counts["parts"], counts["items_written"]) == (1, 3)  # The agent's record twice, and the watch.


@pytest.mark.parametrize(
    ("scheduler", "singly"), [("HostFactory", True), ("HTCondor", False), ("Slurm", False)]
)
def test_a_machine_s_whole_life_takes_few_write_units(scheduler, singly):
    assert lives.write_units(scheduler, singly) <= MOST_UNITS
