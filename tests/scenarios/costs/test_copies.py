"""A long-lived process reads only the records that have changed, and misses none."""

import contextlib
import random
from types import SimpleNamespace

import pytest

from nodetide.model import scale
from nodetide.model.agent import PowerState
from nodetide.model.change_notice import ChangeNotice
from nodetide.model.errors import Conflict, Unavailable
from nodetide.model.pool import Cluster, Pool, Watch
from nodetide.model.record import changed, decode, encode
from nodetide.model.template import HOUR, MINUTE
from nodetide.model.usage import Usage
from nodetide.rules import notices
from nodetide.workflows.copies import Copies
from nodetide.workflows.reconcile.notices import drop_spent
from nodetide.workflows.reconcile.pools import fix_counts
from nodetide.workflows.set_aside import TolerantStore
from tests.benchmarks.passes import lives
from tests.simulation.memory import MemoryStore
from tests.support.meters import MeteredStore


class Table:
    """A hundred power states, in a stack that has long had notices."""

    def __init__(self, since=0.0):
        self.store, self.time = MemoryStore(random.Random(0)), 10_000.0
        self.store.write([PowerState(id=f"n{number:03d}") for number in range(100)])
        self.store.write([Watch(notices_since=since, last_pass=self.time)])
        self.meter = MeteredStore(self.store)
        self.reader = TolerantStore(self.meter, copies=Copies(self.now), now=self.now)
        self.listed()

    def now(self):
        return self.time

    def function(self, store=None):
        return TolerantStore(store or self.store, copies=Copies(self.now), now=self.now)

    def command(self, skew=0.0):
        return TolerantStore(self.store, now=lambda: self.time + skew)

    def listed(self, kind=PowerState):
        """What a round would read, and how many records that took beside the watch and the notices."""
        self.reader.get(Watch, "current")
        self.meter.counts.clear()
        found = self.reader.list(kind)
        return found, self.meter.counts["items_read"] - len(self.store.tables[ChangeNotice])

    def truth(self, kind=PowerState):
        return self.store.list(kind, skip=lambda _: None)

    def state(self, name="n007", **fields):
        return changed(self.store.get(PowerState, name), **fields)

    def wait(self, seconds):
        self.time += seconds
        drop_spent(SimpleNamespace(store=self.function(), now=self.now, check_time=lambda: None))

    def note_in_watch(self, **fields):
        self.store.write([changed(self.store.get(Watch, "current"), **fields)])


class Slow:
    """A store whose writes, but for notices, take effect when the test says so."""

    def __init__(self, store):
        self.store, self.held = store, []

    def __getattr__(self, name):
        return getattr(self.store, name)

    def write(self, put=(), delete=()):
        if any(isinstance(record, ChangeNotice) for record in put):
            self.store.write(put, delete)
        else:
            self.held.append((put, delete))

    def land(self):
        with contextlib.suppress(Conflict):
            self.store.write(*self.held.pop())


@pytest.fixture
def table():
    return Table()


def test_a_round_in_which_nothing_has_changed_reads_no_record(table):
    assert table.listed() == (table.truth(), 0)


def test_a_new_a_changed_and_a_deleted_record_are_read_once(table):
    table.function().write([PowerState(id="n0035"), table.state(request="r")], [table.state("n050")])
    assert table.listed() == (table.truth(), 2)
    assert table.listed() == (table.truth(), 0)


def test_a_write_that_takes_effect_long_after_its_notice_is_seen(table):
    table.function(slow := Slow(table.store)).write([table.state(request="r")])
    table.listed()
    table.wait(notices.LONGEST_WRITE)
    table.listed()
    slow.land()
    table.wait(notices.LONGEST_GAP - 1)
    assert table.listed() == (table.truth(), 1)


def test_a_reader_that_may_have_missed_a_notice_lists_everything(table):
    table.function().write([table.state(request="r")])
    table.wait(notices.KEPT_FOR + 1)
    assert not table.store.list(ChangeNotice)
    assert table.listed() == (table.truth(), 100)


