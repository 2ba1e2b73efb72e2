"""A real Prometheus, set up as the manual says, scrapes the real command on a local stack that has faults."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import urllib3
import yaml

from nodetide import Client
from nodetide.local.stack import LocalStack
from nodetide.model.agent import Demand
from nodetide.model.node import Owner
from nodetide.model.record import changed
from nodetide.schedulers.agent import run_once
from nodetide.templates.reader import load_templates
from tests.e2e.support import image, template, until
from tests.support.metrics import Series
from tests.unit.cli.support import nodetide

ROOT = Path(__file__).parents[3]
DASHBOARD = json.loads((ROOT / "infra/monitoring/dashboard.json").read_text())
PROMETHEUS = "127.0.0.1:9090"  # The network namespace is this run's own.
ODD = 'größe "1" \\'
TEMPLATES = {
    "policy": {"maxMachines": 50, "maxVcpus": 400},
    "budgets": [{"name": "cpu", "template": "cpu", "limit": 1000, "period": "month"}],
    "templates": [
        template("cpu", price=0.25),
        template("dying"),
        template("broken", policy={"bootTimeout": "2s"}),
        template("scarce", vmType="r5.large"),
        template("imageless"),
        template("vanishing", policy={"settleTime": "2s"}),
    ],
}


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def api(path, **fields):
    try:
        reply = urllib3.request("GET", f"http://{PROMETHEUS}/api/v1/{path}", fields=fields, retries=False)
    except urllib3.exceptions.NewConnectionError:
        return None
    assert reply.status in (200, 503), reply.data
    return reply.json()["data"] if reply.status == 200 else None


def query(expression):
    return (api("query", query=expression) or {}).get("result", [])


def value(expression):
    return next((float(one["value"][1]) for one in query(expression)), None)


def wait_for_alert(name, **labels):
    """Most are pending, since they wait for minutes before they fire."""

    def matching(data):
        wanted = labels | {"alertname": f"Nodetide{name}"}
        return data and [one for one in data["alerts"] if wanted.items() <= one["labels"].items()]

    [found] = matching(until(lambda: api("alerts"), matching))
    return found


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("metrics")
    page = (ROOT / "docs/operate/monitoring.md").read_text()
    config = yaml.safe_load(re.search("```yaml\n(.*?)```", page, re.DOTALL)[1])
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(ROOT / "infra/monitoring" / Path(name).name) for name in config["rule_files"]]
    (folder / "prometheus.yml").write_text(yaml.dump(config))
    (folder / "templates.json").write_text(json.dumps(TEMPLATES))
    unit = (ROOT / "infra/nodetide-metrics.service").read_text()
    arguments = re.search(r"^ExecStart=.*nodetide (metrics .*) \$METRICS_OPTIONS$", unit, re.MULTILINE)[
        1
    ].split()
    with ExitStack() as stack:
        enter, began = stack.enter_context, time.time()
        enter(
            running(
                "prometheus", f"--web.listen-address={PROMETHEUS}", "--config.file=prometheus.yml", cwd=folder
            )
        )
        templates = load_templates(folder / "templates.json").templates
        # A file cannot give such a name, but Python can, and so can an adopted machine's tag.
        templates.templates[ODD] = changed(templates.templates["cpu"], name=ODD)
        local = enter(LocalStack(folder / "stack", templates=templates, tick=2, boot_seconds=0.2))
        environment = {"PATH": os.environ["PATH"], **local.environment}
        exporter = enter(running("nodetide", *arguments, "--interval", "1", env=environment))
        yield SimpleNamespace(
            cloud=local.cloud,
            client=Client(local.settings),
            settings=local.settings,
            environment=environment,
            exporter=exporter,
            began=began,
            flags=("--stack", local.settings.stack, "--endpoint", local.settings.endpoint),
        )


@pytest.fixture(scope="module")
def faulty(site):
    """Machines run, and then much goes wrong."""
    client, cloud = site.client, site.cloud
    cloud.never_boot(image("broken"))
    cloud.sell_out("r5.large")
    cloud.forget(image("imageless"))
    for name, count in {"broken": 3, "scarce": 2, "imageless": 1}.items():
        client.request(name, count)
    asked = [client.request(name, count) for name, count in {"cpu": 3, "dying": 5, "vanishing": 6}.items()]
    cpu, dying, vanishing = (
        [node.machine_id for node in client.wait(id, timeout=120, interval=0.3).nodes] for id in asked
    )
    for machine in dying:
        cloud.kill(machine)
    for machine in vanishing:
        cloud.forget(machine)
    cloud.schedule_event(cpu[0], 86400)
    cloud.client("ec2").modify_instance_attribute(InstanceId=cpu[1], DisableApiTermination={"Value": True})
    client.return_machines(cpu[1:2])
    demand = [Demand(count=2, cores=1000, label="7.0")]
    scheduler = SimpleNamespace(
        owner=Owner.HTCONDOR, hosts=list, demand=lambda _: demand, shield=lambda _: None
    )
    run_once(Client(site.settings, owner=Owner.HTCONDOR), scheduler, interval=1)
    return site


def test_promtool_finds_no_fault_in_the_text_whatever_the_locale(faulty):
    latin = faulty.environment | {"PYTHONIOENCODING": "ascii"}
    text = subprocess.run(["nodetide", "metrics"], env=latin, capture_output=True, check=True).stdout
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")
    assert Series(text.decode()).of("max_units")[ODD] == 100


def test_it_serves_on_ipv6_and_refuses_an_address_that_is_not_this_host_s(faulty):
    command = ("nodetide", "metrics", "--port", "0", "--address")
    with running(*command, "[::1]", env=faulty.environment, stdout=subprocess.PIPE) as other:
        url = other.stdout.readline().split()[-1]
        assert url.startswith("http://[::1]:")
        until(lambda: Series(urllib3.request("GET", url).data.decode()).of("read_success")[()])
    refused = nodetide(*command[1:], "::2", *faulty.flags)
    assert (refused.code, "--address" in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("BreakerOpen", {"template": "broken"}),
        ("TemplateUnusable", {"template": "imageless"}),
        ("BrakeLatched", {"template": "vanishing"}),
        ("Shortage", {"template": "scarce"}),
        ("MachinesFailing", {"template": "dying"}),
        ("MachinesImpaired", {"template": "cpu"}),
        ("StuckTerminations", {"template": "cpu"}),
        ("JobsCannotRun", {"scheduler": "htcondor"}),
        ("AgentSilent", {"scheduler": "htcondor"}),
    ],
)
def test_a_real_fault_raises_its_alert(faulty, name, labels):
    wait_for_alert(name, **labels)


def test_an_alert_s_command_names_the_cause(faulty):
    command = wait_for_alert("BreakerOpen")["annotations"]["command"]
    assert 'the breaker of template "broken" is open' in nodetide(*command.split()[1:], *faulty.flags[2:]).out


def test_prometheus_has_the_stack_s_own_figures(faulty):
    assert value('nodetide_machines{template="cpu", state="claimed"}') == 2
    assert value('nodetide_cost_per_hour{template="cpu"}') == 0.75  # The stuck one is still billed.
    assert value(f"nodetide_max_units{{template={json.dumps(ODD)}}}") == 100


def test_a_zone_s_outage_and_a_pause_raise_their_alerts(faulty):
    assert not nodetide("pause", "--terminations", *faulty.flags).code
    faulty.cloud.zone_outage("us-east-1a")
    wait_for_alert("ProviderUnreachable", provider="ec2")
    wait_for_alert("TerminationsPaused")


def test_every_rule_selects_series_that_exist(faulty):
    rules = api("rules")["groups"][0]["rules"]
    assert {rule["health"] for rule in rules} == {"ok"}
    for selector in {one for rule in rules for one in re.findall(r"nodetide_\w+(?:{.*?})?", rule["query"])}:
        name, _, rest = selector.partition("{")
        choices = re.fullmatch(r'(\w+)(?:=~|!?=)"(.*)"}', rest)
        for one in [f'{name}{{{choices[1]}="{word}"}}' for word in choices[2].split("|")] if rest else [name]:
            assert query(f"last_over_time({one}[10m])"), one


def test_every_query_of_the_dashboard_returns_data(faulty):
    def filled(expression):
        return expression.replace("$stack", faulty.settings.stack).replace("$template", ".*")

    def is_empty(expression):
        span = {"start": faulty.began, "end": time.time(), "step": "0.5"}
        return not api("query_range", query=filled(expression), **span)["result"]

    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"]} == {"${datasource}"}
    expressions = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    assert [*filter(is_empty, expressions)] == []
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert api(f"label/{label}/values", **{"match[]": filled(selector)})


def test_a_table_that_cannot_be_read_is_an_alert_and_not_an_empty_cluster(faulty):
    faulty.cloud.inject("Query", status=400, code="AccessDeniedException", times=None)
    wait_for_alert("ReadFailing")
    assert (query("nodetide_machines"), value('up{job="nodetide"}')) == ([], 1)
    wait_for_alert("BreakerOpen")
    faulty.cloud.clear_faults()
    until(lambda: query("nodetide_machines"))


def test_sigterm_ends_it_cleanly_and_prometheus_notices(faulty):
    faulty.exporter.send_signal(signal.SIGTERM)
    assert faulty.exporter.wait(60) == 0
    wait_for_alert("ExporterDown")
