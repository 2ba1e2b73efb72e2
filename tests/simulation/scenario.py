"""What one seed does: a time of work and faults, a calm in which all must settle, and a clearing-out."""

import random
from functools import partial
from unittest import mock

from nodetide.model import messages, report_parts
from nodetide.model.messages import LaunchCommand
from nodetide.model.node import Node, Owner
from nodetide.model.pool import Pool, Watch
from nodetide.model.request import Attempt, Request
from nodetide.model.template import DAY
from nodetide.operations.pausing import resume
from nodetide.rules import notices
from tests.simulation.cloud import Elsewhere, SimCloud
from tests.simulation.copies import JudgedCopies
from tests.simulation.faults import Faulty
from tests.simulation.host import ARCHIVE_EVERY, TICK
from tests.simulation.jobs import job_records
from tests.simulation.jobs.agents import INTERVAL
from tests.simulation.jobs.cluster import KINDS, JobCluster
from tests.simulation.kernel import EPOCH, Violation
from tests.simulation.money import calendars
from tests.simulation.money.judge import Money, has_money
from tests.simulation.operator import Operator
from tests.simulation.oracle import SITE_RECORDS, Oracle, require
from tests.simulation.rollouts import Rollouts
from tests.simulation.site_templates import SECOND_PROVIDER, SiteTemplates
from tests.simulation.users import Person, Scheduler
from tests.simulation.weather import BUSY_FOR, Weather
from tests.simulation.windows import Drawer
from tests.simulation.world import World

PATIENCE = 2 * 3600  # Longer than any chain of deadlines that a seed can set.
# What a site may have, with the share of seeds that have it. None of these is a fault.
FEATURES = {
    "several schedulers": 0.2,  # Of the seeds with an agent, as are the next two.
    "site host names": 0.5,
    "standby agent": 0.5,
    "second provider": 0.15,
    "wall times": 0.12,
    "call-in": 0.15,
    "one zone": 0.2,
    "large user data": 0.01,
}


def has_agent(seed):
    return seed % 4 == 3


