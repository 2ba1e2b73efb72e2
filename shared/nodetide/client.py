"""The Python API. Commands go in by queue, and answers come out of the table."""

import getpass
import os
import socket
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nodetide import wiring
from nodetide.model import hostlist, ids, messages
from nodetide.model.action import Action, Verb
from nodetide.model.agent import Agent
from nodetide.model.application import Application, Group
from nodetide.model.errors import BadInput, Forbidden, NodetideError, Unavailable
from nodetide.model.history import Historic
from nodetide.model.messages import Cancel, GiveBack, LaunchCommand, Message, SiteNames
from nodetide.model.node import Node, NodeState, Owner
from nodetide.model.pause import Pause, Paused
from nodetide.model.pool import Cluster, Pool, Watch
from nodetide.model.record import changed
from nodetide.model.request import MAX_COUNT, Request
from nodetide.model.status import BudgetStatus, Clocks, RequestStatus, TemplateStatus
from nodetide.model.template import TemplateSet
from nodetide.rules.applications import checks
from nodetide.rules.demand.watches import stalls
from nodetide.rules.ending import brake
from nodetide.rules.ending.pauses import in_force
from nodetide.rules.launch import breaker, requests
from nodetide.rules.launch.caps import template_status
from nodetide.rules.lifecycle.directory import Directory, Host, NoSuchMachine
from nodetide.settings import Settings
from nodetide.templates import values
from nodetide.workflows import approvals, catalog, giving_back, statuses
from nodetide.workflows.archive import history
from nodetide.workflows.set_aside import TolerantStore
from nodetide.workflows.writing import read, retrying

if TYPE_CHECKING:
    from nodetide.templates.changes import Change
    from nodetide.workflows.archive.history import Query
    from nodetide.workflows.pushing import ProposedPush


