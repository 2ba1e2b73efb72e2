"""What one machine's life reads of the table, in a stack with many large templates."""

import base64
import random
from collections import Counter
from unittest import mock

from nodetide.model.pool import Pool
from nodetide.model.price_sheet import PricePart, PriceSheet, PriceTable
from nodetide.model.record import changed
from nodetide.model.template import MINUTE, StoredTemplate
from nodetide.rules import notices
from tests.benchmarks.passes import lives
from tests.benchmarks.rows import Row
from tests.support.meters import item_size

TEMPLATES, STORED_BYTES = 200, 12_000
MOST_BYTES = 1_000_000


class _ByteMeter:
    """It counts `bytes_read`, and works out the size of each version of a record only once."""

    def __init__(self, store, counts=None):
        self.store, self.write, self._sizes = store, store.write, {}
        self.counts = Counter() if counts is None else counts

    def get(self, kind, id):
        return self.get_many(kind, [id]).get(id)

    def get_many(self, kind, ids, *, skip=None):
        return {one.id: one for one in self._counted(self.store.get_many(kind, ids, skip=skip).values())}

    def list(self, kind, prefix="", *, skip=None):
        return self._counted(self.store.list(kind, prefix, skip=skip))

    def scan(self, kind, *, skip=None):
        return iter(self.list(kind, skip=skip))

    def _counted(self, records):
        for record in records:
            if (key := (record.kind, record.id, record.version)) not in self._sizes:
                self._sizes[key] = item_size(record)
            self.counts["bytes_read"] += self._sizes[key]
        return records


def _fill(life, count):
    """Every template has a price sheet, as after any push."""
    [first], rng = life.templates.templates.values(), random.Random(0)

    def large(name):  # Noise, so that it is stored at its full size.
        noise = base64.b64encode(rng.randbytes(STORED_BYTES * 3 // 4)).decode()
        return changed(first, name=name, spec=first.spec | {"user_data": noise})

    names = [first.name, *(f"template-{number:03d}" for number in range(1, count))]
    life.push(changed(life.templates, templates={name: large(name) for name in names}))
    assert max(map(item_size, life.store.list(StoredTemplate))) > STORED_BYTES
    table = PriceTable(amounts={"c5.xlarge": {"": 192_000}}, tried_at=life.kernel.time)
    for name in names:
        life.store.write([PriceSheet(id=name, currency="USD", tables=dict.fromkeys(PricePart, table))])


def _live(life):
    machines = len(life.cloud.machines)
    life.start()
    life.end(1)
    life.until(lambda: not any(machine.alive for machine in life.cloud.machines.values()))
    assert len(life.cloud.machines) == machines + 1


def bytes_read(scheduler, *, keeps=True, all_used=False, count=TEMPLATES):
    """All that the functions, timers and scheduler's host read from the request until the machine is gone.

    With `all_used`, every template has had a machine before, and so has a pool.
    """
    of_one_machine = mock.patch.multiple(lives, COUNT=1, MeteredStore=_ByteMeter)
    with of_one_machine, lives.LIVES[scheduler](retention=MINUTE) as life:
        _fill(life, count)
        life.host.cold_starts = 0 if keeps else 1
        if keeps and scheduler != "HostFactory":  # Its scripts are new processes.
            life.client.keep_copies()
        _live(life)
        [pool] = life.store.list(Pool)
        for name in life.templates.templates.keys() - {pool.id} if all_used else ():
            life.store.write([changed(pool, id=name, version=0)])
        life.wait(notices.WARM_UP + 2 * MINUTE)
        _live(life)  # This one warms the functions.
        life.until(life.is_archived)
        life.meter.counts.clear()
        _live(life)
        return life.meter.counts["bytes_read"]


def rows():
    for scheduler, all_used in (("HostFactory", True), ("Slurm", False), ("Slurm", True)):
        ours, theirs = (bytes_read(scheduler, keeps=keeps, all_used=all_used) for keeps in (True, False))
        used = "all" if all_used else "one"
        yield Row(
            f"A life's reads, with {used} of {TEMPLATES} templates of 12 KB used: {scheduler}",
            "Under 1 MB",
            f"{ours / 1e6:.2f} MB",
            ours < MOST_BYTES,
            baseline=f"Uncached {theirs / 1e6:.0f} MB",
            ratio=f"{ours / theirs:.3f}",
        )
