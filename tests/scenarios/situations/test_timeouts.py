"""Functions that near their timeout with work left."""

from dataclasses import replace

import pytest

from nodetide.model.health import Health
from nodetide.model.node import Node
from nodetide.workflows.context import WIND_DOWN


class Slow:
    """A port, one of whose calls leaves the function with less time than it needs to wind down."""

    def __init__(self, port, method, kernel, when):
        self._port, self._method, self._kernel, self._when = port, method, kernel, when

    def __getattr__(self, name):
        return self._slow if name == self._method else getattr(self._port, name)

    def _slow(self, *arguments, **options):
        result = getattr(self._port, self._method)(*arguments, **options)
        if self._when(*arguments, **options):
            self._kernel.sleep(max(0, self._kernel.deadline - self._kernel.time - WIND_DOWN + 1))
        return result


def slow_down(site, port, method, when=lambda *_, **__: True):
    def adapt(ctx):
        if port == "provider":
            return replace(ctx, provider=lambda name: Slow(ctx.provider(name), method, site.kernel, when))
        return replace(ctx, store=Slow(ctx.store, method, site.kernel, when))

    site.host.adapt = adapt


@pytest.fixture(autouse=True)
def no_function_is_killed_or_fails(site):
    notes = []
    site.kernel.note = notes.append
    yield
    assert [note for note in notes if note.startswith(("dies", "fails"))] == []


def levels(site, measure, minutes):
    """The values that `measure` passes through."""
    seen = [measure()]
    for _ in range(minutes * 6):
        site.kernel.run(10)
        seen.append(measure())
    return list(dict.fromkeys(seen))


def writes_nodes(put=(), delete=()):
    return any(isinstance(record, Node) for record in (*put, *delete))


def test_create_request_stops_between_launch_calls_and_its_follow_up_goes_on(site):
    site.host.ticking = set()
    site.cloud.on_event = lambda machine: None
    slow_down(site, "provider", "launch")
    site.admin.request("small", 250)
    assert levels(site, lambda: len(site.cloud.machines), 5) == [0, 100, 200, 250]
    assert len(site.admin.nodes()) == 250


def test_a_pass_stops_between_writes_and_the_next_goes_on(site):
    site.host.ticking = set()
    site.cloud.on_event = lambda machine: None
    request = site.admin.request("small", 200)
    site.wait(2)
    slow_down(site, "store", "write", writes_nodes)
    site.host.ticking = {"pass"}
    assert levels(site, lambda: site.admin.status(request).counts.active, 7) == [0, 95, 190, 200]
    assert (site.admin.status(request).state, site.health) == ("complete", Health())


def test_passes_that_never_get_to_the_end_raise_the_alarm(site):
    slow_down(site, "provider", "list")
    site.wait(4)
    assert site.health.failures == 1


def test_terminate_nodes_stops_between_writes_and_its_timer_goes_on(site):
    ids = site.rent(200)
    site.host.ticking = {"sweep"}
    site.cloud.on_event = lambda machine: None
    slow_down(site, "store", "write", writes_nodes)
    site.scheduler.give_back(ids)
    marked = levels(site, lambda: sum(node.claim.returned for node in site.admin.nodes()), 6)
    assert marked[:2] == [0, 95] and marked[-1] == 200
    assert site.alive() == []


def test_the_archiver_stops_between_deletes_and_its_next_run_goes_on(site, monkeypatch):
    monkeypatch.setattr("nodetide.workflows.archive.mover.MOST_SINGLY", 0)  # So 60 nodes are a backlog.
    site.define(request_timeout=600, history_retention=600)
    site.host.ticking.remove("archive")
    site.scheduler.give_back(site.rent(60))
    site.wait(15)
    before = site.admin.history()
    slow_down(site, "store", "write", writes_nodes)
    site.host.ticking = {"archive"}
    assert levels(site, lambda: len(site.store.list(Node)), 21) == [60, 35, 10, 0]
    assert site.admin.history() == before
