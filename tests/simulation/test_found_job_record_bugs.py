"""Which runs the judge expects to be recorded."""

from types import SimpleNamespace

import pytest

from nodetide.model.node_parts import Binding
from tests.simulation.jobs.job_log import Stay
from tests.simulation.jobs.job_records import can_be_found
from tests.unit.rules.jobs.test_whereabouts import OLD, node


@pytest.mark.parametrize(
    ("late", "named_at", "is_owed"), [(True, 832, False), (True, 700, True), (False, 832, True)]
)
def test_a_run_is_excused_if_the_cloud_hid_its_machine_until_no_look_went_back_to_it(late, named_at, is_owed):
    """Seed 24523."""
    binding = Binding(host="host-7", name="ip", since=named_at, known_as="worker4.site.example")
    stay = Stay(None, "WORKER4", SimpleNamespace(late=late), since=50, share=1, until=103)
    assert can_be_found(stay, node("hidden", *OLD).with_host(binding=binding)) is is_owed
