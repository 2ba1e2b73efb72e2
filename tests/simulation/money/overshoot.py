"""P8 once a budget is spent: what must stop, how soon, and which jobs may be ended for it.

The manual's bounds on the overshoot are these times, multiplied by what the machines cost.
"""

from nodetide.model.agent import Agent
from nodetide.model.budget import WhenSpent
from nodetide.model.machine import Market, Tag
from nodetide.model.node import Owner
from tests.simulation.host import TICK
from tests.simulation.jobs.agents import INTERVAL
from tests.simulation.kernel import NEVER
from tests.simulation.money.books import IS_STOPPED, billing
from tests.simulation.oracle import STALL, require

SPOT_LASTS = 7 * TICK  # Five passes, the one that asks, and its message.
A_ROUND = INTERVAL + 20  # With the time that its own calls take.
# Each is counted from the end of the first sound pass after the money ran out.
TO_END = TICK + 20  # For the timer of terminate_nodes, if the message is lost.
TO_KEEP_OFF = A_ROUND + 20
TO_DRAIN = 2 * A_ROUND + TICK + TO_END  # A round cordons it, the next shows it empty, and a pass marks it.


class Overshoot:
    def __init__(self, world, money):
        self.world, self.kernel, self.tally = world, world.kernel, world.oracle.tally
        self.books, self.budgets = money.books, money.budgets
        self.spent_at = {}  # By budget and period: when it was first seen to be surely spent.
        self._said = {}  # The same, of those that the last sound pass counted as spent.
        self._faults, self._disturbed_until = 0, 0.0
        self._waiting_since = {}  # By job.
        self._held, self._freed_at = set(), {}  # By node id.

    def watch(self):
        now, world = self.kernel.time, self.world
        if self._faults != world.faults.struck.total():  # A fault may be a stall that has yet to end.
            self._faults, self._disturbed_until = world.faults.struck.total(), now + STALL
        if self._is_anything_down():
            self._disturbed_until = max(self._disturbed_until, now)
        pots = [pot for pot in self.budgets.pushes[-1].pots.values() if pot.is_in_force(now)]
        before, self.spent_at = self.spent_at, {}
        for pot in pots:
            key = (pot, pot.period(now))
            if key in self._said or self.budgets.least_spent(pot, now) > pot.limit:
                self.spent_at[key] = before.get(key, self._said.get(key, now))
                self.tally[f"money: budgets spent, set to {pot.budget.when_spent}"] += key not in before
        self.tally["money: spent budgets whose period turned"] += sum(now >= end for _, (_, end) in before)
        self._check_spot_prices()
        self._note_holds()
        for pot, noticed_at in self._noticed():
            for entry in self.budgets.surely(pot) if now > noticed_at + TO_END else ():
                if entry.machine.alive and not self._is_held(entry.machine):
                    self._check_machine(pot, entry, noticed_at)

    def _check_spot_prices(self):
        """The bounds go by prices that the stack knows, so it must keep asking for those that move."""
        world, tariffs, now = self.world, self.books.tariffs, self.kernel.time
        if not world.cloud.traits.quotes or tariffs.down_until or world.oracle.clearing_out:
            return
        for entry in self.books.entries.values():
            machine, template = entry.machine, world.templates.templates.get(entry.machine.template)
            is_listed = template and not template.prices and not tariffs.unlisted
            if is_listed and machine.runs and machine.choice.market is Market.SPOT:
                asked_at = tariffs.asked_at.get((template.name, Market.SPOT), 0)
                since = max(asked_at, self._disturbed_until, entry.recorded_at, machine.shown_at)
                require(now < since + SPOT_LASTS, "totals", f"the spot price of {machine.id} is not followed")

    def counted(self, spent, began):
        """What the stack itself calls spent, it must act on, even where the judge cannot be sure of it."""
        self._said = {(pot, pot.period(began)): began - 0.001 for pot in spent}
        self.watch()

    def surely_counted_at(self):
        """From when no budget may be yet to be counted."""
        return self.world.host.next_sound_pass(max(self.budgets.pushes[-1].at, self._disturbed_until))

    def _is_anything_down(self):
        world, now = self.world, self.kernel.time
        ends = [world.queues["events"].held_until, world.cloud.zone_out[1], world.cloud.blind_until]
        ends += [world.elsewhere.down_until] if world.elsewhere else []
        agents = [world.peek(Agent, owner) for owner in world.clusters]
        is_silent = any(agent is None or now - agent.seen_at > 2 * A_ROUND for agent in agents)
        return now < max(ends) or is_silent or world.set_aside or world.oracle.table_lost

    def _noticed(self):
        """The spent budgets that refuse, each with when the stack must have known."""
        for (pot, (_, until)), at in self.spent_at.items():
            is_current = pot in self.budgets.pushes[-1].pots.values() and self.kernel.time < until
            if pot.refuses and is_current and self._faults == self.world.faults.struck.total():
                yield pot, self.world.host.next_sound_pass(max(at, self._disturbed_until))

    def _is_held(self, machine):
        """By a person, the scheduler or the cloud. P1 and P5 judge those."""
        node, is_paused = self.world.node_of(machine), self.world.host.health.paused_terminations
        return bool(node is None or machine.late or machine.protected or node.kept_by or is_paused)

    def _note_holds(self):
        alive = (entry.machine for entry in self.books.entries.values() if entry.machine.alive)
        held = {one.node_id for one in alive if self.world.node_of(one) and self._is_held(one)}
        self._freed_at |= dict.fromkeys(self._held - held, self.kernel.time)
        self._held = held

    def _check_machine(self, pot, entry, noticed_at):
        machine, now, budget = entry.machine, self.kernel.time, pot.budget
        cluster, node = self.world.clusters.get(machine.tags[Tag.OWNER]), self.world.node_of(machine)
        # It may have been launched as the money ran out, or been in use or held until now.
        since = max(node.since, entry.recorded_at, self._freed_at.get(node.id, 0.0))
        noticed_at = max(noticed_at, self.world.host.next_sound_pass(since))
        ends_jobs, stays = budget.when_spent is WhenSpent.TERMINATE, self.books.stays(entry)
        if billing(machine.story[-1][1]) == IS_STOPPED:
            due = noticed_at + TO_END if node.state == "stopped" else NEVER
        elif cluster is None and not ends_jobs:
            is_told = (
                now < noticed_at or self.world.host.health.unattended_machines or node.state != "claimed"
            )
            require(is_told, "P8", f'{machine.id} runs on past budget "{budget.name}", and no alarm rings')
            self.tally["money: looks at a machine that runs on"] += 1
            return
        elif ends_jobs and not (cluster and budget.account):
            due = noticed_at + TO_END
        elif ends_jobs:
            due = max(noticed_at, node.claimed_at or NEVER) + TO_DRAIN
        else:
            due = max(noticed_at, node.claimed_at or NEVER, *(one.until or NEVER for one in stays)) + TO_DRAIN
        self.tally["money: looks at a machine of a spent budget"] += 1
        require(now <= due, "P8", f'{machine.id} is still paid for, though budget "{budget.name}" is spent')

    def before_a_cycle(self, batch):
        now, before = self.kernel.time, self._waiting_since.get(batch, {})
        self._waiting_since[batch] = {job: before.get(job, now) for job in batch.waiting}
        for job in batch.waiting if batch.owner is Owner.SLURM else ():
            self.books.note_placed(job, batch.terms(job).placed)
        spent = [pot for pot, noticed_at in self._noticed() if noticed_at < now]
        self.tally["money: looks at a job that waits for money"] += sum(
            any(pot.has_account(job.account or "default") for pot in spent) for job in batch.waiting
        )

    def job_starts(self, batch, job, hosts):
        """One that the agent has had no round to see may start, unless the machines are closed to all."""
        now, account = self.kernel.time, job.account or "default"
        is_new = now - self._waiting_since[batch].get(job, now) < TO_KEEP_OFF
        for pot, noticed_at in self._noticed():
            barred = [h.machine for h in hosts if h.machine.ours and pot.covers(h.machine.template, account)]
            if not barred or (batch.owner is Owner.HPCPACK and pot.budget.account):
                continue
            # Until the cloud has shown a machine's address, nothing tells that its host is ours.
            known_at = self.world.host.next_sound_pass(min(machine.shown_at for machine in barred))
            is_in_time = is_new or now < max(noticed_at, known_at) + TO_KEEP_OFF
            require(is_in_time, "P8", f'a job of {account} starts, though "{pot.budget.name}" is spent')
            self.tally["money: jobs that started within a round"] += 1

    def may_end_jobs(self, machine, accounts=None):
        """Whether budgets that end jobs may have been spent, of all these accounts, as it was marked."""
        node = self.world.node_of(machine)
        if not (node and node.reason == "budget_spent"):
            return False
        marked_at = max(step.at for step in node.transitions if step.state == "terminating")
        return self.may_have_ended_jobs_at(machine, marked_at, accounts)

    def may_have_ended_jobs_at(self, machine, marked_at, accounts=None):
        if (entry := self.books.entries.get(machine.node_id)) is None:
            return False
        pots = [
            pot
            for push in self.budgets.since(marked_at - STALL)
            for pot in push.pots.values()
            if pot.budget.when_spent is WhenSpent.TERMINATE and pot.has_template(machine.template)
            if self._may_have_been_spent(pot, marked_at - STALL, marked_at)
        ]
        accounts = entry.accounts if accounts is None else accounts
        allowed = all(any(pot.has_account(account or "default") for pot in pots) for account in accounts)
        self.tally["money: working machines ended by a budget"] += allowed and machine.alive
        return allowed

    def _may_have_been_spent(self, pot, since, until):
        moments = (until, min(until, pot.period(since)[1] - 0.001))
        return any(pot.is_in_force(at) and self.budgets.most_spent(pot, at) >= pot.limit for at in moments)
