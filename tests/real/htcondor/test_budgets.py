"""Budgets of accounting groups, and the records of their jobs."""

import json
import time

import pytest

from nodetide.model.budget import Budget, Period
from nodetide.schedulers.htcondor import job_bars
from nodetide.schedulers.htcondor.adapter import HTCondor
from tests.e2e.support import until
from tests.real.htcondor.pool import MANAGER, OLDER_CONFIG, STATIC, WORKER_CONFIG
from tests.real.htcondor.workers import file, finish, flavored, machine_of

PHYSICS = "accounting_group = Physics.higgs"


def spent(account="physics", **scope):
    return Budget(name="grant", limit=0, period=Period.MONTH, account=account, **scope)


class Rounds:
    """The adapter, on workers that are ours if their names begin with a template's."""

    def __init__(self, pool):
        self.pool, self.adapter = pool, HTCondor()

    def start(self, name, config=WORKER_CONFIG):
        self.pool.start(name := f"{name}.test.invalid", config)
        until(lambda: self.pool.slots(name))
        return name

    def bar(self, *budgets):
        ours = [(one, one.name.partition("-")[0]) for one in self.adapter.hosts() if "site" not in one.name]
        problems = self.adapter.bar(budgets, ours)
        self.adapter.demand([])
        return problems

    def host(self, name):
        return next(one for one in self.adapter.hosts() if one.name == name)

    def start_of(self, name):
        return self.pool.run("condor_status", "-direct", self.pool.address(name), "-af:r", "Start")

    def attribute(self, job, name):
        return self.pool.run("condor_q", job.id, "-af:r", name).strip()

    def until_passed_over(self, *jobs):
        """The negotiator has had two whole cycles, and the jobs still wait."""
        cycles, query = set(), ("condor_status", "-negotiator", "-af", "LastNegotiationCycleTime0")
        until(lambda: cycles.add(self.pool.run(*query)) or len(cycles) > 3)
        until(lambda: all(job.machines() or self.attribute(job, "JobStatus") == "1" for job in jobs))
        assert not any(job.machines() for job in jobs)


@pytest.fixture
def rounds(pool):
    return Rounds(pool)


def test_a_spent_groups_jobs_start_neither_on_a_reused_claim_nor_on_a_worker_that_joins_later(pool, rounds):
    first = rounds.start("small-1", WORKER_CONFIG + 'START = TARGET.Project =!= "banned"')
    running, other = pool.submit(PHYSICS), pool.submit("accounting_group = physicsx")
    until(lambda: running.machines() and other.machines())
    odd = r'requirements = !regexp("^\d\.é", Machine) && Foo =!= "a\"b\\c $(DOLLAR)(x)" && Bar =!= 1.1'
    waiting = [pool.submit(PHYSICS, odd), pool.submit('+AccountingGroup = strcat("physics.", Owner)')]
    held, before = pool.submit(PHYSICS, "hold = true"), rounds.attribute(waiting[0], "Requirements")
    assert rounds.bar(spent(), spent("a$(b) é\\")) == []
    assert rounds.attribute(waiting[0], "Requirements") == f"({before}) && MY.NodetideBarred =!= true"
    assert {one.account for one in rounds.adapter.demand([])} == {"Physics.higgs", "physics"}
    assert rounds.host(first).accounts == ("Physics.higgs", "physicsx")

    rounds.start("small-2")  # No round sees it.
    rounds.until_passed_over(*waiting)
    pool.kill("small-2.test.invalid")
    rounds.adapter.remove(rounds.host("small-2.test.invalid"), "")
    late, banned = pool.submit(PHYSICS), pool.submit('+Project = "banned"')  # Nor these.
    running.finish()
    until(running.is_done)
    rounds.until_passed_over(late, banned, *waiting)
    assert running.machines() == other.machines() == [first]

    rounds.adapter = HTCondor()  # It keeps no state.
    other.finish()
    assert rounds.bar() == []
    for job in (late, *waiting):
        job.finish()
    until(lambda: all(job.is_done() for job in (late, *waiting)))
    assert set(rounds.start_of(first).splitlines()) == {'TARGET.Project =!= "banned"'}
    assert (rounds.attribute(held, "JobStatus"), banned.machines()) == ("5", [])


