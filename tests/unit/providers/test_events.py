import subprocess
import sys

import pytest

from nodetide.model.errors import BadInput
from nodetide.model.messages import MachineEvent
from nodetide.providers.ec2.events import SPOT_WARNING, STATE_CHANGE, machine_event

AT = 1_700_000_000.0
EVENT = {
    "source": "aws.ec2",
    "detail-type": STATE_CHANGE,
    "time": "2023-11-14T22:13:20Z",
    "detail": {"instance-id": "i-1", "state": "running"},
}


def test_a_state_change_only_names_the_machine():
    assert machine_event(EVENT) == MachineEvent(sent_at=AT, provider="ec2", machine="i-1")


def test_a_spot_warning_gives_two_minutes_from_the_events_own_time():
    assert machine_event(EVENT | {"detail-type": SPOT_WARNING}).reclaim_at == AT + 120


@pytest.mark.parametrize(
    "event",
    [
        [],
        {},
        EVENT | {"source": "aws.s3"},
        EVENT | {"detail-type": "EBS Volume Notification"},
        EVENT | {"time": "yesterday"},
        EVENT | {"time": "1960-01-01T00:00:00Z"},
        EVENT | {"detail": {"instance-id": ""}},
        EVENT | {"detail": None},
    ],
)
def test_anything_else_is_bad_input(event):
    with pytest.raises(BadInput, match="not an EC2 state change or spot warning"):
        machine_event(event)


def test_reading_an_event_loads_no_sdk():
    code = "import sys, nodetide.providers.ec2.events; print('botocore' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
