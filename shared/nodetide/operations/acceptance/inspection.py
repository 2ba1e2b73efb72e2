"""The test's job: the script that describes a machine, and how its answer is read. Pure."""

import re
from collections.abc import Mapping, Sequence
from shlex import quote
from typing import NamedTuple

from nodetide.model.acceptance import Account

PATIENCE = 15  # Seconds, for anything that a dead server could make hang.
KILLED = 137  # The status of a command that took longer.
# Run on both hosts, as the user. Only `test -w` shows a read-only export, since its mount still says rw.
LOOK = 'test -d "$1" || exit 2; cd -P -- "$1" || exit 3; stat -c %i . && pwd -P && { test -w . || exit 4; }'

# It needs only what a stock image has. Each answer is cut short, since Slurm keeps a kilobyte for them all.
_FUNCTIONS = rf"""
PATH=${{PATH:+$PATH:}}/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C
export PATH LC_ALL
ask() {{ timeout -s KILL {PATIENCE} "$@" </dev/null; }} 2>/dev/null
say() {{ printf '%s=%.80s\n' "$1" "$(printf %s "$2" | tr '\n' ' ')"; }}
account() {{ say "$1" "$(ask getent passwd -- "$2" | cut -d : -f 3,4)"; }}
folder() {{
    found=$(ask sh -c {quote(LOOK)} - "$2")
    status=$? mounted=
    path=$(printf '%s\n' "${{found:-$2}}" | sed '$!d; s/ /\\040/g')
    while read -r _ _ _ _ at options rest; do
        rest=${{rest#*- }}
        [ "$at" != "$path" ] || [ "${{rest%% *}}" = autofs ] || mounted="${{options%%,*}} ${{rest%% *}}"
    done </proc/self/mountinfo
    say "$1" "$status $(printf '%s\n' "${{found:-0}}" | sed 1q) $mounted"
}}
lacking() {{
    has=" $2 " key=$1 lacks=
    shift 2
    for group; do case $has in *" $group "*) ;; *) lacks="$lacks $group" ;; esac; done
    say "$key" "$lacks"
}}
"""
_BASICS = r"""say now "$(date +%s)"
say ids "$(id -u):$(id -g)"
say name "$(ask id -un)"
say host "$(uname -n)"
say own_address "$(ask getent hosts -- "$(uname -n)")"
say cpus "$(getconf _NPROCESSORS_ONLN)"
say memory "$(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE) / 1048576))"
! command -v nvidia-smi >/dev/null || say gpus "$(ask nvidia-smi -L | grep -c '^GPU ')"
if grep -sqa 'nodetide-watchdo[g]' /proc/[0-9]*/cmdline ||
    ask systemctl is-active --quiet 'nodetide-watchdo[g]@*'; then say watchdog yes; fi
"""


class ExpectedMount(NamedTuple):
    """A file system that the machine should have mounted."""

    path: str
    is_read_only: bool | None = None  # None if nobody has said.
    is_private: bool = False  # The user may not enter it on the head node either.


class Folder(NamedTuple):
    """One that jobs need, and that the user can enter on the head node."""

    path: str
    inode: int
    is_writable: bool = False


class Questions(NamedTuple):
    """What the head node has, and so what the job is to look for."""

    user: Account
    head: str  # Its host name.
    shares: Sequence[ExpectedMount] = ()
    folders: Sequence[Folder] = ()
    daemons: Sequence[Account] = ()


class Sight(NamedTuple):
    """Of a share or a folder."""

    exists: bool = False
    can_enter: bool = False
    hangs: bool = False
    inode: int = 0
    file_system: str = ""  # Its type, if one is mounted just there.
    is_read_only: bool = False
    can_write: bool = False


class Answers(NamedTuple):
    """Anything may be missing or garbled: it comes from a machine that is on trial."""

    lines: Mapping[str, str]

    @property
    def is_whole(self) -> bool:
        return "end" in self.lines

    def text(self, key: str) -> str:
        return self.lines.get(key, "").strip()

    def number(self, key: str) -> int | None:
        return int(self.text(key)) if re.fullmatch("[0-9]{1,18}", self.text(key)) else None

    def ids(self, key: str) -> tuple[int, int] | None:
        found = re.fullmatch("([0-9]{1,10}):([0-9]{1,10})", self.text(key))
        return (int(found[1]), int(found[2])) if found else None

    def sight(self, key: str) -> Sight:
        found = re.fullmatch(r"([0-9]{1,3}) ([0-9]{1,20})(?: (r[ow]) (\S+))?", self.text(key))
        if found is None:
            return Sight()
        status = int(found[1])
        return Sight(
            exists=status in (0, 3, 4),
            can_enter=status in (0, 4),
            hangs=status == KILLED,
            inode=int(found[2]),
            file_system=found[4] or "",
            is_read_only=found[3] == "ro",
            can_write=status == 0,
        )


def script(questions: Questions) -> str:
    """Shell commands that print the answers."""
    user = questions.user
    groups = " ".join(map(str, user.groups))
    lines = [
        f'say head_address "$(ask getent hosts -- {quote(questions.head)})"',
        f"account account {quote(user.name)}",
        f'lacking job_lacks "$(id -G)" {groups}',
        f'lacking account_lacks "$(ask id -G -- {quote(user.name)})" {groups}',
        *(f"account daemon{n} {quote(one.name)}" for n, one in enumerate(questions.daemons)),
        # Side by side, so that several dead servers take no longer than one.
        *(f"folder share{n} {quote(one.path)} &" for n, one in enumerate(questions.shares)),
        *(f"folder folder{n} {quote(one.path)} &" for n, one in enumerate(questions.folders)),
        "wait",
        "say end yes",
    ]
    return _FUNCTIONS + _BASICS + "".join(f"{line}\n" for line in lines)


def glance(path: str) -> str:
    """Shell commands that print the sight of this path as `here`."""
    return f"{_FUNCTIONS}folder here {quote(path)}\n"


def read(output: str) -> Answers:
    return Answers(dict(re.findall(r"(?m)^([a-z_0-9]+)=(.*)$", output)))