def test_a_spent_groups_jobs_still_run_on_the_sites_workers_and_on_other_templates(pool, rounds, monkeypatch):
    monkeypatch.setattr(job_bars, "MOST_NAMES", 1)  # One of the two that have our file goes by its age.
    jobs = pool.submit_array(7, PHYSICS)
    assert rounds.bar(spent(template="dear")) == []
    names = [rounds.start("dear-1"), rounds.start("cheap-1"), rounds.start("site-1", "")]
    names += [rounds.start("site-2"), rounds.start("dear-old", OLDER_CONFIG)]
    [problem] = rounds.bar(spent(template="dear"))
    assert "dear-old.test.invalid within a round" in problem
    until(lambda: sum(bool(job.machines()) for job in jobs) >= 6)
    rounds.until_passed_over(*(job for job in jobs if not job.machines()))
    assert sorted(name for job in jobs for name in job.machines()) == sorted(names[1:4] * 2)
    assert ["nodetide" in rounds.start_of(name) for name in names[:4]] == [True, False, False, False]
    pool.run("condor_qedit", "-constraint", 'unparse(NodetideBarred) != ""', "NodetideBarred", "false")
    until(lambda: all(job.machines() for job in jobs))  # That is the manual's way, without the agent.


def test_a_bar_outlives_a_cordon_and_leaves_what_somebody_else_has_stored(pool, rounds):
    ours, theirs = rounds.start("small-1"), rounds.start("small-2")
    pool.run("condor_config_val", "-address", pool.address(theirs), "-startd", "-set", "STARTD.START = Mine")
    pool.run("condor_reconfig", "-addr", pool.address(theirs))
    until(lambda: "Mine" in rounds.start_of(theirs))
    [problem] = rounds.bar(spent(""))
    assert f"{theirs}: somebody else has stored STARTD.START" in problem
    until(lambda: "budget is spent" in rounds.start_of(ours))
    assert rounds.host(ours).state == "up"
    rounds.adapter.drain(rounds.host(ours), "idle")
    rounds.bar(spent("default"))
    until(lambda: rounds.host(ours).state == "closed")
    rounds.adapter.undrain(rounds.host(ours))
    until(lambda: rounds.host(ours).state == "up")
    no_group, grouped = pool.submit(), pool.submit(PHYSICS)
    until(grouped.machines)
    rounds.until_passed_over(no_group)
    assert rounds.bar() == []
    until(no_group.machines)
    assert "Mine" in rounds.start_of(theirs)


def test_runs_come_from_every_schedds_queue_and_history(pool, rounds):
    other, began = "submit.test.invalid", time.time() - 1
    pool.start(other, "DAEMON_LIST = MASTER SCHEDD\nSCHEDD_HOST =")
    until(lambda: other in pool.run("condor_status", "-schedd", "-af", "Name"))
    carved, static = rounds.start("small-1"), rounds.start("small-2", WORKER_CONFIG + STATIC)
    rounds.start("site-1")

    def on(name, *commands, **options):
        return pool.submit(f'requirements = Machine == "{name}"', *commands, **options)

    brief = on(carved, '+AccountingGroup = strcat("zoology.", Owner)', schedd=other)
    foreign, large = on("site-1.test.invalid"), on(carved, PHYSICS, "request_memory = 6144")
    evicted, held = on(static), on(static, "accounting_group_user = ada")
    brief.finish()
    until(lambda: brief.is_done() and all(job.machines() for job in (foreign, large, evicted, held)))
    pool.run("condor_vacate_job", evicted.id)
    pool.run("condor_hold", held.id)
    until(
        lambda: len(evicted.machines()) == 2 and pool.run("condor_history", "-name", other, "-af", "ProcId")
    )
    until(lambda: rounds.attribute(held, "RemoteHost") == "undefined")
    rounds.adapter.hosts()
    found = rounds.adapter.runs([carved, static], began)
    told = [(r.job, r.user, r.account, r.host, r.until is None, round(r.share, 2)) for r in found.runs]
    assert (sorted(told), found.problem) == (
        [
            (f"{MANAGER}#{large.id}", "nobody", "Physics.higgs", carved, True, 0.8),
            (f"{MANAGER}#{evicted.id}", "nobody", "", static, False, 0.5),
            (f"{MANAGER}#{evicted.id}", "nobody", "", static, True, 0.5),
            (f"{MANAGER}#{held.id}", "nobody", "", static, False, 0.5),
            (f"{other}#{brief.id}", "nobody", "zoology", carved, False, 0.5),
        ],
        "",
    )
    assert all(began <= run.since <= (run.until or run.since) <= time.time() for run in found.runs)
    assert all(run.until is None for run in rounds.adapter.runs([carved, static], time.time() + 1).runs)


