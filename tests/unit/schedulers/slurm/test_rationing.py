"""What is written on jobs whose accounts are short, against a queue that takes updates as Slurm does."""

import calendar
import random
import re
import time
from dataclasses import dataclass, replace

import pytest

from nodetide.model.errors import Unavailable
from nodetide.model.names import Ration, Readiness
from nodetide.model.template import Template
from nodetide.schedulers.slurm import rationing
from nodetide.schedulers.slurm.conffile import compressed
from nodetide.schedulers.slurm.controller import Controller
from nodetide.schedulers.slurm.marks import POSTPONED
from nodetide.schedulers.slurm.nodes import SlurmNode, names_in
from nodetide.schedulers.slurm.queue import SlurmQueue

OURS = frozenset(f"c-{n}" for n in range(1, 9))
NODES = {name: SlurmNode(name, cores=2, template="c", partitions=("cloud", "both")) for name in sorted(OURS)}
NODES["rack-1"] = SlurmNode("rack-1", cores=8, partitions=("rack", "both"))
SPENT = {"bio": Ration(OURS)}


@dataclass
class Pending:
    account: str = "bio"
    partition: str = "cloud"
    excluded: frozenset = frozenset()
    comment: str = ""
    begin: int = 0
    cpus: int = 1
    gres: str = "N/A"
    required: str = ""
    reason: str = ""
    is_held: bool = False

    def line(self, id):
        reason = self.reason or ("BeginTime" if self.begin > time.time() else "Priority")
        asks = f"{self.required}|1|{self.partition}|{1 - self.is_held}|cpu={self.cpus},mem=1M|{self.gres}|N/A"
        terms = f"{reason}|{self.account}|{self.begin}|(null)"
        return f"{id}|{id}|PENDING|N/A|N/A||{asks}|{terms}|comment={self.comment or '(null)'}|end\n"


class Slurm:
    def __init__(self, *jobs):
        self.jobs = {str(id): job for id, job in enumerate(jobs, 1)}
        self.commands, self.refused = [], set()
        self.restart_agent()

    def restart_agent(self):
        controller = Controller(self._run)
        self.queue = SlurmQueue(controller, lambda: NODES)
        self.rationing = rationing.Rationing(controller, self.queue, lambda: NODES)

    def round(self, rations):
        self.queue.read([Template(name="c")])
        self.commands.clear()
        return self.rationing.withhold(rations)

    def _run(self, command, **_):
        self.commands.append(command)
        if command[1] == "show":
            return ""
        if command[0] == "scontrol":
            return self._update(**dict(word.split("=", 1) for word in command[2:]))
        if "%x" in command[-1]:
            lists = {names: compressed(names) for names in {job.excluded for job in self.jobs.values()}}
            return "".join(f"{id}|(null)|{lists[job.excluded]}\n" for id, job in self.jobs.items())
        return "".join(job.line(id) for id, job in self.jobs.items())

    def _update(self, jobid, admincomment, excnodelist=None, starttime=None):
        excluded = frozenset(names_in(excnodelist or ""))
        for job in (self.jobs[id] for id in jobid.split(",") if id not in self.refused):
            job.comment = admincomment
            job.excluded = job.excluded if excnodelist is None else excluded
            if starttime:
                job.begin = starttime != "now" and calendar.timegm(
                    time.strptime(starttime, "%Y-%m-%dT%H:%M:%S")
                )
            if job.reason == "BadConstraints":
                job.reason, job.is_held = "", False
        if self.refused.intersection(jobid.split(",")):
            raise Unavailable("scontrol exited with 1: Cannot modify scrontab jobs through scontrol")
        return ""


def test_with_nothing_to_set_or_lift_no_command_is_run():
    slurm = Slurm(Pending(excluded=frozenset({"c-1"}), comment="mine"))
    assert (slurm.round({}), slurm.commands) == ((), [])


@pytest.mark.parametrize(
    ("job", "is_postponed"),
    [
        (Pending(), True),
        (Pending(partition="both"), False),
        (Pending(partition="cloud,rack"), False),
        (Pending(partition="both", cpus=9), True),
        (Pending(partition="both", gres="gres:gpu:1"), True),
        (Pending(partition="both", required="c-2"), True),
        (Pending(partition="both", excluded=frozenset({"rack-1"})), True),
        (Pending(begin=POSTPONED - 1), False),
    ],
)
def test_a_job_is_postponed_only_if_it_has_no_other_nodes(job, is_postponed):
    slurm = Slurm(job, rich := Pending(account="chem"), at_home := Pending(partition="rack"))
    slurm.round(SPENT)
    assert (job.excluded >= OURS, job.begin == POSTPONED) == (True, is_postponed)
    assert (rich, at_home) == (Pending(account="chem"), Pending(partition="rack"))


