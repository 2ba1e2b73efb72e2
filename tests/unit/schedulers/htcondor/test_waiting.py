"""Kinds of job, and what the pool has done about them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.schedulers.htcondor import ads, cordons, waiting
from nodetide.schedulers.htcondor.adapter import HTCondor
from nodetide.schedulers.htcondor.jobs import Jobs
from tests.unit.schedulers.htcondor.test_demand import TEMPLATES

FIRST = "manager.test.invalid#6.0#1798185676"


def kinds(*texts):
    return waiting.kinds([Jobs(f"[ {text} ]", [""]) for text in texts])


def test_what_htcondor_records_in_a_job_is_no_edit():
    fresh, after_a_run, edited = kinds(
        "diskusage = 1; requestcpus = 1",
        "requestcpus = 1; diskusage = 9; NumJobStarts = 3; memoryusage = (ResidentSetSize + 1023) / 1024",
        "diskusage = 1; requestcpus = 2",
    )
    assert fresh == after_a_run != edited


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.text(alphabet='ab; ="\\[]', max_size=8))
def test_a_jobs_own_text_is_never_taken_for_what_htcondor_records(text):
    one, other = kinds(*(f"project = {ads.quoted(f'{text}; diskusage = {n}')}" for n in (1, 2)))
    assert one != other


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.lists(st.sets(st.sampled_from("abcdefgh")), min_size=60, max_size=90, unique_by=frozenset))
def test_an_owner_has_a_bounded_number_of_kinds_and_shares_none(flags):
    sweep = ["; ".join(('owner = "a"', *(f"{name} = true" for name in names))) for names in flags]
    *own, one, other = kinds(*sweep, 'owner = "b"; requestdisk = 2', 'owner = "b"; requestdisk = 3')
    assert len(set(own)) <= waiting.MOST_KINDS and len({*own, one, other}) == len(set(own)) + 2


@pytest.mark.parametrize("swept", ["requestdisk = 900{:03}", 'requestdisk = 900000; input = "f{}"'])
@pytest.mark.parametrize("change", [("900", "1"), ("banned", "welcome")])
def test_a_sweep_that_never_starts_is_one_kind_apart_from_its_owners_other_jobs(swept, change):
    sweep = [f'owner = "a"; project = "banned"; {swept.format(n)}' for n in range(waiting.MOST_KINDS + 1)]
    *stuck, good = kinds(*sweep, sweep[0].replace(*change))
    assert set(stuck) == set(kinds(*sweep)) == {stuck[0]} != {good}


@pytest.mark.parametrize(("failed", "looked_at"), [("", 500), ("a@b", 0)])
def test_only_a_cycle_that_served_every_submitter_has_looked_at_a_job(pool, failed, looked_at):
    cycle = {"LastNegotiationCycleTime0": 500, "LastNegotiationCycleSubmittersFailed0": failed}
    pool.answers["negotiator"] = json.dumps([cycle])
    assert {job.looked_at for job in HTCondor().demand(TEMPLATES)} == {looked_at}


def test_a_rejection_speaks_for_the_jobs_of_its_kind(pool):
    rejected = {
        "GlobalJobId": FIRST,
        "LastRejMatchTime": 700,
        "LastRejMatchReason": "concurrency limit a reached ",
    }
    pool.answers["tried"] = json.dumps([rejected | {"AutoClusterAttrs": "Project,Rank"}])
    first, *others = HTCondor().demand(TEMPLATES)
    assert (first.count, first.looked_at, first.oldest) == (3, 700, 1798185676)
    assert '"concurrency limit a reached"' in first.why_waiting
    assert not any(job.looked_at for job in others)
    assert "project" in pool.commands("jobs")[0][-1].split(",")


@pytest.mark.parametrize(("other_jobs", "spinning"), [([], True), (["s#2.0#1"], False)])
def test_a_host_spins_if_its_only_job_keeps_going_idle_again(pool, other_jobs, spinning):
    on_host = [{"GlobalJobId": id, "RemoteHost": "slot1_1@w.test.invalid"} for id in ("s#1.0#1", *other_jobs)]
    pool.answers |= {"condor_q": json.dumps(on_host), "restarting": json.dumps(on_host[:1])}
    (host,) = (host for host in HTCondor().hosts() if host.name == "w.test.invalid")
    assert (host.spinning, host.busy_cores) == (spinning, 1)


@pytest.mark.parametrize(("start", "is_ours"), [(cordons.START, True), ("Memory > 0", False)])
def test_our_stored_cordon_is_known_beside_the_condition_for_a_wall_time(start, is_ours):
    assert cordons.is_ours({"start": f"/Expr(({start}) && (time() < 1) =!= true)/"}) is is_ours


@pytest.mark.parametrize("stated", ["old.name#6.0#1798185676", "a#b#6.0#1798185676", "old.name#6.0"])
def test_a_job_belongs_to_the_schedd_that_lists_it_whatever_its_own_id_says(pool, stated):
    pool.answers["jobs"] = pool.answers["jobs"].replace(FIRST, stated)
    pool.answers["tried"] = json.dumps([{"GlobalJobId": stated, "LastRejMatchTime": 700}])
    adapter = HTCondor()
    first, *_ = adapter.demand(TEMPLATES)
    assert (first.label, first.looked_at) == ("manager.test.invalid#6.0", 700)
    assert "6.0" in {job.id for job in adapter.queue.jobs()}
    asked = {command[command.index("-name") + 1] for _, command, _ in pool.calls if "-name" in command}
    assert asked == {"manager.test.invalid"}


def test_the_names_that_jobs_have_used_are_forgotten_once_no_job_waits(pool):
    adapter, listing = HTCondor(), pool.answers["jobs"]
    pool.answers["tried"] = json.dumps([{"GlobalJobId": FIRST, "AutoClusterAttrs": "ProcId"}])
    adapter.demand(TEMPLATES)
    for jobs in ("", listing):
        pool.answers |= {"tried": "", "jobs": jobs}
        adapter.demand(TEMPLATES)
    assert "procid" not in pool.commands("jobs")[-1][-1].split(",")
