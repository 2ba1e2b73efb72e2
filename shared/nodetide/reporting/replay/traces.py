"""Reading a trace in either format, packed or not, a line at a time."""

import gzip
import io
import itertools
import math
import zlib
from collections.abc import Iterator
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any, NamedTuple

from nodetide.model.errors import BadInput
from nodetide.model.words import about, span
from nodetide.reporting.replay import sacct, swf
from nodetide.reporting.replay.jobs import Omission, Omissions, Omitted, TracedJob
from nodetide.templates import documents

_GZIP = b"\x1f\x8b"
_SAMPLE = 1 << 16  # Bytes that tell the encoding.
_FORMAT_WITHIN = 2000  # Lines. A long comment may come first.


class Trace(NamedTuple):
    source: str
    jobs: list[TracedJob]  # In the order of their submission.
    omissions: Omissions
    warnings: tuple[str, ...] = ()
    is_part: bool = False  # The omissions are still those of the whole.

    def part(self, skip: float = 0, length: float = math.inf) -> "Trace":
        """The jobs that were submitted in that time, which counts from the first."""
        first, last = self.jobs[0].submitted_at, self.jobs[-1].submitted_at
        if not (jobs := [job for job in self.jobs if skip <= job.submitted_at - first < skip + length]):
            raise BadInput(
                f"{self.source}: no job was submitted in that part, after {span(skip)}; "
                f"the last came {about(last - first)} after the first, so change --skip or --length"
            )
        return self._replace(jobs=jobs, is_part=len(jobs) < len(self.jobs))


def read_trace(path: Path, zone: tzinfo = UTC) -> Trace:
    lines = _lines(path)
    head = list(itertools.islice(lines, _FORMAT_WITHIN))
    reader = _reader(head, str(path), zone)
    jobs, omissions = [], Omissions()
    for number, line in enumerate(itertools.chain(head, lines), 1):
        try:
            if line.strip(" \t,;\x1a") and (job := reader.job(line, number)):
                jobs.append(job)
        except Omitted as why:
            omissions.add(why.omission, number, why.detail)
    if not jobs:
        found = "; ".join(omissions.in_words()) or "only a header"
        way_out = f"; sacct's is made with: {sacct.COMMAND}" * (Omission.UNREADABLE in omissions)
        raise BadInput(f"{path}: has no job to replay, but {found}{way_out}")
    warnings = tuple(
        f"{path}: column {name} is cut short, so its memory and GPUs are not read; give sacct --parsable2"
        for name in sorted(reader.cut if isinstance(reader, sacct.SacctReader) else ())
    )
    return Trace(str(path), sorted(jobs, key=lambda job: job.submitted_at), omissions, warnings)


def _reader(head: list[str], source: str, zone: tzinfo) -> swf.SwfReader | sacct.SacctReader:
    for line in head:
        if swf.is_job(line):
            return swf.SwfReader()
        if sacct.is_header(line):
            return sacct.SacctReader(source, zone)
    raise BadInput(
        f"{source}: has no job in the Standard Workload Format ({swf.FIELDS} numbers with spaces between), "
        f"and no header of sacct's; make one with: {sacct.COMMAND}"
    )


def _lines(path: Path) -> Iterator[str]:
    try:
        with io.BufferedReader(io.FileIO(path), _SAMPLE) as file:
            is_packed = file.peek().startswith(_GZIP)
            data: io.BufferedReader[Any] = (
                io.BufferedReader(gzip.GzipFile(fileobj=file), _SAMPLE) if is_packed else file
            )
            # Only names can hold a byte that is not text, and no name is used.
            with io.TextIOWrapper(data, documents.encoding_of(data.peek()), errors="replace") as text:
                yield from (line.rstrip("\n").lstrip("\ufeff") for line in text)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadInput(f"{path}: is a damaged gzip file ({error}); copy it again") from None
    except FileNotFoundError:
        raise BadInput(f"{path}: no such file") from None
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror or error}") from None
