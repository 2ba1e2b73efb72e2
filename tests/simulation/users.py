"""Those who use the stack: a scheduler, through the HostFactory calls, and people, through the client."""

from nodetide.client import Client
from nodetide.model import ids, messages
from nodetide.model.application import Application, ApplicationState, Group
from nodetide.model.errors import NodetideError
from nodetide.model.messages import Cancel, GiveBack
from nodetide.model.node import Node, NodeState, Owner
from nodetide.model.template import StrayNodes
from nodetide.schedulers.hostfactory.calls import CALLS
from tests.simulation.kernel import NEVER, Killed
from tests.simulation.oracle import Ask, require

SCRIPT_TIMEOUT = 45


class _Client(Client):
    """Remembers which boot of each machine it last read of, which a script's answer does not say."""

    def send(self, *batch):
        self.last_sent = batch[-1]
        return super().send(*batch)

    def statuses(self, request_ids):
        found = super().statuses(request_ids)
        self.refs = {node.machine_id: node.ref for status in found for node in status.nodes}
        return found


class User:
    def __init__(self, world, owner, share=None, most_skew=400):
        self.world, self.rng, self.kernel = world, world.rng, world.kernel
        skew = self.rng.uniform(-most_skew, most_skew) if world.faults.strikes("skewed clock") else 0
        self.client = _Client(
            owner=owner,
            backend=world.backend,
            now=lambda: self.kernel.time + skew,
            token=world.token,
            sleep=self.kernel.wait,
        )
        self.share = share  # The templates that it asks for.
        self.asks = []
        self.retired = False
        self.pending = None  # The ask whose command may be on its way into the queue.
        self.returning = []  # Machines that are let go of, and whose return is not yet confirmed as sent.

    @property
    def oracle(self):
        return self.world.oracle

    def run(self, work):
        """One short-lived process. Returns None if it failed or died."""
        self.kernel.deadline = self.kernel.time + SCRIPT_TIMEOUT
        try:
            return work()
        except (Killed, NodetideError) as error:
            self.kernel.note(f"gets no answer: {error!r}")
            return None
        finally:
            self.kernel.deadline = NEVER

    def ask(self, ask, work):
        self.pending = ask
        ask.abandoned = True  # Until its user learns the id.
        if self.run(work):
            ask.abandoned = False
            self.asks.append(ask)

    def held(self):
        return [id for id, ask in self.oracle.working.items() if ask in self.asks]

    def let_go(self, ids):
        for id in ids:
            self.oracle.let_go(id)
        self.returning += [id for id in ids if id not in self.returning]

    def returned(self, again=()):
        self.oracle.returned |= {id for id in self.returning if id not in self.oracle.working}
        self.returning = list(again)

    def some(self, items):
        return self.rng.sample(items, self.rng.randint(1, len(items))) if items else []

    def account(self):
        return self.world.money.treasurer.account() if self.world.money else "default"

    def plain_group(self):
        return Group(template=self.rng.choice(list(self.share.values())), total=self.rng.randint(1, 6))


