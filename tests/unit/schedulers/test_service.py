"""Running a scheduler's commands, and keeping one agent going."""

import os
import signal
import sys

import pytest

from nodetide import commands
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.node import Owner
from nodetide.schedulers import service
from nodetide.settings import Settings


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-program"], "cannot run no-such-program"),
        (["sh", "-c", "echo half; echo broken >&2; exit 3"], "sh exited with 3: broken"),
        (["sh", "-c", "sleep 600 & wait"], "sh did not answer within 0.5s"),
    ],
)
def test_a_command_that_is_missing_fails_or_hangs_is_unavailable(command, cause):
    with pytest.raises(Unavailable, match=cause):
        commands.run(command, timeout=0.5 if "answer" in cause else 60)


def test_no_command_is_begun_past_a_fence_that_raises(tmp_path):
    def refuse():
        raise KeyError("deposed")

    with pytest.raises(KeyError), commands.fenced(refuse):
        commands.run(["touch", str(tmp_path / "fenced")])
    commands.run(["touch", str(tmp_path / "free")])
    assert [path.name for path in tmp_path.iterdir()] == ["free"]


@pytest.mark.skipif(sys.platform != "linux", reason="the agent runs on Linux only")
def test_an_agent_has_the_id_of_the_last_one_on_its_host_only_if_that_has_ended():
    settings = Settings(stack=f"s{os.getpid()}")
    with service.identity(settings, Owner.SLURM) as first, service.identity(settings, Owner.SLURM) as second:
        assert (first.first, second.first, first.id == second.id) == (True, False, False)
        with service.identity(settings, Owner.HTCONDOR) as other:
            assert other.first
    with service.identity(settings, Owner.SLURM) as restarted:
        assert restarted == first


def test_the_agent_outlives_failed_rounds_and_finishes_its_round_on_sigterm():
    outcomes, rounds = [Unavailable("down"), None, BadInput("template removed"), KeyError("bug")], []

    def one_round():
        if not outcomes:
            signal.raise_signal(signal.SIGTERM)
            rounds.append("last")
        elif error := outcomes.pop(0):
            raise error

    service.serve(one_round, 0.001)
    assert rounds == ["last"]


def test_bad_input_at_the_start_ends_the_agent():
    def one_round():
        raise BadInput("no such template")

    with pytest.raises(BadInput):
        service.serve(one_round, 0.001)
