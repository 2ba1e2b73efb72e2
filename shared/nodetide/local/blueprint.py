"""template.yaml, read as CloudFormation would read it, as far as a local stack needs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from nodetide.model.errors import BadInput, NodetideError
from nodetide.model.template import DAY, HOUR, MINUTE

_NO_VALUE = object()

# The property that names a resource, and the shape of its ARN.
_NAMED = {
    "AWS::DynamoDB::Table": ("TableName", "arn:aws:dynamodb:{region}:{account}:table/{name}"),
    "AWS::S3::Bucket": ("BucketName", "arn:aws:s3:::{name}"),
    "AWS::SQS::Queue": ("QueueName", "arn:aws:sqs:{region}:{account}:{name}"),
    "AWS::Logs::LogGroup": ("LogGroupName", "arn:aws:logs:{region}:{account}:log-group:{name}:*"),
    "AWS::IAM::Role": ("RoleName", "arn:aws:iam::{account}:role/{name}"),
    "AWS::Serverless::Function": ("FunctionName", "arn:aws:lambda:{region}:{account}:function:{name}"),
    "AWS::Events::Rule": ("Name", "arn:aws:events:{region}:{account}:rule/{name}"),
    "AWS::Events::EventBus": ("Name", "arn:aws:events:{region}:{account}:event-bus/{name}"),
    "AWS::SNS::Topic": ("TopicName", "arn:aws:sns:{region}:{account}:{name}"),
    "AWS::CloudWatch::Alarm": ("AlarmName", "arn:aws:cloudwatch:{region}:{account}:alarm:{name}"),
}


@dataclass(frozen=True, kw_only=True)
class QueueSource:
    arn: str
    batch_size: int
    window: float
    partial_failures: bool
    concurrency: int = 1

    @property
    def name(self) -> str:
        return self.arn.rpartition(":")[2]


@dataclass(frozen=True, kw_only=True)
class Function:
    logical_id: str
    folder: Path
    handler: str
    timeout: float
    memory: int
    variables: Mapping[str, str]
    queues: tuple[QueueSource, ...]
    period: float | None  # Of its timer, in seconds.

    @property
    def name(self) -> str:
        return self.folder.name


def project_root() -> Path:
    """Where template.yaml and functions/ are: inside the installed package, or in the checkout."""
    package = Path(__file__).resolve().parents[1]
    bundled = package / "_stack"
    return bundled if bundled.is_dir() else package.parents[1]


class _Loader(yaml.SafeLoader):
    pass


def _long_form(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> dict[str, Any]:
    value = loader.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value
    return {tag if tag == "Ref" else f"Fn::{tag}": value}


_Loader.add_multi_constructor("!", _long_form)


@cache
def document() -> dict[str, Any]:
    loaded: dict[str, Any] = yaml.load((project_root() / "template.yaml").read_bytes(), _Loader)
    return loaded


class Blueprint:
    """The template's resources, for one stack and one set of parameters."""

    def __init__(self, stack: str, region: str, account: str, parameters: Mapping[str, str] = {}) -> None:
        self.stack = stack
        self.region = region
        self.account = account
        self._resources: dict[str, Any] = document()["Resources"]
        self._values: dict[str, Any] = {
            "AWS::StackName": stack,
            "AWS::Region": region,
            "AWS::AccountId": account,
            "AWS::Partition": "aws",
            "AWS::URLSuffix": "amazonaws.com",
            "AWS::NoValue": _NO_VALUE,
        }
        for name, parameter in document()["Parameters"].items():
            value = parameters.get(name, str(parameter.get("Default", "")))
            self._values[name] = value.split(",") if parameter["Type"] == "CommaDelimitedList" else value

    def resources(self, kind: str) -> dict[str, dict[str, Any]]:
        """The properties of each resource of this type, by logical id."""
        return {
            logical_id: self._resolve(resource.get("Properties", {}))
            for logical_id, resource in self._resources.items()
            if resource["Type"] == kind
            and ("Condition" not in resource or self._holds(resource["Condition"]))
        }

    def functions(self) -> list[Function]:
        shared = self._resolve(document()["Globals"]["Function"])
        found = self.resources("AWS::Serverless::Function")
        return [_function(logical_id, shared, own) for logical_id, own in found.items()]

    def function(self, name: str) -> Function:
        """By its folder's name or its logical id."""
        functions = self.functions()
        for function in functions:
            if name in (function.name, function.logical_id):
                return function
        raise BadInput(f"there is no function {name!r}; expected {', '.join(f.name for f in functions)}")

    def name(self, logical_id: str) -> str:
        resource = self._resources[logical_id]
        key, _ = _NAMED.get(resource["Type"], ("", ""))
        return str(self._resolve(resource.get("Properties", {}).get(key, f"{self.stack}-{logical_id}")))

    def _lookup(self, reference: str) -> Any:
        if reference in self._values:
            return self._values[reference]
        logical_id, _, attribute = reference.partition(".")
        if self._resources[logical_id]["Type"] == "AWS::SNS::Topic":
            attribute = "Arn"  # It is what a Ref gives.
        if attribute != "Arn":
            return self.name(logical_id)
        _, shape = _NAMED[self._resources[logical_id]["Type"]]
        return shape.format(region=self.region, account=self.account, name=self.name(logical_id))

    def _holds(self, condition: str) -> bool:
        return bool(self._resolve(document()["Conditions"][condition]))

    def _resolve(self, value: Any) -> Any:
        match value:
            case {"Ref": reference} | {"Fn::GetAtt": reference}:
                return self._lookup(reference)
            case {"Fn::Sub": str(text)}:
                return re.sub(r"\$\{([^}]+)\}", lambda found: str(self._lookup(found[1])), text)
            case {"Fn::If": [condition, then, otherwise]}:
                return self._resolve(then if self._holds(condition) else otherwise)
            case {"Fn::Not": [operand]}:
                return not self._resolve(operand)
            case {"Fn::Equals": [left, right]}:
                return self._resolve(left) == self._resolve(right)
            case {"Fn::Select": [index, items]}:
                return self._resolve(items)[index]
            case {"Fn::Join": [separator, parts]}:
                return separator.join(self._resolve(parts))
            case dict() if any(key.startswith("Fn::") for key in value):
                raise NodetideError(f"template.yaml: the local runner cannot evaluate {value}")
            case dict():
                return {k: v for k, raw in value.items() if (v := self._resolve(raw)) is not _NO_VALUE}
            case list():
                return [item for item in map(self._resolve, value) if item is not _NO_VALUE]
        return value


