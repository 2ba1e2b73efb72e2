"""Writing causes on jobs."""

from nodetide.model.errors import Unavailable
from nodetide.model.job import Job, JobState
from nodetide.rules.demand.causes import Cause, WaitKind
from nodetide.schedulers import job_notes


class Queue:
    notes_a_round = 1000

    def __init__(self, notes, queue=lambda id: ""):
        self.notes, self.queue = dict(enumerate(notes)), queue
        self.commands, self.refuses, self.time = [], lambda job: False, 0.0

    def jobs(self):
        return [Job(id, JobState.WAITING, queue=self.queue(id), note=note) for id, note in self.notes.items()]

    def write_note(self, batch, text):
        self.commands.append(len(batch))
        if any(map(self.refuses, batch)):
            raise Unavailable("Access/permission denied")
        self.notes |= {job.id: text for job in batch}

    def round(self, note):
        self.commands = []
        causes = [(job, Cause(WaitKind.BOOT, "", note(job.id))) for job in self.jobs()]
        job_notes.update(self, causes, lambda: self.time)
        return self.commands


def test_a_note_is_written_only_where_it_differs_and_is_ours():
    queue = Queue(["", "capped", "paused", None])
    assert (queue.round(lambda _: "capped"), queue.round(lambda _: "capped")) == ([2], [])
    assert list(queue.notes.values()) == ["capped", "capped", "capped", None]
    assert queue.round(lambda _: "") == [3]


def test_a_flood_of_jobs_costs_a_round_no_more_and_keeps_no_other_job_waiting():
    queue = Queue([""] * 20_000)
    assert queue.round(lambda id: "capped" if id < 19_999 else "unfit") == [1, 999]
    assert len(queue.round(str)) == job_notes.COMMANDS_A_ROUND


def test_a_lack_of_rights_is_said_once_and_costs_one_job_a_round_until_it_is_mended(caplog):
    queue = Queue([""] * 3000, queue=lambda id: "closed" if id else "open")
    queue.refuses = lambda job: job.queue == "closed"
    assert [queue.round(lambda _: "capped") for _ in range(3)] == [[1, 999], [1], [1]]
    assert caplog.text.count("permission denied") == 1
    queue.refuses, queue.time = lambda job: False, job_notes.REST + 1
    for _ in range(4):
        queue.round(lambda _: "capped")
    assert set(queue.notes.values()) == {"capped"}


def test_a_note_has_only_plain_characters():
    queue = Queue([""])
    queue.round(lambda _: 'a"] $(b)\n\\é|')
    assert queue.notes[0] == "a?? ??b?????"
