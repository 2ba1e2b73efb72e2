"""Job runs in the archive: gzip JSON Lines, partitioned by the date of an object's last end."""

import gzip
import math
import time
from collections.abc import Sequence

import msgspec

from nodetide.model.history import SUFFIX
from nodetide.model.job_run import JobRun

PREFIX = "jobs/"
_LINES = msgspec.json.Decoder(JobRun)


def partition(ended_at: float) -> str:
    return f"{PREFIX}date={time.strftime('%Y-%m-%d', time.gmtime(ended_at))}/"


def object_key(runs: Sequence[JobRun], now: float, token: str) -> str:
    """`history.span` reads from it the time that these runs span."""
    first, last = min(run.since for run in runs), max(run.until or 0 for run in runs)
    return f"{partition(last)}{now:.0f}-{token[:12]}-from{math.floor(first)}-to{math.ceil(last)}{SUFFIX}"


def pack(runs: Sequence[JobRun]) -> bytes:
    return gzip.compress(msgspec.json.Encoder().encode_lines(runs), compresslevel=6, mtime=0)


def unpack(data: bytes) -> list[JobRun]:
    return _LINES.decode_lines(gzip.decompress(data))
