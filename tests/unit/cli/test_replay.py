"""`nodetide replay`, on traces whose answers were worked by hand.

Rounds come every 20 s from the first job, or at the next even second when a job waits, and a boot takes
300 s. A machine that has been idle for its timeout is drained in that round, and ends in the next. So it is
paid for 920 s after its last job.
"""

import json
import random

import pytest

from nodetide.reporting.replay.rounds import Rounds
from tests.unit.cli.support import nodetide


def template(name="small", cores=1, mem=4096, gpus=0, **keys):
    sizes = {"ncpus": cores, "mem": mem, "ngpus": gpus}
    attributes = {key: ["Numeric", str(amount)] for key, amount in sizes.items()}
    basics = {"templateId": name, "maxNumber": -1, "imageId": "ami-12345678", "vmType": "c5.large"}
    return basics | {"attributes": attributes, "price": 3.6} | keys


@pytest.fixture
def run(tmp_path):
    def run(jobs, templates=None, *flags, name="jobs.swf", **top):
        """A job is when it came, its seconds and its processors. Text is taken as it is."""
        lines = (f"1 {at} -1 {seconds} {cores}" + " -1" * 13 for at, seconds, cores in jobs)
        (trace := tmp_path / name).write_text(jobs if isinstance(jobs, str) else "\n".join(lines))
        (file := tmp_path / "t.json").write_text(json.dumps({"templates": templates or [template()], **top}))
        return nodetide("replay", trace, "--templates", file, "--json", *flags)

    return run


def seconds(result):
    """The mean wait, and the paid and the busy time."""
    found = result.json
    return round(found["mean_wait"], 1), round(found["paid_hours"] * 3600), round(found["busy_hours"] * 3600)


def test_one_job_pays_for_a_boot_its_run_and_the_idle_timeout(run):
    result = run([(0, 1000, 1)])
    assert seconds(result) == (300, 2220, 1000)
    assert [result.json[key] for key in ("jobs", "cost", "p95_wait", "warnings")] == [1, 2.22, 300, []]
    assert seconds(run([(0, 1000, 1)], None, "--boot", "1m")) == (60, 1980, 1000)


def test_a_job_takes_an_idle_machine_and_one_that_comes_later_waits_for_a_glance_and_a_boot(run):
    result = run([(0, 100, 1), (1000, 100, 1), (5005, 100, 1)])
    assert seconds(result) == (round((300 + 0 + 301) / 3, 1), 2020 + 1320, 300)
    assert (result.json["machines"], result.json["p95_wait"]) == (2, 301)


def test_rounds_come_early_only_as_often_as_the_agent_s_do(run):
    """Each of the first four is 18 s early. The rest wait longer, as the 80 s that were saved run out."""

    def mean_wait(jobs):
        return run([(2 * number, 1000, 1) for number in range(jobs)]).json["mean_wait"]

    assert mean_wait(5) == 300
    assert 304 < mean_wait(100) < 308


def test_a_job_that_comes_before_the_cordon_runs_to_its_end_on_the_draining_machine(run):
    """The drain begins at 1,300 s, and the host is cordoned at 1,320 s. It is empty at 2,310 s."""
    assert seconds(run([(0, 100, 1), (1310, 1000, 1)])) == (150, 2320, 1100)


def test_jobs_share_a_machine_by_cores_and_by_memory(run):
    assert seconds(run([(0, 100, 1)] * 4, [template(cores=4)])) == (300, 1320, 100)
    hungry = "Submit|ElapsedRaw|NCPUS|ReqMem\n" + "0|1000|1|2G\n" * 4
    assert seconds(run(hungry, [template(cores=4)])) == (300, 2 * 2220, 2000)


def test_a_job_of_several_machines_waits_for_all_and_keeps_later_jobs_off_them(run):
    """At 1,000 s one machine is idle, and two more are launched. The small job gets a fourth at 1,400 s."""
    result = run([(0, 100, 4), (1000, 1000, 10), (1100, 1000, 1)], [template(cores=4)])
    assert seconds(result) == (300, 3220 + 3 * 2220, 100 + 4000)


def test_jobs_take_turns_under_max_number_and_one_that_is_too_wide_is_left_out(run):
    result = run([(0, 100, 1)] * 3 + [(0, 100, 2)], [template(maxNumber=1)])
    assert seconds(result) == (400, 1520, 300)
    assert result.json["left_out"] == {"unfit": 1}
    assert "left out 1 line of jobs that fit no template (line 4: 2 cores)" in result.err


def test_only_a_job_with_gpus_launches_a_machine_with_them(run):
    jobs = "Submit|ElapsedRaw|AllocTRES\n0|1000|cpu=1\n9000|1000|cpu=1,gres/gpu=1\n"
    assert run(jobs, [template("gpu", gpus=1, price=36), template()]).json["cost"] == 24.42


def test_a_spare_takes_the_next_job_and_counts_until_the_last_job_ends(run):
    """The second job takes the spare, so another is launched at 400 s."""
    result = run([(0, 1000, 1), (400, 900, 1)], [template(policy={"spare": 1, "idleTimeout": "1m"})])
    assert seconds(result) == (150, 2 * 1380 + 900, 1900)


