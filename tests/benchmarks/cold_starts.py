"""Each built function in a new process under AWS's runtime client, to the end of its first invocation."""

import io
import os
import re
import tempfile
from collections import defaultdict
from pathlib import Path

from nodetide.client import Client
from nodetide.local.cloud import EmbeddedCloud
from nodetide.local.deployment import Deployment
from nodetide.local.runtime import Log
from nodetide.local.sandbox import sandbox
from nodetide.model.node import NodeState, Owner
from nodetide.model.request import Return
from tests.benchmarks.floor import ROOT, floor, run
from tests.benchmarks.rows import Row, Spread
from tests.scenarios.stack import built
from tests.scenarios.stack.samples import TEMPLATES, sample

ROUNDS = 5
EXTRAS = "azure-vm batch-site libcloud"
OTHER_SDKS = {"azure", "libcloud", "paramiko"}
FIRST_WORK = {
    "create_request": "a launch",
    "reconcile_status": "a pass",
    "terminate_nodes": "a return",
    "archive_history": "archiving",
    "call_in": "refusing a call",
}


def _build(logical_id, folder, target, extras=""):
    """The recipe that `sam build` calls."""
    folder.mkdir()
    variables = target | {"ARTIFACTS_DIR": str(folder), "EXTRAS": extras}
    run(["make", f"build-{logical_id}"], os.environ | variables, ROOT)


def _life(deployment, call):
    """Gives each function one piece of real work, through `call`, and checks that it was done."""
    client, warm = Client(deployment.settings), deployment.runtime.call
    functions = {function.name: function for function in deployment.functions}
    pollers = {poller.source.name.rpartition("-")[2]: poller for poller in deployment.pollers}
    # What a push or an earlier life has left in the queues would be taken in place of this work.
    while any([poller.poll().handled for poller in deployment.pollers]):  # noqa: C419 - Each takes a turn.
        pass
    deployment.runtime.call = call
    request = client.request("small", 2)
    pollers["requests"].poll()
    deployment.client("ec2").describe_instances()  # The machines come to run.
    deployment.fire(functions["reconcile_status"])
    nodes = client.status(request).nodes
    assert [node.state for node in nodes] == [NodeState.CLAIMED] * 2, nodes
    client.return_machines(node.machine_id for node in nodes)
    pollers["terminations"].poll()
    assert all(node.reason for node in client.status(request).nodes)
    client.store.write([Return(id=f"ret-{client.token()}/0000", owner=Owner.API, created_at=1, ended_at=1)])
    assert deployment.fire(functions["archive_history"])["archived"] == 1
    assert call(functions["call_in"], sample("call_in/wrong_secret"))["statusCode"] == 403
    deployment.runtime.call = warm


def _cold_life(deployment, python, folder, variables):
    """By function, its ended process."""
    processes = {}

    def call(function, event):
        environment = deployment.runtime.variables(function) | deployment.environment | variables
        with built.running(python, folder / function.name, function, environment) as process:
            processes[function.name] = process
            return process.call(event)

    _life(deployment, call)
    return processes


def rows():
    base, target = built.interpreter()
    python, version = built.runtime_client(base), target.get("LAMBDA_PYTHON", built.RUNTIME[len("python") :])
    with tempfile.TemporaryDirectory() as name, EmbeddedCloud(boot_seconds=0) as cloud, sandbox():
        folder = Path(name)
        deployment = Deployment(cloud, Log(io.StringIO()), call_in_url="http://127.0.0.1:9/")
        Client(deployment.settings).push_templates(TEMPLATES)
        deployment.fire(deployment.blueprint.function("reconcile_status"))
        for function in deployment.functions:
            _build(function.logical_id, folder / function.name, target)
        # In one untimed round the other providers' SDKs are there to be loaded, and each import is logged.
        _build(deployment.functions[0].logical_id, folder / "extras", target, EXTRAS)
        watched = {"PYTHONPATH": str(folder / "extras"), "PYTHONVERBOSE": "1"}
        logged = _cold_life(deployment, python, folder, watched)
        taken = defaultdict(list)
        for _ in range(ROUNDS):
            for function, process in _cold_life(deployment, python, folder, {}).items():
                taken[function].append((process.cpu, floor(python, folder / function)))
    for function, work in FIRST_WORK.items():
        own, floors = map(Spread, zip(*taken[function], strict=True))
        loaded = set(re.findall(r"^import '(\w+)", logged[function].output, re.MULTILINE))
        assert "nodetide" in loaded, "the imports were not logged"
        others = " and ".join(sorted(loaded & OTHER_SDKS))
        yield Row(
            work=f"Cold start of {function}, through {work}",
            target="At most 2.5 floors; no other provider's SDK",
            figure=f"{own.median:.2f} s on Python {version}" + f"; loads {others}" * bool(others),
            baseline=f"Floor {floors.median:.2f} s",
            ratio=f"{own.over(floors).median:.2f}",
            met=own.over(floors).median <= 2.5 and not others,
        )