class Scenario(World):
    def __init__(self, seed, rates=None, tracing=False, cloud=SimCloud):
        zone, start = calendars.draw_start(random.Random(-seed)) if has_money(seed) else (None, EPOCH)
        super().__init__(seed, rates, tracing, has_dns=seed % 3 == 0, cloud=cloud, start=start)
        self.calm = not self.faults.rates  # With no faults, every request must get all that it asked for.
        self.busy = True
        self.load = self.rng.choice(
            (0.4, 0.4, 0.6, 0.6, 1)
        )  # Most faults need few machines, and a seed must be cheap.
        self.features = {name for name, share in FEATURES.items() if self.rng.random() < share}
        if "second provider" in self.features and seed % 7 > 1:
            self.features.add("two regions")  # With a launchRate, and a fallback that covers an outage.
        if not has_agent(seed):
            self.features -= {"several schedulers", "site host names", "standby agent"}
        elif seed % 20 == 19:
            self.features.add("acceptance tests")
        elif seed % 20 == 11:
            self.features.add("packed reports")
        if seed % 9 in (2, 3, 4):
            self._keep_copies(from_the_start=seed % 9 != 4)
        self.windows = Drawer(self, seed)
        self.features |= self.windows.features
        self.host.has_call_in = "call-in" in self.features
        self.site_templates = SiteTemplates(self, self.features)
        self.policy = self.site_templates.policy
        self.cloud.settle_time = self.policy.settle_time
        if self.dns:
            self.dns.zone |= SITE_RECORDS
        self.oracle = Oracle(self)
        self.rollouts = Rollouts(self)
        self.money = Money(self, zone) if zone else None
        self.oracle.tally.update(f"seeds with {name}" for name in sorted(self.features))
        self.users, self.clusters, self.scheduler = {}, {}, None
        self._cast(has_agent(seed))
        self.site_templates.push_first()
        self.elsewhere = None
        if any(template.provider == SECOND_PROVIDER for template in self.templates.templates.values()):
            self.elsewhere = Elsewhere(self.cloud, SECOND_PROVIDER, "two regions" in self.features)
            self.other_providers[SECOND_PROVIDER] = Faulty(self.elsewhere, SECOND_PROVIDER, self.faults)
        self.users |= {"operator": Operator(self), "weather": Weather(self)}
        if self.money:
            self.users |= {"treasurer": self.money.treasurer, "auditor": self.money}
        for queue in self.queues.values():
            queue.on_send = self._queued

    def _keep_copies(self, from_the_start):
        """As a large stack does."""
        self.features.add("copies")
        self.host.new_copies = partial(JudgedCopies, self)
        if from_the_start:
            self.store.write([Watch(notices_since=self.kernel.time - notices.WARM_UP)])

    def _cast(self, with_agent):
        first, *others = self.rng.sample(KINDS, len(KINDS))
        kinds = [first] if with_agent else [None]
        if "several schedulers" in self.features:
            kinds.append(self.rng.choice((None, *others)))
        for kind in kinds:
            share = self.site_templates.draw_share(kind.owner if kind else Owner.HOSTFACTORY)
            if kind:
                self.clusters[kind.owner] = self.users[kind.owner.value] = JobCluster(self, kind, share)
            else:
                self.scheduler, self.person = Scheduler(self, share), Person(self, share)
                self.users |= {"scheduler": self.scheduler, "person": self.person}

    def _queued(self, body):
        """A command counts from when it is in the queue, whether or not its sender lives to know that."""
        if '"type":"launch"' in body:
            launch = messages.decode(body)
            if launch.owner not in self.clusters:
                ask = (self.scheduler if launch.owner is Owner.HOSTFACTORY else self.person).pending
                ask.id = launch.request
                self.oracle.asks[ask.id] = ask
        elif '"type":"cancel"' in body:
            if ask := self.oracle.asks.get(messages.decode(body).request):
                ask.cancelled = True
        elif '"type":"claim"' in body:
            self.scheduler.heard(messages.decode(body).nodes)

    def play(self):
        if "packed reports" not in self.features:
            return self._play()
        with mock.patch.multiple(report_parts, ITEMS_A_PLAIN_PART=1, ITEMS_A_PACKED_PART=3):
            return self._play()

    def _play(self):
        for name, user in self.users.items():
            self.kernel.spawn(name, user.live)
        self.kernel.run(BUSY_FOR)
        self._end_the_faults()
        self._repair_the_table()
        if self.money:
            self.money.outlast_the_budgets()
        self._until_gone(self.oracle.unsettled)
        if self.calm:
            self.oracle.check_everything_was_served()
        if not self.oracle.table_lost:
            self._clear_out()

    def _end_the_faults(self):
        self.kernel.note("FAULTS STOP")
        self.busy = False
        self._echoes = [
            m for m in self.sent(LaunchCommand) if self.faults.strikes("message redelivered after archival")
        ]
        self.faults.stop()
        self.cloud.restock()
        self.cloud.bad_images.clear()
        self.cloud.mute_images.clear()
        for machine in self.cloud.machines.values():
            machine.protected = False

    def _repair_the_table(self):
        """One machine's or request's record must ring an alarm, and hold up no other machine's return."""
        if any(kind in (Node, Request, Attempt) for kind, _ in self.set_aside):
            self._until_gone(self.oracle.held_up, is_whole=False)
        self.repair_records()

    def _patience(self):
        """The two hours of `spare: auto` run from the last job, which may be long after the last fault."""
        yield from range(int(PATIENCE / TICK))
        more = max((cluster.spare_oracle.time_to_forget() for cluster in self.clusters.values()), default=0)
        yield from range(int(more / TICK))

    def _until_gone(self, problem, is_whole=True):
        """Run, with an operator who answers the alarms and does nothing else, until there is no problem."""
        for _ in self._patience():
            for name in ("requests", "events"):  # A dead-lettered return is replayed with nobody's help.
                self.queues[name].redrive()
            if self.host.health.latched_brakes:
                for name in self.site_templates.versions:
                    if name in self.templates.templates or self.peek(Pool, name):
                        self.admin.release(name)
            if self.host.health.lost_table:
                resume(self.admin, terminations=True)
            self.kernel.run(TICK)
            why = problem()
            if why is None and not (is_whole and self._commands_waiting()):
                return
        raise Violation(why or "P5: a command never leaves its queue")

    def _commands_waiting(self):
        """A report is as good as a command."""
        if not self.users["operator"].retired:
            return True
        if self.clusters and self.kernel.time < self.queues["events"].held_until + INTERVAL:
            return True
        letters = (*self.queues["requests"].letters, *self.queues["terminations"].letters)
        return any('"type":"continue"' not in letter.body for letter in letters)

    def _clear_out(self):
        self.kernel.note("EVERYTHING IS RETURNED")
        self.oracle.clearing_out = True
        for user in self.users.values():
            user.retired = True
        for request in self.store.list(Request):
            if request.ended_at is None:
                self.admin.cancel(request.id)
        self.site_templates.push_without_keeping()

        def leftover():
            if machines := [node.machine_id for node in self.admin.nodes() if node.reason != "returned"]:
                self.admin.return_machines(machines, force=True)
            return self.oracle.leftover()

        leftover()
        self._until_gone(leftover)
        for batch in (cluster.batch for cluster in self.clusters.values() if cluster.batch.runs):
            for job in batch.running:  # One that restarts for ever on a spare ends with its machine.
                batch.job_log.end(job)
        if any(node.reason == "vanished" for node in self.store.tables[Node].values()):
            self.host.ticking = set()
            self.kernel.run(DAY)  # For which their records stay.
        self.host.ticking = {"archive"}
        self.kernel.run(self.policy.history_retention + 400)
        for cluster in self.clusters.values():
            job_records.look_once_more(self, cluster.batch)
        self.kernel.run(ARCHIVE_EVERY + 1 + (TICK if self.clusters else 0))
        if self.money and self.clusters and self.store.list(Node):
            self.kernel.run(self.money.keeps_nodes_for())
            for cluster in self.clusters.values():
                job_records.look_once_more(self, cluster.batch)
            self.kernel.run(ARCHIVE_EVERY + TICK)
        require(
            not self.store.list(Node) and not self.store.list(Request), "P6", "old records stay in the table"
        )
        launched = len(self.cloud.machines)
        for launch in self._echoes:
            self.queues["requests"].put(messages.encode(launch))
        self.kernel.run(TICK)
        require(len(self.cloud.machines) == launched, "P2", "a launch redelivered after archival launched")
        self.oracle.check_history(self.final_history())
        if self.money:
            self.money.close_the_books()
        for cluster in self.clusters.values():
            job_records.check(self, cluster.batch)
