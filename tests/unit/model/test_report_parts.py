import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model import messages, report_parts
from nodetide.model.agent import Demand, HostReport, HostState, ReportPart
from nodetide.model.errors import BadInput
from nodetide.model.messages import Report
from nodetide.model.node import Owner
from nodetide.model.report_parts import BYTES_A_PART, as_record, in_parts, joined
from tests.unit.model.generated import instances
from tests.unit.templates.support import SEEDED

BLANK = Report(sent_at=1, after=1, scheduler=Owner.SLURM, report="r", interval=20)


def hosts(count):
    return [
        HostReport(
            id=f"c5-{n}", name=f"c5-{n}", state=HostState.UP, address=f"127.0.{n * 7919 % 251}.{n % 256}"
        )
        for n in range(count)
    ]


def received(parts):
    report = joined(BLANK, (as_record(messages.decode(messages.encode(part)), "id", 0) for part in parts))
    return list(report.hosts), list(report.demand)


@pytest.mark.parametrize(("count", "most"), [(1000, 1), (50_000, 6)])
def test_many_hosts_take_few_messages(count, most):
    parts = in_parts(BLANK, sent := hosts(count), [Demand(count=1)])
    assert len(parts) <= most and received(parts) == (sent, [Demand(count=1)])


@settings(SEEDED, max_examples=6)
@given(st.lists(instances(HostReport), max_size=3), st.lists(instances(Demand), max_size=3), st.booleans())
def test_any_report_reads_back(some, jobs, may_pack):
    assert received(in_parts(BLANK, some * 150, jobs * 150, may_pack=may_pack)) == (some * 150, jobs * 150)


@pytest.mark.parametrize(
    ("packed", "cause"),
    [
        (lambda: b"not zlib", "cannot be unpacked"),
        (lambda: zlib.compress(b"[[],[]]")[:-2], "cut short"),
        (lambda: zlib.compress(b"[[],[]]" + b" " * BYTES_A_PART, 1), "over 8 MB"),
        (lambda: zlib.compress(b'[[{"id":1}],[]]'), "holds no hosts"),
        (lambda: zlib.compress(b'[[],[{"count":1,"a":' + b"[" * 100_000), "holds no hosts"),
        (lambda: zlib.compress(b"[[],[]]" + b" " * (BYTES_A_PART - 10), 1), "in 32 MB"),
        (lambda: zlib.compress(b"[[],[" + b'{"count":1},' * 60_000 + b'{"count":1}]]'), "200,000 hosts"),
    ],
)
def test_a_report_that_is_damaged_or_too_large_is_refused_after_few_of_its_parts(packed, cause):
    parts = iter([ReportPart(id="id", stored_at=0, packed=packed())] * 100)
    with pytest.raises(BadInput, match=cause):
        joined(BLANK, parts)
    assert len(list(parts)) >= 95


def test_an_agent_says_so_itself_if_its_report_is_too_large(monkeypatch):
    monkeypatch.setattr(report_parts, "MOST_ITEMS", 299)
    with pytest.raises(BadInput, match="several stacks"):
        in_parts(BLANK, hosts(300), [])


def test_no_text_of_a_job_makes_a_report_one_that_sqs_refuses():
    [report] = in_parts(BLANK, [], [Demand(count=1, label="\0\x1f\\\ufffe\uffff")])
    assert (body := messages.encode(report)).isascii() and body.isprintable()
    assert messages.decode(body) == report
