"""Creates the template's resources in an emulator, keeping those that are there."""

import json
import secrets
from collections.abc import Callable
from typing import Any

from nodetide.local.blueprint import Blueprint

Clients = Callable[[str], Any]


def provision(blueprint: Blueprint, client: Clients) -> None:
    _tables(blueprint, client("dynamodb"))
    _queues(blueprint, client("sqs"))
    _buckets(blueprint, client("s3"))
    _rules(blueprint, client("events"))
    _keys(blueprint, client)


def private_zone(domain: str, region: str, client: Clients) -> str:
    """The id of the private zone for this domain."""
    route53 = client("route53")
    name = domain.lower().rstrip(".") + "."
    zones = route53.get_paginator("list_hosted_zones").paginate().search("HostedZones")
    zone = next((zone for zone in zones if zone["Name"] == name), None)
    if zone is None:
        zone = route53.create_hosted_zone(
            Name=name,
            CallerReference=name[:128],
            HostedZoneConfig={"PrivateZone": True},
            VPC={"VPCRegion": region, "VPCId": client("ec2").describe_vpcs()["Vpcs"][0]["VpcId"]},
        )["HostedZone"]
    return str(zone["Id"]).rpartition("/")[2]


def _tables(blueprint: Blueprint, dynamodb: Any) -> None:
    existing = set(dynamodb.get_paginator("list_tables").paginate().search("TableNames"))
    for table in blueprint.resources("AWS::DynamoDB::Table").values():
        if table["TableName"] not in existing:
            keys = ("TableName", "BillingMode", "AttributeDefinitions", "KeySchema")
            dynamodb.create_table(**{key: table[key] for key in keys})
            dynamodb.get_waiter("table_exists").wait(TableName=table["TableName"], WaiterConfig={"Delay": 1})


def _queues(blueprint: Blueprint, sqs: Any) -> None:
    queues = blueprint.resources("AWS::SQS::Queue").values()
    for queue in sorted(queues, key=lambda queue: "RedrivePolicy" in queue):  # Dead-letter queues first.
        try:
            sqs.get_queue_url(QueueName=queue["QueueName"])
        except sqs.exceptions.QueueDoesNotExist:
            keys = ("VisibilityTimeout", "MessageRetentionPeriod", "RedrivePolicy")
            attributes = {key: json.dumps(queue[key]) for key in keys if key in queue}
            sqs.create_queue(QueueName=queue["QueueName"], Attributes=attributes)


def _buckets(blueprint: Blueprint, s3: Any) -> None:
    existing = {bucket["Name"] for bucket in s3.list_buckets()["Buckets"]}
    for bucket in blueprint.resources("AWS::S3::Bucket").values():
        if bucket["BucketName"] not in existing:
            s3.create_bucket(Bucket=bucket["BucketName"])


def _keys(blueprint: Blueprint, client: Clients) -> None:
    for logical_id in blueprint.resources("AWS::SecretsManager::Secret"):
        manager, name = client("secretsmanager"), blueprint.name(logical_id)
        try:
            manager.describe_secret(SecretId=name)
        except manager.exceptions.ResourceNotFoundException:
            manager.create_secret(Name=name, SecretString=secrets.token_hex(32))


def _rules(blueprint: Blueprint, events: Any) -> None:
    for logical_id, rule in blueprint.resources("AWS::Events::Rule").items():
        name = blueprint.name(logical_id)
        events.put_rule(Name=name, EventPattern=json.dumps(rule["EventPattern"]))
        events.put_targets(Rule=name, Targets=rule["Targets"])
