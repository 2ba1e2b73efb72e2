"""`nodetide cost`, and the report's accounts."""

import csv
import io
from decimal import Decimal
from types import SimpleNamespace

import pytest

from nodetide.cli.options import Session
from nodetide.model import history
from nodetide.model.job_run import JobBatch, JobRun, JournalProgress
from nodetide.model.money import Bill, Billed, Charge, Price
from nodetide.model.node import Owner
from nodetide.model.record import changed
from nodetide.model.template import DAY, HOUR, WarmPool
from nodetide.rules.jobs.journal import batch_id
from tests.scenarios.money.support import budget, finance, priced
from tests.scenarios.report import support
from tests.support import job_runs
from tests.unit.cli.support import nodetide

ONE = Price(1_000_000, 100_000)


@pytest.fixture(autouse=True)
def _commands_reach(site, monkeypatch, tmp_path):
    monkeypatch.setattr(Session, "client", lambda _: site.admin)
    monkeypatch.setattr(Session, "settings", lambda _: SimpleNamespace(stack="hpc"))
    monkeypatch.chdir(tmp_path)
    site.offer(priced())


def cost(by, *more):
    result = nodetide("cost", "--by", by, "--json", *more)
    assert result.code == 0, result.err
    return result.json


def paid(by, *more):
    return {row["name"]: row["cost"] for row in cost(by, *more)["rows"]}


