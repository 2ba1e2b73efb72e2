"""The alarms and the dashboard, held against what is published and against the runbook."""

import re
from types import SimpleNamespace
from typing import Annotated, Literal, get_args

import msgspec
import pytest

from nodetide.backends.aws import names
from nodetide.backends.aws.invocation import HOST
from nodetide.backends.aws.metrics import publish_gauges, publish_health
from nodetide.backends.host import FunctionHost
from nodetide.local.blueprint import Blueprint, project_root
from nodetide.model.agent import Gauges
from nodetide.model.health import Health
from nodetide.model.messages import QueueName
from tests.scenarios.stack.policies import EVERYTHING
from tests.support.meters import metrics_in

PLAIN = Blueprint("s", "eu-west-1", "123456789012")
FULL = Blueprint("s", "eu-west-1", "123456789012", EVERYTHING)
ALARMS = FULL.resources("AWS::CloudWatch::Alarm")
RUNBOOK = (project_root() / "docs/runbook.md").read_text()
SECTIONS = {
    title.lower().replace(" ", "-"): text
    for title, text in re.findall(r"^## (.+?)\n(.*?)(?=^## |\Z)", RUNBOOK, re.MULTILINE | re.DOTALL)
}
ALL_WRONG = Health(**dict.fromkeys(Health.__struct_fields__, 1))


def published(blueprint, health):
    """The values of a pass, by namespace, metric and dimensions, as CloudWatch takes them from the log."""
    lines, ctx = [], SimpleNamespace(stack="s", now=lambda: 0.0)
    variables = blueprint.function("reconcile_status").variables
    token = HOST.set(FunctionHost(environ=variables, write=lambda line, _: lines.append(line)))
    publish_health(ctx, health)
    publish_gauges(ctx, "slurm", "small", Gauges())
    HOST.reset(token)
    return {key: value for line in lines for key, value in metrics_in(line).items()}


def published_by_aws():
    """The part of what AWS publishes for the stack's resources that we have a use for."""
    queues = [queue["QueueName"] for queue in FULL.resources("AWS::SQS::Queue").values()]
    functions = [FULL.name(function.logical_id) for function in FULL.functions()]
    services = [
        ("AWS/SQS", "ApproximateNumberOfMessagesVisible ApproximateAgeOfOldestMessage", "QueueName", queues),
        ("AWS/Lambda", "Errors Duration", "FunctionName", functions),
        ("AWS/DynamoDB", "ConsumedReadCapacityUnits ConsumedWriteCapacityUnits", "TableName", ["s-state"]),
    ]
    return {
        (space, metric, key, value)
        for space, metrics, key, values in services
        for metric in metrics.split()
        for value in values
    }


def watched(alarm):
    dimensions = (word for one in alarm["Dimensions"] for word in (one["Name"], one["Value"]))
    return (alarm["Namespace"], alarm["MetricName"], *dimensions)


def section_of(alarm):
    return alarm["AlarmDescription"].partition(" See docs/runbook.md#")[2]


def ringing(passes):
    """The sections named by our own metrics' alarms, after these passes a minute apart. None is no pass."""
    return rung_by([published(PLAIN, health) if health else {} for health in passes], PLAIN)


def rung_by(values, blueprint):
    rung, alarms = set(), blueprint.resources("AWS::CloudWatch::Alarm").values()
    for alarm in (alarm for alarm in alarms if alarm["Namespace"] == "nodetide"):
        size, breaches = alarm["Period"] // 60, []
        for end in range(len(values), len(values) - size * alarm["EvaluationPeriods"], -size):
            if seen := [one[watched(alarm)] for one in values[end - size : end] if watched(alarm) in one]:
                figure = {"Maximum": max, "Minimum": min, "SampleCount": len}[alarm["Statistic"]](seen)
                sign = {"GreaterThanThreshold": 1, "LessThanThreshold": -1}[alarm["ComparisonOperator"]]
                breaches.append(sign * (figure - alarm["Threshold"]) > 0)
            else:
                breaches.append(alarm["TreatMissingData"] == "breaching")
        if all(breaches):
            rung.add(section_of(alarm))
    return rung


CALM = [Health()] * 70


def test_a_healthy_stack_pays_for_one_metric_and_rings_no_alarm():
    assert published(PLAIN, Health()) == {("nodetide", "Failures", "Stack", "s"): 0}
    assert ringing(CALM) == ringing([ALL_WRONG] * 70 + [Health()] * 5) == set()


@pytest.mark.parametrize("field", Health.__struct_fields__)
def test_each_finding_rings_the_alarm_that_names_it_and_no_other(field):
    assert ringing([Health(**{field: 1})] * 70) == {field.replace("_", "-")}


def test_passes_that_stop_ring_an_alarm_after_five_minutes_at_the_soonest():
    assert (ringing(CALM + [None] * 4), ringing(CALM + [None] * 5)) == (set(), {"no-pass"})


