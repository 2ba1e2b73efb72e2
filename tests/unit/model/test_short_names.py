import base64
import gzip
import json
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model import short_names
from nodetide.model.node import Node
from nodetide.model.record import decode, encode, unpacked
from tests.unit.rules.records import booting
from tests.unit.templates.support import SEEDED

WORDS = st.sampled_from(["a", "b", "id", "state", '"a":', '"state":', '\\"', 'x"a', "\\"]) | st.text(
    max_size=3
)
DATA = st.recursive(WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=6)


@settings(SEEDED, max_examples=40)
@given(DATA)
def test_any_json_reads_back_as_it_was(data):
    text = json.dumps({"format": 2, "id": "n", "detail": data}, separators=(",", ":")).encode()
    assert short_names.spelt_out(short_names.shortened(text)) == text


def test_the_letters_are_part_of_the_stored_format():
    stored = b'{"format":2,"a":1,"f":2,"p":3,"F":4,"Z":5,"6":6}'
    assert list(json.loads(short_names.spelt_out(stored))) == [
        *("format", "id", "transitions", "machine", "old_bindings", "revocable", "public_address")
    ]


def test_a_long_node_is_still_gzip_of_json_with_a_format():
    node = booting().with_exit(call_error=random.Random(0).randbytes(500).hex())
    stored = json.loads(gzip.decompress(base64.b64decode(encode(node))))
    assert (stored["format"], stored["a"]) == (2, node.id)
    assert decode(Node, encode(node)) == node and json.loads(unpacked(encode(node)))["id"] == node.id
