"""What Slurm's power-saving programs do.

Each takes the time, then asks Slurm whether its task is still due, and only then sends. A program that
stalls before the check sends nothing, and one that stalls after it is older than the name's next intent.
"""

import contextlib
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from nodetide.client import Client
from nodetide.model import hostlist
from nodetide.model.agent import HostState
from nodetide.model.errors import BadInput, NodetideError, Unavailable
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.names import PlacedJob
from nodetide.model.sequences import grouped
from nodetide.model.words import some
from nodetide.rules.demand.powers.headroom import SharedHeadroom
from nodetide.rules.demand.powers.unfilled import to_shield
from nodetide.schedulers.slurm import placement, power
from nodetide.schedulers.slurm.controller import Controller
from nodetide.schedulers.slurm.nodes import FEATURE, SlurmNode
from nodetide.schedulers.slurm.requeues import Requeues
from nodetide.workflows import catalog

T = TypeVar("T")

PAUSES = (1.0, 4.0)  # Between tries to read a controller that is busy.


class Outcome(NamedTuple):
    sent: Sequence[str]
    skipped: Sequence[str]  # Slurm has moved them on since it ran the program.
    problems: Sequence[str]
    requests: Sequence[str] = ()


class Batch(NamedTuple):
    template: str
    names: list[str]
    together: bool
    account: str = NO_ACCOUNT


class Claimant(NamedTuple):
    """A job, and the names that it waits for."""

    id: str
    names: Sequence[str]
    account: str = ""  # Empty until it is known.


def resume(
    connect: Callable[[], Client],
    slurm: Controller,
    names: Sequence[str],
    causes: Sequence[Claimant],
    at: float,
) -> Outcome:
    """Ask for a machine for each name. `causes` are the jobs for which Slurm says that it asks."""
    due, skipped, problems = _checked(slurm, names, HostState.STARTING)
    # A machine finds its name by its address, which may have been an earlier machine's. See NO_ADDRESS too.
    with contextlib.suppress(Unavailable):
        slurm.clear_addresses([node.name for node in due])
    requeues, placed = Requeues(slurm), None
    with contextlib.suppress(Unavailable):  # The agent does it too.
        placed = slurm.placed_jobs() if due else []
        requeues.turn_on(to_shield(placed, {node.name for node in due}, {}))
    jobs = _claims(connect, slurm, due, causes, placed)
    trials: Mapping[str, float] = {}
    with contextlib.suppress(Unavailable):  # `doctor` then ends the machine, since it has no deadline.
        trials = placement.trials(slurm.reservations()) if due else {}
    tests = [Batch(node.template, [node.name], together=False) for node in due if node.name in trials]
    sent: list[str] = []
    requests: list[str] = []
    unsent: dict[str, list[str]] = {}  # By cause, since sending any back lists every node and job.
    client, outage = None, None
    for batch in (*batches([node for node in due if node.name not in trials], jobs), *tests):
        try:
            if outage:  # Each further try would hold up the requeue of every job.
                raise outage
            client = client or connect()
            requests += power.resume(
                client,
                batch.template,
                batch.names,
                at,
                account=batch.account,
                together=batch.together,
                test_until=trials.get(batch.names[0]),
            )
            sent += batch.names
        except NodetideError as error:
            outage = error if isinstance(error, Unavailable) else None
            unsent.setdefault(f"cannot ask for a machine: {error}", []).extend(batch.names)
    for why, alike in unsent.items():
        problems += _failed(requeues, alike, why)
    return Outcome(sent, skipped, problems, requests)


def _claims(
    connect: Callable[[], Client],
    slurm: Controller,
    due: Sequence[SlurmNode],
    causes: Sequence[Claimant],
    placed: Sequence[PlacedJob] | None,
) -> list[Claimant]:
    """The jobs on these names, with their accounts. `placed` is None if it could not be read.

    Slurm names no job when a power-up is repeated, and one that it names may have been cancelled since.
    """
    templates = {node.name: node.template for node in due}
    on_them = (job for job in placed or () if not templates.keys().isdisjoint(job.names))
    others = [Claimant(job.id, job.names) for job in sorted(on_them, key=lambda job: job.since)]
    accounts: Mapping[str, str] = {}
    with contextlib.suppress(Unavailable):  # The stack then decides whether it can do without.
        accounts = _patiently(slurm.accounts) if due and (causes or others) else {}
    causes, others = (
        [job._replace(account=accounts.get(job.id, "")) for job in jobs] for jobs in (causes, others)
    )
    if placed is None:
        return [*causes, *(Claimant("", [name]) for name in templates)]
    caused = {name for job in causes for name in job.names}
    sharing = {(name, job.account) for job in others for name in job.names if name not in caused}
    if len(sharing) > len(dict(sharing)):
        with contextlib.suppress(NodetideError):
            others = _that_can_pay(connect(), others, templates)
    return [*causes, *others]


