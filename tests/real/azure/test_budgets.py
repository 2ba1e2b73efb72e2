"""Prices, a budget, its ledger and `cost` in the function app, from the first launch to the archive."""

import json
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from nodetide import EndReason
from nodetide.model.budget import LedgerPart, Spend
from nodetide.model.money import MILLION
from nodetide.model.node import Node
from tests.real.azure.site import AzureVms
from tests.real.azure.test_app import stack as stack
from tests.real.azure.test_upkeep import fire
from tests.real.azure.test_upkeep import named as named
from tests.unit.cli.support import nodetide

BUDGET = {"name": "grant", "account": "physics", "limit": 0.25, "period": "total", "whenSpent": "terminate"}


def test_a_budget_is_spent_ends_its_machines_and_outlasts_their_records(stack, tmp_path, monkeypatch):
    ahead = 0.0

    def now():
        return time.time() + ahead

    def step(hours=0.0):
        nonlocal ahead
        ahead += hours * 3600
        fire(stack, "reconcile_status_timer")
        stack.deliver()

    def request(count):
        id = client.request(cloud.template, count, account="physics")
        stack.deliver()
        return id

    def spent():
        [status] = client.budgets()
        return status.state, status.standing.spent / MILLION

    client = stack.client
    stack.deployment.adapt = lambda ctx: replace(ctx, now=now, deadline=ctx.deadline + ahead)
    monkeypatch.setattr(client, "now", now)
    monkeypatch.setattr(client, "sleep", lambda _: stack.deliver())
    monkeypatch.setattr("nodetide.cli.options.Session.client", lambda *_: client)
    with ExitStack() as cleanup:
        cloud = AzureVms(tmp_path, {"historyRetention": "2h", "settleTime": "1s"}, cleanup)
        cloud.server.cloud.boot_seconds = None
        dates = {"from": "2020-01-01", "until": "2999-01-01"}
        cloud.file.write_text(json.dumps(json.loads(cloud.file.read_text()) | {"budgets": [BUDGET | dates]}))
        client.push_templates(cloud.file)
        step()
        [listed] = nodetide("templates", "list", "--json").json
        assert listed["price"]["source"] == "fetched"

        request(5)
        assert cloud.ever_launched() == 2
        cloud.server.boot()
        step()
        step(hours=2)
        assert 'budget "grant"' in client.status(request(1)).message
        cloud.server.boot()  # The deletions finish.
        assert (cloud.ever_launched(), cloud.billed()) == (2, [])
        step()
        step(hours=1 / 60)
        assert [node.reason for node in client.nodes(ended=True)] == [EndReason.BUDGET_SPENT] * 2
        state, before = spent()
        assert (state, before) == ("spent", pytest.approx(2 * 2 * listed["price"]["running"], rel=0.02))

        step(hours=3)
        fire(stack, "archive_history")
        step()
        assert not client.store.list(Node) and client.store.list(LedgerPart)
        assert spent() == ("spent", before)
        client.store.write(delete=[*client.store.list(LedgerPart), *client.store.list(Spend)])
        step()
    [shown] = nodetide("budgets", "--json").json
    assert (shown["state"], shown["spent"]) == ("spent", pytest.approx(before, abs=1e-5))
    cost = nodetide("cost", "--by", "account", "--json").json
    assert [(row["name"], row["cost"]) for row in cost["rows"]] == [
        ("physics", pytest.approx(before, abs=1e-5))
    ]
    assert not stack.log(level="ERROR")