def test_a_job_that_slurm_finds_no_other_node_for_is_postponed_until_it_is_edited():
    unfit = Pending(reason="BadConstraints", is_held=True)
    slurm = Slurm(job := Pending(partition="both"), by_itself := replace(unfit))
    slurm.round(SPENT)
    job.reason, job.is_held = "BadConstraints", True
    for _ in range(2):
        slurm.round(SPENT)
        assert (job.begin, job.is_held, by_itself) == (POSTPONED, False, unfit)
    job.cpus = 2
    slurm.round(SPENT)
    assert (job.begin, job.excluded) == (0, OURS)


def test_a_postponed_job_still_waits_for_machines_and_its_note_spares_its_mark():
    slurm = Slurm(job := Pending(excluded=frozenset({"c-1"})))
    slurm.round(SPENT)
    assert slurm.queue.jobs()[0].note is None  # Its comment has just changed.
    slurm.round(SPENT)
    [listed], [queued] = slurm.queue.jobs(), slurm.rationing.queued_jobs()
    assert (listed.need.account, listed.is_blocked) == ("bio", False)
    assert (queued.readiness, queued.needs.excluded) == (Readiness.READY, {"c-1"})
    slurm.queue.write_note([listed], "spent")
    assert job.comment == "[nodetide: spent] (nodetide excluded c-[2-8] for a budget or cap)"
    slurm.round({"bio": Ration(frozenset(), is_undecided=True)})
    assert job.begin == POSTPONED
    assert (slurm.rationing.release(), job) == ((1, ()), Pending(excluded=frozenset({"c-1"})))


def test_a_job_that_cannot_be_changed_is_reported_and_holds_up_no_other():
    slurm = Slurm(Pending(), job := Pending())
    slurm.refused = {"1"}
    assert (slurm.round(SPENT), job.excluded) == ((), OURS)
    [problem] = slurm.round(SPENT)
    assert re.search("make job 1 follow .* scrontab", problem)
    slurm.refused.clear()
    assert slurm.round(SPENT) == ()


@pytest.mark.parametrize("count", [4000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_flood_is_changed_in_its_order_and_leaves_another_account_its_share(count):
    flood = [Pending() for _ in range(count)]
    slurm = Slurm(*flood, other := Pending(account="chem"))
    slurm.round(SPENT | {"chem": Ration(OURS)})
    changed = [job.excluded == OURS for job in flood]
    assert changed == sorted(changed, reverse=True) and sum(changed) == rationing.JOBS_A_ROUND - 1
    assert (other.excluded, len(slurm.commands)) == (OURS, 3)


@pytest.mark.parametrize("seed", range(40))
def test_whatever_is_withheld_and_edited_meanwhile_a_job_ends_as_its_user_left_it(seed):
    rng, now = random.Random(seed), int(time.time())

    def some(names):
        return frozenset(rng.sample(sorted(names), rng.randint(0, 3)))

    meant = [
        Pending(
            partition=rng.choice(("cloud", "both", "cloud,rack")),
            excluded=some(NODES),
            comment=rng.choice(("", "centre 7", " a|b\nc ", "(nodetide excluded")),
            begin=rng.choice((0, now + 200, now + 9000)),
        )
        for _ in range(4)
    ]
    slurm = Slurm(*map(replace, meant))
    for _ in range(12):
        ration = Ration(OURS, some(slurm.jobs), some(OURS))
        slurm.round(rations := rng.choice(({}, {"bio": ration}, {"bio": ration})))
        for id, job in slurm.jobs.items():
            assert job.excluded == meant[int(id) - 1].excluded | (
                ration.withheld_from(id) if rations else set()
            )
        slurm.round(rations)
        assert not [command for command in slurm.commands if command[0] == "scontrol"]
        job, own = rng.choice(list(zip(slurm.jobs.values(), meant, strict=True)))
        match rng.choice(("exclude", "comment", "begin", "hold", "restart")):
            case "exclude" if not job.excluded - own.excluded <= (names := some(NODES)):
                job.excluded = own.excluded = names
            case "comment":
                job.comment = own.comment = "replaced"
            case "begin":
                job.begin = own.begin = rng.choice((0, now + 100))
            case "hold":
                job.reason, job.is_held = own.reason, own.is_held = "JobHeldUser", True
            case "restart":
                slurm.restart_agent()
    slurm.round({})
    assert list(slurm.jobs.values()) == meant