def _that_can_pay(client: Client, jobs: Sequence[Claimant], templates: Mapping[str, str]) -> list[Claimant]:
    """A job that keeps its name without the money for it must not hold up another's on that name."""
    _, pushed = catalog.load(client.store)
    headroom = SharedHeadroom(pushed, catalog.caps(client.store, pushed, client.now()), (), client.now())
    able = [
        job
        for job in jobs
        if all(headroom.own_room(job.account, templates[name]) for name in job.names if name in templates)
    ]
    paid = {name for job in able for name in job.names}
    return [*able, *(job._replace(names=[n for n in job.names if n not in paid]) for job in jobs)]


def suspend(
    connect: Callable[[], Client],
    slurm: Controller,
    names: Sequence[str],
    at: float,
    *,
    timed_out: bool = False,
) -> Outcome:
    """Give back the machines of these names. If this fails, the agent's next report does it."""
    due, skipped, problems = _checked(slurm, names, HostState.OFF)
    sent = [node.name for node in due]
    if sent:
        power.suspend(connect(), sent, at, timed_out=timed_out)
    return Outcome(sent, skipped, problems)


def _checked(
    slurm: Controller, names: Sequence[str], state: HostState
) -> tuple[list[SlurmNode], list[str], list[str]]:
    """Our nodes that are in this state, the names of those that are not, and what is wrong with the rest."""
    nodes = _patiently(slurm.nodes)
    listed = [nodes[name] for name in names if name in nodes]
    ours = [node for node in listed if node.template]
    problems = []
    if missing := [name for name in names if name not in nodes]:
        problems.append(f"Slurm does not list {_some(missing)}; 22.05 needs PrivateData=cloud")
    if foreign := [node.name for node in listed if not node.template]:
        problems.append(f"no template is named for {_some(foreign)}; expected one feature {FEATURE}TEMPLATE")
    skipped = [node.name for node in ours if node.state is not state]
    return [node for node in ours if node.state is state], skipped, problems


def _patiently(read: Callable[[], T]) -> T:
    for pause in PAUSES:
        with contextlib.suppress(Unavailable):
            return read()
        time.sleep(pause)
    return read()


def _failed(requeues: Requeues, names: Sequence[str], why: str) -> list[str]:
    try:
        requeues.send_back(names, why, pause=None)  # At once, they would only run through all the names.
    except Unavailable as error:
        return [f"{_some(names)}: {why}", f"cannot mark {_some(names)} down: {error}"]
    return [f"{_some(names)}: {why}"]


def _some(names: Sequence[str]) -> str:
    return some(names, 5, ",")  # As scontrol takes them.


def batches(nodes: Sequence[SlurmNode], jobs: Iterable[Claimant]) -> list[Batch]:
    """For each template and account, a batch for each job of several nodes, and one for the rest.

    A name can be in only one request. So the first job on it pays, those of several nodes before the others,
    and an account's jobs that share a node share a batch.
    """
    due = {node.name for node in nodes}
    payers: dict[str, str] = {}
    teams: dict[str, set[str]] = {}  # By the name of one member.
    team_of: dict[str, str] = {}
    wanted = ((due.intersection(job.names), job.account) for job in jobs)
    for names, account in sorted(wanted, key=lambda job: len(job[0]) < 2):
        own = {name for name in names if payers.setdefault(name, account) == account}
        if own and len(names) > 1:
            own = own.union(*(teams.pop(team_of.get(name, ""), ()) for name in own))
            teams[min(own)] = own
            team_of |= dict.fromkeys(own, min(own))
    alike = grouped(nodes, lambda n: (n.template, team_of.get(n.name), payers.get(n.name, NO_ACCOUNT)))
    return [
        Batch(template, [node.name for node in members], bool(team), account)
        for (template, team, account), members in alike.items()
    ]


def read_jobs(path: Path) -> list[Claimant]:
    """From SLURM_RESUME_FILE. Its key `nodes` became `nodes_resume` in 23.02."""
    try:
        jobs = json.loads(path.read_bytes().rstrip(b"\0").decode(errors="replace"))["jobs"]
        lists = [(job, job["nodes_resume"] if "nodes_resume" in job else job["nodes"]) for job in jobs]
        return [Claimant(str(job["job_id"]), hostlist.expand(names)) for job, names in lists if names]
    except OSError as error:
        raise BadInput(f"cannot read SLURM_RESUME_FILE ({path}): {error.strerror}") from error
    except (ValueError, LookupError, TypeError, RecursionError, BadInput) as error:
        raise BadInput(f"SLURM_RESUME_FILE ({path}) is not Slurm's list of jobs: {error!r}") from error
