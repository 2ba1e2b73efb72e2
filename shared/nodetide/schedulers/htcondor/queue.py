"""HTCondor's jobs one by one: listing them, finding one, and writing the cause of a wait in its ad."""

import re
from collections.abc import Iterator, Sequence

from nodetide import commands
from nodetide.model.agent import Demand
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.job import Job, JobState, NamedHost
from nodetide.model.node import Owner
from nodetide.model.template import Template
from nodetide.rules.lifecycle.directory import without_slot
from nodetide.schedulers.htcondor import ads, jobs, waiting
from nodetide.schedulers.htcondor.ads import Ad
from nodetide.schedulers.htcondor.jobs import Jobs

NOTE = "NodetideWhy"

_ID = re.compile(r"(?:(.+)#)?([0-9]{1,9})(?:\.([0-9]{1,9}))?")
_GLOBAL_ID = re.compile(r"(.+)#(([0-9]{1,9})\.([0-9]{1,9}))#([0-9]{1,12})")
_ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "HoldReason", "EnteredCurrentStatus", "JobCurrentStartDate"),
    *("LastVacateTime", "RemoteHost", "RemoteHosts", "LastRemoteHost", "LastRemoteHosts"),
)
_IDLE, _HELD = 1, 5
_OVER = {3: "removed", 4: "completed"}


class CondorQueue:
    owner = Owner.HTCONDOR
    notes_a_round = 5000

    def __init__(self) -> None:
        self.kinds: Sequence[tuple[Demand, Sequence[Jobs]]] = ()  # As last read.
        self._significant: set[str] = set()  # Jobs show these names only at times.
        self._listed: Sequence[Job] | None = None

    def read(self, templates: Sequence[Template]) -> None:
        self.kinds, self._listed = waiting.demand(templates, self._significant), None

    def jobs(self) -> Sequence[Job]:
        if self._listed is None:
            found = (
                (_GLOBAL_ID.fullmatch(id), need)
                for need, same in self.kinds
                for one in same
                for id in one.ids
            )
            known = sorted(
                ((id, need) for id, need in found if id), key=lambda p: [*map(int, p[0].group(5, 3, 4))]
            )
            notes = {schedd: _notes(schedd) for schedd in {id[1] for id, _ in known}}
            self._listed = [
                Job(id[2], JobState.WAITING, queue=id[1], need=need, note=notes[id[1]].get(id[2]))
                for id, need in known
            ]
        return self._listed

    def find(self, id: str) -> Sequence[Job]:
        if not (parts := _ID.fullmatch(id)):
            return ()
        named, cluster, process = parts.groups()
        schedds = jobs.schedds()
        if named and named not in schedds:
            raise BadInput(f"the collector lists no schedd {named}; it has {', '.join(schedds)}")
        wanted = f"ClusterId == {int(cluster)}" + (f" && ProcId == {int(process)}" if process else "")
        found: list[Job] = []
        for schedd in [named] if named else schedds:
            try:
                known = _ads_of(schedd, wanted, is_one=bool(process))
            except Unavailable as error:
                way_out = f"; to ask only one, give job:SCHEDD#{id}" * (not named and len(schedds) > 1)
                raise type(error)(f"cannot read the schedd {schedd}: {error}{way_out}") from error
            by_process = {_number(ad, "procid") or 0: ad for ad in known}
            found += [job for _, ad in sorted(by_process.items()) for job in _runs(schedd, ad)]
        return found

    def named_hosts(self) -> Sequence[NamedHost]:
        return ()

    def write_note(self, batch: Sequence[Job], text: str) -> None:
        # As an expression, it is gone the moment that the job starts or is held.
        value = f"ifThenElse(JobStatus == {_IDLE}, {ads.quoted(text)}, undefined)" if text else "undefined"
        schedd = batch[0].queue
        try:
            commands.run(["condor_qedit", "-name", schedd, *(job.id for job in batch), NOTE, value])
        except Unavailable:
            # One job that has left the queue fails them all, and the next round does without it.
            if _notes(schedd).keys() >= {job.id for job in batch}:
                raise


def _notes(schedd: str) -> dict[str, str]:
    """Of its idle jobs, by id. If it cannot be read, no job gets a note, and the report still goes."""
    # A user can set the attribute too, so it is kept from passing for another job's line.
    note = f'ifThenElse(isString({NOTE}), replaceall("[^ -~]", substr({NOTE}, 0, 400), "?"), "")'
    query = ["condor_q", "-name", schedd, "-allusers", "-constraint", jobs.IDLE, "-af:j", note]
    try:
        lines = commands.run(query, timeout=jobs.QUERY_TIMEOUT).splitlines()
    except Unavailable:
        return {}
    return {id: text.strip() for id, _, text in (line.partition(" ") for line in lines)}


def _ads_of(schedd: str, constraint: str, is_one: bool) -> list[Ad]:
    """From its history, and then from its queue."""
    query = ("-name", schedd, "-constraint", constraint)
    live = _read("condor_q", *query, "-allusers")
    try:
        past = [] if live and is_one else _read("condor_history", *query, *["-match", "1"] * is_one)
    except Unavailable:
        if not live:
            raise
        past = []
    return [*past, *live]


def _read(program: str, *query: str) -> list[Ad]:
    return ads.read(program, *query, attributes=_ATTRIBUTES, timeout=jobs.QUERY_TIMEOUT)


def _number(ad: Ad, name: str) -> int | None:
    return value if isinstance(value := ad.get(name), int) else None


def _runs(schedd: str, ad: Ad) -> Iterator[Job]:
    """The job as it is, after its last run if it waits again."""
    status, since = _number(ad, "jobstatus") or 0, _number(ad, "enteredcurrentstatus")
    slots = next(
        filter(None, map(ad.get, ("remotehosts", "remotehost", "lastremotehosts", "lastremotehost"))), ""
    )
    hosts = tuple(dict.fromkeys(without_slot(slot) for slot in str(slots).split(",") if slot))
    job = Job(f"{ad.get('clusterid')}.{ad.get('procid')}", JobState.WAITING, queue=schedd)
    run = job._replace(hosts=hosts, started_at=_number(ad, "jobcurrentstartdate"))
    ended = run._replace(state=JobState.ENDED, ended_at=since)
    if status in _OVER:
        yield ended._replace(reason=_OVER[status])
    elif status not in (_IDLE, _HELD):
        yield run._replace(state=JobState.RUNNING)
    else:
        if hosts:
            yield ended._replace(reason="interrupted", ended_at=_number(ad, "lastvacatetime") or since)
        yield job._replace(
            reason=f"it is held: {ad.get('holdreason')}" if status == _HELD else "it needs no slot"
        )