def test_the_notice_of_a_command_with_a_slow_clock_stays_as_long_as_any(table):
    table.command(skew=-14 * MINUTE).write([table.state(request="r")])
    table.wait(MINUTE)
    assert table.listed() == (table.truth(), 1)
    table.wait(notices.KEPT_FOR + 1)
    assert not table.store.list(ChangeNotice)


def test_an_edit_by_hand_is_seen_within_an_hour(table):
    table.store.write([table.state(request="r")])
    for _ in range(int(HOUR / MINUTE)):
        table.wait(MINUTE)
        found, _ = table.listed()
    assert found == table.truth()


def test_a_copy_whose_write_meets_a_conflict_is_read_again(table):
    [copy, *_], _ = table.listed()
    table.store.write(delete=[copy])
    with pytest.raises(Conflict):
        table.reader.write([changed(copy, request="r")])
    assert table.listed()[0] == table.truth()


def test_a_record_that_a_pass_has_found_unreadable_is_left_out_until_it_is_repaired(table):
    was = table.store.garble(PowerState, "n007")
    table.note_in_watch(unreadable=((PowerState.kind, "n007"),))
    assert table.listed()[0] == table.truth()
    assert [*table.reader.met] == [(PowerState.kind, "n007")]
    table.store.repair(was)
    table.note_in_watch(unreadable=())
    assert table.listed() == (table.truth(), 1)


def test_an_unreadable_notice_hides_no_change(table):
    table.function().write([table.state(request="r")])
    table.store.garble(ChangeNotice, table.store.list(ChangeNotice)[0].id)
    assert table.listed()[0] == table.truth()


def test_a_change_is_announced_while_the_watch_is_unreadable(table):
    was = table.store.garble(Watch, "current")
    table.function().write([table.state(request="r")])
    table.store.repair(was)
    assert table.listed() == (table.truth(), 1)


def test_copies_do_not_outlive_their_table(table):
    table.store.clear()
    table.store.write([Watch(notices_since=1.0, last_pass=table.time), PowerState(id="new")])
    assert table.listed()[0] == table.truth()


@pytest.mark.parametrize("since", [None, 10_000 - notices.WARM_UP + 1])
def test_no_copy_is_trusted_while_some_writer_may_not_announce(since):
    table = Table(since)
    table.store.write([table.state(request="r")])
    assert table.listed() == (table.truth(), 100)


def test_a_small_stack_stores_no_notice():
    table = Table(since=None)
    table.function().write([table.state(request="r")])
    assert not table.store.list(ChangeNotice)


def test_records_that_are_written_one_by_one_share_a_notice_while_it_is_fresh(table):
    writer, states = table.function(), [table.state(f"n00{number}", request="r") for number in range(3)]
    writer.announce(states)
    writer.write(states[:1]), writer.write(states[1:2])
    assert len(table.store.list(ChangeNotice)) == 1
    table.wait(notices.FRESH_FOR + 1)
    writer.write(states[2:])
    assert len(table.store.list(ChangeNotice)) == 2


def test_no_write_follows_a_notice_that_took_too_long(table):
    class Stalling(Slow):
        def write(self, put=(), delete=()):
            table.time += notices.FRESH_FOR + 1
            super().write(put, delete)

    with pytest.raises(Unavailable, match="too slowly"):
        table.function(slow := Stalling(table.store)).write([table.state(request="r")])
    assert not slow.held


def test_a_pool_that_is_counted_again_is_seen(table):
    table.store.write([Pool(id=f"t{number:02d}", ending=int(number == 7)) for number in range(30)])
    table.store.write([Cluster(uncounted=("t07",))])
    table.listed(Pool), table.listed(Pool)
    fix_counts(SimpleNamespace(store=table.function()), {pool.id: pool for pool in table.truth(Pool)}, (), ())
    assert not any(pool.ending for pool in table.truth(Pool))
    assert table.listed(Pool)[0] == table.truth(Pool)


