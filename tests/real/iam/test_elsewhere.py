"""In another region, and under the role of another account, each function may do what it may at home."""

import json
import re

import pytest
import yaml

from nodetide.local import blueprint
from nodetide.local.sandbox import REGION
from tests.real.iam.account import ADMINISTRATOR, HOST, MOVER, THEIR_ROLE
from tests.real.iam.judge import Check

FUNCTIONS = ("create_request", "reconcile_status", "terminate_nodes", "archive_history")
THERE, UNLISTED = "us-west-2", "ap-south-1"
NEEDS_A_REGION = ("ec2:", "ssm:")


@pytest.fixture(scope="module")
def tried(account, calls):
    """All that anybody asked for a provider, and the same of another stack's machines."""
    asked = {check for call in calls if call.port and call.port[0] == "cloud" for check in call.checks}
    asked = {plain(check) for check in asked if not check.action.startswith(("sts:", "secretsmanager:"))}
    return asked | {replaced(check, account.name, "another") for check in asked}


def plain(check):
    """Without what tells one machine from the next, which would take the judge minutes."""
    context = tuple(
        pair for pair in check.context if "Tag/" not in pair[0] or pair[0].endswith("nodetide:stack")
    )
    context = tuple((key, value[:2] if key == "aws:TagKeys" else value) for key, value in context)
    return Check(check.action, re.sub(r"/(i|lt)-[0-9a-f]+$", r"/\1-0", check.resource), context)


def replaced(check, old, new):
    context = tuple((key, v.replace(old, new) if isinstance(v, str) else v) for key, v in check.context)
    return check._replace(resource=check.resource.replace(old, new), context=context)


def moved(check, region, *more):
    check = replaced(check, REGION, region)
    return check._replace(context=(*check.context, ("aws:RequestedRegion", region), *more))


@pytest.fixture(scope="module")
def role(account):
    """The properties of the role in provider-role.yaml. The judge has its policy as "role"."""
    document = yaml.load(
        (blueprint.project_root() / "infra/aws/provider-role.yaml").read_bytes(), blueprint._Loader
    )
    given = {"StackName": account.name, "Regions": THERE, "FunctionRoleArns": ",".join(FUNCTIONS)}
    given |= {"AzureUserArn": "azure", "AdministratorArn": "person"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blueprint, "document", lambda: document)
        found = blueprint.Blueprint("any", REGION, account.cloud.account, account.parameters | given)
        [role] = found.resources("AWS::IAM::Role").values()
    account.judge.define("role", role["Policies"][0]["PolicyDocument"]["Statement"])
    return role


def session(name):
    return "aws:userid", f"AROAEXAMPLE:nodetide-{name}"


def test_a_listed_region_has_the_rights_of_the_stacks_own_and_no_other_has(account, tried):
    policies = account.define("regions ", account.parameters | {"ProviderRegions": f"eu-north-1,{THERE}"})
    for holder, statements in policies.items():
        assert len(json.dumps(statements, separators=(",", ":"))) < 10240 - 1000
        for check in tried:
            at_home = bool(account.judge.allowing(holder, check))
            assert bool(account.judge.allowing(f"regions {holder}", moved(check, THERE))) == at_home, (
                holder,
                check,
            )
            if check.action.startswith("ec2:") and check.resource != "*":
                assert not account.judge.allowing(f"regions {holder}", moved(check, UNLISTED)), (
                    holder,
                    check,
                )


@pytest.mark.parametrize(
    ("name", "holders"), [*((name, [name]) for name in FUNCTIONS), ("stack", FUNCTIONS), ("stranger", [])]
)
def test_each_session_of_the_role_has_its_functions_rights(account, role, tried, name, holders):
    for check in tried:
        at_home = any(account.judge.allowing(holder, check) for holder in holders)
        assert bool(account.judge.allowing("role", moved(check, THERE, session(name)))) == at_home, check
        if check.action.startswith(NEEDS_A_REGION):
            assert not account.judge.allowing("role", moved(check, UNLISTED, session(name))), check


def test_an_administrators_session_may_look_and_adopt_and_nothing_else(account, role, tried, calls):
    needed = {
        plain(c) for call in calls if call.holder in (ADMINISTRATOR, MOVER) for c in call.checks
    } & tried
    allowed = {c for c in tried if account.judge.allowing("role", moved(c, THERE, session("administrator")))}
    assert needed and needed <= allowed
    assert all(c.action.startswith("ec2:Describe") or c.action.endswith("Tags") for c in allowed)


def test_the_role_trusts_each_caller_under_its_own_name_only(role):
    trusted = {
        one["Principal"]["AWS"]: one["Condition"]["StringEquals"]["sts:RoleSessionName"]
        for one in role["AssumeRolePolicyDocument"]["Statement"]
    }
    names = {name: name for name in FUNCTIONS} | {"azure": "stack", "person": "administrator"}
    assert trusted == {caller: f"nodetide-{name}" for caller, name in names.items()}
    output = blueprint.document()["Outputs"]["FunctionRoleArns"]["Value"]["Fn::Sub"]
    assert output == ",".join(f"${{{name.title().replace('_', '')}Role.Arn}}" for name in FUNCTIONS)


def test_only_a_listed_role_can_be_assumed_and_not_by_the_host_or_the_endpoint(account):
    for arn, holders in (
        (THEIR_ROLE, account.policies.keys() - {HOST, "call_in"}),
        (f"{THEIR_ROLE}2", set()),
    ):
        assert {
            one for one in account.policies if account.judge.allowing(one, Check("sts:AssumeRole", arn))
        } == holders
