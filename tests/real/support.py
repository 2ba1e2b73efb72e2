"""What the tests of real schedulers share: a local stack whose machines run real daemons, and its agent.

with Site(directory, TEMPLATES, start=boot_daemon, stop=kill_daemon) as site, site.agent("htcondor"):
    submit_a_job()
    site.until(job_is_done, "the job is done")
    site.until_empty()
"""

import base64
import json
import os
import re
import shlex
import subprocess
import sys
import threading
import time
import traceback
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from nodetide import Client
from nodetide.local.stack import LocalStack
from nodetide.model.agent import Agent
from nodetide.model.record import changed
from nodetide.model.template import HOUR
from nodetide.templates.reader import load_templates
from nodetide.workflows.writing import update

PATIENCE = 180  # Only a failing test waits this long.
NODETIDE = (sys.executable, "-m", "nodetide.cli")
PACED = (sys.executable, "-P", Path(__file__).with_name("paced_agent.py"))
WATCHDOG = Path(__file__).parents[2] / "infra/watchdog/nodetide-watchdog"


class Machine(NamedTuple):
    id: str
    name: str  # The full host name.
    address: str
    user_data: str
    template: str


def template(name, cap=10, *, cores=2, memory_mb=1024, attributes=None, policy=None, **keys):
    """One entry of a templates file."""
    size = {
        "type": ["String", "X86_64"],
        "ncpus": ["Numeric", str(cores)],
        "nram": ["Numeric", str(memory_mb)],
    }
    launch = {
        "imageId": "ami-0123456789abcdef0",
        "vmType": "m5.large",
        "subnetId": "subnet-0a1b2c3d4e5f60001",
    }
    own = {
        "templateId": name,
        "maxNumber": cap,
        "attributes": size | (attributes or {}),
        "policy": policy or {},
    }
    return own | launch | keys


