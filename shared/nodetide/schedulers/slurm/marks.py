"""What we have changed on a job for its account's limits, as its AdminComment records it.

The job is not held. A hold of ours could not be told from one that somebody sets later, and releasing it
would cost the job its priority. It is postponed instead, to a time that nobody else would give.
"""

import re
from typing import NamedTuple

POSTPONED = 4102403696  # 2099-12-31T12:34:56 UTC.

_BEGINS = "(nodetide excluded "
_MARK = re.compile(
    rf" ?{re.escape(_BEGINS)}(\S+) for a budget or cap(?:; begin ([0-9]{{1,12}}))?(?:; unfit ([0-9a-f]+))?\)"
)


class JobMark(NamedTuple):
    names: str  # The host list that we added to its ExcNodeList.
    begin: int = 0  # The time that we replaced, if that was still to come.
    unfit: str = ""  # A digest of the job and its other nodes, when Slurm found that none of those suits it.


def split(comment: str) -> tuple[str, JobMark | None]:
    """The rest of the comment, and the mark."""
    if _BEGINS not in comment or not (found := _MARK.search(comment)):
        return comment, None
    rest = comment[: found.start()] + comment[found.end() :]
    return rest, JobMark(found[1], int(found[2] or 0), found[3] or "")


def join(rest: str, mark: JobMark | None) -> str:
    if mark is None:
        return rest
    details = f"; begin {mark.begin}" * bool(mark.begin) + f"; unfit {mark.unfit}" * bool(mark.unfit)
    return f"{rest}{' ' * bool(rest)}{_BEGINS}{mark.names} for a budget or cap{details})"