def test_the_notices_of_a_burst_are_not_listed_each_time_for_the_sake_of_a_few_records(table):
    table.store.write([Pool(id=f"t{number:02d}") for number in range(30)])
    table.listed(Pool), table.listed(Pool)
    table.function().announce([PowerState(id=f"burst{number}") for number in range(2000)])
    table.listed(Pool)
    table.function().write([Pool(id="new")])
    assert table.listed(Pool)[0] == table.truth(Pool)
    assert table.meter.counts["items_read"] == 31
    table.wait(notices.KEPT_FOR + 1)
    table.listed(Pool)
    assert table.listed(Pool) == (table.truth(Pool), 0)


def test_a_write_that_outlasts_its_notice_is_announced_again(table):
    class Suspended(Slow):
        def write(self, put=(), delete=()):
            if isinstance(put[0], PowerState):
                for _ in range(10):
                    table.wait(MINUTE), table.listed()
            self.store.write(put, delete)

    table.function(Suspended(table.store)).write([table.state(request="r")])
    assert table.listed() == (table.truth(), 1)


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_order_of_writes_and_rounds_a_listing_is_the_table_s(seed):
    """Pools move while they have machines, so both kinds of change are among these."""
    table, rng, flying = Table(), random.Random(seed), []
    table.store.write([Pool(id=f"t{number:02d}") for number in range(60)])
    for _ in range(150):
        if (dice := rng.random()) < 0.35:
            writer, name = table.function(slow := Slow(table.store)), f"t{rng.randrange(55, 65)}"
            pool = writer.get(Pool, name) or Pool(id=name)
            if pool.version and rng.random() < 0.2:
                writer.write(delete=[pool])
            else:
                writer.write([changed(pool, used=Usage(machines=rng.randrange(2)), ending=pool.ending + 1)])
            flying.append((table.time + notices.LONGEST_WRITE, slow))
        elif dice < 0.55 and flying:
            flying.pop(rng.randrange(len(flying)))[1].land()
        elif dice < 0.75:
            table.wait(rng.choice((1, 20, 100, notices.LONGEST_GAP - 1)))
            flying = [(until, slow) for until, slow in flying if until >= table.time]
        else:
            assert table.listed(Pool)[0] == table.truth(Pool)


def test_once_a_stack_is_large_only_its_passes_read_every_node():
    with lives.LIVES["Slurm"]() as life:
        life.host.cold_starts = 0
        life.client.keep_copies()
        life.start()
        life.wait(notices.WARM_UP + 3 * MINUTE)
        life.host.ticking.clear()
        life.meter.counts.clear()
        life.wait(2 * MINUTE)
        assert life.meter.counts["items_read"] < 2 * lives.COUNT  # Six rounds, and their reports.


class Decoding:
    """A store that makes new objects at each listing, as a real one does."""

    def __init__(self, store):
        self.store = store

    def __getattr__(self, name):
        return getattr(self.store, name)

    def scan(self, kind, *, skip=None):
        return iter(self.list(kind, skip=skip))

    def list(self, kind, prefix="", *, skip=None):
        return [decode(kind, encode(one)) for one in self.store.list(kind, prefix, skip=skip)]


@pytest.mark.parametrize("since", [None, 0.0])
def test_a_crowded_pass_that_lists_again_holds_only_the_changed_records_twice(monkeypatch, since):
    monkeypatch.setattr(scale, "CROWDED", 50)
    table = Table(since)
    store = table.function(Decoding(table.store))  # It is cold, so its first listing leaves no copies.
    first = store.list(PowerState, whole=True)
    table.store.write([table.state(at=5.0), PowerState(id="new")], [table.state("n008")])
    again = store.list(PowerState)
    assert again == table.truth()
    assert [one.id for one in again if not any(one is old for old in first)] == ["n007", "new"]
