"""Nodes whose times are whole hours after T0, and reports of them."""

from nodetide.model.machine import MachineState, Market
from nodetide.model.node import Node, NodeState, Owner, Transition
from nodetide.model.node_parts import BusyInterval, Purpose
from nodetide.model.template import HOUR, Template, TemplateSet
from nodetide.model.usage import Usage
from nodetide.reporting import payers
from nodetide.reporting.figures import Window, total
from nodetide.reporting.lives import Use
from nodetide.reporting.prices import PriceList
from nodetide.reporting.tally import tally
from nodetide.rules.ending.reasons import intent
from nodetide.rules.money import old_bills
from tests.unit.rules.records import altered, booting

T0 = 1_799_971_200.0  # 2027-01-15T00:00Z
NO_PRICES = PriceList()


def at(hours):
    return T0 + hours * HOUR


def node(story, jobs=(), reason=None, detail="", **fields):
    """`story` is such as "0 booting, 1 ready". `jobs` are pairs of hours."""
    steps = [step.split() for step in story.split(",")]
    transitions = tuple(Transition(at(float(hour)), NodeState(state), "") for hour, state in steps)
    usual = {
        "owner": Owner.SLURM,
        "intent": reason and intent(reason, detail),
        "machine_type": "m5.large",
        "machine_state": MachineState.STOPPED if story.endswith("stopped") else MachineState.RUNNING,
        "launched_at": transitions[0].at,
        "busy_intervals": tuple(BusyInterval(int(at(a)), int(at(b)), int((b - a) * HOUR)) for a, b in jobs),
    }
    blank = booting(state=transitions[-1].state, transitions=transitions, usage=Usage(), purpose=Purpose())
    return altered(blank, **usual | fields)


def priced(amount, name="small"):
    return Template(name=name, prices={"": dict.fromkeys(Market, amount)})


def report(*records, since=0, until=100, templates=(), prices=NO_PRICES, runs=()):
    """A node with no charges is one of format 1, and has the price of its template."""
    old = old_bills.frozen(TemplateSet(templates={item.name: item for item in templates}))
    records = [old_bills.opened(r, old) if isinstance(r, Node) and not r.bill.charges else r for r in records]
    live = [item for item in records if isinstance(item, Node) and item.ended_at is None]
    window = Window(at(since), at(until))
    with payers.scratch() as db:
        divide = payers.Payers(db, lambda *_: runs, window).of
        return tally(iter(records), live, window, at(until), "USD", prices, divide)


def hours(rows):
    return {use.value: amount for use in Use if (amount := round(total(rows, [use]).hours, 6))}
