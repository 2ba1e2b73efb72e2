"""How the machine, as its job describes it, compares with its template and with the head node. Pure."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from nodetide.model import sizes
from nodetide.model.acceptance import Installation, TrialHost
from nodetide.model.node import Node
from nodetide.model.sizes import Size
from nodetide.model.template import Template
from nodetide.model.words import about, plural
from nodetide.operations.acceptance.inspection import PATIENCE, Answers, Questions
from nodetide.operations.doctor.findings import CLOCK_FAILURE, CLOCK_WARNING, Finding, State

RESIZE = "lower the template's ncpus, nram or ngpus, or give it a larger type or an image that finds it all"
REMOUNT = (
    "check the mount's source and options, the server's exports, and that its port is open to the machine"
)
_SAME_IDS = "give the machines the head node's users and groups, in the image or from your directory service"
_DNS = "give the head node and the machines a name server that knows both, or entries in /etc/hosts"


class Resolved(NamedTuple):
    """What the head node makes of the machine's host name and address."""

    addresses: frozenset[str] = frozenset()
    name: str = ""


def _either(check: str, problems: list[Finding], well: str) -> list[Finding]:
    return problems or [Finding(check, State.OK, well)]


def of_mounts(asked: Questions, answers: Answers) -> Iterator[Finding]:
    if not asked.shares:
        yield Finding("mounts", State.SKIPPED, "the template lists none; name your own with --mount")
    for number, (path, is_read_only, is_private) in enumerate(asked.shares):
        seen = answers.sight(f"share{number}")
        if seen.hangs:
            yield Finding("mounts", State.FAILED, f"{path} does not answer within {PATIENCE}s", REMOUNT)
        elif not seen.file_system:
            fix = "list it in the template's boot.mounts, and use an image that has nodetide-boot"
            yield Finding("mounts", State.FAILED, f"{path} is not mounted", fix)
        elif not (seen.can_enter or is_private):
            found = f"{path} is mounted, and the job may not enter it"
            yield Finding("mounts", State.FAILED, found, "check its mode and owner, and the server's exports")
        elif seen.is_read_only and is_read_only is False:
            yield Finding("mounts", State.FAILED, f"{path} is mounted read-only", REMOUNT)
        else:
            how = seen.file_system + ", read-only" * seen.is_read_only
            yield Finding("mounts", State.OK, f"{path} is mounted ({how})")


def of_folders(asked: Questions, answers: Answers) -> Iterator[Finding]:
    """One that is on no listed share need not be shared."""
    for number, (path, inode, is_writable) in enumerate(asked.folders):
        seen, fix = answers.sight(f"folder{number}"), "jobs cannot use its files until it is shared"
        shares = [share for share in asked.shares if PurePosixPath(path).is_relative_to(share.path)]
        state = State.FAILED if shares else State.WARNING
        if not seen.can_enter:
            yield Finding("directories", state, f"the job cannot enter {path}", REMOUNT if shares else fix)
        elif seen.inode != inode and not shares:  # NFS and Lustre show a file's inode alike everywhere.
            yield Finding("directories", State.WARNING, f"{path} is there, but is not the head node's", fix)
        elif is_writable and not seen.can_write and not any(share.is_read_only for share in shares):
            yield Finding("directories", state, f"the job cannot write to {path}, as it can here", REMOUNT)
        else:
            yield Finding("directories", State.OK, f"the job can enter {path}")


def of_user(asked: Questions, answers: Answers) -> Finding:
    user, account, ran_as = asked.user, answers.ids("account"), answers.ids("ids")
    own = (user.uid, user.gid)

    def failed(found: str) -> Finding:
        return Finding("user ids", State.FAILED, found, _SAME_IDS)

    if user.uid == 0:
        return Finding(
            "user ids", State.WARNING, "the job ran as root, who is alike everywhere", "give --user"
        )
    if account and account != own:
        return failed(f"{user.name} is {_ids(account)} on the machine, and {_ids(own)} here")
    if ran_as != own:  # A scheduler may be set to do that, where no files are shared.
        found = f"the job ran as {answers.text('name') or 'another user'}, and not as {user.name}"
        fix = f"for jobs to use shared files, {_SAME_IDS}, and have the scheduler run jobs as their owners"
        return Finding("user ids", State.FAILED if asked.shares else State.WARNING, found, fix)
    if account is None:
        other = f", and {user.uid} is {answers.text('name')} there" * (not answers.text("name").isdecimal())
        return failed(f"the machine has no user {user.name}{other if answers.text('name') else ''}")
    if lacks := answers.text("job_lacks"):
        found = f"the job of {user.name} is not in these of that user's groups: {lacks}"
        is_local = all(len(gid) < 4 for gid in lacks.split())  # Under 1000, as are sudo and docker.
        return Finding("user ids", State.WARNING if is_local else State.FAILED, found, _SAME_IDS)
    if lacks := answers.text("account_lacks"):
        found = f"outside a job, as under ssh, {user.name} is not in these groups: {lacks}"
        return Finding("user ids", State.WARNING, found, _SAME_IDS)
    return Finding(
        "user ids", State.OK, f"{user.name} is {_ids(own)}, in {plural(len(user.groups), 'group')}"
    )