@pytest.mark.parametrize(
    ("field", "passes"),
    [
        ("paused_terminations", 61),
        ("failures", 5),
        ("blocked_claims", 4),
        ("strays", 1),
        ("held_machines", 4),
        ("unattended_machines", 1),
        ("unreadable_records", 1),
        ("lost_table", 1),
    ],
)
def test_a_finding_rings_once_it_has_lasted(field, passes):
    found = [Health(**{field: 1})]
    assert ringing(CALM + found * passes) and not ringing(CALM + found * (passes - 1))


def test_every_finding_dead_letter_queue_and_function_has_an_alarm_on_a_metric_that_exists():
    dead = [names.dead_letter_queue("s", name) for name in get_args(QueueName)]
    [api] = FULL.resources("AWS::ApiGateway::RestApi").values()
    assert set(map(watched, ALARMS.values())) == {
        *published(PLAIN, ALL_WRONG),
        *(("AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", name) for name in dead),
        *(("AWS/Lambda", "Errors", "FunctionName", FULL.name(f.logical_id)) for f in FULL.functions()),
        (
            "AWS/ApiGateway",
            "5XXError",
            "ApiName",
            api["Name"],
        ),
    }
    topic = FULL.function("terminate_nodes").variables["NODETIDE_ALARMS"]  # Which `doctor` asks about.
    assert topic.endswith(FULL.name("AlarmTopic"))
    assert all(alarm["AlarmActions"] == [topic] for alarm in ALARMS.values())


def test_the_runbook_has_a_section_for_each_alarm_on_either_host_and_no_other():
    bicep = (project_root() / "infra/azure/monitoring.bicep").read_text()
    findings = re.findall(r"^  (\w+): '", re.search(r"var findings = \{(.*?)\n\}", bicep, re.DOTALL)[1], re.M)
    alerts = {name.replace("_", "-") for name in findings} | set(
        re.findall(r"name: '(.+)'\n +meaning", bicep)
    )
    assert set(map(section_of, ALARMS.values())) == alerts == set(SECTIONS)
    assert "See docs/runbook.md#${alert.name}'" in bicep


def test_each_section_names_a_promise_a_command_and_how_the_alarm_clears():
    for name, text in SECTIONS.items():
        shape = r"\*\*At risk:\*\* P[1-6].*\*\*Do:\*\*.*`nodetide .*\*\*Clears\*\*"
        assert re.search(shape, text, re.DOTALL), name


# The part of "Dashboard Body Structure and Syntax", in CloudWatch's API reference, that the dashboard uses.
class Strict(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    pass


class Options(Strict):
    label: str = ""
    expression: Annotated[str, msgspec.Meta(max_length=1024)] = ""
    id: Annotated[str, msgspec.Meta(pattern=r"^[a-z]\w*$")] = ""


class Graph(Strict):
    title: str
    region: str
    stat: Literal["SampleCount", "Average", "Sum", "Minimum", "Maximum"]
    period: Annotated[int, msgspec.Meta(multiple_of=60, gt=0)]
    metrics: Annotated[list[list[str | Options]], msgspec.Meta(min_length=1, max_length=500)]


class Statuses(Strict):
    title: str
    sort_by: Literal["default", "stateUpdatedTimestamp", "timestamp"]
    alarms: Annotated[list[str], msgspec.Meta(min_length=1, max_length=100)]


class Widget(Strict):
    width: Annotated[int, msgspec.Meta(ge=1, le=24)]
    height: Annotated[int, msgspec.Meta(ge=1, le=1000)]


class MetricWidget(Widget, tag="metric"):
    properties: Graph


class AlarmWidget(Widget, tag="alarm"):
    properties: Statuses


class Body(Strict):
    start: Annotated[str, msgspec.Meta(pattern=r"^-P(T\d+[MH]|\d+[DWM])$")]
    widgets: Annotated[list[MetricWidget | AlarmWidget], msgspec.Meta(max_length=500)]


def widgets(kind):
    [dashboard] = FULL.resources("AWS::CloudWatch::Dashboard").values()
    body = msgspec.json.decode(dashboard["DashboardBody"], type=Body)
    return [widget.properties for widget in body.widgets if isinstance(widget, kind)]


def test_the_dashboard_is_off_by_default_and_shows_every_alarm_that_always_exists():
    assert not PLAIN.resources("AWS::CloudWatch::Dashboard")
    [statuses] = widgets(AlarmWidget)
    prefix = "arn:aws:cloudwatch:eu-west-1:123456789012:alarm:"
    assert statuses.alarms == [prefix + PLAIN.name(id) for id in PLAIN.resources("AWS::CloudWatch::Alarm")]


def test_the_dashboard_draws_all_that_we_publish_and_nothing_that_nobody_does():
    ours, drawn = set(published(FULL, ALL_WRONG)), set()
    for row in (row for graph in widgets(MetricWidget) for row in graph.metrics):
        if isinstance(row[0], str):
            drawn.add(tuple(row[:-1] if isinstance(row[-1], Options) else row))
            continue
        search = r"""SEARCH\('\{(.+)\} Stack="s" MetricName="(\w+)"', 'Maximum', 60\)"""
        schema, name = re.fullmatch(search, row[0].expression).groups()
        [found] = [one for one in ours if (",".join(one[::2]), one[1]) == (schema, name)]
        drawn.add(found)
    assert drawn - published_by_aws() == ours
