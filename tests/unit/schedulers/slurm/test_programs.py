"""What the power-saving programs send."""

import json
from collections import defaultdict

import pytest

from nodetide.client import Client
from nodetide.model import messages
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.hostlist import expand
from nodetide.model.node import Owner
from nodetide.schedulers.slurm import placement, programs
from nodetide.schedulers.slurm.nodes import SlurmNode
from nodetide.schedulers.slurm.programs import Claimant
from nodetide.wiring import Backend

AT = 1_800_000_000.0


class Queue:
    def __init__(self):
        self.sent, self.tries, self.broken = [], 0, False

    def send(self, bodies):
        self.tries += 1
        if self.broken:
            raise Unavailable("the queue is out of reach")
        self.sent += map(messages.decode, bodies)

    def connect(self):
        return Client(
            owner=Owner.SLURM, backend=Backend(store=None, queues=defaultdict(lambda: self), archive=None)
        )


@pytest.fixture
def queue(monkeypatch):
    monkeypatch.setattr(programs, "PAUSES", (0, 0))
    return Queue()


def resume(captured, queue, names):
    jobs = programs.read_jobs(captured.directory / "resume.json")
    return programs.resume(queue.connect, captured.controller, expand(names), jobs, AT)


def test_a_job_s_nodes_are_asked_for_together_and_others_on_their_own(captured, queue):
    outcome = resume(captured, queue, "gpu-1,small-[9-10]")
    assert [(m.groups[0].template, m.slurm_nodes, m.together, m.sent_at) for m in queue.sent] == [
        ("gpu", ("gpu-1",), False, AT),
        ("small", ("small-9", "small-10"), True, AT),
    ]
    assert (outcome.requests, outcome.problems) == ([m.request for m in queue.sent], [])


def test_an_earlier_machine_s_address_is_cleared_before_the_next_is_asked_for(captured, queue):
    resume(captured, queue, "small-[9-10]")
    assert captured.updates == [
        "nodename=small-9,small-10 nodeaddr=255.255.255.255,255.255.255.255 nodehostname=small-9,small-10"
    ]


def test_a_late_resume_does_not_replace_a_working_machine(captured, queue):
    outcome = resume(captured, queue, "small-[1,3]")
    assert (queue.sent, captured.updates, outcome.skipped) == ([], [], ["small-1", "small-3"])


def test_a_resume_that_cannot_send_marks_all_its_nodes_down_at_once_after_one_try(captured, queue):
    queue.broken = True
    outcome = resume(captured, queue, "gpu-1,small-10")
    why = "state=down reason=nodetide: cannot ask for a machine: the queue is out of reach"
    assert captured.updates[1:] == [
        f"nodename=gpu-1,small-10 {change}" for change in (why, "state=power_down_force")
    ]
    assert (queue.tries, outcome.sent, len(outcome.problems)) == (1, [], 1)


def test_a_resume_with_no_stack_to_ask_marks_its_nodes_down(captured):
    def connect():
        raise BadInput("no stack is named")

    programs.resume(connect, captured.controller, ["gpu-1"], [], AT)
    assert "state=down reason=nodetide: cannot ask for a machine: no stack is named" in captured.updates[1]


def test_names_that_are_not_ours_are_named_and_hold_up_no_other(captured, queue):
    outcome = resume(captured, queue, "rack-1,ghost-1,gpu-1")
    assert outcome.sent == ["gpu-1"] and "rack-1" not in str(captured.updates)
    assert "does not list ghost-1" in outcome.problems[0]
    assert "no template is named for rack-1" in outcome.problems[1]


def test_suspend_gives_back_only_names_that_are_still_powered_down(captured, queue):
    outcome = programs.suspend(queue.connect, captured.controller, expand("slow-1,small-[3,4,8,9]"), AT)
    assert [(m.slurm_nodes, m.sent_at) for m in queue.sent] == [(("slow-1", "small-8"), AT)]
    assert outcome.skipped == ["small-3", "small-4", "small-9"]


def test_the_stack_is_told_when_a_name_has_missed_resume_timeout(captured, queue):
    programs.suspend(queue.connect, captured.controller, ["small-8"], AT)
    programs.suspend(queue.connect, captured.controller, ["slow-1"], AT, timed_out=True)
    assert [message.timed_out for message in queue.sent] == [False, True]


def test_suspend_sends_nothing_if_slurm_cannot_be_asked(captured, queue):
    captured.fails = lambda command: True
    with pytest.raises(Unavailable):
        programs.suspend(queue.connect, captured.controller, ["small-8"], AT)
    assert queue.sent == []