def _ids(ids: tuple[int, int]) -> str:
    return f"uid {ids[0]}, gid {ids[1]}"


def of_daemons(asked: Questions, answers: Answers, head: Installation) -> list[Finding]:
    """Only the ids of trusted users must agree. The others never leave their hosts."""
    problems, notes = [], []
    for number, user in enumerate(asked.daemons):
        uid, _ = answers.ids(f"daemon{number}") or (None, None)
        there = "missing" if uid is None else f"uid {uid}"
        if uid == user.uid:
            notes.append(f"{user.name} is {there}")
        elif user.name in head.trusted_users:
            found = f"{user.name} is {there} on the machine, and uid {user.uid} here"
            problems.append(Finding("daemons' users", State.FAILED, found, "make the image with that uid"))
        else:
            notes.append(f"{user.name} is {there} there and {user.uid} here, which does no harm")
    return _either("daemons' users", problems, "; ".join(notes)) if asked.daemons else []


def in_words(size: Size) -> str:
    said = (plural(size.cpus or 0, "CPU"), f"{size.memory_mb} MB of memory", plural(size.gpus or 0, "GPU"))
    return ", ".join(words for words, amount in zip(said, size, strict=True) if amount) or "an unknown size"


def of_size(has: Size, promised: Size) -> Finding:
    names = (("CPUs", ""), ("memory", " MB"), ("GPUs", ""))
    short = [
        f"too {'little' if unit else 'few'} {name}: it has {have}{unit}, and jobs are promised {need}{unit}"
        for (name, unit), have, need in zip(names, has, promised, strict=True)
        if have is not None and need is not None and have < need
    ]
    if short:
        return Finding("size", State.FAILED, "; ".join(short), RESIZE)
    return Finding("size", State.OK, f"it has {in_words(has)}")


def measured(answers: Answers, host: TrialHost) -> Size:
    """With no tool to count GPUs, the scheduler is believed, which has accepted the machine."""
    gpus = answers.number("gpus")
    own = Size(answers.number("cpus"), answers.number("memory"), host.promised.gpus if gpus is None else gpus)
    return host.offered or own


def of_clock(answers: Answers, submitted_at: float, answered_at: float) -> Finding:
    """The job read its clock between these two times of ours."""
    if (then := answers.number("now")) is None:
        return Finding("clock", State.WARNING, "the job could not read it", "check that the image has date")
    ahead = max(0.0, then - answered_at) + min(0.0, then + 1 - submitted_at)
    if abs(ahead) <= CLOCK_WARNING:
        return Finding("clock", State.OK, "it agrees with this host's")
    found = f"it is at least {about(abs(ahead))} {'ahead of' if ahead > 0 else 'behind'} this host's"
    state = State.FAILED if abs(ahead) > CLOCK_FAILURE else State.WARNING
    return Finding("clock", state, found, "run chrony or another time service on both")


def of_names(asked: Questions, answers: Answers, address: str, resolved: Resolved) -> Finding:
    """The schedulers can do without. MPI launchers, ssh, Kerberos and NFS exports often cannot."""
    host = answers.text("host")
    problems = {
        f"the machine cannot resolve {asked.head}": not answers.text("head_address"),
        f"the machine cannot resolve its own name, {host}": not answers.text("own_address"),
        f"this host does not resolve {host} to {address}": address not in resolved.addresses,
        f"this host finds no name for {address}": not resolved.name,
    }
    if found := "; ".join(words for words, applies in problems.items() if applies):
        return Finding("names", State.WARNING, found, _DNS)
    return Finding("names", State.OK, f"{asked.head} and {host} resolve each other")


def of_watchdog(answers: Answers, *, is_expected: bool) -> Finding:
    if answers.text("watchdog"):
        return Finding("watchdog", State.OK, "it runs")
    found = "it does not run, so an idle machine would go on billing while the head node is down"
    fix = "install nodetide-watchdog in the image, and enable its unit"
    return Finding("watchdog", State.FAILED if is_expected else State.WARNING, found, fix)


def of_release(host: TrialHost, head: Installation) -> Finding:
    theirs, ours = (re.findall("[0-9]+", release)[:2] for release in (host.release, head.release))
    if not (theirs and ours):
        return Finding("release", State.SKIPPED, "the scheduler does not show it")
    if theirs == ours:
        return Finding("release", State.OK, f"it has {host.release}")
    found = f"it has {host.release}, and this host has {head.release}"
    return Finding("release", State.WARNING, found, "make the image with the head node's release")


def of_type(node: Node, template: Template) -> Finding:
    """Where no job can measure the machine."""
    choice = next((one for one in template.sizes or () if one.machine_type == node.machine_type), None)
    if choice is None:
        return Finding("size", State.SKIPPED, "the cloud has not told the size of its type")
    needs = Size(*(amount and amount * choice.weight for amount in sizes.told(template)))
    found = of_size(sizes.of_choice(choice), needs)
    return found._replace(found=f"by the cloud's word, {found.found}")
