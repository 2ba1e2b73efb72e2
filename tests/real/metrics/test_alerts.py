"""`promtool test rules`: each alert fires on its fault, and only then."""

import json
import re
import subprocess
from collections import ChainMap
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

RULES_FILE = Path(__file__).parents[3] / "infra/monitoring/alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(RULES_FILE.read_text())["groups"][0]["rules"]}


class Case(NamedTuple):
    metric: str
    labels: dict  # Those of the alert, beside the stack.
    minutes: int  # After which it fires.
    more: dict = {}  # Those that only the series has.
    sound: int = 0
    bad: int = 1
    value: str = ""  # As the summary shows it.


T, SLURM = {"template": "cpu"}, {"scheduler": "slurm"}
CASES = {
    "NoPass": Case("pass_late", {}, 5),
    "AgentSilent": Case("agent_silent", SLURM, 5),
    "ProviderUnreachable": Case("provider_unreachable", {"provider": "ec2"}, 5),
    "TableLost": Case("table_lost", {}, 0),
    "StuckTerminations": Case("troubled_machines", T, 5, {"trouble": "stuck"}),
    "BrakeLatched": Case("brake_latched", T, 0),
    "BreakerOpen": Case("breaker_open", T, 0),
    "TemplateUnusable": Case("template_unusable", T, 5),
    "MachinesUnused": Case("troubled_machines", T | {"trouble": "stray"}, 15),
    "MachinesImpaired": Case("troubled_machines", T | {"trouble": "impaired"}, 15),
    "MachinesFailing": Case("recently_lost_machines", T, 0, {"reason": "vanished"}, 4, 5, "5"),
    "RequestWaiting": Case("oldest_request_age_seconds", T, 0, {}, 3600, 3660, "1h 1m 0s"),
    "Shortage": Case("shortage", T, 30),
    "JobsCannotRun": Case("waiting_jobs_by_cause", SLURM, 30, {"cause": "unfit"}),
    "BudgetAlert": Case("budget_alert_percent", {"budget": "physics"}, 0, {}, 0, 80, "80"),
    "BudgetRefuses": Case("budget_state", {"budget": "physics", "state": "spent"}, 15),
    "OverBudget": Case("troubled_machines", T, 5, {"trouble": "over_budget"}),
    "RolloutStalled": Case("rollout_stalled", T, 0),
    "TerminationsPaused": Case("paused", {}, 60, T | {"what": "terminations"}),
    "UnreadableRecords": Case("unreadable_records", {}, 5),
}


def series(name, values, **labels):
    pairs = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return {"series": f"{name}{{{pairs}}}", "values": values}


def of_two_exporters(metric, values, stack="hpc", **labels):
    return [series(f"nodetide_{metric}", values, stack=stack, instance=host, **labels) for host in "ab"]


def alert(name, labels, value=""):
    def filled(text):
        text = re.sub(r"{{ \$labels\.(\w+) }}", lambda found: labels[found[1]], text)
        return re.sub(r"{{ \$value.*?}}", value, text)

    rule = RULES[f"Nodetide{name}"]
    annotations = {key: filled(rule["annotations"][key]) for key in ("summary", "command")}
    return {rule["alert"]: [{"exp_labels": labels | rule["labels"], "exp_annotations": annotations}]}


def expect(minute, *alerts):
    """At this minute these alerts fire, and no other."""
    firing = ChainMap(*alerts)
    return [{"eval_time": f"{minute}m", "alertname": n, "exp_alerts": firing.get(n, [])} for n in RULES]


@pytest.fixture
def check(tmp_path):
    def run(inputs, *expected):
        test = {"interval": "1m", "input_series": inputs, "alert_rule_test": [*chain(*expected)]}
        (file := tmp_path / "test.yaml").write_text(
            json.dumps({"rule_files": [str(RULES_FILE)], "tests": [test]})
        )
        done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_every_alert_has_a_test():
    assert RULES.keys() == {f"Nodetide{name}" for name in (*CASES, "ExporterDown", "ReadFailing")}


def test_each_alert_waits_fires_once_outlasts_a_failed_read_and_clears(check):
    """Each fault is on a stack of its own, from minute 70 to 149. No read works in minutes 140 to 143."""
    inputs, alerts = [], []
    for name, case in CASES.items():
        values = f"{case.sound}x69 {case.bad}x69 stale _x3 {case.bad}x5 {case.sound}x15"
        inputs += of_two_exporters(case.metric, values, name, **case.labels, **case.more)
        inputs += of_two_exporters("read_success", "1x139 0x3 1x30", name)
        alerts.append((70 + case.minutes, alert(name, case.labels | {"stack": name}, case.value)))
    minutes = {143, *(begins - early for begins, _ in alerts for early in (0, 1))}
    expected = (expect(at, *(one for begins, one in alerts if begins <= at)) for at in sorted(minutes))
    check(inputs, *expected, expect(161))


def test_what_is_normal_rings_nothing(check):
    check(
        of_two_exporters("read_success", "1x90")
        + of_two_exporters("recently_lost_machines", "50x90", reason="spot_reclaimed", **T)
        + of_two_exporters("troubled_machines", "50x90", trouble="slow_boot", **T)
        + of_two_exporters("waiting_jobs_by_cause", "50x90", cause="max_number", **SLURM)
        + of_two_exporters("paused", "1x90", what="launches", **T)
        + of_two_exporters("shortage", "0x59 1x9 0x30", **T),
        expect(90),
    )


def test_reads_that_fail_ring_unless_another_exporter_reads(check):
    inputs = [
        series("nodetide_read_success", "0x30", stack="hpc", instance="a"),
        series("nodetide_read_success", "1x9 0x9 1x9", stack="hpc", instance="b"),
    ]
    check(inputs, expect(14), expect(15, alert("ReadFailing", {"stack": "hpc"})), expect(20))


def test_an_exporter_that_is_down_rings_once(check):
    target = {"job": "nodetide", "instance": "a"}
    inputs = [series("up", "1x9 0x9 1x9", **target), series("nodetide_read_success", "1x9 stale _x9 1x9")]
    check(inputs, expect(14), expect(15, alert("ExporterDown", target)), expect(20))


def test_an_exporter_that_nothing_scrapes_rings(check):
    check([series("up", "1x9", job="other")], expect(4), expect(5, alert("ExporterDown", {})))