class Site:
    """A context manager. `templates` is the content of a templates file.

    A thread calls `start(machine)` when a machine comes to run, and `stop(machine)` when it no longer does or
    the site closes. `logs` are more files, or patterns under `directory`, to show when a wait fails.
    """

    def __init__(self, directory, templates, *, start, stop, tick=2.0, boot_seconds=0.5, logs=()):
        self.directory = Path(directory)
        self.templates_file = self.directory / "awsprov_templates.json"
        self.running = {}  # By id, the machines that have been started and not stopped.
        self.started = []  # Every machine that has been started, in order.
        self._templates, self._start, self._stop = templates, start, stop
        self._options = {"tick": tick, "boot_seconds": boot_seconds}
        self._logs = ["stack/log", "agent.log", *logs]
        self._closing = threading.Event()
        self._trouble = ""

    def __enter__(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as cleanup:
            stack = LocalStack(
                self.directory / "stack", templates=self._load(self._templates), **self._options
            )
            self.stack = cleanup.enter_context(stack)
            self.cloud, self.client, self.ec2 = stack.cloud, Client(stack.settings), stack.client("ec2")
            watcher = threading.Thread(target=self._watch, daemon=True)
            watcher.start()
            cleanup.callback(self._follow, {})
            cleanup.callback(watcher.join)
            cleanup.callback(self._closing.set)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @property
    def environment(self):
        """For a process that is a client of the stack."""
        return {**os.environ, **self.stack.environment}

    def push(self, templates):
        self.client.push_templates(self._load(templates))

    def _load(self, templates):
        self.templates_file.write_text(json.dumps(templates))
        return load_templates(self.templates_file).templates

    def instances(self):
        """All that the cloud has launched, by id, as EC2 describes them."""
        pages = self.ec2.get_paginator("describe_instances").paginate()
        return {item["InstanceId"]: item for item in pages.search("Reservations[].Instances[]")}

    def states(self):
        return {id: item["State"]["Name"] for id, item in self.instances().items()}

    def alive(self):
        """The ids of the machines that cost money."""
        return sorted(id for id, state in self.states().items() if state != "terminated")

    def node(self, machine_id):
        """Our record of a machine, or None."""
        return next((node for node in self.client.nodes(ended=True) if node.machine_id == machine_id), None)

    def kill(self, machine_id):
        """End a machine behind the stack's back."""
        self.ec2.terminate_instances(InstanceIds=[machine_id])

    def watchdog_variables(self, machine_id, seconds):
        """For the watchdog of a machine. Its power-off command tells the local cloud, and no more."""
        script = "import sys, nodetide.local.cloud as c; c.CloudControl(sys.argv[1]).power_off(sys.argv[2])"
        return {
            "NODETIDE_POWER_OFF": shlex.join([sys.executable, "-c", script, self.cloud.endpoint, machine_id]),
            "NODETIDE_WATCHDOG_TIMEOUT": str(seconds),
            "NODETIDE_WATCHDOG_POLL": "1",
            "NODETIDE_KEEP_FILE": str(self.directory / f"{machine_id}.keep"),
        }

    def _watch(self):
        try:
            while not self._closing.wait(0.3):
                instances = self.instances().items()
                self._follow({id: item for id, item in instances if item["State"]["Name"] == "running"})
        except Exception:
            self._trouble = traceback.format_exc()

    def _follow(self, instances):
        for id in self.running.keys() - instances.keys():
            self._stop(self.running[id])
            del self.running[id]
        for id in sorted(instances.keys() - self.running.keys()):
            machine = self.running[id] = self._machine(instances[id])
            self._start(machine)
            self.started.append(machine)

    def _machine(self, instance):
        id, tags = instance["InstanceId"], {tag["Key"]: tag["Value"] for tag in instance["Tags"]}
        stored = self.ec2.describe_instance_attribute(InstanceId=id, Attribute="userData").get("UserData", {})
        user_data = base64.b64decode(stored.get("Value", "")).decode()
        name, address = instance["PrivateDnsName"], instance["PrivateIpAddress"]
        return Machine(id, name, address, user_data, tags.get("nodetide:template", ""))

    @contextmanager
    def agent(self, scheduler, *arguments, env=None):
        """Run `nodetide agent SCHEDULER` as a process, which must last until it is told to stop."""
        command = [*PACED, "agent", scheduler, "--interval", "60s", *arguments]
        with (self.directory / "agent.log").open("a") as log:
            process = subprocess.Popen(
                command, env=self.environment | (env or {}), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            yield process
            assert process.poll() is None, f"the agent exited with {process.returncode}\n{self.story()}"
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()

    def nodetide(self, *arguments, env=None):
        """Run a command against the stack, and return the finished process."""
        environment = self.environment | (env or {})
        return subprocess.run(
            [*NODETIDE, *arguments], env=environment, capture_output=True, text=True, timeout=PATIENCE
        )

    def until(self, read, what, holds=bool, patience=PATIENCE):
        """Wait until `holds(read())`, and return what was read."""
        __tracebackhide__ = True
        deadline = time.monotonic() + patience
        while not holds(seen := read()):
            assert not self._trouble, f"a machine could not be started or stopped\n{self._trouble}"
            assert time.monotonic() < deadline, f"gave up waiting until {what}; saw {seen}\n{self.story()}"
            time.sleep(0.5)
        return seen

    def after_reports(self, count=3):
        """Wait until the stack has acted on this many more reports: the way to show that nothing happens."""

        def heard():
            return [agent.heard_at for agent in self.client.agents() if agent.heard_at]

        for _ in range(count):
            self.until(heard, "another report is applied", heard().__ne__)

    def check_that_a_return_needs_force(self, machine_id):
        """For a busy machine whose agent has been stopped. It ends the machine."""

        def age(agent):
            return changed(agent, heard_at=agent.heard_at - HOUR, seen_at=agent.seen_at - HOUR)

        def is_silent():  # Its last report may still be in the queue.
            for agent in self.client.store.list(Agent):
                update(self.client.store, agent, age)
            time.sleep(2 * self._options["tick"])
            return all(agent.heard_at < self.client.now() - HOUR for agent in self.client.agents())

        self.until(is_silent, "the agent has long been silent")
        refused = self.nodetide("return", machine_id)
        assert refused.returncode and "--force" in refused.stderr + refused.stdout, refused
        assert machine_id in self.alive()
        assert self.nodetide("return", "--force", machine_id).returncode == 0
        self.until(self.alive, "it has ended", lambda ids: machine_id not in ids)

    def until_empty(self):
        """Wait until the cloud has no machine, the table knows it, and every daemon is stopped."""

        def left():
            return [*self.alive(), *(node.id for node in self.client.nodes()), *self.running]

        self.until(left, "the cloud is empty", lambda ids: not ids)

    def story(self, lines=40):
        """The nodes, and the end of each log."""
        parts = [f"--- cloud: {self.states()}"]
        for node in self.client.nodes(ended=True):
            steps = "; ".join(step.why for step in node.transitions)
            parts.append(f"--- {node.machine_id} {node.name} is {node.state}: {steps}")
        for pattern in map(Path, self._logs):
            for path in [pattern] if pattern.is_absolute() else sorted(self.directory.glob(str(pattern))):
                text = path.read_text(errors="replace") if path.exists() else ""
                text = re.sub(r'(?m)^{"Stack".*\n', "", text)  # Metrics would crowd out the rest.
                parts += [f"--- {path}", *(line[:400] for line in text.splitlines()[-lines:])]
        return "\n".join(parts)
