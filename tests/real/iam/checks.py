"""From a call, as botocore is given it, to all that AWS asks IAM before it carries the call out."""

import re

from tests.real.iam.judge import Check
from tests.scenarios.stack.policies import EVERYTHING

STATE_KEY, VOLUME_KEY = EVERYTHING["KmsKeyArn"], EVERYTHING["VolumeKeyArns"]

_ACTIONS = {
    "SendMessageBatch": "SendMessage",
    "ChangeMessageVisibilityBatch": "ChangeMessageVisibility",
    "DeleteMessageBatch": "DeleteMessage",
    "ListObjectsV2": "ListBucket",
}
# What each service asks of KMS in the caller's name, when the stack has a key of its own.
_KEY_USES = {
    "sqs:SendMessage": ("GenerateDataKey", "Decrypt"),
    "sqs:ReceiveMessage": ("Decrypt",),
    "s3:PutObject": ("GenerateDataKey",),
    "s3:GetObject": ("Decrypt",),
}
_VOLUME_KEY_USES = "CreateGrant Decrypt DescribeKey GenerateDataKeyWithoutPlaintext ReEncryptFrom ReEncryptTo"
_ID_PREFIXES = {"i": "instance", "vol": "volume", "eni": "network-interface", "lt": "launch-template"}