class Scheduler(User):
    def __init__(self, world, share):
        super().__init__(world, Owner.HOSTFACTORY, share)
        self.claimed = set()  # Boots that its scripts have claimed, whether or not it was then told of them.
        self._heard_at = self.kernel.time
        self.by_name = self.rng.random() < 0.3
        self.names = {}  # By machine id, as it was told them.
        self.named = set()
        self.forgotten = set()

    def held(self):
        return [id for id in super().held() if id not in self.forgotten]

    def strays_to_end(self):
        """Only a list that is not empty proves anything."""
        return self.forgotten if self.world.policy.stray_nodes is StrayNodes.TERMINATE and self.held() else ()

    def _leave_out(self, id):
        if self.world.policy.stray_nodes is StrayNodes.TERMINATE:
            self.oracle.past_a_limit.add(self.oracle.refs[id])  # The user has vouched for these lists.

    def heard(self, claimed):
        self.time_the_silence()
        self.claimed |= set(claimed)
        self._heard_at = self.kernel.time

    def time_the_silence(self):
        if self.kernel.time - self._heard_at > (self.world.policy.scheduler_lost_timeout or NEVER):
            self.oracle.past_a_limit |= {*self.claimed, *(ref for ask in self.asks for ref in ask.got)}

    def call(self, name, document):
        self.kernel.note(name, document)
        answer = self.run(lambda: CALLS[name](self.client, document))
        self.kernel.note(name, "answers", answer)
        return answer

    def live(self):
        while not self.retired:
            if self.world.busy:
                self._overreach()
                self._work()
            self._poll()
            self._give_back()
            self.kernel.sleep(self.rng.uniform(30, 60) if self.world.busy else 90)

    def _work(self):
        if self.rng.random() < 0.35 * self.world.load:
            group, account = self.plain_group(), self.account()
            document = {"template": {"templateId": group.template, "machineCount": group.total}}
            document |= {"rc_account": account}
            self.ask(
                ask := Ask((group,), self.kernel.time, by_scheduler=True, account=account),
                lambda: CALLS["requestMachines"](self.client, document),
            )
            ask.abandoned |= self.world.faults.strikes("scheduler stops asking")
        if self.rng.random() < 0.25:
            self.let_go(self.some(self.held()))
            self._give_back()
        done = [id for id in self.held() if self.oracle.working[id].finished]
        if done and self.world.faults.strikes("scheduler forgets a host"):
            self.forgotten.add(done[0])
            self._leave_out(done[0])
        if self.rng.random() < 0.1 and self.world.faults.strikes("scheduler goes down"):
            self.kernel.sleep(self.rng.uniform(200, 900))

    def _poll(self):
        if asks := {ask.id: ask for ask in self.asks if not (ask.finished or ask.abandoned)}:
            answer = self.call("getRequestStatus", {"requests": [{"requestId": id} for id in asks]})
            for status in answer["requests"] if answer else ():
                self._learn(asks[status["requestId"]], status)
        if not (held := self.held()):
            return
        if not self.by_name and len(held) > 1 and self.world.faults.strikes("scheduler's list is short"):
            self._leave_out(held.pop())
        if answer := self.call(
            "getReturnRequests", {"machines": [self._host(id, self.by_name) for id in held]}
        ):
            for item in answer["requests"]:
                self.oracle.called_lost(item["machineId"])
            self.let_go([item["machineId"] for item in answer["requests"] if item["machineId"] in held])

    def _learn(self, ask, status):
        for machine in status["machines"]:
            if machine["result"] == "succeed":
                self.oracle.handed(ask, self.client.refs[machine["machineId"]])
                self.names[machine["machineId"]] = machine["name"]
            elif machine["result"] == "fail":
                self.oracle.called_lost(machine["machineId"])
        ask.finished = status["status"] != "running"

    def _host(self, id, by_name):
        name = self.names[id]
        return {"name": name.upper()} if by_name else {"name": name, "machineId": id}

    def _give_back(self):
        if not self.returning:
            return
        machines = self.world.cloud.machines
        # A name alone is given once, and only by a scheduler that has a single host of that name.
        names = [machines[id].name for id in (*super().held(), *self.returning)]
        hosts = [
            self._host(id, self.by_name and id not in self.named and names.count(machines[id].name) == 1)
            for id in self.returning
        ]
        self.named |= set(self.returning)
        with self.oracle.returning(self.returning, Owner.HOSTFACTORY):
            answer = self.call("requestReturnMachines", {"machines": hosts})
        if answer:
            self.returned(again=self._refused())

    def _refused(self):
        """A name that fits two machines may be refused with the reason. The host is then returned by id."""
        machines, refused = self.world.cloud.machines, []
        for item in self.client.last_sent.rejected:
            alike = [m for m in machines.values() if m.ours and m.name.upper() == item.name]
            meant = [m for m in alike if m.id in self.returning and m.alive]
            if meant and not item.machine_id and not (self.oracle.table_lost or self.world.set_aside):
                is_ambiguous = any(m.id in item.why for m in alike if m not in meant)
                require(is_ambiguous, "P1", f"the return of {meant[0].id} is refused: {item.why}")
                self.oracle.tally["returns by an ambiguous name refused"] += 1
            if not self.oracle.table_lost:
                refused += [m.id for m in meant] or [id for id in self.returning if id == item.machine_id]
        return [id for id in refused if machines[id].alive]

    def _overreach(self):
        """Its host asks for the end of a machine that is not its own. Nothing may come of that."""
        world, strikes = self.world, self.world.faults.strikes
        others = [n for n in world.store.tables[Node].values() if n.owner is not Owner.HOSTFACTORY]
        if others and strikes("scheduler returns another's machine"):
            self.call(
                "requestReturnMachines", {"machines": [{"machineId": self.rng.choice(others).machine_id}]}
            )
        if others and strikes("scheduler's host poses as an administrator"):
            node, now = self.rng.choice(others), self.kernel.time
            claims = {"sent_at": now, "by": "root@admin"}
            id = ids.timed_id("ret", now, world.token())
            forged = self.rng.choice(
                (
                    GiveBack(request=id, owner=Owner.API, force=True, nodes=(node.ref,), **claims),
                    Cancel(request=node.request or id, **claims),
                )
            )
            self.kernel.note(f"forges {forged}")
            world.queues[forged.queue].put(messages.encode(forged))


