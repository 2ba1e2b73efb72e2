"""`doctor --boot`: one new machine, followed from its launch to a finished job, and then ended.

Nothing here must survive for the machine to end. Its request carries the deadline, and whatever is left in
the scheduler ends by itself.

`doctor --boot` makes a request with a deadline, whose machine is new, is no room for waiting jobs, and is
neither stopped nor counted by the breaker. Under Slurm the resume program makes it, and reads the deadline
from the name of the node's reservation. The command follows the console by asking `reconcile_status`, which
answers in a `checkup`.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from nodetide import plugins
from nodetide.client import Client
from nodetide.model.acceptance import JOB_TIME, Installation, Obstacle, TrialHost
from nodetide.model.agent import Agent
from nodetide.model.errors import Unavailable
from nodetide.model.node import Node, Owner
from nodetide.model.pool import Watch
from nodetide.model.template import MINUTE, Template
from nodetide.model.words import about
from nodetide.operations.acceptance import comparisons, inspection, obstacles, progress
from nodetide.operations.acceptance.machine import TrialMachine
from nodetide.operations.acceptance.progress import Snapshot, Unfinished
from nodetide.operations.doctor.findings import Finding, State
from nodetide.ports import SchedulerTrial
from nodetide.rules.lifecycle import failed_boots
from nodetide.workflows import catalog
from nodetide.workflows.writing import read

if TYPE_CHECKING:
    from nodetide.operations.acceptance.head_node import HeadNode

T = TypeVar("T")

INTERVAL = 2.0
OUTAGE = MINUTE  # For this long, a read of the table or the scheduler that fails is tried again.
TIME_TO_END = 10 * MINUTE
ASK_AGAIN = 10.0  # Between requests for the machine's end.
NEED_A_JOB = ("join", "authentication", "job", "mounts", "user ids", "clock", "names", "watchdog")


class Options(NamedTuple):
    template: Template
    timeout: float
    scheduler: Owner | None = None
    head: "HeadNode | None" = None  # Given with a scheduler that can be driven.


class _Over(Exception):
    """A check has failed, and the rest depend on it."""


class AcceptanceTest:
    """`tell` gets each finding, with its seconds. `interruptions` counts the signals that have come."""

    def __init__(
        self,
        client: Client,
        options: Options,
        trial: SchedulerTrial | None,
        tell: Callable[[Finding, float], None],
        interruptions: Callable[[], int] = lambda: 0,
    ) -> None:
        self._client, self._options, self._trial = client, options, trial
        self._tell, self._interruptions = tell, interruptions
        self._machine, self._template = TrialMachine(client), options.template
        self._lap, self._until = client.now(), client.now() + options.timeout
        self._check, self._has_asked = "stack", False
        self.seen = Snapshot(self._lap, self._until, self._lap)
        self._has_agent = plugins.traits(client.owner).has_agent

    def run(self) -> None:
        try:
            self._examine()
        except Obstacle as error:
            self._say(Finding(self._check, State.FAILED, str(error), error.fix))
        except Unavailable as error:
            fix = 'run this on the head node, where "nodetide doctor" and the scheduler\'s commands work'
            self._say(Finding(self._check, State.FAILED, str(error), fix))
        except _Over:
            pass
        finally:
            if self._has_asked:
                self._say(self._end())

    def _say(self, finding: Finding) -> None:
        before, self._lap = self._lap, self._client.now()
        self._tell(finding, self._lap - before)

    def _require(self, findings: Iterable[Finding]) -> None:
        found = list(findings)
        for finding in found:
            self._say(finding)
        if any(finding.state is State.FAILED for finding in found):
            raise _Over

    def _examine(self) -> None:
        trial, head = self._trial, self._options.head
        self._require(self._obstacles())
        installed = trial.prepare(self._template, head.user) if trial and head else Installation()
        if self._interruptions():
            raise Obstacle("it was interrupted", "")
        self._say(Finding("stack", State.OK, "nothing is in the way of one more machine"))
        self._check, self._has_asked = "launch", True
        if not (trial and trial.power_up(self._until)):
            self._machine.launch(self._template.name, self._until)
        told: set[str] = set()
        node = self._wait(lambda: self._advance(told))
        if trial and head and self.seen.host:
            self._run_job(trial, head, installed, node, self.seen.host)
        else:
            self._without_job(node, told)

    def _obstacles(self) -> Iterator[Finding]:
        store, now = self._client.store, self._client.now()
        watch, caps = read(store, Watch()), catalog.caps(store, catalog.load(store)[1], now)
        yield from obstacles.of_stack(self._template, caps, watch, now)
        if self._has_agent:
            agent = read(store, Agent(id=self._client.owner))
            yield from obstacles.of_agent(self._template, agent, watch.tick, now)
        else:
            yield from obstacles.of_script(self._template, self._options.scheduler)

    def _wait(self, look: Callable[[], T | Unfinished]) -> T:
        worked_at, last = self._client.now(), Unfinished(self._check, "nothing could be read", "")
        while True:
            try:
                if not isinstance(found := look(), Unfinished):
                    return found
                worked_at, last, self._check = self._client.now(), found, found.check
            except Unavailable:
                if self._client.now() - worked_at > OUTAGE:
                    raise
            if self._interruptions():
                raise Obstacle(f"interrupted: {last.found}", "")
            if self._client.now() >= self._until:
                fix = "; or ".join(filter(None, (last.fix, "give a longer --timeout")))
                raise Obstacle(f"not within {about(self._options.timeout)}: {last.found}", fix)
            self._client.sleep(INTERVAL)

    def _read(self) -> list[Node]:
        if self._trial and not self._machine.request_id:
            self._machine.request_id = self._trial.request()
        request, nodes = self._machine.read()
        node = nodes[-1] if nodes else None
        log = node.boot.log if node and failed_boots.says_it_failed(node) else self.seen.log
        self.seen = self.seen._replace(request=request, node=node, log=log)
        return nodes

    def _advance(self, told: set[str]) -> Node | Unfinished:
        self._read()
        node = self.seen.node
        log = self._machine.console(node) if node else None
        host = self._host(node)
        self.seen = self.seen._replace(now=self._client.now(), log=log, host=host)
        for stage in progress.stages(self.seen, self._template):
            if isinstance(stage, Unfinished):
                return stage
            if stage.check not in told or stage.state is State.FAILED:
                told.add(stage.check)
                self._require([stage])
        assert node is not None
        return node

    def _host(self, node: Node | None) -> TrialHost | None:
        if self._trial:
            return self._trial.host(node)
        return progress.reported_host(node) if self._has_agent else None

    def _run_job(
        self, trial: SchedulerTrial, head: "HeadNode", installed: Installation, node: Node, host: TrialHost
    ) -> None:
        asked = head.questions(self._template, installed)
        self._check, submitted_at = "job", self._client.now()
        fix = (
            "if a limit held it back, give --user another; otherwise see the scheduler's logs, and check "
            "that the machine has the head node's users, with their ids"
        )

        def answers() -> inspection.Answers | Unfinished:
            job = trial.job()
            if (found := inspection.read(job.output)).is_whole:
                self._say(Finding("job", State.OK, f"job {job.id} of {head.user.name} ran there"))
                return found
            if job.is_over or self._client.now() - submitted_at > JOB_TIME:
                raise Obstacle(f"job {job.id} gave no answer: {job.state}", fix)
            return Unfinished("job", f"job {job.id} is {job.state}", fix)

        trial.submit(inspection.script(asked), host)
        got = self._wait(answers)
        for finding in (
            *comparisons.of_mounts(asked, got),
            *comparisons.of_folders(asked, got),
            comparisons.of_user(asked, got),
            *comparisons.of_daemons(asked, got, installed),
            comparisons.of_size(comparisons.measured(got, host), host.promised),
            comparisons.of_clock(got, submitted_at, self._lap),
            comparisons.of_watchdog(got, is_expected=self._template.boot is not None),
            comparisons.of_release(host, installed),
        ):
            self._say(finding)
        resolved = head.resolve(got.text("host"), node.address)
        self._say(comparisons.of_names(asked, got, node.address, resolved))
        self._check = "agent"
        self._say(self._wait(self._is_reported))

    def _is_reported(self) -> Finding | Unfinished:
        """A host that the agent does not know for this machine's would be ended as one that never joined."""
        self._read()
        if self.seen.node and self.seen.node.claimed_at is not None:
            return Finding("agent", State.OK, "it has reported the host")
        return Unfinished("agent", "it has not reported the host", "see the agent's log")

    def _without_job(self, node: Node, told: set[str]) -> None:
        self._say(comparisons.of_type(node, self._template))
        for check in (one for one in NEED_A_JOB if one not in told):
            self._say(Finding(check, State.SKIPPED, progress.undriven(self._options.scheduler)))

    def _end(self) -> Finding:
        """One more interruption ends the wait, and leaves the rest to the stack."""
        began, stops, asked_at = self._client.now(), self._interruptions(), 0.0
        is_off, trouble = self._trial is None, ""
        while True:
            if is_due := self._client.now() - asked_at >= ASK_AGAIN:
                asked_at, trouble = self._client.now(), ""
            try:  # The scheduler and the stack can each end it without the other.
                is_off = is_off or (is_due and self._trial is not None and self._trial.end())
            except Unavailable as error:
                trouble = str(error)
            try:
                nodes = self._read()
                if is_off and self._is_over(nodes):
                    return self._ended(nodes)
                self._machine.give_back(nodes if is_due else [])
            except Unavailable as error:
                trouble = str(error)
            waited = self._client.now() - began
            if waited > progress.PATIENCE and (
                held := progress.held(self.seen.node)
            ):  # Our job is long gone.
                return held
            if self._interruptions() > stops or waited > TIME_TO_END:
                return progress.not_ended(self.seen.node, self._until, trouble)
            self._client.sleep(INTERVAL)

    def _is_over(self, nodes: Sequence[Node]) -> bool:
        """A power-up that has yet to reach the stack is overtaken by its power-down."""
        if (request := self.seen.request) is None:
            return not self._machine.request_id
        return request.ended_at is not None and all(node.ended_at is not None for node in nodes)

    def _ended(self, nodes: Sequence[Node]) -> Finding:
        if self._trial:
            with contextlib.suppress(Unavailable):  # What is left ends by itself.
                self._trial.clean_up()
        return Finding(
            "end", State.OK, f"{nodes[-1].machine_id} is gone" if nodes else "no machine was launched"
        )
