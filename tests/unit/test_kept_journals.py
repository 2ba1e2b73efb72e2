"""A journal from copies is the one in the table, for a few small reads."""

import random
from types import SimpleNamespace

import pytest

from nodetide.model.job_run import JobBatch, JobRun
from nodetide.model.node import Owner
from nodetide.rules.jobs.journal import batch_id
from nodetide.workflows import job_records
from nodetide.workflows.copies import Copies
from nodetide.workflows.kept_journals import KEPT_FOR
from nodetide.workflows.set_aside import TolerantStore
from tests.simulation.memory import MemoryStore
from tests.support.meters import MeteredStore

OWNER = Owner.SLURM


@pytest.fixture
def site():
    site = SimpleNamespace(time=0.0, table=MemoryStore(random.Random(0)))
    site.meter = MeteredStore(site.table)
    site.store = TolerantStore(site.meter, copies=Copies(lambda: site.time))
    add(site, *range(1, 21))
    add(site, 1, owner=Owner.HTCONDOR)
    assert agrees(site)
    return site


def add(site, *numbers, owner=OWNER, user="ann"):
    for number in numbers:
        run = JobRun(owner, str(number), user, "physics", "ec2/i-1", number, number + 1, 1.0)
        site.table.write([JobBatch(id=batch_id(owner, number), stored_at=0, runs=(run,))])


def delete(site, *numbers):
    site.table.write(delete=[site.table.get(JobBatch, batch_id(OWNER, number)) for number in numbers])


def agrees(site):
    ours, real = job_records.from_copies(site.store, OWNER), job_records.journal(site.table, OWNER)
    return (ours.batches, list(ours.unreadable)) == (list(real.batches), list(real.unreadable))


@pytest.mark.parametrize("new", [0, 1, 3, 4, 9])
def test_only_the_new_batches_and_the_one_before_them_are_read(site, new):
    add(site, *range(21, 21 + new))
    site.meter.counts.clear()
    assert agrees(site) and site.meter.counts["items_read"] == new + 1 + new // 3


def test_a_table_that_has_been_lost_and_filled_again_is_read_whole(site):
    delete(site, *range(1, 21))
    add(site, *range(1, 22), user="bob")
    assert agrees(site)


def test_a_new_batch_that_is_garbled_or_deleted_is_noticed_at_once(site):
    add(site, 21, 22)
    delete(site, 21)
    assert agrees(site) and job_records.from_copies(site.store, OWNER).has_gap
    add(site, 21)
    assert agrees(site)
    add(site, 23)
    site.table.garble(JobBatch, batch_id(OWNER, 23))
    assert agrees(site)


def test_damage_to_an_old_batch_is_noticed_in_time(site):
    site.table.garble(JobBatch, batch_id(OWNER, 5))
    site.time += KEPT_FOR
    assert job_records.from_copies(site.store, OWNER).unreadable == [batch_id(OWNER, 5)]


def test_a_journal_for_some_jobs_has_their_runs_and_every_batch(site):
    journal = job_records.from_copies(site.store, OWNER, {"3"})
    assert ([run.job for run in journal.runs], journal.last) == (["3"], 20)