def _function(logical_id: str, shared: dict[str, Any], own: dict[str, Any]) -> Function:
    properties = shared | own
    events = properties.get("Events", {}).values()
    return Function(
        logical_id=logical_id,
        folder=project_root() / properties["CodeUri"],
        handler=properties["Handler"],
        timeout=properties["Timeout"],
        memory=properties["MemorySize"],
        variables=shared["Environment"]["Variables"] | properties["Environment"]["Variables"],
        queues=tuple(_queue_source(event["Properties"]) for event in events if event["Type"] == "SQS"),
        period=next((_period(event["Properties"]) for event in events if event["Type"] == "Schedule"), None),
    )


def _period(properties: dict[str, Any]) -> float:
    rate = re.fullmatch(r"rate\((\d+) (minute|hour|day)s?\)", properties["Schedule"])
    if rate is None:
        raise NodetideError(f"template.yaml: the schedule {properties['Schedule']} is not a rate(...)")
    return int(rate[1]) * {"minute": MINUTE, "hour": HOUR, "day": DAY}[rate[2]]


def _queue_source(properties: dict[str, Any]) -> QueueSource:
    return QueueSource(
        arn=properties["Queue"],
        batch_size=properties.get("BatchSize", 10),
        window=properties.get("MaximumBatchingWindowInSeconds", 0),
        concurrency=properties["ScalingConfig"]["MaximumConcurrency"],
        partial_failures="ReportBatchItemFailures" in properties.get("FunctionResponseTypes", []),
    )
