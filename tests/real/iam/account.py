"""A stack on the embedded cloud, in which every call of the product's is recorded and judged as it is made.

Each role and policy is a profile whose access key is its name, so a call's signature says whose it is.
"""

import inspect
import traceback
from functools import cache, partial
from typing import NamedTuple

from botocore.exceptions import ClientError

from nodetide import aws_clients, wiring
from nodetide.local.blueprint import Blueprint
from nodetide.local.sandbox import REGION
from nodetide.model.node import Node
from tests.real.iam.checks import Checks
from tests.real.iam.judge import Check
from tests.scenarios.stack.policies import EVERYTHING, statements
from tests.support.stack import SteppedStack

ZONE = "hpc.internal"
HOST, ADMINISTRATOR = "SchedulerHostPolicy", "AdministratorPolicy"
MOVER, RESTORER = "mover", "restorer"  # Administrators with what the manual adds for adopt and for restore.
THEIR_ROLE = "arn:aws:iam::111122223333:role/burst"
PORTS = {
    "Ec2Provider": "cloud",
    "Route53Dns": "dns",
    "DynamoStore": "store",
    "S3Archive": "archive",
    "SqsQueue": "queue",
}


class Call(NamedTuple):
    holder: str
    service: str
    operation: str
    checks: list[Check]
    denied: list[Check]
    port: tuple[str, str] | None  # With the method of it that made the call.
    lines: set[tuple[str, int]]  # Of the stack of frames, by file.


class Account:
    def __init__(self, cloud, judge, patch, folder):
        self.cloud, self.judge, self.checks = cloud, judge, Checks(judge, cloud, REGION)
        self.stack = SteppedStack(cloud, dns_zone=ZONE, call_in_url="http://127.0.0.1:9/")
        self.name, self.calls = self.stack.settings.stack, []
        self.stack.backend.store.list(Node)  # Made now, the tests' own client for the table is not judged.
        self.secret = cloud.client("secretsmanager").create_secret(Name="site", SecretString="word")["ARN"]
        self.parameters = EVERYTHING | {
            "DnsZoneId": self.stack.settings.dns_zone,
            "DnsZoneName": ZONE,
            "SecretArns": self.secret,
            "ProviderRoleArns": THEIR_ROLE,
            "InstanceRoleArns": f"arn:aws:iam::{cloud.account}:role/compute",
        }
        self.blueprint = Blueprint(self.name, REGION, cloud.account, self.parameters)
        self.policies = self.define("", self.parameters)
        self._define_extras()

        names = [*self.policies, MOVER, RESTORER]
        keys = "[{0}]\naws_access_key_id={0}\naws_secret_access_key=none\n"
        (folder / "credentials").write_text("".join(map(keys.format, names)))
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(folder / "credentials"))
        patch.setattr(
            self.stack.deployment.runtime,
            "variables",
            partial(self._variables, self.stack.deployment.runtime.variables),
        )
        patch.setattr(aws_clients, "client", partial(self._client, aws_clients.client))
        for module, name in ((aws_clients, "_session"), (wiring, "_kept_warm"), (wiring, "_call_in_key")):
            patch.setattr(module, name, cache(getattr(module, name).__wrapped__))  # With room for them all.

    def define(self, prefix, parameters):
        """Gives the judge the policies of a stack with these parameters."""
        blueprint = Blueprint(self.name, REGION, self.cloud.account, parameters)
        policies = statements(blueprint)
        for statement in (one for held in policies.values() for one in held):
            if statement.get("Resource") == blueprint.name(
                "CallInKey"
            ):  # CloudFormation's Ref gives the ARN.
                [check] = self.checks.of("secretsmanager", "", {"SecretId": statement["Resource"]})
                statement["Resource"] = check.resource
        for holder, held in policies.items():
            self.judge.define(prefix + holder, held)
        return policies

    def _define_extras(self):
        backup = f"arn:aws:dynamodb:{REGION}:{self.cloud.account}:table/backup-state"
        extras = {
            MOVER: (["ec2:CreateTags", "ec2:DeleteTags"], "*"),
            RESTORER: (["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query"], backup),
        }
        for name, (actions, resource) in extras.items():
            extra = {"Sid": "Extra", "Effect": "Allow", "Action": actions, "Resource": resource}
            self.judge.define(name, [*self.policies[ADMINISTRATOR], extra])

    def _variables(self, local, function):
        alarms = self.blueprint.function(function.name).variables.get("NODETIDE_ALARMS", "")
        return local(function) | {"NODETIDE_PROFILE": function.name, "NODETIDE_ALARMS": alarms}

    def denied(self, holder, checks):
        return [check for check in checks if not self.judge.allowing(holder, check)]

    def _client(self, make, service, *arguments):
        client = make(service, *arguments)
        if arguments[4:] and arguments[4]:  # Under a provider's role, which test_elsewhere.py judges.
            return client
        holder, send = client._get_credentials().access_key, client._make_api_call

        def call(operation, parameters):
            try:
                checks = self.checks.of(service, operation, parameters)
                denied = self.denied(holder, checks)
            except Exception as error:  # The product would take it for a failure of the cloud's.
                raise SystemExit(f"cannot judge {operation} by {holder}: {error!r}") from error
            self.calls.append(Call(holder, service, operation, checks, denied, *_origin()))
            if denied:
                code = "UnauthorizedOperation" if service == "ec2" else "AccessDeniedException"
                error = {"Code": code, "Message": f"{holder} may not {denied[0]}"}
                raise ClientError({"Error": error, "ResponseMetadata": {"HTTPStatusCode": 403}}, operation)
            parameters.pop("WaitTimeSeconds", None)  # Nothing arrives during a long poll here.
            return send(operation, parameters)

        client._make_api_call = call
        return client


def _origin():
    port, lines = None, set()
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        lines.add((frame.f_code.co_filename, line))
        owner, _, method = frame.f_code.co_qualname.partition(".")
        if owner in PORTS:
            port = PORTS[owner], method.partition(".")[0]
    return port, lines