class Past:
    """Writes the archive of machines that have ended. Times are in hours, from a midnight ten days ago."""

    def __init__(self, site):
        self.site, self.start = site, (site.now // DAY - 10) * DAY

    def window(self, since=0, until=100):
        return "--since", int(self.at(since)), "--until", int(self.at(until))

    def at(self, hours):
        return self.start + hours * HOUR

    def machine(self, id, since, until, price=ONE, **fields):
        first, last = ((self.at(hours) - support.T0) / HOUR for hours in (since, until))
        charges = Charge(self.at(since), Billed.RUNNING, price), Charge(self.at(until), Billed.NOT, price)
        story = f"{first} booting, {first} ready, {first} claimed, {last} terminating, {last} terminated"
        node = support.node(story, id=f"sim/{id}", version=1, bill=Bill(charges=charges), **fields)
        self.site.archive.put(history.object_key([node], 0, id), history.pack([node]))

    def run(self, job, user, account, machine, since, until, share=1.0, submitted=-1):
        times = self.at(since), until and self.at(until)
        run = JobRun(Owner.SLURM, job, user, account, f"sim/{machine}", *times, share)
        run = changed(run, submitted=0 if submitted is None else self.at(submitted))
        if until:
            job_runs.put_in_archive(self.site.archive, [run])
        else:
            job_runs.stage(self.site.store, [run], self.site.now)


@pytest.fixture
def past(site):
    return Past(site)


@pytest.fixture
def shared(past):
    """The manual's example, a machine that ran nothing, and one that no account asked for."""
    past.machine("a", 0, 5)
    past.run("101", "ann", "physics", "a", 0.5, 4.5, 0.5)
    past.run("102", "bob", "biology", "a", 1, 3, 0.25)
    past.machine("b", 0, 2, account="physics", template="big")
    past.machine("c", 0, 0.5)
    return past.window()


def test_each_view_adds_up_to_the_report(shared):
    assert paid("job", *shared) == {"101": 4, "(no job)": 2, "102": 1, "(site)": 0.5}
    assert paid("user", *shared) == {"ann": 4, "(no job)": 2, "bob": 1, "(site)": 0.5}
    assert paid("account", *shared) == {"physics": 6, "biology": 1, "(site)": 0.5}
    assert paid("template", *shared) == {"small": 5.5, "big": 2}
    found, report = cost("account", *shared), nodetide("report", "--json", *shared).json
    assert (
        (found["total"], found["hours"]) == (report["total"]["cost"], report["total"]["hours"]) == (7.5, 7.5)
    )
    assert [(row["name"], row["cost"], row["hours"]) for row in found["rows"]] == [
        (row["account"], row["cost"], row["hours"]) for row in report["accounts"]
    ]
    assert [row["overhead_cost"] for row in found["rows"]] == [4, 0.5, 0.5]
    assert {row["account"] for row in report["rows"]} == {"default", "physics"}  # By who asked, as before.


def test_a_filter_leaves_each_rows_cost_as_it_is(shared):
    assert paid("job", "--user", "bob", *shared) == {"102": 1}
    assert paid("template", "--account", "Physics", *shared) == {"small": 4, "big": 2}
    assert paid("account", "--template", "big", *shared) == {"physics": 2}


def test_the_reports_what_if_is_divided_in_the_same_way(shared, tmp_path):
    (tmp_path / "p.csv").write_text("template,price\nsmall,10\n")
    accounts = nodetide("report", "--json", "--prices", "p.csv", *shared).json["accounts"]
    assert {row["account"]: row["cost"] for row in accounts} == {"physics": 42, "biology": 10, "(site)": 5}


def test_a_requeued_job_is_one_row_and_a_reused_id_is_two(past):
    for name in "ab":
        past.machine(name, 0, 6)
        past.run("7", "ann", "physics", name, 0, 1)
    past.run("7", "ann", "physics", "a", 1, 2, submitted=None)
    past.run("7", "ann", "physics", "a", 2, 5, submitted=1.9)
    past.run("7", "ann", "physics", "a", 5, 6, submitted=None)
    rows = cost("job", *past.window())["rows"]
    assert [(row["name"], row["cost"], row["overhead_hours"]) for row in rows] == [("7", 8, 5), ("7", 4, 0)]


def test_a_run_that_is_stored_twice_counts_once(past):
    past.machine("a", 0, 4)
    past.run("1", "ann", "physics", "a", 0, None)
    past.run("1", "ann", "physics", "a", 0, 1)
    past.run("2", "bob", "biology", "a", 1, 4)
    assert paid("job", *past.window()) == {"1": 1, "2": 3}


def test_it_says_when_the_agent_could_not_read_every_job(site, past):
    progress = JournalProgress(seen_at=site.now, through=past.at(50), problem="sacct failed")
    site.store.write([JobBatch(id=batch_id(Owner.SLURM, 1), stored_at=site.now, progress=progress)])
    assert "Slurm's jobs may be missing" in (said := nodetide("cost").err) and "sacct failed" in said
    assert not nodetide("cost", *past.window(0, 40)).err


def test_an_idle_window_goes_to_the_last_job_however_long_ago_that_ran(past):
    past.machine("a", 0, 100, account="art")
    past.run("1", "ann", "physics", "a", 0, 1)
    past.run("2", "bob", "biology", "a", 2, 3)
    past.run("3", "cy", "chemistry", "a", 92, 93)
    assert paid("account", *past.window(90, 92)) == {"biology": 2}


def test_fractions_of_a_cent_add_up_exactly_in_the_table_the_json_and_the_csv(past, tmp_path):
    past.machine("a", 0, 1, Price(100_001))
    runs = (JobRun(Owner.SLURM, str(n), "u", "a", "sim/a", past.at(0), past.at(1), 0.01) for n in range(70))
    job_runs.put_in_archive(past.site.archive, runs)
    found = cost("job", "-o", "c.csv", *past.window())
    assert sum(Decimal(str(row["cost"])) for row in found["rows"]) == Decimal("0.100001")
    written = csv.DictReader(io.StringIO((tmp_path / "c.csv").read_text("utf-8-sig")))
    assert sum(Decimal(row["cost"]) for row in written) == Decimal(str(found["total"]))
    for top, count in ((100, 70), (5, 6)):
        *lines, total = nodetide("cost", "--by", "job", "--top", top, *past.window()).out.splitlines()[2:]
        amounts = [Decimal(line.replace(" others", "").split()[2]) for line in (*lines, total)]
        assert (len(lines), sum(amounts[:-1]), amounts[-1]) == (count, Decimal("0.10"), Decimal("0.10"))
    assert lines[-1].startswith("(65 others)")


def test_a_large_total_has_its_cents_in_the_report_too(past, tmp_path):
    past.machine("a", 0, 1, Price(12_345_670_000))
    assert "12,345.67" in nodetide("cost", *past.window()).out
    assert "$12,345.67" in nodetide("report", "-o", "r.html", *past.window()).out
    assert "$12,345.67" in (tmp_path / "r.html").read_text()


def test_hours_with_no_price_are_never_shown_as_free(past):
    for name, price in (("a", None), ("b", ONE), ("c", None), ("d", Price(0))):
        past.machine(name, 0, 2, price, account={"b": "some", "c": "some", "d": "free"}.get(name, "none"))
    rows = cost("account", *past.window())["rows"]
    assert {row["name"]: (row["cost"], row["unpriced_hours"]) for row in rows} == {
        "some": (2, 2),
        "none": (None, 2),
        "free": (0, 0),
    }
    shown = nodetide("cost", *past.window())
    assert "2.00+" in shown.out and "no price" in shown.out and "leave out 4.0 h" in shown.err


def test_a_users_text_stays_text(past):
    past.machine("a", 0, 1)
    past.run("1", "\x1b[2J\u202e", "=1+1", "a", 0, 1)
    for form in ([], ["--csv"], ["--json"]):
        out = nodetide("cost", "--by", "job", *form, *past.window()).out
        assert "=1+1" in out and not {"\x1b", "\u202e"} & set(out)
    assert ",'=1+1," in nodetide("cost", "--by", "job", "--csv", *past.window()).out


def test_with_no_agent_each_request_that_had_a_warm_machine_pays_and_its_sender_is_the_user(site):
    site.offer(priced(warm_pool=WarmPool(max_count=1), history_retention=60))
    requests = []
    for user, hours in (("ann", 0.1), ("bob", 0.3)):
        site.admin.user = f"{user}@login"
        status = site.get("t", 1, account="risk")
        requests.append(status.id)
        site.run(hours * HOUR)
        site.give_back(site.alive())
        site.run(120)
    assert len(site.launched()) == 1
    rows = cost("job")["rows"]
    assert [(row["name"], row["user"], row["account"]) for row in rows] == [
        (requests[1], "bob", "risk"),
        (requests[0], "ann", "risk"),
    ]
    assert [row["cost"] - row["overhead_cost"] for row in rows] == pytest.approx([0.3, 0.1], abs=0.01)
    assert cost("user")["total"] == nodetide("report", "--json").json["total"]["cost"]


def test_a_push_does_not_change_the_tags_of_earlier_machines_whose_launch_is_before_the_window(site):
    def offer(**tags):
        site.offer(changed(priced(), spec=priced().spec | {"tags": tags}))

    site.admin.user = "ann@login"
    for count, tags in ((1, {"Project": "old"}), (2, {"Project": "new"}), (3, {})):
        offer(**tags)
        site.get("t", count, account=f"a{count}")
    offer(Project="newest")
    site.run(10 * 60)
    recent = ("--since", "6m")
    assert paid("tag:project", *recent) == {"old": 0.1, "new": 0.2, "(no tag)": 0.3}
    assert paid("tag:RC_ACCOUNT", *recent) == {"a1": 0.1, "a2": 0.2, "a3": 0.3}
    assert paid("tag:nodetide:template", *recent) == {"t": 0.6}
    assert paid("user", *recent) == {"ann": 0.6}
    assert 'did you mean "Project"?' in nodetide("cost", "--by", "tag:Projekt").err


def test_a_machine_whose_tags_were_never_stored_is_not_taken_to_have_had_none(past):
    past.machine("a", 0, 1, attempt="req/000001")
    assert paid("tag:Project", *past.window()) == {"(not recorded)": 1}


def test_days_follow_the_stacks_time_zone_unless_another_is_given(site, past, tmp_path):
    site.offer(priced(), finance=finance(time_zone="Asia/Tokyo"))
    past.machine("a", 0, 20)
    day = history.partition(past.start)[-11:-1]
    for command, total in (("cost", lambda it: it["total"]), ("report", lambda it: it["total"]["cost"])):
        for zone, hours in (("", 15), (" UTC", 20)):
            found = nodetide(command, "--json", "--since", day + zone, "--until", day + zone).json
            assert total(found) == hours
    said = nodetide("report", "--since", day, "--until", day, "-o", "r.html").out
    assert f"{day} 00:00 to {day} 23:59 Asia/Tokyo" in said
    assert f"{day} 00:00 to {day} 23:59 Asia/Tokyo" in (tmp_path / "r.html").read_text()


def test_the_report_shows_budgets_and_a_forecast(site, tmp_path):
    site.offer(
        priced(),
        priced("other"),
        finance=finance(budget(500, "<grant>"), budget(0, "none", template="other")),
    )
    site.get("t", 2)
    site.run(10 * 60)
    found = nodetide("report", "--json", "--since", "6m", "-o", "r.html").json
    assert found["budgets"] == nodetide("budgets", "--json").json
    assert found["forecast"] == {"days": 30, "cost": 2 * 720}
    page = (tmp_path / "r.html").read_text()
    assert all(text in page for text in ("&lt;grant&gt;", "$500.00", "$1,440.00", ">spent<"))
    assert [one["name"] for one in nodetide("report", "--json", "--template", "t").json["budgets"]] == [
        "<grant>"
    ]


def test_bad_input_names_the_cause_and_writes_nothing(tmp_path):
    for arguments, said in {
        "--by acount": 'did you mean "account"?',
        "--by tag": "tag:KEY",
        "--by job:7": "tag:KEY",
        "--by tag:nodetide:token": "use RC_ACCOUNT",
        "-o c.html": "ends in .csv",
        "-o c.csv --template tt": "the templates are t",
        "-o c.csv --since soon": "expected a date",
        "--user=": "--user is empty",
        "--csv --json": "give one",
    }.items():
        result = nodetide("cost", *arguments.split())
        assert result.code == 2 and said in result.err, arguments
    assert not list(tmp_path.iterdir())
    assert (cost("job")["total"], cost("job")["rows"]) == (0, [])
    assert nodetide("cost").out.endswith("nothing ran\n")
