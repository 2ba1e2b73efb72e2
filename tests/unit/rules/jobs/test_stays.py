"""However a job is shown, and however the messages come, its stays add up to the time that it ran."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model import messages, record
from nodetide.model.job_run import HostRun
from nodetide.model.messages import JobNews
from nodetide.model.node import Owner
from nodetide.rules.jobs import looks
from nodetide.rules.jobs.journal import Journal
from nodetide.rules.jobs.whereabouts import Whereabouts

T = 1_800_000_000


class Anywhere(Whereabouts):
    def __init__(self):
        super().__init__((), {}, 0)

    def nodes(self, host, at, has_run):
        return [host]


def run(since, until=None, paused=0, job="7", user="ada"):
    return HostRun(job, user, "physics", "ec2/i-1", T + since, until and T + until, 0.5, paused)


class Books:
    def __init__(self):
        self.journal, self.now = Journal(Owner.SLURM, []), T

    def look(self, at, *runs, problem=""):
        self.now, seen_at = T + at, self.journal.progress.seen_at
        times = dict.fromkeys(("sent_at", "after", "at"), self.now)
        blank = JobNews(scheduler=Owner.SLURM, look=f"l{at}", seen_at=seen_at, problem=problem, **times)
        return looks.news(blank, runs, self.journal, Anywhere(), ())

    def take(self, *news):
        for message in news:
            if batch := looks.batch(self.journal, messages.decode(messages.encode(message)), self.now):
                self.journal = Journal(Owner.SLURM, [*self.journal.batches, batch])

    def see(self, at, *runs):
        self.take(*self.look(at, *runs))

    @property
    def stays(self):
        return sorted((round(r.since - T), r.until and round(r.until - T)) for r in self.journal.runs)


@pytest.mark.parametrize(
    ("shown", "stays"),
    [
        pytest.param([[run(10)], [run(10, 100)], [run(10, 100)]], [(10, 100)], id="shown again"),
        pytest.param([[run(10)], [run(11, 100)], [run(10, 101)]], [(10, 100)], id="records differ"),
        pytest.param([[run(10)], [run(10)], [run(10, 150), run(10)]], [(10, 150)], id="lingers"),
        pytest.param([[run(10)], []], [(10, 60)], id="vanishes"),
        pytest.param([[run(10)], [], [run(10, 100)]], [(10, 60), (60, 100)], id="its record lags"),
        pytest.param([[run(10)], [run(100)]], [(10, 60), (100, None)], id="requeued unseen"),
        pytest.param([[run(10)], [run(10, 90), run(100)]], [(10, 90), (100, None)], id="requeued"),
        pytest.param([[run(10)], [], *[[run(10)]] * 5], [(10, 60), (60, None)], id="hidden for a while"),
        pytest.param([[run(5, 5)], [run(5, 5)]], [(5, 5)], id="under a second"),
        pytest.param([[run(10, 50, paused=15)]], [(10, 35)], id="suspended before any look"),
        pytest.param(
            [[run(10)], [run(10, 120, paused=30)], [run(10, 180, paused=90)], [run(10, paused=110)]],
            [(10, 90), (200, None)],
            id="suspended",
        ),
        pytest.param([[run(10)], [run(10, paused=30)]], [(10, 60), (90, None)], id="gang scheduled"),
        pytest.param([[run(9000)]], [], id="in the future"),
    ],
)
def test_a_job_s_stays(shown, stays):
    books = Books()
    for minute, runs in enumerate(shown, 1):
        books.see(60 * minute, *runs)
    assert books.stays == stays


LIVES = st.lists(st.lists(st.integers(5, 200), min_size=2, max_size=6), min_size=1, max_size=4)
FATES = st.lists(st.sampled_from(["comes", "twice", "late", "lost"]), min_size=22, max_size=22)


def shown_at(at, job, lengths, is_suspended):
    """Its life is a wait, a run, a wait and so on. A later wait is a suspension, or else a requeue."""
    edges = [sum(lengths[: n + 1]) for n in range(len(lengths) // 2 * 2)]
    spans = [(since, until) for since, until in zip(edges[::2], edges[1::2], strict=True) if since <= at]
    if not is_suspended:
        return [run(since, until if until <= at else None, job=job) for since, until in spans]
    if not spans:
        return []
    used, end = sum(min(at, until) - since for since, until in spans), min(at, edges[-1])
    return [run(edges[0], None if spans[-1][1] > at else end, end - edges[0] - used, job)]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(LIVES, FATES, st.booleans())
def test_no_second_is_lost_or_counted_twice(lives, fates, is_suspended):
    books, late = Books(), []
    for minute, fate in enumerate([*fates, "comes"], 1):
        shown = (shown_at(60 * minute, str(job), life, is_suspended) for job, life in enumerate(lives))
        news = books.look(60 * minute, *(one for some in shown for one in some))
        books.take(*news * {"comes": 1, "twice": 2}.get(fate, 0))
        if fate == "twice":
            books.take(*reversed(late))
        late += news * (fate == "late")
    books.take(*late)
    for job, lengths in enumerate(lives):
        stays = sorted((r.since, r.until) for r in books.journal.runs if r.job == str(job))
        assert all(one[1] <= two[0] for one, two in pairwise(stays))
        assert sum(until - since for since, until in stays) == pytest.approx(sum(lengths[1::2]), abs=3)


def test_a_large_look_goes_in_bounded_parts_and_moves_the_cursor_only_when_it_is_whole():
    books = Books()
    runs = [run(10, job=str(n), user="\ud800\x00" + "é" * 300) for n in range(1000)]
    first, *others = books.look(60, *runs)
    assert others and max(len(messages.encode(part).encode()) for part in (first, *others)) < 125_000
    books.take(*others, *others)
    assert books.journal.through == 0
    books.take(first)
    assert (books.journal.through, len(books.journal.running)) == (T + 60, 1000)
    assert max(len(record.encode(batch)) for batch in books.journal.batches) < 200_000


def test_ends_that_may_be_missing_are_asked_for_again_for_a_day():
    books = Books()
    books.see(60, run(10))
    books.take(*books.look(3600, run(10), problem="sacct failed"))
    assert looks.wanted_since(books.journal) == T + 60 - looks.LAG
    books.take(*books.look(90_000, run(10), problem="sacct failed"))
    assert books.journal.through == T + 3600


@pytest.mark.parametrize(
    ("known", "ahead", "late", "skew"),
    [
        (0, 0, 1, 0),
        (0, 0, 900, 0),
        (0, 300, 1, -299),
        (-299, 300, 900, -299),
        (0, -300, 1, 280),
        (280, 0, 1, 0),
    ],
)
def test_a_clock_is_corrected_only_as_far_as_it_is_proven_wrong(known, ahead, late, skew):
    assert looks.skew(known, at=T + 20 + ahead, after=T, now=T + 20 + late) == skew
