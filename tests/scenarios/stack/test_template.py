"""What template.yaml promises, read from the file itself."""

import re
from typing import get_args

import pytest
import yaml

from nodetide.backends.aws import names
from nodetide.local.blueprint import Blueprint, _Loader, document, project_root
from nodetide.model.errors import BadInput
from nodetide.model.messages import QueueName
from tests.scenarios.stack.policies import EVERYTHING, actions, listed, statements

ACCOUNT = "123456789012"
PLAIN = Blueprint("s", "eu-west-1", ACCOUNT)
FULL = Blueprint("s", "eu-west-1", ACCOUNT, EVERYTHING)
POLICIES = statements(FULL)
OURS = {"StringEquals": {"aws:ResourceTag/nodetide:stack": "s"}}
TAGGED = {"StringEquals": {"aws:RequestTag/nodetide:stack": "s"}}


def granting(action):
    return [(holder, s) for holder, held in POLICIES.items() for s in held if action in listed(s["Action"])]


def test_clients_derive_the_names_that_the_template_gives():
    assert PLAIN.name("Table") == names.table("s")
    assert PLAIN.name("ArchiveBucket") == names.bucket("s", ACCOUNT, "eu-west-1")
    queues = {queue["QueueName"]: queue for queue in PLAIN.resources("AWS::SQS::Queue").values()}
    for name in get_args(QueueName):
        redrive = queues[names.queue("s", name)]["RedrivePolicy"]
        assert redrive["deadLetterTargetArn"].endswith(":" + names.dead_letter_queue("s", name))


def test_a_message_stays_hidden_for_six_timeouts_and_fails_alone():
    queues = {queue["QueueName"]: queue for queue in PLAIN.resources("AWS::SQS::Queue").values()}
    sources = [(function, source) for function in PLAIN.functions() for source in function.queues]
    assert len(sources) == 3
    for function, source in sources:
        assert queues[source.name]["VisibilityTimeout"] >= 6 * function.timeout + source.window
        assert source.partial_failures


def test_the_table_and_the_bucket_outlive_the_stack():
    for name in ("Table", "ArchiveBucket"):
        assert document()["Resources"][name]["DeletionPolicy"].startswith("Retain")
        assert document()["Resources"][name]["UpdateReplacePolicy"] == "Retain"


def test_the_table_cannot_be_deleted_and_can_be_restored():
    [table] = PLAIN.resources("AWS::DynamoDB::Table").values()
    assert table["DeletionProtectionEnabled"] is True
    assert table["PointInTimeRecoverySpecification"] == {"PointInTimeRecoveryEnabled": True}
    assert document()["Resources"]["Table"]["DeletionPolicy"] == "Retain"  # Or a roll-back would fail on it.


def test_what_a_new_stack_imports_is_as_the_template_has_it():
    kept = yaml.load((project_root() / "infra/aws/kept.yaml").read_text(), _Loader)["Resources"]
    resources = document()["Resources"].items()
    assert {name: one["Properties"] for name, one in kept.items()} == {
        name: one["Properties"] for name, one in resources if "DeletionPolicy" in one
    }


def dependencies():
    """What each resource that SAM deploys must wait for."""
    needs = {}
    for name, resource in document()["Resources"].items():
        named = re.findall(r"(?:'Ref': '|'Fn::GetAtt': '|\$\{)(\w+)", str(resource))
        needs[name] = {*named, *listed(resource.get("DependsOn", ()))} - {*document()["Parameters"], "AWS"}
        properties = resource.get("Properties", {})
        if "EventInvokeConfig" in properties:
            needs[f"{name}EventInvokeConfig"] = {name}
        for key, event in properties.get("Events", {}).items():
            own = set(re.findall(r"(?:'Fn::GetAtt': '|\$\{)(\w+)", str(event)))
            needs[name] -= own
            needs[name + key] = {name, *own}
            if event["Type"] == "Schedule":
                needs[f"{name}{key}Permission"] = {name + key}
    return needs


def made_before(name):
    needs = dependencies()
    reached = set(needs[name])
    while more := set().union(*(needs[one] for one in reached)) - reached:
        reached |= more
    return reached


