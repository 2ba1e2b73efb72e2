import json
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model import ids, messages
from nodetide.model.errors import BadInput, NewerFormat
from nodetide.model.messages import Message
from nodetide.providers.ec2.events import SPOT_WARNING, machine_event
from tests.unit.model.generated import instances
from tests.unit.templates.support import SEEDED, damaged

LAUNCH = {
    "type": "launch",
    "sent_at": 1,
    "request": "key-a",
    "groups": [{"template": "small", "total": 2}],
    "owner": "api",
    "ttl": 60,
}
GIVE_BACK = {"type": "giveback", "sent_at": 1, "request": "r", "nodes": [["ec2/i-1", 0]], "parts": 1}
WARNING = {
    "source": "aws.ec2",
    "detail-type": SPOT_WARNING,
    "time": "2026-01-01T00:00:00Z",
    "detail": {"instance-id": "i-1"},
}


def body(message, format=1):
    return {"format": format, "message": message}


@pytest.mark.parametrize("kind", get_args(Message))
@settings(SEEDED, max_examples=15)
@given(data=st.data())
def test_every_kind_of_message_reads_back(kind, data):
    message = data.draw(instances(kind))
    assert messages.decode(messages.encode(message)) == message


@settings(SEEDED, max_examples=300)
@given((damaged(body(LAUNCH)) | damaged(body(GIVE_BACK))).map(json.dumps) | st.text())
def test_any_text_gives_a_message_or_a_clear_error(text):
    try:
        message = messages.decode(text)
    except (BadInput, NewerFormat) as error:
        assert str(error).startswith(("not a nodetide message: ", "the message has format "))
    else:
        assert messages.decode(messages.encode(message)) == message


@SEEDED
@given(damaged(WARNING))
def test_any_cloud_event_gives_a_message_or_a_clear_error(event):
    try:
        message = machine_event(event)
    except BadInput as error:
        assert str(error).startswith("not an EC2 state change or spot warning: ")
    else:
        assert messages.decode(messages.encode(message)) == message


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\ud800",
        json.dumps(body(LAUNCH))[:-1],
        json.dumps(body(LAUNCH | {"extra": None})).replace("null", "[" * 100_000 + "]" * 100_000),
        json.dumps(body(LAUNCH | {"sent_at": float("nan")})),
        json.dumps(body(LAUNCH | {"request": "a/b"})),
        json.dumps(body(LAUNCH | {"groups": []})),
        json.dumps(body(LAUNCH | {"groups": [{"template": "small", "total": True}]})),
    ],
    ids=[
        "empty",
        "half a character",
        "cut short",
        "deep",
        "no time",
        "a slash in the id",
        "no group",
        "boolean",
    ],
)
def test_a_poison_message_is_bad_input(text):
    with pytest.raises(BadInput, match="not a nodetide message"):
        messages.decode(text)


def test_a_newer_format_is_told_from_poison_and_a_newer_field_is_passed_over():
    with pytest.raises(NewerFormat, match="upgrade"):
        messages.decode(json.dumps(body({"type": "unheard of"}, format=2)))
    assert messages.decode(json.dumps(body(LAUNCH | {"later": 1}))).ttl == 60


def test_an_id_gives_its_time_unless_any_one_character_is_mistyped():
    made = ids.timed_id("req", 1_769_864_400.25, "0123456789abcdef")
    assert ids.created_at(made) == 1_769_864_400.25
    mistyped = {made[:n] + digit + made[n + 1 :] for n in range(len(made)) for digit in "0123456789abcdef"}
    assert [id for id in mistyped if ids.is_possible(id)] == [made]
