"""Who may make each dangerous call. Every other role and policy must be refused it."""

import pytest

from tests.real.iam.account import ADMINISTRATOR, HOST, ZONE
from tests.real.iam.judge import Check

FUNCTIONS = {"create_request", "reconcile_status", "terminate_nodes", "archive_history"}
NOBODY = set()
STACK = "nodetide:stack"


@pytest.fixture
def who_may(account):
    def holders(service, operation, policies="", **parameters):
        checks = account.checks.of(service, operation, parameters)
        return {holder for holder in account.policies if not account.denied(policies + holder, checks)}

    return holders


def listed(tags):
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tagging(resource, tags):
    return {"TagSpecifications": [{"ResourceType": resource, "Tags": listed(tags)}]}


@pytest.fixture(scope="module")
def owners(account):
    """Our tags, and those of two kinds of stranger."""
    return {"ours": {STACK: account.name}, "another stack's": {STACK: "b"}, "the site's": {"Name": "login"}}


@pytest.fixture(scope="module")
def machines(account, calls, owners):
    """Made after the stack's work, which would adopt ours."""
    run = account.cloud.client("ec2").run_instances
    launch = {"ImageId": "ami-0abc", "InstanceType": "c5.large", "MinCount": 1, "MaxCount": 1}
    return {
        whose: run(**launch, **tagging("instance", tags))["Instances"][0]["InstanceId"]
        for whose, tags in owners.items()
    }


@pytest.mark.parametrize(
    ("operation", "holder"),
    [
        ("TerminateInstances", "terminate_nodes"),
        ("StopInstances", "terminate_nodes"),
        ("StartInstances", "create_request"),
    ],
)
def test_one_function_ends_stops_or_starts_a_machine_and_only_one_of_ours(
    who_may, machines, operation, holder
):
    for whose, id in machines.items():
        allowed = who_may("ec2", operation, InstanceIds=[machines["ours"], id])
        assert allowed == ({holder} if whose == "ours" else NOBODY), whose


def test_one_function_reads_a_console_and_only_one_of_ours(who_may, machines):
    for whose, id in machines.items():
        allowed = who_may("ec2", "GetConsoleOutput", InstanceId=id)
        assert allowed == ({"reconcile_status"} if whose == "ours" else NOBODY), whose


def test_nobody_retags_a_machine_but_to_write_the_host_name_on_ours(account, who_may, machines):
    label = {"nodetide:host": "node1"}
    for whose, id in machines.items():
        allowed = who_may("ec2", "CreateTags", Resources=[id], Tags=listed(label))
        assert allowed == ({"reconcile_status"} if whose == "ours" else NOBODY), whose
        for tags in ({STACK: account.name}, label | {STACK: account.name}, label | {"team": "b"}):
            for operation in ("CreateTags", "DeleteTags"):
                assert who_may("ec2", operation, Resources=[id], Tags=listed(tags)) == NOBODY, (whose, tags)


@pytest.mark.parametrize(
    ("operation", "resource"),
    [("RunInstances", "instance"), ("CreateFleet", "instance"), ("CreateLaunchTemplate", "launch-template")],
)
def test_only_create_request_launches_and_only_with_our_tag(who_may, owners, operation, resource):
    assert who_may("ec2", operation) == NOBODY
    for whose, tags in owners.items():
        allowed = who_may("ec2", operation, **tagging(resource, tags))
        assert allowed == ({"create_request"} if whose == "ours" else NOBODY), whose


def test_only_our_launch_templates_are_deleted(account, calls, who_may, owners):
    make = account.cloud.client("ec2").create_launch_template
    for number, (whose, tags) in enumerate(owners.items()):
        made = make(
            LaunchTemplateName=f"lt{number}",
            LaunchTemplateData={"ImageId": "ami-0abc"},
            **tagging("launch-template", tags),
        )
        allowed = who_may(
            "ec2", "DeleteLaunchTemplate", LaunchTemplateId=made["LaunchTemplate"]["LaunchTemplateId"]
        )
        assert allowed == ({"archive_history"} if whose == "ours" else NOBODY), whose


def test_only_the_named_roles_are_passed_and_only_to_ec2(account, who_may, owners):
    def launch(role):
        return who_may(
            "ec2", "RunInstances", IamInstanceProfile={"Name": role}, **tagging("instance", owners["ours"])
        )

    assert (launch("compute"), launch("administrator")) == ({"create_request"}, NOBODY)
    role = account.parameters["InstanceRoleArns"]
    to_lambda, to_ec2 = (
        Check("iam:PassRole", role, (("iam:PassedToService", f"{name}.amazonaws.com"),))
        for name in ("lambda", "ec2")
    )
    assert account.denied("create_request", [to_lambda, to_ec2]) == [to_lambda]
    account.define("plain ", {})
    assert account.denied("plain create_request", [to_ec2]) == [to_ec2]


