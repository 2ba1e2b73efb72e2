import pytest

from nodetide.model.errors import Unavailable
from nodetide.model.template import Template
from nodetide.schedulers.htcondor import jobs, matchmaking
from nodetide.schedulers.htcondor.adapter import HTCondor
from nodetide.schedulers.htcondor.offers import offer

TEMPLATES = (Template(name="small"), Template(name="big"))


def demand():
    return [(job.count, job.memory_mb, job.gpus, job.templates) for job in HTCondor().demand(TEMPLATES)]


def test_jobs_that_are_alike_are_one_demand_and_unfit_ones_come_through(pool):
    both = ("small", "big")
    assert demand() == [(3, 128, 0, both), (1, 2000, 0, ("big",)), (1, 128, 0, both), (1, 128, 4, ())]
    assert HTCondor().demand(TEMPLATES)[-1].label == "manager.test.invalid#10.0"


def test_what_a_job_refers_to_is_fetched_too(pool):
    demand()
    first, last = (set(command[-1].split(",")) for command in pool.commands("jobs"))
    assert last - first == {"twice", "base"}


def test_every_schedd_counts(pool):
    pool.answers["schedds"] = '[{"Name": "a"}, {"Name": "b"}]'
    assert [count for count, *_ in demand()] == [6, 2, 2, 2]


def test_one_schedd_that_cannot_be_read_means_no_answer(pool):
    listing = pool.answers["jobs"]
    pool.answers["schedds"] = '[{"Name": "a"}, {"Name": "b"}]'
    pool.answers["jobs"] = lambda command: Unavailable("it hung") if "b" in command else listing
    with pytest.raises(Unavailable, match="the schedd b: it hung"):
        demand()


def test_an_empty_queue_prints_nothing(pool):
    pool.answers["jobs"] = ""
    assert demand() == []


@pytest.mark.parametrize(
    ("kind", "lines", "error"),
    [("schedds", 0, "lists no schedd"), ("jobs", 4, "whole list"), ("verdicts", 7, '#10.0 .* "big"')],
)
def test_output_that_is_cut_short_means_no_answer(pool, kind, lines, error):
    pool.answers[kind] = "\n".join(pool.answers[kind].splitlines()[:lines])
    with pytest.raises(Unavailable, match=error):
        demand()


def test_many_kinds_of_job_are_evaluated_in_batches(pool, monkeypatch):
    monkeypatch.setattr(matchmaking, "PAIRS_A_CALL", 2)
    pool.answers["verdicts"] = "1 true false 1 128 0 0\n0 false false 1 128 0 0\n"
    assert demand() == [(count, 128, 0, ("big",)) for count in (3, 1, 1, 1)]
    assert len(pool.commands("verdicts")) == 4


def test_strings_and_functions_are_not_references():
    ad = r'[ a = size("b \" c") > MY.d && TARGET.e isnt undefined && F < 1.5E+00 ]'
    assert list(jobs.references(ad)) == [("", "a"), ("my", "d"), ("target", "e"), ("", "f")]


def test_a_jobs_own_text_is_not_taken_for_its_id(pool):
    pool.answers["jobs"] = '{\n[ a = "; GlobalJobId = "; GlobalJobId = "s#7.0#1" ]\n}\n'
    assert jobs.idle(["s"]) == [jobs.Jobs('[ a = "; GlobalJobId = "; GlobalJobId = "" ]', ["s#7.0#1"])]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (
            {"ncpus": ("Numeric", "4"), "nram": ("Numeric", "900")},
            {"cpus": "4", "memory": "900", "gpus": "0"},
        ),
        ({"ncpus": ("Numeric", "4"), "Cpus": ("Numeric", "1")}, {"cpus": "1", "totalcpus": "4"}),
        ({"type": ("String", "ARM64")}, {"arch": '"aarch64"'}),
        ({"HasDocker": ("Boolean", "1"), "Slow": ("Boolean", "0")}, {"hasdocker": "true", "slow": "false"}),
        ({"a": ("Numeric", "[2:8]"), "b": ("Numeric", "[:8]")}, {"a": "2", "b": "undefined"}),
        ({"Site": ("String", 'x"; y = \\\n')}, {"site": r'"x\042; y = \134\012"'}),
        ({"a=1;b": ("String", "x"), "true": ("String", "x")}, {"a=1;b": None, "true": None}),
    ],
)
def test_what_a_template_advertises(attributes, expected):
    slot = offer(Template(name="t", attributes=attributes)).slot
    assert {name: slot.get(name) for name in expected} == expected
