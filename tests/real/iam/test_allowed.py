"""Each role and policy allows what its holder does, and nothing that it never does."""

import ast
import json
import re
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import botocore.session
import pytest
from botocore import xform_name

import nodetide
from tests.real.iam.account import ADMINISTRATOR, HOST, MOVER, PORTS, RESTORER
from tests.real.iam.judge import Check
from tests.scenarios.stack.policies import listed
from tests.simulation.faults import Faulty
from tests.simulation.seeds import simulate
from tests.simulation.site_templates import SECOND_PROVIDER

SEEDS = range(24)
QUEUES = ("requests", "events", "terminations")
# By the name of a process in the simulator. A machine that calls in has its id for a name.
PROCESSES = {
    "requests": "create_request",
    "events|pass": "reconcile_status",
    "terminations|sweep": "terminate_nodes",
    "archive": "archive_history",
    "scheduler|resume|suspend|examiner|.* agent [0-9]+": HOST,
    "person|operator": ADMINISTRATOR,
    ".*-.*": "call_in",
}
TRIES = {
    HOST: ("PutItem", "GetQueueAttributes", "ListObjectsV2"),  # To approve a command, and for doctor.
    ADMINISTRATOR: ("GetSecretValue",),  # For plan, which then takes that provider's machines from the table.
}


@pytest.fixture(scope="module")
def by_lambda(account):
    """What Lambda itself does with a function's role: it writes the log, and polls the queue."""
    functions = account.blueprint.resources("AWS::Serverless::Function")
    found = defaultdict(list)
    for function in account.blueprint.functions():
        name = functions[function.logical_id]["LoggingConfig"]["LogGroup"]
        stream = (
            f"arn:aws:logs:{account.blueprint.region}:{account.cloud.account}:log-group:{name}:log-stream:s"
        )
        found[function.name] += [Check(f"logs:{one}", stream) for one in ("CreateLogStream", "PutLogEvents")]
        for source in function.queues:
            for operation in ("ReceiveMessage", "DeleteMessage", "GetQueueAttributes"):
                found[function.name] += account.checks.of("sqs", operation, {"QueueName": source.name})
    return found


@pytest.fixture(scope="module")
def under_faults(account, calls):
    """Faults lead a holder to ports that calm work does not. It needs what any recorded use of those did."""
    used, gated = set(), Faulty._gated

    def noting(port, name, method):
        call = gated(port, name, method)

        def noted(*arguments, **options):
            used.add((port._faults.kernel.name, port._label, name))
            return call(*arguments, **options)

        return noted

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Faulty, "_gated", noting)
        for seed in SEEDS:
            simulate(seed)
    recorded = defaultdict(set)
    for call in calls:
        if call.holder not in (MOVER, RESTORER) and call.operation != "GetQueueUrl":
            recorded[call.port].update(call.checks)
    found = defaultdict(set)
    for process, label, method in used:
        holder = next(holder for names, holder in PROCESSES.items() if re.fullmatch(names, process))
        kind = "queue" if label in QUEUES else "cloud" if label == SECOND_PROVIDER else label
        if kind not in PORTS.values():  # A scheduler.
            continue
        port = kind, "list" if method == "scan" else method
        assert recorded[port], f"{holder} uses {port}, and work.py never does"
        if kind == "cloud":  # Another provider would sign in first.
            found[holder].update(account.checks.of("secretsmanager", "GetSecretValue", {"SecretId": "site"}))
        for check in recorded[port]:
            if kind == "queue":
                check = check._replace(resource=re.sub("|".join(QUEUES), label, check.resource))
            found[holder].add(check)
    return found


@pytest.fixture(scope="module")
def needs(calls, by_lambda, under_faults):
    found = defaultdict(set)
    for call in calls:
        if not is_a_try(call):
            found[call.holder].update(call.checks)
    for more in (by_lambda, under_faults):
        for holder, checks in more.items():
            found[holder].update(checks)
    return found


def is_a_try(call):
    """The command expects that it may be denied, and goes on without."""
    return call.operation in TRIES.get(call.holder, ())


def test_every_call_is_allowed(account, needs):
    denied = {(holder, *check[:2]) for holder in needs for check in account.denied(holder, needs[holder])}
    assert not denied, "\n".join(map(str, sorted(denied)))


def test_a_stack_with_no_options_allows_every_call_that_needs_none(account, needs):
    optional = ("kms:", "route53:", "secretsmanager:", "iam:PassRole", "sts:AssumeRole")
    for holder in account.define("plain ", {}):
        checks = [check for check in needs[holder] if not check.action.startswith(optional)]
        checks = [check for check in checks if ":parameter/site/" not in check.resource]  # The site's own.
        assert account.denied(f"plain {holder}", checks) == [], holder


def test_records_can_be_changed_when_the_zones_name_is_not_given(account, needs):
    account.define("unnamed ", account.parameters | {"DnsZoneName": "*"})
    checks = [check for check in needs["reconcile_status"] if check.action.startswith("route53:Change")]
    assert checks and account.denied("unnamed reconcile_status", checks) == []


def test_nothing_is_granted_that_no_call_needs(account, needs):
    unused = []
    for holder, statements in account.policies.items():
        for statement in statements:
            uses = [c for c in needs[holder] if statement["Sid"] in account.judge.allowing(holder, c)]
            actions = set(listed(statement["Action"])) - {check.action for check in uses}
            resources = [
                one
                for one in listed(statement["Resource"])
                if not any(fnmatchcase(c.resource, one) for c in uses)
            ]
            unused += [(holder, statement["Sid"], one) for one in (*sorted(actions), *resources)]
    # The reference does not say that a launch is checked against its host. It is granted in case.
    unused = [grant for grant in unused if not grant[2].endswith(":dedicated-host/*")]
    assert not unused, "\n".join(map(str, unused))


def sources():
    """Those that can reach a client for AWS. libcloud's driver has keys of its own, and the emulator none."""
    for path in Path(nodetide.__file__).parent.rglob("*.py"):
        text, folders = path.read_text(), set(path.parts[-3:-1])
        imports_aws = re.search(r"import .*\baws(_clients)?\b|backends\.aws|botocore", text)
        if (imports_aws or folders & {"ec2", "aws"}) and not folders & {"local", "libcloud"}:
            yield path, text


def test_the_source_can_make_no_call_that_was_not_recorded(calls):
    """A line that calls an operation must have run. An operation that is only named must have been made."""
    services = {name for _, text in sources() for name in re.findall(r'client[(,]\s*"([a-z0-9-]+)"', text)}
    assert services == {call.service for call in calls}
    models = map(botocore.session.get_session().get_service_model, services)
    made_from = {xform_name(name): set() for model in models for name in model.operation_names}
    for call in calls:
        made_from[xform_name(call.operation)] |= call.lines
    missed = []
    for path, text in sources():
        for node in ast.walk(ast.parse(text)):
            match node:
                case ast.Call(func=ast.Attribute(attr=name)) if name in made_from:
                    lines = {(str(path), line) for line in range(node.lineno, node.end_lineno + 1)}
                    missed += [f"{path}:{node.lineno}: {name}"] * lines.isdisjoint(made_from[name])
                case ast.Attribute(attr=name) | ast.Constant(value=name) if made_from.get(name) == set():
                    missed.append(f"{path}:{node.lineno}: {name}")
    assert not missed, "\n".join(missed)


def test_each_policy_fits_iams_limit(account):
    for holder, statements in account.policies.items():
        size = len(json.dumps(statements, separators=(",", ":")))
        assert size < (6144 if holder in (HOST, ADMINISTRATOR) else 10240) - 1000, (
            holder
        )  # With room for lists.