@pytest.mark.parametrize("pool", ["JOB_EPOCH_HISTORY = $(SPOOL)/epochs"], indirect=True)
def test_every_run_of_a_restarted_job_is_found_where_the_schedd_keeps_epochs(pool, rounds):
    with (pool.directory / "condor_config").open("a") as config:  # The agent's commands need it too.
        config.write("JOB_EPOCH_HISTORY = $(SPOOL)/epochs\n")
    began, name, job = time.time() - 1, rounds.start("small-1"), pool.submit()
    until(job.machines)
    pool.run("condor_vacate_job", job.id)
    until(lambda: len(job.machines()) == 2)
    job.finish()
    until(lambda: pool.run("condor_history", "-name", MANAGER, "-af", "ProcId"))
    runs = rounds.adapter.runs([name], began).runs
    assert len({run.since for run in runs}) == 2 and all(run.until for run in runs)


def funded(limit):
    """A machine costs 1 a second."""
    grant = {"name": "grant", "account": "physics", "limit": limit, "period": "total", "from": "2020-01-01"}
    return file(flavored("small", cap=2, price=3600)) | {"budgets": [grant | {"reserve": "5s"}]}


def test_two_groups_share_machines_and_one_waits_while_it_has_no_money(cluster):
    pool, site = cluster(funded(15), agent=False)

    def told(*arguments):
        done = site.nodetide(*arguments, "--json", env=pool.environment)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def note(job):
        return pool.run("condor_q", job.id, "-af", "NodetideWhy").strip()

    zoology = "accounting_group = zoology"
    first, second = pool.submit(PHYSICS), pool.submit(zoology)
    with site.agent("htcondor", env=pool.environment):
        assert machine_of(site, first) == machine_of(site, second)
        site.until(lambda: "budget is spent" in pool.run("condor_status", "-af:r", "Start"), "it is spent")
        waiting = pool.submit_array(3, PHYSICS)
        site.until(lambda: note(waiting[-1]), "it says why", "the budget grant is spent".__eq__)
        assert 'udget "grant" is spent' in told("explain", f"job:{waiting[0].id}")["summary"]
        site.after_reports(2)
        assert len(site.started) == 1

        other = pool.submit(zoology)
        assert machine_of(site, other) != machine_of(site, first)
        first.finish()
        brief = pool.submit_array(3, zoology)
        for job in brief:
            job.finish()
        site.until(lambda: all(job.is_done() for job in (first, *brief)), "the other group's jobs have run")
        site.after_reports(3)
        assert ([job.machines() for job in waiting], len(first.machines())) == ([[], [], []], 1)
        assert told("top")["agents"][0]["causes"][0]["cause"] == "budget"

        site.push(funded(10_000))
        finish(pool, site, second, other, *waiting)
        times = own_times(pool)

        def recorded():
            return {row["name"]: row for row in told("cost", "--by", "job")["rows"] if row.get("ended_at")}

        rows = site.until(recorded, "every job is recorded", lambda rows: len(rows) == len(times) == 9)
    for name, (account, seconds) in times.items():
        row = rows[name]  # Each job has half of a machine.
        assert row["account"].lower() == account.lower()
        assert (row["hours"] - row["overhead_hours"]) * 3600 == pytest.approx(seconds / 2, abs=1), row
        assert row["cost"] - row["overhead_cost"] == pytest.approx(seconds / 2, abs=1), row
    by_account = told("cost", "--by", "account")
    costs = {row["name"].lower(): row["cost"] for row in by_account["rows"]}
    assert set(costs) == {"physics.higgs", "zoology"}
    assert sum(costs.values()) == pytest.approx(by_account["total"])
    assert told("budgets")[0]["spent"] == pytest.approx(costs["physics.higgs"], abs=2)


def own_times(pool):
    """By job: its group, and for how long HTCondor says that it ran."""
    columns = ("-af", 'strcat(ClusterId, ".", ProcId)', "AcctGroup", "RemoteWallClockTime")
    rows = map(str.split, pool.run("condor_history", "-name", MANAGER, *columns).splitlines())
    return {f"{MANAGER}#{id}": (account, float(seconds)) for id, account, seconds in rows}
