"""From a fault, through the real handler and its log, to the alarm that template.yaml makes of it."""

import pytest

from nodetide.model.budget import WhenSpent
from nodetide.model.errors import Unavailable
from nodetide.model.health import Health
from nodetide.model.machine import MachineState
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.template import MINUTE
from nodetide.operations.pausing import pause
from nodetide.workflows import catalog
from tests.benchmarks.bill.schedulers import HostFactory, HtCondor
from tests.benchmarks.bill.site import TEMPLATE, USER_DATA, Site
from tests.benchmarks.bill.usage import grow
from tests.scenarios.money.support import budget, finance
from tests.scenarios.stack.test_alarms import rung_by

FOLLOWING = {"lost_table": {"paused-terminations"}}  # Its pause has lasted for over an hour by then.


def stuck_terminations(site, scheduler):
    site.cloud.machines[next(iter(scheduler.working))].protected = True
    scheduler.shrink(1)


def latched_brakes(site, scheduler):
    for machine in site.cloud.machines.values():
        site.cloud.harm(machine, MachineState.FAILED)


def open_breakers(site, scheduler):
    site.cloud.bad_images.add(USER_DATA)
    site.kernel.run(MINUTE)
    scheduler.grow(3)


def blocked_claims(site, scheduler):
    """No barrier comes back."""
    send = (events := site.queues["events"]).send
    events.send = lambda bodies, delay=0.0: send([body for body in bodies if '"marker"' not in body], delay)
    site.client(owner=scheduler.owner).request(TEMPLATE, 1)


def strays(site, scheduler):
    scheduler.working.popitem()


def silent_agents(site, scheduler):
    scheduler.poll = lambda: None


def held_machines(site, scheduler):
    """HostFactory does not return the hosts that it is asked for."""
    client = site.client()
    _, templates = catalog.load(client.store)
    policy = changed(templates.policy, max_lifetime=MINUTE, retire_grace=MINUTE, claim_timeout=2 * MINUTE)
    retiring = changed(templates.templates[TEMPLATE], policy=policy)
    client.push_templates(changed(templates, templates={TEMPLATE: retiring}))


def impaired_machines(site, scheduler):
    site.cloud.machines[next(iter(scheduler.working))].fault = "it fails a status check"


def unattended_machines(site, scheduler):
    scheduler.poll = lambda: None


def budget_alerts(site, scheduler):
    client = site.client()
    _, templates = catalog.load(client.store)
    money = finance(budget(0, when_spent=WhenSpent.WARN))
    client.push_templates(changed(templates, cluster=changed(templates.cluster, finance=money)))


def unreadable_records(site, scheduler):
    site.store.garble(Node, site.store.list(Node)[0].id)


def lost_table(site, scheduler):
    client = site.client()
    _, templates = catalog.load(client.store)
    site.store.clear()
    client.push_templates(templates)


def paused_terminations(site, scheduler):
    pause(site.client(), terminations=True)


def failures(site, scheduler):
    def refuse():
        raise Unavailable("the cloud refuses to list")

    site.cloud.list = refuse


@pytest.mark.parametrize("finding", Health.__struct_fields__)
def test_a_fault_rings_its_own_alarm(finding):
    site = Site()
    scheduler = (HtCondor if finding == "silent_agents" else HostFactory)(site)
    site.run(2 * MINUTE, scheduler)
    grow(site, scheduler, 6, 1)
    site.run(10 * MINUTE, scheduler)
    assert rung_by(site.metrics, site.blueprint) == set()
    globals()[finding](site, scheduler)
    site.run((8 if finding == "budget_alerts" else 80) * MINUTE, scheduler)  # That one clears by itself.
    assert rung_by(site.metrics, site.blueprint) == {finding.replace("_", "-")} | FOLLOWING.get(
        finding, set()
    )