def test_the_deletion_guard_depends_on_everything_that_sam_deploys():
    assert made_before("DeletionGuard") == set(dependencies()) - {"DeletionGuard"}


def test_the_table_is_made_after_every_function_and_before_anything_that_starts_one():
    assert {function.logical_id for function in FULL.functions()} <= made_before("Table")
    timers = [f"{function.logical_id}Timer" for function in FULL.functions() if function.period]
    assert all("Table" in made_before(name) for name in (*timers, "EventsQueuePolicy"))


def test_the_makefile_builds_for_the_templates_runtime():
    makefile = (project_root() / "Makefile").read_text()
    shared = document()["Globals"]["Function"]
    assert f"LAMBDA_PYTHON ?= {shared['Runtime'].removeprefix('python')}\n" in makefile
    assert f"LAMBDA_PLATFORM ?= {shared['Architectures'][0]}-" in makefile


def test_no_action_is_a_wildcard_and_only_looking_reaches_every_resource():
    for statement in (statement for held in POLICIES.values() for statement in held):
        assert not any("*" in action for action in listed(statement["Action"]))
        if "*" in listed(statement["Resource"]):
            looking = ("ec2:Describe", "pricing:GetProducts")  # IAM has no resources for these.
            assert all(action.startswith(looking) for action in listed(statement["Action"]))


@pytest.mark.parametrize("action", ["ec2:RunInstances", "ec2:CreateFleet"])
def test_only_create_request_launches_and_only_with_the_stacks_tag(action):
    grants = granting(action)
    assert {holder for holder, _ in grants} == {"create_request"}
    kinds = [(re.split("[:/]", arn)[5], s.get("Condition")) for _, s in grants for arn in s["Resource"]]
    assert [condition for kind, condition in kinds if kind in ("instance", "*")] == [TAGGED]


@pytest.mark.parametrize(
    ("action", "holder"),
    [
        ("ec2:TerminateInstances", "terminate_nodes"),
        ("ec2:StopInstances", "terminate_nodes"),
        ("ec2:StartInstances", "create_request"),
        ("ec2:DeleteLaunchTemplate", "archive_history"),
    ],
)
def test_what_exists_is_changed_by_one_function_and_only_if_it_has_the_stacks_tag(action, holder):
    grants = [(who, s) for who, s in granting(action) if s["Sid"] != "RunUnderLicensesAndInGroups"]
    assert [(who, statement["Condition"]) for who, statement in grants] == [(holder, OURS)]


def test_nothing_can_put_the_stacks_tag_on_what_exists():
    conditions = {holder: statement["Condition"] for holder, statement in granting("ec2:CreateTags")}
    assert "ec2:CreateAction" in conditions.pop("create_request")["StringEquals"]
    only_host = {"ForAllValues:StringEquals": {"aws:TagKeys": ["nodetide:host"]}}
    assert conditions == {"reconcile_status": OURS | only_host}


def test_only_the_named_instance_roles_can_be_passed():
    [(holder, statement)] = granting("iam:PassRole")
    assert (holder, statement["Resource"]) == ("create_request", EVERYTHING["InstanceRoleArns"].split(","))
    assert "iam:PassRole" not in actions(statements(PLAIN)["create_request"])


def test_the_schedulers_host_only_reads_the_table_and_sends_to_queues():
    reads = {"dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query"}
    assert actions(statements(PLAIN)["SchedulerHostPolicy"]) == {*reads, "sqs:SendMessage", "sqs:GetQueueUrl"}


def test_the_optional_parameters_reach_every_resource_that_they_should():
    roles, key = FULL.resources("AWS::IAM::Role").values(), EVERYTHING["KmsKeyArn"]
    assert [role["PermissionsBoundary"] for role in roles] == [EVERYTHING["PermissionsBoundaryArn"]] * 5
    assert [queue["KmsMasterKeyId"] for queue in FULL.resources("AWS::SQS::Queue").values()] == [key] * 6
    assert {holder for holder, s in granting("kms:Decrypt") if s["Resource"] == key} == set(POLICIES)
    assert all(function.variables["NODETIDE_DNS_ZONE"] == "Z1" for function in FULL.functions())


