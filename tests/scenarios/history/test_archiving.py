"""Whatever becomes of a run of the archiver, or of its index, the history stays whole."""

import itertools

import pytest

from nodetide.model import history as stored
from nodetide.model.action import Action, Verb
from nodetide.model.errors import NodetideError, Unavailable
from nodetide.model.node import Node, NodeState, Tombstone, Transition
from nodetide.model.record import changed
from nodetide.model.request import Attempt, Request
from nodetide.model.template import DAY, HOUR
from nodetide.workflows.archive import hindsight, history, mover
from nodetide.workflows.archive.history import Query
from tests.benchmarks.archive.records import START, FolderArchive, History
from tests.benchmarks.archive.work import context
from tests.simulation.memory import MemoryArchive, MemoryStore

MADE = History(75, 45 * DAY)  # Three launches, in two months.
MIDNIGHT = START + 50 * DAY
NOON = MIDNIGHT + 12 * HOUR
NODE = MADE.node(2)
PAUSE = Action(id="act-1", verb=Verb.PAUSE, by="ada@head", created_at=START, template="small")
QUERIES = [Query(), Query(machine=NODE.name), Query(request=NODE.request), Query(template="small")]


class Died(BaseException):
    pass


class Mortal:
    """A port whose caller dies just before, or just after, a change. Ports can share one `fuse`."""

    def __init__(self, port, fuse):
        self.port, self.fuse = port, fuse

    def __getattr__(self, name):
        def change(*arguments):
            if not next(self.fuse):
                raise Died
            getattr(self.port, name)(*arguments)
            if not next(self.fuse):
                raise Died

        return change if name in ("put", "write") else getattr(self.port, name)


def table():
    store = MemoryStore()
    store.write([PAUSE, *(changed(item, version=0) for n in range(3) for item in MADE.launch(n))])
    return store


def left(store):
    return [item for kind in stored.KINDS.values() for item in store.list(kind)]


def answers(store, bucket):
    return [history.read(store, bucket, query) for query in QUERIES]


def run(store, bucket, now=NOON):
    return mover.run(context(store, bucket, lambda: now))


def objects_read(store, bucket, query):
    bucket.counts.clear()
    history.read(store, bucket, query)
    return bucket.counts["objects"]


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    monkeypatch.setattr(mover, "RECORDS_A_ROUND", 40)


def test_a_run_that_dies_at_any_step_loses_nothing_and_the_next_at_midnight_finishes_its_work():
    for step in itertools.count():
        store, bucket, fuse = table(), MemoryArchive(), itertools.count(step, -1)
        whole = answers(store, bucket)
        try:
            run(Mortal(store, fuse), Mortal(bucket, fuse))
            break
        except Died:
            assert answers(store, bucket) == whole
        requests = {request.id for request in store.list(Request)}
        assert {item.request for item in (*store.list(Node), *store.list(Attempt))} <= requests
        run(store, bucket, MIDNIGHT + DAY)
        assert (left(store), answers(store, bucket)) == ([], whole)
        assert sorted(history.stream(store, bucket, Query()), key=whole[0].index) == whole[0]
        assert list(history.archived(bucket, Query(), {"i-nobody"})) == []  # So every object is indexed.
    assert step > 20


def test_neither_history_nor_the_archive_has_user_data_or_an_environments_values():
    store, bucket = table(), MemoryArchive()
    request, attempt = store.list(Request)[0], store.list(Attempt)[0]
    groups = (changed(request.groups[0], environment={"LICENCE": "swordfish"}),)
    store.write([changed(request, groups=groups), changed(attempt, parameters={"UserData": "swordfish"})])
    assert "swordfish" not in repr([*hindsight.read(store, bucket, Query())])
    run(store, bucket)
    archived = repr(history.read(MemoryStore(), bucket, Query()))
    assert "LICENCE" in archived and attempt.id in archived and "swordfish" not in archived


def test_an_operators_action_is_archived_and_stays_in_the_history():
    store, bucket = table(), MemoryArchive()
    [action] = store.list(Action)
    run(store, bucket, START + DAY - 1)
    assert store.list(Action) == [action]
    run(store, bucket, START + DAY)
    assert store.list(Action) == []
    assert action in history.read(store, bucket, Query(template="small", until=START))


@pytest.mark.parametrize("harm", [lambda data: data[:-9], lambda data: b"", lambda data: data[::-1]])
def test_a_damaged_index_hides_nothing_and_is_made_again(tmp_path, harm):
    store, bucket = table(), FolderArchive(tmp_path)
    whole = answers(store, bucket)
    run(store, bucket)
    few = objects_read(store, bucket, Query(request=NODE.request))
    for key in list(bucket.keys("index/")):
        bucket.put(key, harm(bucket.get(key)))
    assert answers(store, bucket) == whole
    assert objects_read(store, bucket, Query(request=NODE.request)) > few
    run(store, bucket, MIDNIGHT + DAY)
    assert objects_read(store, bucket, Query(request=NODE.request)) == few


def test_an_index_that_cannot_be_read_or_written_stops_nothing():
    class NoIndex(MemoryArchive):
        def keys(self, prefix="", start_after=""):
            if prefix.startswith("index/"):
                raise Unavailable("denied")
            return super().keys(prefix, start_after)

    store, bucket = table(), NoIndex()
    whole = answers(store, bucket)
    assert run(store, bucket) == 76
    assert answers(store, bucket) == whole


def test_a_damaged_object_is_named_and_never_passed_over():
    store, bucket = table(), MemoryArchive()
    key = f"{stored.partition(START)}mine{stored.SUFFIX}"
    bucket.put(key, b"not gzip")
    run(store, bucket)
    with pytest.raises(NodetideError, match=key):
        history.read(store, bucket, Query(machine=NODE.name))


def test_a_node_that_changes_while_it_is_archived_stays_with_its_request():
    store, bucket = table(), MemoryArchive()
    put = bucket.put

    def coming_back(key, data):
        if (node := store.get(Node, NODE.id)).state is NodeState.TERMINATED:
            store.write([node.moved(NodeState.TERMINATING, NOON, "the cloud shows it again")])
        put(key, data)

    bucket.put = coming_back
    run(store, bucket)
    assert {NODE.id, NODE.purpose.attempt, NODE.request} <= {item.id for item in left(store)}
    [node] = [i for i in history.read(store, bucket, Query(machine=NODE.name)) if isinstance(i, Node)]
    assert node.state is NodeState.TERMINATING


def test_what_belongs_with_a_record_of_a_newer_release_is_not_archived_again_each_hour():
    store, bucket = table(), MemoryArchive()
    store.make_newer(Attempt, NODE.purpose.attempt)
    run(store, bucket)
    before = dict(bucket.objects)
    assert store.get(Request, NODE.request) and NODE.purpose.attempt in store.damaged[Attempt]
    run(store, bucket)
    assert bucket.objects == before


def test_a_machine_that_is_lost_a_second_time_leaves_the_table_again():
    store, bucket = MemoryStore(), MemoryArchive()
    for at in (START, START + DAY):
        steps = (Transition(at, NodeState.CLAIMED, ""), Transition(at + 1, NodeState.TERMINATED, ""))
        store.write(
            [changed(NODE.with_claim(returned=False), version=0, transitions=steps, generation=int(at))]
        )
        assert run(store, bucket) == 1
        assert [stone.generation for stone in store.list(Tombstone)] == [at]
    assert len(history.read(store, bucket, Query(machine=NODE.machine_id))) == 2
