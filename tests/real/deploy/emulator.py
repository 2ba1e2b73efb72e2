"""Starts MiniStack, in its own environment, changed where the tests would be slower or prove less."""

import asyncio
import json
import sys
import tempfile
import venv

from ministack import app
from ministack.services import cloudformation, ec2, eventbridge, lambda_svc
from ministack.services.cloudformation import _stacks, stacks


def hurry_timers():
    """A minute's schedule fires every 5 seconds, and an hour's every 20, but never while a function runs."""
    period, tick = eventbridge._parse_rate_seconds, eventbridge._tick_scheduled_rules
    eventbridge._tick_scheduled_rules = lambda: lambda_svc._inflight_total or tick()
    eventbridge._parse_rate_seconds = lambda schedule: (real := period(schedule)) and min(real / 12, 20)
    eventbridge._SCHEDULER_TICK_INTERVAL = 1


def answer_once_a_deletion_is_over():
    """`sam delete` sleeps for 30 seconds whenever it sees one in progress."""
    handle = cloudformation.handle_request

    async def handling(*call):
        while any(stack["StackStatus"] == "DELETE_IN_PROGRESS" for stack in _stacks.values()):
            await asyncio.sleep(0.1)
        return await handle(*call)

    cloudformation.handle_request = handling


def give_functions_a_bare_python():
    """Otherwise an artifact that lacks a package would find MiniStack's."""
    home = tempfile.mkdtemp()
    venv.create(home, symlinks=True)
    sys.executable = f"{home}/bin/python"


def honour_dry_runs():
    """Otherwise `doctor` would launch a machine."""

    def honouring(act):
        refusal = ("DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412)
        return lambda call: ec2._error(*refusal) if ec2._p(call, "DryRun") == "true" else act(call)

    ec2._ACTION_MAP.update({action: honouring(act) for action, act in ec2._ACTION_MAP.items()})


def show_user_data():
    """It holds the secret with which a test calls in."""
    describe = ec2._ACTION_MAP["DescribeInstanceAttribute"]

    def showing(call):
        if ec2._p(call, "Attribute") != "userData":
            return describe(call)
        stored = ec2._instances[ec2._p(call, "InstanceId")]["UserData"]
        shown = f"<userData><value>{stored}</value></userData>"
        return ec2._xml(200, "DescribeInstanceAttributeResponse", shown)

    ec2._ACTION_MAP["DescribeInstanceAttribute"] = showing


def have_prices():
    """Otherwise `doctor` would warn that none can be fetched. Everything costs the same."""
    detect = app.detect_service

    def detecting(method, path, headers, query):
        is_ours = headers.get("x-amz-target") == "AWSPriceListService.GetProducts"
        return "pricing" if is_ours else detect(method, path, headers, query)

    def listed(attributes, unit):
        terms = {"t": {"priceDimensions": {"d": {"unit": unit, "pricePerUnit": {"USD": "0.1"}}}}}
        return json.dumps({"product": {"attributes": attributes}, "terms": {"OnDemand": terms}})

    async def products(method, path, headers, body, query):
        wanted = {one["Field"]: one["Value"].split(",") for one in json.loads(body)["Filters"]}
        found = [listed({"instanceType": name}, "Hrs") for name in wanted.get("instanceType", ())]
        found += [
            listed({"usagetype": f"EBS:VolumeUsage.{kind}"}, "GB-Mo")
            for kind in wanted.get("volumeApiName", ())
        ]
        return 200, {"Content-Type": "application/x-amz-json-1.1"}, json.dumps({"PriceList": found}).encode()

    def history(call):
        items = "".join(
            f"<item><instanceType>{name}</instanceType><productDescription>Linux/UNIX</productDescription>"
            "<spotPrice>0.1</spotPrice><availabilityZone>any</availabilityZone>"
            "<timestamp>2026-01-01T00:00:00Z</timestamp></item>"
            for name in ec2._parse_member_list(call, "InstanceType")
        )
        shown = f"<spotPriceHistorySet>{items}</spotPriceHistorySet>"
        return ec2._xml(200, "DescribeSpotPriceHistoryResponse", shown)

    app.detect_service, app.SERVICE_HANDLERS["pricing"] = detecting, products
    ec2._ACTION_MAP["DescribeSpotPriceHistory"] = history


def be_a_new_account():
    """Its concurrency is 10, and Lambda keeps 100 unreserved."""
    provision = stacks._provision_resource

    def checked(kind, logical_id, properties, stack):
        if properties.get("ReservedConcurrentExecutions"):
            raise ValueError("it decreases the account's UnreservedConcurrentExecution below its minimum")
        return provision(kind, logical_id, properties, stack)

    stacks._provision_resource = checked


def go_in_cloudformations_order():
    """That creates each resource as soon as it can, and deletes nothing that a failed one depends on."""
    sort = stacks._topological_sort

    def kept(logical_id, definitions):
        held = next(s["_resources"] for s in _stacks.values() if s["StackStatus"] == "DELETE_IN_PROGRESS")
        if held.get(logical_id, {}).get("ResourceStatus") != "DELETE_FAILED":
            return set()
        return stacks._with_dependencies([logical_id], definitions, set(held))

    class Order(list):
        def __reversed__(self):  # Only a deletion goes through it backwards.
            spared = set()
            for logical_id in self[::-1]:
                if logical_id not in spared:
                    yield logical_id
                    spared |= kept(logical_id, self.definitions)

    def ordered(definitions, conditions):
        depth = {}
        for name in sort(definitions, conditions):
            needs = stacks._extract_deps(definitions[name], set(depth))
            depth[name] = 1 + max((depth.get(need, 0) for need in needs), default=0)
        order = Order(sorted(depth, key=depth.get))
        order.definitions = definitions
        return order

    stacks._topological_sort = ordered


if __name__ == "__main__":
    hurry_timers()
    answer_once_a_deletion_is_over()
    give_functions_a_bare_python()
    honour_dry_runs()
    show_user_data()
    have_prices()
    be_a_new_account()
    go_in_cloudformations_order()
    app.main()
