"""All the work of a stack, done by the functions, the scheduler's host and an administrator."""

import base64
import json
import re
import threading
import time
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

from nodetide import wiring
from nodetide.cli import doctor
from nodetide.client import Client
from nodetide.local.blueprint import Blueprint
from nodetide.local.provision import provision
from nodetide.local.sandbox import REGION
from nodetide.model import messages
from nodetide.model.agent import Demand, HostReport, HostState
from nodetide.model.budget import LedgerPart, Period, Spend
from nodetide.model.node import Node, NodeState, Owner
from nodetide.model.record import changed
from nodetide.model.template import DAY, HOUR
from nodetide.providers.ec2 import provider
from nodetide.schedulers import agent
from nodetide.schedulers.hostfactory.calls import CALLS
from nodetide.schedulers.slurm import power
from nodetide.workflows import catalog
from tests.real.iam.account import ADMINISTRATOR, HOST, MOVER, RESTORER, THEIR_ROLE
from tests.scenarios.acting.test_adopt import launch
from tests.scenarios.money.support import budget, finance
from tests.scenarios.stack.test_deletion_guard import CloudFormation
from tests.unit.cli.support import nodetide

PLAIN = {"maxNumber": 9, "imageId": "ami-0abc", "vmType": "c5.large", "subnetId": "subnet-a"}
TEMPLATES = {
    "plain": {"instanceProfile": "compute", "rootDeviceVolumeSize": 50, "instanceTags": "team=physics"},
    "warm": {"imageId": "/site/images/grid", "policy": {"warmPool": {"maxCount": 1}}},
    "fleet": {"vmType": "c5n.9xlarge, c5n.18xlarge", "instanceProfile": "compute", "interfaceType": "efa"},
    "spot": {"priceType": "spot", "placementGroupName": "rack", "subnetId": "subnet-a, subnet-b"},
    "reserved": {"capacityReservationIds": "cr-0123456789abcdef0"},
    "calling": {"policy": {"callIn": True}},
    "theirs": {"provider": "theirs"},
    "based": {"launchTemplateId": "lt-0123456789abcdef0"},
    "public": {
        "imageId": "resolve:ssm:/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"
    },
}


