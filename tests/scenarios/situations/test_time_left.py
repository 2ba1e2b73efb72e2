"""No call to a provider begins with less of the function's time left than it may take."""

import socket

import pytest

from nodetide.model.change_notice import ChangeNotice
from nodetide.model.errors import Unavailable
from nodetide.model.pool import Watch
from nodetide.model.record import changed
from nodetide.model.request import Attempt
from nodetide.ports import LONGEST_CALL, LONGEST_LAUNCH
from nodetide.providers import aws
from nodetide.providers.ec2.provider import Ec2Provider
from nodetide.workflows.context import OutOfTime
from nodetide.workflows.reconcile import run_pass


def slow_down(site, **seconds):
    """Returns a list that gains each of these calls, with the time that its function had left."""
    begun = []

    def slowly(name, call):
        def slow(*arguments):
            begun.append((name, site.kernel.deadline - site.kernel.time))
            site.kernel.sleep(seconds[name])
            return call(*arguments)

        return slow

    for name in seconds:
        setattr(site.provider, name, slowly(name, getattr(site.provider, name)))
    return begun


def test_a_large_request_to_a_slow_cloud_is_launched_and_returned_with_no_call_cut_short(site):
    site.cloud.launch_rate = changed(site.cloud.launch_rate, batch=2)
    site.cloud.terminate_rate = changed(site.cloud.terminate_rate, batch=2)
    begun = slow_down(site, choices=12, launch=LONGEST_LAUNCH - 1, terminate=LONGEST_CALL - 1)
    site.admin.request("small", 8)
    site.wait(6)
    assert len(site.alive()) == 8
    assert [attempt.complete for attempt in site.store.list(Attempt)] == [True] * 4
    site.admin.return_machines(site.alive())
    site.wait(5)
    assert site.alive() == []
    assert all(left > (LONGEST_LAUNCH if name == "launch" else LONGEST_CALL) for name, left in begun)


def test_a_pass_with_no_time_to_read_the_cloud_still_keeps_its_deadlines(site):
    site.admin.request("small", 1, ttl=300)
    site.wait(2)
    site.host.ticking.clear()
    site.wait(4)
    begun = slow_down(site, list=0)
    site.kernel.spawn("pass", lambda: run_pass(site.host.context()), timeout=LONGEST_CALL)
    site.wait(1)
    assert (begun, site.alive()) == ([], [])


def test_a_read_of_ec2_that_hangs_is_not_repeated(monkeypatch):
    monkeypatch.setattr(aws, "READ_TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as hung:
        endpoint = f"http://127.0.0.1:{hung.getsockname()[1]}"
        with pytest.raises(Unavailable, match="ReadTimeout"):
            Ec2Provider("lab", region="us-east-1", endpoint=endpoint).list()
        hung.setblocking(False)
        hung.accept()[0].close()
        with pytest.raises(BlockingIOError):
            hung.accept()


def test_passes_that_run_out_of_time_still_drop_old_notices(site):
    def run_out_of_time(*_):
        raise OutOfTime("stopping")

    site.rent(1)
    site.wait(120)
    site.provider.list = site.provider.describe = run_out_of_time
    watch = changed(site.store.get(Watch, "current"), notices_since=0.0)
    site.store.write([watch, ChangeNotice(id="old", versions={}, at=0.0)])
    site.wait(120)
    assert site.store.get(ChangeNotice, "old") is None
