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


@pytest.mark.skipif(sys.platform != "linux", reason="the agent runs on Linux only")
def test_a_second_agent_for_one_scheduler_and_stack_is_refused():
    settings = Settings(stack=f"s{os.getpid()}")
    with service.only_agent(settings, Owner.SLURM), service.only_agent(settings, Owner.HTCONDOR):
        second = service.only_agent(settings, Owner.SLURM)
        with pytest.raises(Unavailable, match="is running on this host"), second:
            pass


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