def test_a_schedule_goes_by_the_traces_own_dates(run):
    closed = {"schedule": [{"start": "0 0 * * *", "duration": "1h", "maxNumber": 0}]}
    jobs = "Submit|ElapsedRaw|NCPUS\n2026-01-01T00:30:00|100|1\n"
    assert seconds(run(jobs, [template(policy=closed)])) == (1800 + 300, 1320, 100)


def test_auto_halves_the_wait_of_a_steady_stream_and_then_lets_every_machine_go(run):
    rng = random.Random(1)
    jobs = [(rng.randrange(20_000), rng.randrange(3000, 9000), 1) for _ in range(150)]
    fixed, auto = (run(jobs, None, "--interval", "1m", policy=one).json for one in ({}, {"spare": "auto"}))
    assert auto["mean_wait"] < fixed["mean_wait"] / 2
    assert auto["paid_hours"] < fixed["paid_hours"] * 1.1


def test_the_cost_is_null_unless_every_paid_hour_has_a_price(run):
    result = run([(0, 100, 1), (9000, 100, 2)], [template(), template("big", cores=2, price=None)])
    assert result.json["cost"] is None
    assert 'template "big" has no "price"' in result.err
    assert run([(0, 100, 1)], [template(), template("big", cores=2, price=None)]).json["cost"] == 1.32


def test_a_part_is_chosen_by_when_its_jobs_came(run):
    jobs = [(500 + hour * 3600, 100, 1) for hour in range(5)]
    assert run(jobs, None, "--skip", "1h", "--length", "2h").json["jobs"] == 2
    assert "the last came 4h after the first" in run(jobs, None, "--skip", "1d").err


def test_what_a_replay_cannot_know_or_does_not_apply_is_said(run):
    result = run([(0, 100, 1)], [template("bare", attributes={}), template()], policy={"maxMachines": 5})
    assert 'template "bare" is left out' in result.err and "does not apply maxMachines" in result.err
    assert run([(0, 100, 1)], [template(attributes={})]).code == 2


def test_every_setting_that_is_not_applied_is_named_in_the_answer_and_on_the_page(run, tmp_path):
    policy = {"warmPool": {"maxCount": 2}, "maxLifetime": "1d", "fallback": {"templates": ["other"]}}
    top = {
        "policy": {"maxMachines": 5, "maxVcpus": 50},
        "providers": {"ec2": {"launchRate": {"burst": 10, "perSecond": 1}}},
    }
    page = tmp_path / "page.html"
    result = run([(0, 100, 1)], [template(policy=policy), template("other")], "-o", page, **top)
    for key in (*policy, *top["policy"], "launchRate"):
        assert key in result.json["warnings"][0] and key in page.read_text()


def test_the_page_compares_policies_and_keeps_a_name_as_text(run, tmp_path):
    result = run([(0, 1000, 1)], None, "-o", tmp_path / "page.html", name="<b>&.swf")
    paid = {one["name"]: round(one["paid_hours"] * 3600) for one in result.json["policies"]}
    assert paid == {
        "the file's own": 2220,
        "idle 1m": 1380,
        "idle 5m": 1620,
        "idle 15m": 2220,
        "idle 1h": 4920,
        "1 spare": 1380 + 1300,
        "2 spare": 1380 + 2600,
        "3 spare": 1380 + 3900,
        "auto": 1380,
    }
    page = (tmp_path / "page.html").read_text()
    assert "<h1>&lt;b&gt;&amp;.swf</h1>" in page and page.count("<circle") == 9


POLICIES = [
    {"minNumber": 3, "idleTimeout": "2m"},
    {"spare": "auto"},
    {"spare": 1, "drainBusy": True},
    {"schedule": [{"start": "10 * * * *", "duration": "20m", "maxNumber": 2, "spare": 2}]},
]


@pytest.mark.parametrize("seed", range(len(POLICIES)))
def test_the_short_cuts_change_no_answer(run, monkeypatch, seed):
    rng = random.Random(seed)
    jobs = [(rng.randrange(4000), rng.randrange(1, 1500), rng.choice([1, 1, 2, 3, 7])) for _ in range(30)]
    templates = [template(cores=2, maxNumber=6), template("big", cores=4, maxNumber=4)]
    quick = run(jobs, templates, "--interval", "1m", policy=POLICIES[seed]).json
    next_timer = Rounds._next_timer

    def at_once(self, fleets):
        is_over = self._scheduler.is_done and next_timer(self, fleets) == float("inf")
        return float("inf") if is_over else 0

    monkeypatch.setattr(Rounds, "_next_timer", at_once)
    monkeypatch.setattr(Rounds, "_is_left_alone", lambda *_: False)
    monkeypatch.setattr(Rounds, "_is_saturated", lambda *_: False)
    assert quick["jobs"] == 30
    assert run(jobs, templates, "--interval", "1m", policy=POLICIES[seed]).json == quick