def test_a_busy_controller_is_asked_again(captured, queue):
    captured.fails = lambda command: len(captured.commands) < 3
    assert resume(captured, queue, "gpu-1").sent == ["gpu-1"]


def test_jobs_that_share_a_node_share_a_batch():
    nodes = [SlurmNode(name, template=name[0]) for name in expand("a[1-9],b[1-2]")]
    jobs = ["a[1-2]", "a[3-4]", "a[2-3]", "a5", "a6,c1", "a[7-8],b[1-2]"]
    assert programs.batches(nodes, [Claimant("1", expand(names), "default") for names in jobs]) == [
        ("a", expand("a[1-4]"), True, "default"),
        ("a", expand("a[5-6,9]"), False, "default"),
        ("a", expand("a[7-8]"), True, "default"),
        ("b", expand("b[1-2]"), True, "default"),
    ]


def test_each_account_asks_for_its_own_names_and_a_job_of_several_stays_whole():
    nodes = [SlurmNode(name, template="a") for name in expand("a[1-9]")]
    jobs = {"a1": "bio", "a[1-2]": "physics", "a[2-4]": "bio", "a5": "bio", "a6": "physics", "a7": "bio"}
    claims = [Claimant("1", expand(names), account) for names, account in jobs.items()]
    assert programs.batches(nodes, [*claims, Claimant("2", ["a5"], "physics")]) == [
        ("a", ["a1", "a2"], True, "physics"),
        ("a", ["a3", "a4"], True, "bio"),
        ("a", ["a5", "a7"], False, "bio"),
        ("a", ["a6"], False, "physics"),
        ("a", ["a8", "a9"], False, "default"),
    ]


def payers(queue):
    return {message.slurm_nodes[0]: message.account for message in queue.sent}


def test_the_job_that_slurm_names_pays_though_it_was_cancelled_and_another_has_its_name(captured, queue):
    captured.accounts = {"5": "physics", "6": "bio", "7_1": "chem"}
    captured.placed = "6|CONFIGURING|1|1|N/A|small-9\n7_1|CONFIGURING|1|1|N/A|gpu-1\n"
    resume(captured, queue, "gpu-1,small-[9-10]")
    assert payers(queue) == {"gpu-1": "chem", "small-9": "physics"}


def test_an_account_cannot_pass_for_another_job_s_line(captured, queue):
    captured.accounts = {"5": "physics", "6": "x\n5|5|rich"}
    captured.placed = "6|CONFIGURING|1|1|N/A|gpu-1\n"
    resume(captured, queue, "gpu-1,small-[9-10]")
    assert payers(queue) == {"gpu-1": "x?5?5?rich", "small-9": "physics"}


def test_names_whose_account_cannot_be_read_are_asked_for_with_none(captured, queue):
    captured.fails = lambda command: command[0] == "squeue"
    resume(captured, queue, "gpu-1,small-[9-10]")
    assert [(m.account, m.together) for m in queue.sent] == [("", False), ("", True)]


def test_only_the_nodes_that_a_job_still_needs_are_read(tmp_path):
    jobs = [{"nodes_alloc": "a[1-4]", "nodes_resume": "a[3-4]"}, {"nodes_alloc": "a1", "nodes_resume": None}]
    (file := tmp_path / "resume").write_text(json.dumps({"jobs": [{"job_id": 7, **job} for job in jobs]}))
    assert programs.read_jobs(file) == [Claimant("7", ["a3", "a4"])]


@pytest.mark.parametrize(
    "text", [None, "", "[]", '{"jobs": [1]}', '{"jobs": [{}]}', '{"jobs": [{"nodes": 3}]}']
)
def test_a_resume_file_that_cannot_be_read_is_named(tmp_path, text):
    if text is not None:
        (tmp_path / "resume").write_text(text)
    with pytest.raises(BadInput, match="SLURM_RESUME_FILE"):
        programs.read_jobs(tmp_path / "resume")


def test_a_node_that_doctor_has_reserved_is_asked_for_with_that_test_s_deadline(captured, queue):
    name = placement.trial_name(AT + 600, "0f")
    captured.reservations = (
        f"ReservationName={name} StartTime=now\n   Nodes=gpu-1 NodeCnt=1\n   State=ACTIVE\n"
    )
    resume(captured, queue, "gpu-1,small-10")
    assert [(m.slurm_nodes, m.acceptance, m.ttl) for m in queue.sent] == [
        (("small-10",), False, None),
        (("gpu-1",), True, 600),
    ]