class Checks:
    """`cloud` is asked for what AWS knows and a call does not say, such as a machine's tags."""

    def __init__(self, judge, cloud, region):
        self._judge, self._cloud, self._region = judge, cloud, region

    def of(self, service, operation, parameters):
        action = f"{service}:{_ACTIONS.get(operation, operation)}"
        found = [*getattr(self, f"_{service}")(action, parameters)]
        uses = ("Decrypt",) if service == "dynamodb" else _KEY_USES.get(action, ())
        return [*dict.fromkeys([*found, *self._key(STATE_KEY, service, uses)])]

    def _arn(self, service, name):
        return f"arn:aws:{service}:{self._region}:{self._cloud.account}:{name}"

    def _key(self, key, service, uses):
        via = (("kms:ViaService", f"{service}.{self._region}.amazonaws.com"),)
        return [Check(f"kms:{use}", key, via) for use in uses]

    def _dynamodb(self, action, parameters):
        for item in parameters.get("TransactItems", ()):
            [(kind, part)] = item.items()
            yield from self._dynamodb(f"dynamodb:{kind}Item", part)
        for table in filter(None, [parameters.get("TableName"), *parameters.get("RequestItems", ())]):
            yield Check(action, self._arn("dynamodb", f"table/{table}"))

    def _sqs(self, action, parameters):
        name = parameters.get("QueueName") or parameters["QueueUrl"].rpartition("/")[2]
        yield Check(action, self._arn("sqs", name))

    def _s3(self, action, parameters):
        yield Check(action, "arn:aws:s3:::" + "/".join(filter(None, map(parameters.get, ("Bucket", "Key")))))

    def _sns(self, action, parameters):
        yield Check(action, parameters["TopicArn"])

    def _pricing(self, action, parameters):
        yield Check(action, "*")

    def _sts(self, action, parameters):
        return [] if action == "sts:GetCallerIdentity" else [Check(action, parameters["RoleArn"])]

    def _secretsmanager(self, action, parameters):
        found = self._cloud.client("secretsmanager").describe_secret(SecretId=parameters["SecretId"])
        yield Check(action, found["ARN"])

    def _ssm(self, action, parameters):
        for name in parameters.get("Names") or [parameters["Name"]]:
            owner = "" if name.startswith("/aws/") else self._cloud.account
            yield Check(action, f"arn:aws:ssm:{self._region}:{owner}:parameter/{name.lstrip('/')}")

    def _route53(self, action, parameters):
        zone = f"arn:aws:route53:::hostedzone/{parameters.get('Id') or parameters['HostedZoneId']}"
        changes = parameters.get("ChangeBatch", {}).get("Changes", ())
        keys = {
            "Actions": {change["Action"] for change in changes},
            "RecordTypes": {change["ResourceRecordSet"]["Type"] for change in changes},
            "NormalizedRecordNames": {_normalized(change["ResourceRecordSet"]["Name"]) for change in changes},
        }
        yield Check(
            action, zone, tuple((action + key, tuple(sorted(its))) for key, its in keys.items() if its)
        )

    def _ec2(self, action, parameters):
        if not self._judge.types(action):
            yield Check(action, "*")
        elif action in ("ec2:RunInstances", "ec2:CreateFleet", "ec2:CreateLaunchTemplate"):
            yield from self._creation(action, parameters)
        else:
            yield from self._change(action, parameters)

    def _change(self, action, parameters):
        """Of things that exist, and of whatever else EC2 may find attached to them."""
        named = re.findall(rf"'(({'|'.join(_ID_PREFIXES)})-[0-9a-f]+)'", repr(parameters))
        assert named, f"say in checks.py what {action} acts on"
        is_tagging = action in ("ec2:CreateTags", "ec2:DeleteTags")
        asked = _asking_for(_as_dict(parameters["Tags"])) if is_tagging else ()
        for id, prefix in named:
            filters = [{"Name": "resource-id", "Values": [id]}]
            tags = _as_dict(self._cloud.client("ec2").describe_tags(Filters=filters)["Tags"])
            has = tuple((f"aws:ResourceTag/{key}", value) for key, value in sorted(tags.items()))
            yield Check(action, self._arn("ec2", f"{_ID_PREFIXES[prefix]}/{id}"), (*has, *asked))
        if action == "ec2:StartInstances":
            others = [kind for kind in self._judge.types(action) if kind["name"] != "instance"]
            yield from (Check(action, self._example(kind)) for kind in others)
            yield from self._key(VOLUME_KEY, "ec2", _VOLUME_KEY_USES.split())

    def _creation(self, action, parameters):
        """A user's launch template or image can bring in a resource of any type, so every type is checked."""
        sources = [parameters, *self._launch_templates(parameters)]
        tags = {}
        for one in (one for source in reversed(sources) for one in source.get("TagSpecifications", ())):
            tags.setdefault(one["ResourceType"], {}).update(_as_dict(one["Tags"]))
        # An instant fleet launches with its caller's right to RunInstances.
        for checked in (action, "ec2:RunInstances") if action == "ec2:CreateFleet" else (action,):
            for kind in self._judge.types(checked):
                asked = _asking_for(tags.get(kind["name"], {}))
                yield Check(checked, self._example(kind), asked)
                if "aws:TagKeys" in kind["conditionKeys"]:  # It is made by this call, which may tag it.
                    during = ("ec2:CreateAction", checked.removeprefix("ec2:"))
                    yield Check("ec2:CreateTags", self._example(kind), (*asked, during))
        for name in re.findall(r"'resolve:ssm:([^':]+)", repr(sources)):
            yield from self._ssm("ssm:GetParameters", {"Names": [name]})
        if action == "ec2:CreateLaunchTemplate":
            return
        yield from self._key(VOLUME_KEY, "ec2", _VOLUME_KEY_USES.split())
        roles = f"arn:aws:iam::{self._cloud.account}:role"
        for profile in filter(None, (source.get("IamInstanceProfile") for source in sources)):
            name = (profile.get("Name") or profile["Arn"]).rpartition("/")[2]  # Its role has the same.
            yield Check("iam:PassRole", f"{roles}/{name}", (("iam:PassedToService", "ec2.amazonaws.com"),))
        linked = {"ec2fleet": action == "ec2:CreateFleet", "spot": "'spot'" in repr(parameters)}
        for service in (f"{name}.amazonaws.com" for name, needed in linked.items() if needed):
            role = f"{roles}/aws-service-role/{service}/AWSServiceRole"
            yield Check("iam:CreateServiceLinkedRole", role, (("iam:AWSServiceName", service),))

    def _launch_templates(self, parameters):
        named = [one["LaunchTemplateSpecification"] for one in parameters.get("LaunchTemplateConfigs", ())]
        for one in filter(None, [*named, parameters.get("LaunchTemplate")]):
            which = {key: value for key, value in one.items() if key != "Version"}
            found = self._cloud.client("ec2").describe_launch_template_versions(**which)
            yield found["LaunchTemplateVersions"][0]["LaunchTemplateData"]

    def _example(self, kind):
        known = {"Partition": "aws", "Region": self._region, "Account": self._cloud.account}
        return re.sub(r"\$\{(\w+)\}", lambda name: known.get(name[1], "example"), kind["arn"])


def _as_dict(tags):
    return {tag["Key"]: tag.get("Value", "") for tag in tags}


def _asking_for(tags):
    pairs = [(f"aws:RequestTag/{key}", value) for key, value in sorted(tags.items())]
    return (*pairs, ("aws:TagKeys", tuple(sorted(tags)))) if tags else ()


def _normalized(name):
    return re.sub(r"[^a-z0-9_.-]", lambda odd: f"\\{ord(odd[0]):03o}", name.lower().removesuffix("."))