def readers_of(secret, policies=POLICIES):
    reading = [
        (who, s) for who, held in policies.items() for s in held if "secretsmanager" in str(s["Action"])
    ]
    return {who for who, statement in reading if secret in (None, *listed(statement["Resource"]))}


def test_only_the_four_functions_read_providers_secrets_and_only_those_that_are_named():
    assert readers_of(EVERYTHING["SecretArns"]) == {function.name for function in PLAIN.functions()}
    assert readers_of(None, statements(PLAIN)) == set()


def test_nothing_of_the_call_in_endpoint_exists_unless_it_is_turned_on():
    for kind in {resource["Type"] for resource in document()["Resources"].values()}:
        assert "CallIn" not in str(PLAIN.resources(kind))
    assert not PLAIN.resources("AWS::ApiGateway::RestApi") and not PLAIN.resources("AWS::Lambda::Permission")
    assert not any(function.variables.get("NODETIDE_CALL_IN_KEY") for function in PLAIN.functions())


def test_the_public_can_reach_only_call_in_and_only_by_its_url():
    [method] = FULL.resources("AWS::ApiGateway::Method").values()
    [grant] = FULL.resources("AWS::Lambda::Permission").values()
    function, api = FULL.name("CallInFunction"), FULL.name("CallInApi")
    assert method["Integration"]["Uri"].endswith(f":function:{function}/invocations")
    assert (grant["FunctionName"], grant["Principal"]) == (function, "apigateway.amazonaws.com")
    assert grant["SourceArn"] == f"arn:aws:execute-api:eu-west-1:{ACCOUNT}:{api}/*"
    assert FULL.function("create_request").variables["NODETIDE_CALL_IN_URL"].startswith(f"https://{api}.")


def test_call_in_can_only_read_its_key_and_send_to_the_events_queue():
    on = statements(Blueprint("s", "eu-west-1", ACCOUNT, {"CallIn": "true"}))
    assert [(s["Action"], s["Resource"]) for s in on["call_in"] if s["Sid"] != "Log"] == [
        ("secretsmanager:GetSecretValue", FULL.name("CallInKey")),
        ("sqs:SendMessage", f"arn:aws:sqs:eu-west-1:{ACCOUNT}:s-events"),
    ]
    assert readers_of(FULL.name("CallInKey")) == {"create_request", "call_in"}
    for name in ("create_request", "reconcile_status", "call_in"):
        assert FULL.function(name).variables["NODETIDE_CALL_IN_KEY"] == "secretsmanager:s-CallInKey"


def test_a_new_account_whose_concurrency_is_ten_can_deploy_everything():
    functions = FULL.resources("AWS::Serverless::Function").values()
    assert not any("ReservedConcurrentExecutions" in function for function in functions)


def test_call_in_is_throttled_and_can_be_given_a_concurrency_of_its_own():
    blueprint = Blueprint("s", "eu-west-1", ACCOUNT, {"CallIn": "true", "CallInConcurrency": "7"})
    [limits] = blueprint.resources("AWS::ApiGateway::Stage")["CallInStage"]["MethodSettings"]
    assert (limits["ResourcePath"], limits["HttpMethod"]) == ("/*", "*")
    assert 0 < limits["ThrottlingRateLimit"] <= limits["ThrottlingBurstLimit"] <= 100
    function = blueprint.resources("AWS::Serverless::Function")["CallInFunction"]
    assert function["ReservedConcurrentExecutions"] == "7"


def test_the_makefile_builds_every_function_from_its_folder():
    makefile = (project_root() / "Makefile").read_text()
    for function in FULL.functions():
        assert f"build-{function.logical_id}: FOLDER = {function.name}\n" in makefile


def test_a_function_is_found_by_its_folder_or_its_logical_id():
    assert PLAIN.function("create_request") == PLAIN.function("CreateRequestFunction")
    with pytest.raises(BadInput, match="no function 'launch'; expected create_request, "):
        PLAIN.function("launch")


def test_the_threads_of_a_function_share_one_heap():
    assert all(function.variables["MALLOC_ARENA_MAX"] == "1" for function in FULL.functions())
