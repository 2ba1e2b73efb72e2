"""Ports that count what AWS would bill. moto reports one unit for everything, so units come from bytes."""

import json
import math
from collections import Counter

from nodetide.backends.aws.queue import MAX_BATCH
from nodetide.backends.aws.store import MAX_BATCH_GET, PARTITION
from nodetide.model.record import changed, encode

KB = 1024
PAGE = 1024 * KB
# The attributes' names, the partition key, "#", and the numbers: a version of up to 13 digits, and a format.
OVERHEAD = len("pk" + "sk" + "version" + "format" + "body" + PARTITION + "#") + 8 + 2


def item_size(record):
    """The bytes of the DynamoDB item that holds this record."""
    body = encode(record if record.version else changed(record, version=2**40))
    return OVERHEAD + len(record.kind) + len(record.id.encode()) + len(body)


class MeteredStore:
    """`counts` has calls, items_read, read_units, writes, items_written, write_units and conflicts."""

    def __init__(self, store, counts=None):
        self.store = store
        self.counts = Counter() if counts is None else counts

    def get(self, kind, id):
        record = self.store.get(kind, id)
        self._read(1, [record] if record else [], _read_units(item_size(record)) if record else 1)
        return record

    def get_many(self, kind, ids, *, skip=None):
        ids = set(ids)
        found = self.store.get_many(kind, sorted(ids), skip=skip)
        units = sum(_read_units(item_size(record)) for record in found.values()) + len(ids) - len(found)
        self._read(math.ceil(len(ids) / MAX_BATCH_GET), found, units)
        return found

    def list(self, kind, prefix="", *, skip=None):
        records = self.store.list(kind, prefix, skip=skip)
        size = sum(map(item_size, records))  # A query is billed by its total, and not by the item.
        self._read(size // PAGE + 1, records, _read_units(size))
        return records

    def scan(self, kind, *, skip=None):
        size = 0
        for record in self.store.scan(kind, skip=skip):
            size += item_size(record)
            self.counts["items_read"] += 1
            yield record
        self._read(size // PAGE + 1, (), _read_units(size))

    def write(self, put=(), delete=()):
        records = [*put, *delete]
        units = sum(math.ceil(item_size(record) / KB) for record in records)
        # A transaction costs double, and a write that fails its condition is billed too.
        self.counts.update(calls=1, writes=1, write_units=units * (2 if len(records) > 1 else 1))
        try:
            self.store.write(put, delete)
        except Exception:
            self.counts.update(conflicts=1)
            raise
        self.counts.update(items_written=len(records))

    def _read(self, calls, records, units):
        self.counts.update(calls=calls, items_read=len(records), read_units=units)


def _read_units(size):
    return max(1, math.ceil(size / (4 * KB)))


class MeteredQueue:
    """`counts` has messages, message_bytes and queue_calls. Receiving is the host's, and is not counted."""

    def __init__(self, queue, counts=None):
        self.queue = queue
        self.counts = Counter() if counts is None else counts

    def send(self, bodies, delay=0.0):
        size = sum(len(body.encode()) for body in bodies)
        calls = max(math.ceil(len(bodies) / MAX_BATCH), math.ceil(size / (64 * KB)))
        self.counts.update(messages=len(bodies), message_bytes=size, queue_calls=calls)
        self.queue.send(bodies, delay)

    def backlog(self):
        self.counts.update(queue_calls=1)
        return self.queue.backlog()

    def given_up(self):
        self.counts.update(queue_calls=1)
        return self.queue.given_up()

    def sift(self, take):
        self.counts.update(queue_calls=2 + self.queue.given_up())
        self.queue.sift(take)

    def dead_letters(self):
        self.counts.update(queue_calls=3)  # Two counts, and a receive.
        return self.queue.dead_letters()


def metrics_in(line):
    """What CloudWatch takes from a line of a log: values by namespace, metric and dimensions."""
    entry, found = json.loads(line), {}
    for one in entry.get("_aws", {}).get("CloudWatchMetrics", ()):
        for keys in one["Dimensions"]:
            dimensions = [word for key in keys for word in (key, entry[key])]
            found |= {(one["Namespace"], m["Name"], *dimensions): entry[m["Name"]] for m in one["Metrics"]}
    return found