class Work:
    def __init__(self, account, patch, folder):
        self.account, self.stack, self.cloud, self.folder = account, account.stack, account.cloud, folder
        self.settings = replace(self.stack.settings, dns_zone=None, call_in_url=None, call_in_key=None)
        self.store = self.stack.backend.store
        for name, value in self.settings.environment().items():
            patch.setenv(name, value)
        patch.setattr(doctor, "time", SimpleNamespace(sleep=lambda _: self.stack.deliver()))
        patch.setattr(provider, "SPARE_FOR", -1)

    def client(self, holder, owner=Owner.API):
        """With no account in its settings, so that it has to ask."""
        return Client(replace(self.settings, profile=holder, account=None), owner=owner)

    def command(self, *words, holder=ADMINISTRATOR, codes=(0,)):
        result = nodetide(*words, "--profile", holder, "--json")
        assert result.code in codes, (words, result)
        return result.json

    def nodes(self, *states, template=None):
        found = (node for node in self.store.list(Node) if not states or node.state in states)
        return [node for node in found if template in (None, node.template)]

    def all_of_it(self):
        self.push()
        self.hostfactory()
        self.agents()
        self.launches()
        self.warm_pool()
        self.other_account()
        self.hardware_fault()
        self.failed_boot()
        self.adopt()
        self.dead_letters()
        self.look()
        self.deletion_guard()
        self.end_everything()
        self.budgets()
        self.restore()

    def push(self):
        place = {"host": "127.0.0.1", "port": urlsplit(self.cloud.endpoint).port, "secure": False}
        keys = dict.fromkeys(("key", "secret"), f"secretsmanager:{self.account.secret}")
        other = {
            "templateId": "other",
            "provider": "other",
            "maxNumber": 1,
            "size": "c5.large",
            "image": "ami-0abc",
        }
        block = self.cloud.client("ec2").purchase_capacity_block(
            CapacityBlockOfferingId="c5.large/us-east-1a/1/100000", InstancePlatform="Linux/UNIX"
        )["CapacityReservation"]["CapacityReservationId"]
        templates = TEMPLATES | {
            "public": TEMPLATES["public"] | {"capacityReservationIds": block, "subnetId": ""}
        }
        document = {
            "providers": {
                "other": {"type": "libcloud", "driver": "ec2", "auth": keys | place},
                "theirs": {"type": "ec2", "roleArn": THEIR_ROLE, "region": "us-west-2"},
            },
            "templates": [other, *(PLAIN | {"templateId": name} | own for name, own in templates.items())],
        }
        (path := self.folder / "templates.json").write_text(json.dumps(document))
        self.cloud.client("sns").create_topic(Name=self.account.blueprint.name("AlarmTopic"))
        self.stack.tick()
        self.command("templates", "push", path)
        self.stack.tick()

    def hostfactory(self):
        def call(name, **document):
            return CALLS[name](self.client(HOST, Owner.HOSTFACTORY), document)

        call("getAvailableTemplates")
        asked = call("requestMachines", template={"templateId": "plain", "machineCount": 1})
        self.stack.settle(lambda: self.nodes(NodeState.READY))
        machines = call("getRequestStatus", requests=[asked])["requests"][0]["machines"]
        self.stack.settle(lambda: self.nodes(NodeState.CLAIMED))
        call("getReturnRequests", machines=machines)
        call("requestReturnMachines", machines=machines)
        self.stack.deliver()
        call("requestMachines", template={"templateId": "reserved", "machineCount": 1})  # Never claimed.

    def agents(self):
        hosts, jobs = [], [Demand(count=1)]
        scheduler = SimpleNamespace(owner=Owner.HTCONDOR, hosts=lambda: hosts, demand=lambda _: jobs)
        agent.run_once(self.client(HOST, Owner.HTCONDOR), scheduler, 60, only=["based"])
        self.stack.settle(lambda: self.nodes(NodeState.READY, template="based"))
        [node] = self.nodes(template="based")
        hosts, jobs = [HostReport(id="h", name=node.name.upper(), state=HostState.UP)], []
        agent.run_once(self.client(HOST, Owner.HTCONDOR), scheduler, 60, only=["based"])
        self.stack.settle(lambda: self.nodes(template="based")[0].machine.label)
        self.command("return", node.machine_id, "--force")

        slurm = self.client(HOST, Owner.SLURM)
        power.resume(slurm, "spot", ["cloud-1"], time.time())
        self.stack.settle(lambda: self.nodes(template="spot"))
        self.cloud.warn_spot(self.nodes(template="spot")[0].machine_id)
        power.suspend(slurm, ["cloud-1"], time.time())

    def launches(self):
        group = {"template": "based", "total": 1, "placement": {"host": "h-0123456789abcdef0"}}
        (path := self.folder / "app.json").write_text(
            json.dumps({"name": "app", "groups": {"master": group}})
        )
        self.command("request", "-f", path, "--id", "app")
        for name in ("warm", "fleet", "public", "other", "calling"):
            self.command("request", name, 1, holder=HOST if name == "fleet" else ADMINISTRATOR)
        self.stack.settle(lambda: any(node.boot.up_at for node in self.nodes(template="calling")))
        [node] = self.nodes(template="calling")
        ask = self.cloud.client("ec2").describe_instance_attribute
        script = base64.b64decode(ask(InstanceId=node.machine_id, Attribute="userData")["UserData"]["Value"])
        form = urlencode({"secret": re.search(b"SECRET='(.*)'", script)[1], "machine": node.machine_id})
        assert self.stack.deployment.take_call("POST", form.encode()).status == 202
        self.stack.settle(lambda: len(self.nodes(NodeState.CLAIMED)) == 6)

    def warm_pool(self):
        self.command("return", self.nodes(template="warm")[0].machine_id)
        self.stack.settle(lambda: self.nodes(NodeState.STOPPED))
        self.stack.ahead += 300  # Past the stop call's lease.
        self.stack.tick()
        self.command("request", "warm", 1)
        self.stack.settle(lambda: self.nodes(NodeState.CLAIMED, template="warm")[:1])
        assert self.nodes(template="warm")[0].generation

    def other_account(self):
        self.command("request", "theirs", 1)
        self.stack.settle(lambda: self.nodes(NodeState.CLAIMED, template="theirs"))
        self.command("return", self.nodes(template="theirs")[0].machine_id)
        self.stack.settle(lambda: self.nodes(NodeState.TERMINATED, template="theirs"))

    def hardware_fault(self):
        self.cloud.set_check(self.nodes(template="fleet")[0].machine_id)
        self.stack.tick()

    def failed_boot(self):
        self.cloud.fail_boot(PLAIN["imageId"])
        self.command("request", "calling", 1)
        self.stack.settle(lambda: any(node.boot_finding for node in self.nodes(NodeState.TERMINATED)))
        self.cloud.fail_boot(PLAIN["imageId"], on=False)

    def adopt(self):
        kept, _ = launch(self.stack, 2, cluster="old")
        self.command(
            "adopt", "--template", "plain", "--tag", "cluster=old", "--owner", "api", "--yes", holder=MOVER
        )
        self.command("adopt", "--template", "plain", "--undo", kept, "--yes", holder=MOVER)
        wiring.check_account(replace(self.settings, backend="azure", storage_account="abc", profile=MOVER))
        on_azure = replace(
            self.settings, account=None, profile="reconcile_status"
        )  # It has to ask where it is.
        assert wiring.context(on_azure, time.time() + HOUR).provider("theirs").find("none") == []

    def dead_letters(self):
        def plant(*bodies):
            for queue in self.stack.backend.queues:
                for body in bodies:
                    url = self.stack.queue_url(f"{queue}-dead")
                    self.cloud.client("sqs").send_message(QueueUrl=url, MessageBody=body)

        plant("poison", messages.encode(messages.Cancel(sent_at=time.time(), request="key-unknown")))
        self.stack.tick("terminate_nodes")
        self.command("redrive")
        for queue in self.stack.backend.queues:
            self.command("redrive", queue, "--discard")

    def look(self):
        id = self.nodes(template="warm")[0].machine_id
        self.command("keep-alive", id, "--reason", "a job")
        self.command("keep-alive", id, "--off")
        self.command("pause", "--reason", "a test")
        self.command("resume")
        self.command("release", "warm")
        for holder in (ADMINISTRATOR, HOST):
            for words in (
                "nodes",
                "requests",
                "status key-app",
                f"explain {id}",
                "top --once",
                "templates list",
                "agent status",
            ):
                self.command(*words.split(), holder=holder)
            self.command("doctor", holder=holder, codes=(0, 1))  # Nobody is subscribed to the alarms.
        [warning] = self.command("plan")["warnings"]
        assert 'provider "other" cannot be read' in warning

    def deletion_guard(self):
        with CloudFormation(self.stack) as server:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            server.ask("Create")
            _, reason = server.ask("Delete")
            server.shutdown()
        assert "Nothing would ever end these machines" in reason

    def end_everything(self):
        self.command("cancel", "key-app")
        self.cloud.inject("StopInstances", status=400, code="UnsupportedOperation")
        self.command("return", *(n.machine_id for n in self.nodes(NodeState.CLAIMED) if not n.member))
        self.command("request", "calling", 1, "--id", "silent")
        self.stack.settle(lambda: any(node.boot.up_at for node in self.nodes(NodeState.BOOTING)))
        self.cloud.client("sqs").send_message(
            QueueUrl=self.stack.queue_url("events-dead"), MessageBody="poison"
        )
        self.stack.ahead = DAY + HOUR  # Past the claim timeout, and the time to call in.
        for _ in range(2):
            self.stack.tick("reconcile_status")
        self.command("cancel", "key-silent")
        self.stack.settle(lambda: self.nodes() == self.nodes(NodeState.TERMINATED))
        self.stack.ahead = 9 * DAY  # No agent looks at the last jobs, for which its nodes wait a week.
        self.stack.settle(lambda: not self.nodes())
        self.stack.tick("archive_history")
        assert self.command("history")
        self.command("report")

    def budgets(self):
        """The push counts from the archive, and so does a pass that finds the ledger lost."""
        client, (pushed, templates) = self.client(ADMINISTRATOR), catalog.load(self.store)
        money = finance(budget(1000, period=Period.TOTAL, since=DAY))
        cluster = changed(templates.cluster, finance=money)
        client.push_templates(changed(templates, cluster=cluster, connections=pushed.connections))
        client.store.write(delete=self.store.list(LedgerPart))
        self.stack.tick("reconcile_status")
        [standing] = self.store.get(Spend, "current").budgets.values()
        assert standing.spent and not standing.is_estimate

    def restore(self):
        provision(Blueprint("backup", REGION, self.cloud.account), self.cloud.client)
        dynamodb = self.cloud.client("dynamodb")
        for item in dynamodb.scan(TableName=f"{self.account.name}-state")["Items"]:
            dynamodb.put_item(TableName="backup-state", Item=item)
            dynamodb.delete_item(
                TableName=f"{self.account.name}-state", Key={k: item[k] for k in ("pk", "sk")}
            )
        assert self.command("restore", "backup", holder=RESTORER)["templates"]