class Person(User):
    def __init__(self, world, share):
        super().__init__(world, Owner.API, share)
        self.over = set()

    def live(self):
        while not self.retired:
            if self.world.busy:
                self._work()
            self._poll()
            if self.returning:
                self._give_back()
            self.kernel.sleep(self.rng.uniform(40, 80) if self.world.busy else 90)

    def _give_back(self):
        with self.oracle.returning(self.returning, Owner.API):
            sent = self.run(lambda: self.client.return_machines(self.returning))
        if sent:  # A machine whose record cannot be read is left alone, and the status says so.
            refused = {item.name for item in self.client.last_sent.rejected} if self.world.set_aside else ()
            self.returned(again=[id for id in self.returning if id in refused])

    def _work(self):
        rng, calm = self.rng, self.world.calm
        draw = rng.random()
        if draw < 0.45:
            if rng.random() < self.world.load:
                self._request(is_application=draw < 0.2)
        elif draw < 0.55 and self.asks and not calm:
            ask = rng.choice(self.asks)
            self.run(lambda: self.client.cancel(ask.id, "no longer needed"))
        elif draw < 0.7:
            self.let_go(
                self.some([id for id in self.held() if not (calm and self.oracle.working[id].is_application)])
            )
        elif draw < 0.8 and (strangers := [m.id for m in self.world.cloud.machines.values() if not m.ours]):
            self.run(lambda: self.client.return_machines(strangers))

    def _request(self, is_application):
        rng, client = self.rng, self.client
        ttl = rng.uniform(200, 900) if rng.random() < 0.2 and not self.world.calm else None
        key = f"Key.{self.world.token()[:6]}" if rng.random() < 0.3 else None
        groups = self._groups() if is_application else (self.plain_group(),)
        now = self.kernel.time
        ask = Ask(groups, now, is_application=is_application, expires_at=now + ttl if ttl else NEVER)
        terms = {"ttl": ttl, "key": key, "account": self.account()}
        ask.account = terms["account"]
        application = Application(name="app", user="sim", same_zone=rng.random() < 0.3)
        ask.same_zone = is_application and application.same_zone

        def send():
            if is_application:
                return client.submit(application, groups, **terms)
            return client.request(groups[0].template, groups[0].total, **terms)

        self.ask(ask, send)
        if key and ask in self.asks:
            self.run(send)

    def _groups(self):
        rng, names = self.rng, list(self.share.values())
        workers = rng.randint(1, 4)
        return (
            Group(name="master", template=rng.choice(names), total=1, essential=1),
            Group(
                name="worker",
                template=rng.choice(names),
                total=workers,
                essential=rng.randint(0, min(2, workers)),
                start_order=rng.randint(1 - (self.world.dns is not None), 1),
                preemptible=rng.random() < 0.6,
                environment={"MASTER": "{dns_name#master0}"},
            ),
        )

    def _poll(self):
        asks = [a for a in self.asks if not a.finished or (a.is_application and a.id not in self.over)]
        statuses = self.run(lambda: self.client.statuses([ask.id for ask in asks])) if asks else None
        for ask, status in zip(asks, statuses or (), strict=False):
            is_up = status.application is None or status.application.state is ApplicationState.RUNNING
            for node in status.nodes:
                if is_up and node.state is NodeState.CLAIMED:
                    self.oracle.handed(ask, node.ref)
            # An application may wait in line for as long as the one before it runs.
            waits = status.application is not None and status.message.startswith("waiting for room")
            gets_all = self.world.calm and not self.oracle.has_limits(ask)
            is_short = gets_all and status.counts.requested + status.counts.building
            ask.finished = (status.done and not is_short) or waits
            if status.state != "running":
                self.over.add(ask.id)
                ask.failed = ask.is_application and status.found