def test_the_table_is_written_by_neither_the_schedulers_host_nor_call_in(account, who_may):
    table = {"TableName": f"{account.name}-state"}
    for operation in ("PutItem", "DeleteItem"):
        assert who_may("dynamodb", operation, **table) == {*FUNCTIONS, ADMINISTRATOR}
    assert who_may("dynamodb", "TransactWriteItems", TransactItems=[{"Put": table}]) == {
        *FUNCTIONS,
        ADMINISTRATOR,
    }
    assert who_may("dynamodb", "Query", **table) == {*FUNCTIONS, ADMINISTRATOR, HOST}
    for operation in ("UpdateItem", "BatchWriteItem", "DeleteTable"):
        assert who_may("dynamodb", operation, **table) == NOBODY


def test_the_schedulers_host_takes_no_message_from_a_queue(account, who_may):
    for queue in account.blueprint.resources("AWS::SQS::Queue").values():
        for operation in ("ReceiveMessage", "DeleteMessage"):
            assert not who_may("sqs", operation, QueueName=queue["QueueName"]) & {HOST, "call_in"}
        assert who_may("sqs", "PurgeQueue", QueueName=queue["QueueName"]) == NOBODY


def test_the_archive_is_written_by_one_function_and_deleted_by_nobody(account, who_may):
    entry = {"Bucket": account.blueprint.name("ArchiveBucket"), "Key": "history/a"}
    assert who_may("s3", "PutObject", **entry) == {"archive_history"}
    assert who_may("s3", "GetObject", **entry) == {"archive_history", "reconcile_status", ADMINISTRATOR}
    assert who_may("s3", "DeleteObject", **entry) == NOBODY


def test_nobody_reaches_another_stack(account, who_may):
    other = f"{account.name}-2"
    assert who_may("dynamodb", "GetItem", TableName=f"{other}-state") == NOBODY
    assert who_may("sqs", "SendMessageBatch", QueueName=f"{other}-terminations") == NOBODY
    assert who_may("s3", "GetObject", Bucket=f"{other}-{account.cloud.account}-us-east-1", Key="a") == NOBODY


def test_secrets_are_read_only_by_the_functions_that_need_them(account, who_may):
    account.cloud.client("secretsmanager").create_secret(Name="site-payroll", SecretString="word")
    readers = {
        "site": FUNCTIONS,
        account.blueprint.name("CallInKey"): {"create_request", "call_in"},
        "site-payroll": NOBODY,
    }
    assert {name: who_may("secretsmanager", "GetSecretValue", SecretId=name) for name in readers} == readers
    assert who_may("ssm", "GetParameters", Names=["/site/password"]) == NOBODY
    assert who_may("ssm", "GetParameters", Names=["/site/images/grid"]) == {"create_request"}


def test_no_key_is_used_but_through_a_service(account):
    for key in (account.parameters["KmsKeyArn"], account.parameters["VolumeKeyArns"]):
        checks = [Check("kms:Decrypt", key), Check("kms:CreateGrant", key)]
        assert all(account.denied(holder, checks) == checks for holder in account.policies)


@pytest.fixture
def who_changes(account, who_may):
    def holders(name, kind="A", action="CREATE", zone=account.parameters["DnsZoneId"], policies=""):
        """Beside a record that is ours to make."""
        changes = [
            (action, name.replace("STACK", account.name), kind),
            ("CREATE", f"a.b.{account.name}.{ZONE}", "A"),
        ]
        batch = {
            "Changes": [{"Action": a, "ResourceRecordSet": {"Name": n, "Type": t}} for a, n, t in changes]
        }
        return who_may("route53", "ChangeResourceRecordSets", policies, HostedZoneId=zone, ChangeBatch=batch)

    return holders


def test_records_are_only_made_and_deleted_and_only_in_the_stacks_zone(who_changes):
    member = f"master0.app.STACK.{ZONE}."
    for kind in ("A", "AAAA", "CNAME", "TXT"):
        assert who_changes(member, kind) == who_changes(member, kind, "DELETE") == {"reconcile_status"}
    assert who_changes(member, action="UPSERT") == who_changes(member, zone="ZOTHER") == NOBODY
    assert who_changes(member, "NS") == who_changes(member, "MX") == NOBODY


@pytest.mark.parametrize("label", ["", "*.", "login.", "STACK.", "login.STACK.", "a.b.other.", "a.b.xSTACK."])
def test_no_record_outside_the_stacks_names_is_changed(account, who_changes, label):
    account.define("unnamed ", account.parameters | {"DnsZoneName": "*"})
    for policies in ("", "unnamed "):
        assert who_changes(label + ZONE, action="DELETE", policies=policies) == NOBODY


def test_the_zones_name_keeps_the_stack_from_a_domain_that_only_has_its_name_in_it(who_changes):
    assert who_changes(f"a.b.STACK.physics.{ZONE}", action="DELETE") == NOBODY
