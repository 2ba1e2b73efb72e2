"""The backend's ports, in memory. They pass the same contract tests as the real ones."""

import random
import threading
from collections import defaultdict
from dataclasses import dataclass

import msgspec

from nodetide.backends.records import check_write, read
from nodetide.model.errors import Conflict, Unavailable
from nodetide.model.record import FORMAT, changed, decode, encode
from nodetide.ports import NOT_YET, DnsEntry, readable

DAMAGED_VERSION = 1  # Of every damaged item.


LARGEST_ITEM = 400 * 1024
LARGEST_TRANSACTION = 4 * 1024 * 1024
KEYS_AND_NAMES = 64  # The bytes of an item beside its id and its body.


def newer_body(record):
    """The record as the next release would store it."""
    return msgspec.json.encode(msgspec.to_builtins(record) | {"format": FORMAT + 1})


class MemoryStore:
    """`tables` has the records that can be read, and `damaged` the stored form of the others."""

    def __init__(self, rng=None):
        self.tables = defaultdict(dict)
        self.damaged = defaultdict(dict)
        self.before_delete = lambda record: None
        self._rng = rng or random.Random()
        self._lock = threading.Lock()

    def copy(self):
        backup = MemoryStore()
        backup.tables.update({kind: dict(table) for kind, table in self.tables.items()})
        backup.damaged.update({kind: dict(table) for kind, table in self.damaged.items()})
        return backup

    def garble(self, kind, id, body=b'{"id": '):
        """Returns the record as it was, for `repair`."""
        self.damaged[kind][id] = body
        return self.tables[kind].pop(id, None)

    def make_newer(self, kind, id):
        return self.garble(kind, id, newer_body(self.tables[kind][id]))

    def repair(self, record):
        self.damaged.get(type(record), {}).pop(record.id, None)
        self.tables[type(record)][record.id] = record

    def clear(self):
        self.tables.clear()
        self.damaged.clear()

    def get(self, kind, id):
        if self.damaged:
            self._report(kind, id.__eq__, None)
        return self.tables[kind].get(id)

    def get_many(self, kind, ids, *, skip=None):
        table, ids = self.tables[kind], list(ids)
        if self.damaged:
            self._report(kind, ids.__contains__, skip)
        return {id: table[id] for id in ids if id in table}

    def list(self, kind, prefix="", *, skip=None):
        table = self.tables[kind]
        if self.damaged:
            self._report(kind, lambda id: id.startswith(prefix), skip)
        ids = [id for id in table if id.startswith(prefix)] if prefix else table
        return [table[id] for id in sorted(ids)] if ids else []

    def scan(self, kind, *, skip=None):
        table = self.tables[kind]
        self._report(kind, lambda id: True, skip)
        return (record for id in sorted(table) if (record := table.get(id)))

    def _report(self, kind, is_wanted, skip):
        if damaged := self.damaged.get(kind):
            found = [read(kind, id, damaged[id], DAMAGED_VERSION) for id in sorted(damaged) if is_wanted(id)]
            assert not list(readable(found, skip)), "a garbled body can be read"

    def write(self, put=(), delete=()):
        records = [*put, *delete]
        check_write(records)
        with self._lock:
            for record in records:
                stored = self.tables[type(record)].get(record.id)
                is_damaged = record.id in self.damaged.get(type(record), ())
                if record.version != (DAMAGED_VERSION if is_damaged else stored.version if stored else 0):
                    raise Conflict(f"{record.kind} {record.id} has changed")
            bodies = [encode(changed(r, version=(r.version or self._rng.getrandbits(40)) + 1)) for r in put]
            sizes = [KEYS_AND_NAMES + len(r.id) + len(body) for r, body in zip(put, bodies, strict=True)]
            if max(sizes, default=0) > LARGEST_ITEM or sum(sizes) > LARGEST_TRANSACTION:
                raise Unavailable("ValidationException: the item or the transaction is too large")
            for record, body in zip(put, bodies, strict=True):
                # Through the stored form, so that what it would lose is lost here too.
                self.repair(decode(type(record), body))
            for record in delete:
                self.before_delete(record)
                self.tables[type(record)].pop(record.id, None)


@dataclass(eq=False)
class Letter:
    body: str
    due: float
    receives: int = 0


class MemoryQueue:
    def __init__(self, now, most_receives=5):
        self.letters = []
        self.dead = []
        self._now = now
        self._most_receives = most_receives

    def send(self, bodies, delay=0.0):
        self.letters += [Letter(body, self._now() + delay) for body in bodies]

    def backlog(self):
        return len(self.letters)

    def dead_letters(self):
        return list(self.dead)

    def given_up(self):
        return len(self.dead)

    def sift(self, take):
        for body in list(self.dead):
            if take(body) and body in self.dead:  # Deleting one that another reader has deleted is no error.
                self.dead.remove(body)

    def receive(self, most, hide_for):
        now, taken = self._now(), []
        for letter in [letter for letter in self.letters if letter.due <= now][:most]:
            if letter.receives >= self._most_receives:
                self.letters.remove(letter)
                self.dead.append(letter.body)
            else:
                letter.receives += 1
                letter.due = now + hide_for
                taken.append(letter)
        return taken

    def delete(self, letter):
        if letter in self.letters:
            self.letters.remove(letter)


class MemoryArchive:
    def __init__(self):
        self.objects = {}

    def put(self, key, data):
        self.objects[key] = data

    def get(self, key):
        if key not in self.objects:
            raise Unavailable(f"no object {key}")
        return self.objects[key]

    def keys(self, prefix="", start_after=""):
        return iter(sorted(key for key in self.objects if key.startswith(prefix) and key > start_after))


class MemoryDns:
    domain = "lab.hpc.test"

    def __init__(self):
        self.zone = {}  # Addresses by name. The site's own records have no mark.
        self.marks = {}
        self.wildcards = set()  # Those that nodetide made.

    def records(self):
        names = {*self.zone, *self.marks}
        found = {name: DnsEntry(self.zone.get(name, ""), self.marks.get(name, "")) for name in sorted(names)}
        return found | dict.fromkeys(sorted(self.wildcards), NOT_YET)

    def change(self, changes):
        wildcards = {name for name, entries in changes.items() if NOT_YET in entries}
        steps = [
            (part, name, old, new)
            for name, (before, after) in changes.items()
            for part, old, new in zip((self.zone, self.marks), before, after, strict=True)
            if old != new and name not in wildcards
        ]
        if any(part.get(name, "") != old for part, name, old, _ in steps) or any(
            self.records().get(name, DnsEntry()) != changes[name][0] for name in wildcards
        ):
            raise Conflict("the zone has changed")
        self.wildcards ^= wildcards
        for part, name, _, new in steps:
            part.pop(name, None)
            if new:
                part[name] = new