class Client:
    """Talks to one stack. Methods raise BadInput for what was asked, and Unavailable for what failed.

    >>> client = Client(Settings(stack="hpc", region="eu-west-1"))
    >>> result = client.wait(client.request("small", 2, ttl="2h"))
    >>> client.return_machines(node.machine_id for node in result.nodes)
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        owner: Owner = Owner.API,
        backend: wiring.Backend | None = None,
        now: Callable[[], float] = time.time,
        token: Callable[[], str] = lambda: os.urandom(16).hex(),
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.backend = backend or wiring.backend(settings or Settings.load())
        self.store = TolerantStore(self.backend.store, now=now)
        self.owner = owner
        self.user = f"{_user_name()}@{socket.gethostname()}"[:255]
        self.now = now
        self.token = token
        self.sleep = sleep
        self._keys_sent: dict[str, float] = {}

    def keep_copies(self) -> None:
        """For a process that lives long: read templates, nodes and the like again only when they change."""
        from nodetide.workflows.copies import Copies
        from nodetide.workflows.kept_templates import KeptTemplates

        self.store.kept, self.store.copies = KeptTemplates(self.now), Copies(self.now)

    def send(self, *batch: Message) -> bool:
        """Send messages that belong on one queue. Returns whether they go with an administrator's rights."""
        commands = [message for message in batch if isinstance(message, approvals.Command)]
        approved = self.owner is Owner.API and bool(commands) and approvals.approve(self.store, commands)
        self.backend.queues[batch[0].queue].send([messages.encode(message) for message in batch])
        return approved

    def action(
        self, verb: Verb, detail: str = "", *, template: str = "", nodes: Iterable[str] = ()
    ) -> Action:
        """The record of something that this user does now, to be stored with the change itself."""
        now = self.now()
        id = ids.timed_id("act", now, self.token())
        return Action(
            id=id,
            verb=verb,
            by=self.user,
            created_at=now,
            detail=detail,
            template=template,
            nodes=tuple(nodes),
        )

    def push_templates(
        self,
        templates: "Path | str | TemplateSet | ProposedPush",
        *,
        dry_run: bool = False,
        yes: bool | Collection[str] = False,
    ) -> "list[Change]":
        """Replace the stack's templates, all or nothing, with those of a file. Returns what changes.

        It refuses to remove a template that is in use, or to let one cost more than its file seems to say,
        unless `yes` is true or names that template. A file's templates first go through `vet`.
        """
        from nodetide.workflows import pushing, settling

        proposal = pushing.proposal_of(self.store, templates)._replace(aws_home=self.backend.aws_home)
        if isinstance(templates, Path | str):
            proposal = self.vet(proposal)
        if dry_run:
            return pushing.review(self.store, proposal, self.now()).changes
        sources = settling.Sources(self.store, self.backend.archive, self.now)
        return pushing.push(sources, proposal, self.token(), self.action(proposal.verb), yes)

    def vet(self, proposal: "ProposedPush", timeout: float | None = None) -> "ProposedPush":
        """Have the stack try templates against their clouds, and add their sizes and what it warns of."""
        from nodetide.workflows import drafts

        now, queue, timeout = self.now(), self.backend.queues["requests"], timeout or drafts.TIMEOUT
        run = ids.timed_id("chk", now, self.token())
        found = drafts.vet(
            self.store, queue, proposal.templates, run=run, now=now, timeout=timeout, sleep=self.sleep
        )
        warnings = (*proposal.warnings, *found.warnings)
        return proposal._replace(templates=found.templates, warnings=warnings, sheets=found.sheets)

    def check_template(self, name: str) -> None:
        """Raises BadInput unless the stack has this template, or once had."""
        if name not in (known := catalog.read(self.store).names) and self.store.get(Pool, name) is None:
            raise BadInput(requests.unknown_template(name, known))

    def pauses(self) -> list[Pause]:
        return list(read(self.store, Cluster()).pauses)

    def templates(self) -> list[TemplateStatus]:
        _, templates = catalog.load(self.store)
        caps = catalog.caps(self.store, templates, self.now())
        return [template_status(item, caps, self.now()) for item in templates.templates.values()]

    def budgets(self) -> list[BudgetStatus]:
        (_, templates), now = catalog.load(self.store), self.now()
        if not templates.cluster.finance.budgets and (hold := in_force(templates.holds, Paused.LAUNCHES, "")):
            raise NodetideError(hold.reason)
        return catalog.budgets(self.store, templates, now)

    def request(
        self,
        template: str,
        count: int,
        *,
        ttl: float | str | None = None,
        key: str | None = None,
        account: str = "default",
        site_names: SiteNames | None = None,
    ) -> str:
        """Ask for machines, and return the request's id. A repeat with the same `key` is the same request."""
        count = values.whole_number(count, "the count", least=1, most=MAX_COUNT)
        try:
            known = catalog.read(self.store).names
        except Unavailable:
            if self.owner is Owner.API:
                raise
            known = (template,)  # A scheduler's demand can wait in the queue, and is checked there too.
        if template not in known:
            raise BadInput(requests.unknown_template(template, known))
        return self._launch((Group(template=template, total=count),), None, ttl, key, account, site_names)

    def submit(
        self,
        application: Application,
        groups: Sequence[Group],
        *,
        ttl: float | str | None = None,
        key: str | None = None,
        account: str = "default",
    ) -> str:
        """Queue an application, and return its request's id. What only the cloud knows is checked later."""
        _, templates = catalog.load(self.store)
        watch = read(self.store, Watch())
        if problems := checks.problems(groups, templates, has_dns=watch.has_dns is not False):
            raise BadInput(*problems)
        application = changed(application, user=application.user or _user_name())
        return self._launch(tuple(groups), application, ttl, key, account)

    def _launch(
        self,
        groups: tuple[Group, ...],
        application: Application | None,
        ttl: float | str | None,
        key: str | None,
        account: str,
        site_names: SiteNames | None = None,
    ) -> str:
        now = self.now()
        request_id = ids.timed_id("req", now, self.token()) if key is None else ids.keyed_id(key)
        if key is not None:  # It comes after the last cancel of that key, whichever clock is ahead.
            now = max(now, approvals.last_sent(self.store, request_id, launch=False) + 0.001)
        launch = LaunchCommand(
            sent_at=now,
            request=request_id,
            groups=groups,
            owner=self.owner,
            by=self.user,
            account=values.word(account, "the account"),
            site_names=site_names or {},
            ttl=None if ttl is None else values.seconds(ttl, "the time to live"),
            application=application,
        )
        messages.decode(messages.encode(launch))  # What the function would refuse is refused here.
        if key is not None:
            earlier = self.store.get(Request, launch.request)
            if earlier and earlier.groups and earlier.groups != groups:
                asked = ", ".join(f"{group.total} of {group.template}" for group in earlier.groups)
                raise BadInput(f'the key "{key}" already names a request for {asked}; use another key')
            if earlier and earlier.groups:
                return earlier.id
            self._keys_sent[launch.request] = now
        self.send(launch)
        return launch.request

    def status(self, request_id: str) -> RequestStatus:
        """The status of a launch or a return that is in the table or the queue."""
        return self.statuses([request_id])[0]

    def statuses(self, request_ids: Sequence[str]) -> list[RequestStatus]:
        return statuses.of_ids(self.store, request_ids, self._keys_sent, self.now())

    def requests(self) -> list[RequestStatus]:
        """Every launch and return in the table, oldest first."""
        return statuses.in_table(self.store, self.now())

    def archived_status(self, request_id: str) -> RequestStatus | None:
        """The last status of a request that has left the table. This reads the archive."""
        return statuses.archived(self.store, self.backend.archive, request_id, self.now())

    def wait(
        self,
        request_id: str,
        *,
        timeout: float | None = None,
        interval: float = 1.0,
        watch: Callable[[RequestStatus], None] = lambda _: None,
    ) -> RequestStatus:
        """Poll until the request is done, or raise TimeoutError. `watch` is given each status."""
        began, failures = time.monotonic(), 0
        while True:
            try:
                watch(current := self.status(request_id))
            except Unavailable:
                if (failures := failures + 1) > 5:
                    raise
            else:
                failures = 0
                if current.done:
                    return current
            if timeout is not None and time.monotonic() - began >= timeout:
                raise TimeoutError(f"{request_id} is still running after {timeout:g}s, and carries on")
            time.sleep(interval)

    def nodes(
        self, *, template: str | None = None, ended: bool = False, machines: Iterable[str] | None = None
    ) -> list[Node]:
        """The nodes in the table, oldest first. `ended` adds those whose machines are gone.

        `machines` keeps those that have, or had, one of these ids, names or addresses.
        """
        found = self.store.list(Node)
        wanted = (
            node
            for node in (found if machines is None else filter(history.naming(machines), found))
            if template in (None, node.template) and (ended or node.state is not NodeState.TERMINATED)
        )
        return sorted(wanted, key=lambda node: (node.launched_at, node.id))

    def machine_ids(self, machines: Iterable[str]) -> list[str]:
        """The id of the machine that has each name now. What no record has is taken to be an id already."""
        directory, found = Directory(self.store.list(Node)), []
        for name in hostlist.spelt_out(machines):
            try:
                found.append(directory.resolve(Host(name=name)).machine_id)
            except NoSuchMachine:
                found.append(name)
            except BadInput as error:
                raise BadInput(f"{name}: {error}") from error
        return found

    def agents(self) -> list[Agent]:
        """What the last report of each scheduler's agent led to."""
        return list(self.store.list(Agent))

    def clocks(self, nodes: Iterable[Node]) -> dict[str, Clocks]:
        """By node id, how much boot time and idle time each has left."""
        from nodetide.rules.demand.agents import time_left

        nodes = list(nodes)
        _, templates = catalog.load(self.store, only={node.template for node in nodes})
        agents, now = {agent.id: agent for agent in self.agents()}, self.now()
        return {
            node.id: time_left.clocks(
                node, agents.get(node.owner) or Agent(id=node.owner), templates.policy_of(node.template), now
            )
            for node in nodes
        }

    def return_machines(
        self, machines: Iterable[str | Host], *, for_good: bool = False, force: bool = False
    ) -> str:
        """End machines, given by id, host name, host list or address, and return the id of that request.

        An agent's machine is drained first, unless by `force`. With `for_good` none stays in a warm pool.
        A machine that is not the caller's, a name that fits two, and one that no live agent could drain,
        are left alone and named in the status.
        """
        return self.send_return(machines, for_good=for_good, force=force).id

    def send_return(self, machines: Iterable[str | Host], *, for_good: bool, force: bool) -> RequestStatus:
        """As `return_machines`, but it gives the return's status as far as its sender knows it."""
        resolved = giving_back.resolve(self.store, machines, self.owner, force, self.now())
        now = self.now()
        message = GiveBack(
            sent_at=now,
            request=ids.timed_id("ret", now, self.token()),
            owner=self.owner,
            by=self.user,
            for_good=for_good,
            force=force,
        )
        by_administrator = self.send(*giving_back.in_parts(message, resolved))
        return giving_back.queued_status(message, resolved, by_administrator)

    def cancel(self, request_id: str, reason: str = "") -> list[Node]:
        """Stop a launch, and end its machines. Returns those that run on, as a scheduler's do."""
        if ids.is_return(request_id):
            raise BadInput(f"{request_id} is a return, which cannot be cancelled")
        current, left = self.status(request_id), self.outliving(request_id)
        # A keyed id has no time in it, so one with no record may still be in the queue.
        if current.found or not current.done or ids.is_keyed(request_id):
            self.send_cancel(request_id, reason)
        elif not left:
            raise BadInput(f"{request_id}: {current.message}")
        return left

    def outliving(self, request_id: str) -> list[Node]:
        """The machines of a request that a cancel does not end."""
        return [
            node for node in self.nodes() if node.request == request_id and requests.outlives_cancel(node)
        ]

    def send_cancel(self, request_id: str, reason: str) -> None:
        """It comes after every launch of that id that can be seen from here, whichever clock is ahead."""
        request = self.store.get(Request, request_id)
        queued_at = approvals.last_sent(self.store, request_id, launch=True)
        now = max(self.now(), queued_at, requests.sent_by(request) if request else 0.0)
        cancel = Cancel(sent_at=now, request=request_id, reason=reason[:1000], by=self.user)
        if not self.send(cancel) and approvals.is_protected(
            self.store, request_id, statuses.admission_cutoff(self.store)
        ):
            raise Forbidden(
                f"{request_id} belongs to an administrator or a scheduler, and these credentials cannot "
                "write to the table; cancel it with an administrator's"
            )

    def release(self, template: str) -> TemplateStatus | None:
        """Free a template's brake, breaker and blocked jobs. Returns its status, if it still exists."""
        self.check_template(template)

        def once() -> None:
            pool = self.store.strict.get(Pool, template) or Pool(id=template)
            freed = changed(
                pool, brake=brake.released(pool.brake), breaker=breaker.closed(pool.breaker), shortages={}
            )
            parts = [
                name
                for name in ("brake", "breaker", "shortages")
                if getattr(freed, name) != getattr(pool, name)
            ]
            agents = [new for old in self.agents() if (new := stalls.released(old, template)) != old]
            parts += ["blocked jobs"] if agents else []
            if parts:
                detail = f'the {" and ".join(parts)} of template "{template}"'
                self.store.write([freed, *agents, self.action(Verb.RELEASE, detail, template=template)])

        retrying(once)
        return next((item for item in self.templates() if item.template.name == template), None)

    def history(
        self,
        *,
        since: float | None = None,
        until: float | None = None,
        template: str | None = None,
        request: str | None = None,
        machine: str | None = None,
    ) -> list[Historic]:
        """Requests, attempts, nodes, returns and actions, from table and archive, once each, oldest first."""
        return list(self.each_of_history(history.Query(since, until, template, request, machine)))

    def each_of_history(self, query: "Query") -> Iterator[Historic]:
        """As `history`, in flat memory."""
        from nodetide.workflows import books
        from nodetide.workflows.archive import hindsight

        whole = books.reader(self.store, self.backend.archive, boots=True)
        for item in hindsight.read(self.store, self.backend.archive, query):
            yield whole(item) if isinstance(item, Node) else item


def _user_name() -> str:
    try:
        return (os.environ.get("SUDO_USER") or getpass.getuser()).encode(errors="replace").decode()
    except (ImportError, KeyError, OSError):  # A container's user may have no name.
        return "unknown"
