"""Prices as an administrator meets them, on the embedded cloud."""

import json
from types import SimpleNamespace

import pytest

from nodetide.cli import doctor
from nodetide.model.node import Node
from nodetide.model.price_sheet import PriceSheet
from tests.support.stack import stack as stack
from tests.unit.cli.support import nodetide

TEMPLATE = {
    "templateId": "t",
    "maxNumber": 9,
    "imageId": "ami-0abc",
    "vmType": "c5.large",
    "subnetId": "subnet-a",
}
BUDGETS = [{"name": "site", "limit": 0.2, "period": "month"}]


@pytest.fixture
def run(stack, monkeypatch, tmp_path):
    for name, value in stack.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(doctor, "time", SimpleNamespace(sleep=lambda _: stack.deliver()))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.json").write_text(json.dumps({"budgets": BUDGETS, "templates": [TEMPLATE]}))
    return lambda line: nodetide(*line.split(), "--json").json


def test_a_request_straight_after_a_push_has_its_price_and_calls_no_price_service(stack, run):
    assert run("templates push t.json --dry-run")["warnings"] == []
    assert not stack.backend.store.list(PriceSheet)
    run("templates push t.json")
    [listed] = run("templates list")
    assert listed["price"] == {
        "running": 0.086096,
        "stopped": 0.001096,
        "currency": "USD",
        "source": "fetched",
    }
    stack.calls.clear()
    run("request t 5")
    stack.deliver()
    assert [node.bill.rate for node in stack.backend.store.list(Node)] == [86_096] * 2
    assert "GetProducts" not in {call.action for call in stack.calls["create_request"]}


@pytest.mark.slow
def test_a_push_warns_of_an_unknown_price_and_doctor_fails_until_it_can_be_fetched(stack, run):
    def findings():
        return [one for one in run("doctor")["checks"] if one["check"] == "price of t"]

    stack.cloud.inject("GetProducts", status=400, code="AccessDeniedException", times=None)
    [warning] = run("templates push t.json")["warnings"]
    assert 'budget "site" lets it launch nothing' in warning and "pricing:GetProducts" in warning
    assert [one["state"] for one in findings()] == ["failed"]
    stack.tick("reconcile_status")
    stack.deliver()
    stack.cloud.clear_faults()
    assert not findings() and run("templates list")[0]["available"] == 2


@pytest.mark.slow
def test_a_garbled_sheet_is_fetched_again(stack, run):
    run("templates push t.json")
    stack.tick("reconcile_status")
    dynamodb, table = stack.cloud.client("dynamodb"), f"{stack.settings.stack}-state"
    [item] = [one for one in dynamodb.scan(TableName=table)["Items"] if one["sk"]["S"] == "prices#t"]
    dynamodb.put_item(TableName=table, Item=item | {"body": {"S": "{"}})
    assert run("templates list")[0]["available"] == 0
    stack.tick("reconcile_status")
    stack.deliver()
    assert run("templates list")[0]["available"] == 2
