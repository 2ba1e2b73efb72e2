"""`nodetide local up --backend azure` in a process of its own, and each provider's mock."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import ExitStack

from nodetide import Client
from nodetide.settings import Settings
from tests.contract.azure_vm.server import ArmServer, Drop, templates_file
from tests.contract.cyclecloud.server import CycleCloud
from tests.e2e.support import asking, run_script, until

CLI = [sys.executable, "-m", "nodetide.cli"]


class Runner:
    def __init__(self, folder, *arguments, variables=None):
        self.folder = folder / "stack"
        self._command = [*CLI, "local", "up", "--backend", "azure", "--dir", self.folder, *arguments]
        self._environ = {**os.environ, **(variables or {})}
        self._output = folder / "runner.out"

    def start(self):
        (self.folder / "env").unlink(missing_ok=True)
        with self._output.open("a") as output:
            self.process = subprocess.Popen(self._command, env=self._environ, stdout=output, stderr=output)
        until(lambda: (self.folder / "env").exists() or self.process.poll() is not None)
        assert self.process.poll() is None, self._output.read_text()
        words = shlex.split((self.folder / "env").read_text())
        self.environment = dict(word.split("=", 1) for word in words if word != "export")
        self.settings = Settings.load(environ=self.environment)
        self.client = Client(self.settings)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()
        print(self._output.read_text()[-8000:])

    def script(self, name, document):
        answer, code = run_script(self.folder / "hostfactory", name, document)
        assert code == 0, answer
        return answer

    def outcome(self, request_id):
        self.client.wait(request_id, timeout=180, interval=0.5)  # Cheaper than polling by process.
        return until(
            lambda: self.script("getRequestStatus", asking(request_id))["requests"][0],
            lambda answer: answer["status"] != "running",
        )

    def log(self):
        return [json.loads(line) for line in (self.folder / "log").read_text().splitlines()]


class AzureVms:
    template, variables = "vm", {}

    def __init__(self, folder, policy, cleanup: ExitStack):
        self.server = cleanup.enter_context(ArmServer(boot_seconds=0.5))
        self.file = folder / "templates.json"
        self.file.write_text(json.dumps({**templates_file(self.server.endpoint), "policy": policy}))

    def ever_launched(self):
        return len(self.server.cloud.ever_launched)

    def billed(self):
        """VMs, and their disks and NICs."""
        with self.server.lock:
            return [*self.server.cloud.vms, *self.server.cloud.parts]

    def after_next_launch(self, act):
        """Act once a launch has taken effect, and never answer it."""

        def hook(call):
            if call.method == "PUT":
                self.server.after = lambda call: None
                act()
                raise Drop

        self.server.after = hook


class CycleCloudNodes:
    template = "execute"

    def __init__(self, folder, policy, cleanup: ExitStack):
        self.server = cleanup.enter_context(CycleCloud(folder, boot_seconds=0.5))
        self.file = self.server.write_templates(folder, policy=policy)
        self.variables = self.server.environment

    def ever_launched(self):
        assert self.server.mistakes == []
        return len(self.server.cluster.created)

    def billed(self):
        with self.server.lock:
            return self.server.cluster.alive()

    def after_next_launch(self, act):
        self.server.after["POST nodes/create"] = lambda: act() or True
