import threading

import pytest

from nodetide.model.errors import Unavailable
from nodetide.workflows.archive.archive_index import fetched


class Slow:
    """It answers only while three calls wait together."""

    READ_AHEAD = 3

    def __init__(self):
        self.together, self.asked = threading.Barrier(3, timeout=30), []

    def get(self, key):
        self.asked.append(key)
        if key < "3":
            self.together.wait()
        if key == "8":
            raise Unavailable("no answer")
        return key.encode()


def test_objects_are_fetched_a_few_at_a_time_in_order_and_a_failure_is_not_skipped():
    archive, read = Slow(), []
    with pytest.raises(Unavailable):
        for key, data in fetched(archive, "0123456789"):
            read.append(data)
            assert len(archive.asked) <= int(key) + 3
    assert b"".join(read) == b"01234567"
