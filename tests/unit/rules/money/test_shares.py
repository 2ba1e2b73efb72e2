"""Who pays for a machine."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model.job_run import JobRun
from nodetide.model.money import Bill, Billed, Charge, Price
from nodetide.model.node import NodeState, Owner
from nodetide.rules.lifecycle import warm
from nodetide.rules.money import metering
from nodetide.rules.money.shares import MOST_KEPT, SITE, divide
from tests.unit.rules import records

H = 3600
PRICE = Price(1000, 100)
ON, OFF, GONE = Billed.RUNNING, Billed.STOPPED, Billed.NOT


def machine(*charges, owner=Owner.SLURM, **fields):
    """By default it runs for ten hours. Times are in hours."""
    charges = charges or ((0, ON, PRICE), (10, GONE))
    bill = Bill(charges=tuple(Charge(round(at * H), *rest) for at, *rest in charges))
    return records.claimed(owner=owner, bill=bill, **fields)


def run(job, since, until, share=1.0, account="physics"):
    return JobRun(Owner.SLURM, job, "ann", account, "ec2/i-1", since * H, until and until * H, share)


def paid(node, *runs, since=0, until=100):
    """By job, or else by account: what it pays for itself, and as overhead."""
    return {
        one.run.job if one.run else one.account: (
            round(one.cost - one.overhead_cost),
            round(one.overhead_cost),
        )
        for one in divide(node, runs, since * H, until * H)
    }


def test_a_job_pays_for_its_share_and_the_rest_is_divided_in_proportion():
    assert paid(machine(), run("a", 1, 5, 0.75), run("b", 2, 6, 0.25)) == {
        "a": (3000, 4500),
        "b": (1000, 1500),
    }


def test_shares_are_scaled_down_only_while_they_add_up_to_more_than_the_machine():
    assert paid(machine(), run("a", 0, 10), run("b", 0, 5, 0.25)) == {"a": (9000, 0), "b": (1000, 0)}


def test_a_job_pays_the_price_of_each_moment():
    spot = machine((0, ON, Price(1000)), (1, ON, Price(3000)), (2, GONE))
    assert paid(spot, run("a", 0, 1), run("b", 1, 2)) == {"a": (1000, 0), "b": (3000, 0)}


def test_jobs_of_no_length_or_no_share_pay_only_if_no_other_ran():
    brief, weightless = run("a", 1, 1), run("b", 1, 2, 0.0)
    assert paid(machine(), brief, weightless) == {"a": (0, 5000), "b": (0, 5000)}
    assert paid(machine(), brief, run("c", 2, 3)) == {"a": (0, 0), "c": (1000, 9000)}


def test_a_wrong_clock_cannot_make_a_job_pay_for_more_than_the_machine():
    late = machine((5, ON, PRICE), (6, GONE))
    assert paid(late, run("a", 4, 7)) == {"a": (1000, 0)}
    assert paid(late, run("a", 8, 9)) == {"a": (0, 1000)}
    assert paid(late, run("a", 5.5, 5.2)) == {"a": (0, 1000)}


def test_stopped_time_is_overhead_and_a_run_with_no_end_stops_with_its_boot():
    twice = machine((0, ON, PRICE), (1, OFF, PRICE), (11, ON, PRICE), (12, GONE))
    assert paid(twice, run("a", 0, None), run("b", 11, 12)) == {"a": (1000, 500), "b": (1000, 500)}


def test_of_two_copies_of_a_run_the_one_that_has_ended_counts():
    for copies in ([run("a", 1, None), run("a", 1, 2)], [run("a", 1, 2), run("a", 1, None)]):
        assert paid(machine(), *copies) == {"a": (1000, 9000)}


def test_a_window_with_no_job_goes_to_the_last_account_before_it_and_never_to_a_later_one():
    runs = run("a", 0, 3, account="bio"), run("b", 1, 2), run("c", 6, 7, account="art")
    assert paid(machine(), *runs, since=3, until=6) == {"bio": (0, 3000)}
    assert paid(machine(account="chem"), runs[2], since=3, until=6) == {"chem": (0, 3000)}


@pytest.mark.parametrize(
    ("owner", "account", "payer"),
    [(Owner.SLURM, "default", SITE), (Owner.SLURM, "bio", "bio"), (Owner.HOSTFACTORY, "default", "default")],
)
def test_a_machine_that_ran_nothing_goes_to_its_launch(owner, account, payer):
    assert paid(machine(owner=owner, account=account)) == {payer: (0, 10_000)}


@pytest.mark.parametrize(
    ("launch", "payer"), [({"account": "bio"}, "bio"), ({}, SITE), ({"predates_accounts": True}, "default")]
)
def test_a_restart_for_another_account_does_not_move_earlier_hours(launch, payer):
    node = machine((0, ON, PRICE), (1, OFF, PRICE), **launch)
    for account in ("art", "chem"):
        request = records.request(owner=Owner.SLURM, account=account)
        stopped = records.altered(node, state=NodeState.STOPPED)
        attempt = records.attempt(nodes=(node.id,), account=account)
        node = warm.restarted(stopped, attempt, request, PRICE, records.NOW)
        assert paid(node, until=1) == {payer: (0, 1000)}


def test_hours_with_no_price_are_told_from_free_ones():
    def shares(price):
        node = machine((0, ON, price), (4, GONE))
        found = divide(node, [run("a", 0, 1, 0.75), run("b", 0, 1, 0.25)], 0, 9 * H)
        return [(one.hours, one.unpriced_hours, one.cost) for one in found]

    assert shares(Price(0)) == [(3, 0, 0), (1, 0, 0)]
    assert shares(None) == [(3, 3, 0), (1, 1, 0)]


def test_a_machine_with_too_many_runs_to_hold_is_divided_alike():
    runs = [run(str(n), n / MOST_KEPT, (n + 1) / MOST_KEPT) for n in range(MOST_KEPT + 500)]
    assert [one.cost for one in divide(machine(), runs, 0, 100 * H)] == pytest.approx([4] * len(runs))


MOMENTS = st.integers(0, 12)
PRICES = st.none() | st.builds(Price, st.integers(0, 10**7), st.integers(0, 10**5))
CHARGES = st.lists(st.tuples(MOMENTS, st.sampled_from(Billed), PRICES), min_size=1, max_size=5)
RUNS = st.lists(st.tuples(MOMENTS, MOMENTS, st.sampled_from([0, 0.1, 1 / 3, 0.5, 1])), max_size=6)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(CHARGES, RUNS, MOMENTS, MOMENTS)
def test_nothing_is_lost_or_made_and_each_run_pays_what_an_hourly_count_gives(charges, spans, since, length):
    charges.sort(key=lambda one: one[0])
    node, until = machine(*charges), since + length
    runs = [run(str(n), *span) for n, span in enumerate(spans)]
    hours, unpriced, direct = 0, 0, dict.fromkeys(runs, 0.0)
    for hour in range(since, until):
        _, billed, price = [(0, GONE, None), *(one for one in charges if one[0] <= hour)][-1]
        if billed is ON:
            hours, unpriced = hours + 1, unpriced + (price is None)
            present = [one for one in runs if one.since <= hour * H < one.until]
            for one in present if price else ():
                direct[one] += price.running * one.share / max(1, sum(each.share for each in present))
    found = divide(node, [*reversed(runs), *runs], since * H, until * H)
    assert sum(one.cost for one in found) == pytest.approx(metering.cost(node.bill, since * H, until * H))
    assert sum(one.hours for one in found) == pytest.approx(hours)
    assert sum(one.unpriced_hours for one in found) == pytest.approx(unpriced)
    for one in found:
        assert min(one[2:]) >= 0
        assert one.cost - one.overhead_cost == pytest.approx(direct.get(one.run, 0), abs=1e-3)
