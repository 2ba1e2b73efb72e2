"""Reading the Standard Workload Format, and sacct's output."""

import gzip
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.local.blueprint import project_root
from nodetide.model.errors import BadInput
from nodetide.reporting.replay import sacct
from nodetide.reporting.replay.jobs import Omitted
from nodetide.reporting.replay.swf import SwfReader
from nodetide.reporting.replay.traces import read_trace

NOON = 1_767_268_800  # 2026-01-01T12:00:00Z
SWF = """\
; Computer: ours, with a Submit, Start and End
; UnixStartTime: 1000
1  50 -1 60  4 -1  -1  8 600 1048576 1 1 1 -1 -1 -1 -1 -1
2   0 -1 10 -1 -1 2048 2 600      -1 0 1 1 -1 -1 -1 -1 -1
3  60 -1 -1  1 -1  -1  1 600      -1 5 1 1 -1 -1 -1 -1 -1
4  60 -1  0  1 -1  -1  1 600      -1 1 1 1 -1 -1 -1 -1 -1
1  50 -1 30  4 -1  -1  8 600      -1 2 1 1 -1 -1 -1 -1 -1
5  70 -1 10 -1 -1  -1 -1 600      -1 1 1 1 -1 -1 -1 -1 -1
6  80 -1 nan 1 -1  -1  1 600      -1 1 1 1 -1 -1 -1 -1 -1
7  90 -1 10
"""
AT = "2026-01-01T12:00:"
SACCT = [
    ["JobID", "JobName", "Submit", "Start", "End", "Elapsed", "NNodes", "NCPUS", "ReqMem"],
    ["7", "wide", f"{AT}00", f"{AT}05", "2026-01-02T14:03:09", "1-02:03:04", "2", "8", "1.50G"],
    ["7.batch", "batch", f"{AT}05", f"{AT}05", "2026-01-02T14:03:09", "1-02:03:04", "1", "4", ""],
    ["8_1", "a sweep", f"{AT}10", f"{AT}10", f"{AT}40", "00:00:30", "1", "2", "500Mc"],
    ["8_2", "a sweep", f"{AT}10", f"{AT}10", f"{AT}40", "00:30", "2", "2", "2Gn"],
    ["8_[3-9]", "a sweep", f"{AT}10", "Unknown", "Unknown", "00:00:00", "1", "2", "0?"],
    ["9", "cancelled", f"{AT}20", "None", f"{AT}30", "00:00:00", "1", "1", "0n"],
    ["10", "running", f"{AT}20", f"{AT}20", "Unknown", "00:10:00", "1", "1", "0n"],
]


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments):
        (path := tmp_path / "trace").write_bytes(text.encode() if isinstance(text, str) else text)
        trace = read_trace(path, *arguments)
        left_out = {why.name: one.lines for why, one in trace.omissions.items()}
        return [job[:-1] for job in trace.jobs], left_out, trace.warnings

    return read


def bars(rows, end=""):
    return "".join("|".join(row) + end + "\n" for row in rows)


def columns(rows, width=19):
    cut = [[cell if len(cell) <= width else cell[: width - 1] + "+" for cell in row] for row in rows]
    cut.insert(1, ["-" * width] * len(rows[0]))
    return "".join(" ".join(cell.rjust(width) for cell in row) + " \n" for row in cut)


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_the_standard_format(read, saved):
    jobs, left_out, _ = read(saved(SWF))
    assert jobs == [(1000, 10, 2, 4, 0, None), (1050, 60, 4, 4096, 0, None)]
    assert left_out == {"NEVER_RAN": 2, "STEP": 1, "UNREADABLE": 3}


@pytest.mark.parametrize(
    "text", [bars(SACCT), bars(SACCT, "|"), columns(SACCT), bars(SACCT).replace("|", ",")]
)
def test_each_layout_of_sacct(read, text):
    jobs, left_out, _ = read(text)
    assert jobs == [
        (NOON, 93_784, 8, 1536, 0, 2),
        (NOON + 10, 30, 2, 1000, 0, 1),
        (NOON + 10, 30, 2, 4096, 0, 2),
    ]
    assert left_out == {"STEP": 1, "NEVER_RAN": 2, "UNFINISHED": 1}


def test_a_job_counts_once_where_two_outputs_were_joined(read):
    jobs, left_out, _ = read(bars(SACCT[:2]) + bars(SACCT[:4]))
    assert (len(jobs), left_out) == (2, {"REPEATED": 1, "STEP": 1})


def test_the_tasks_of_an_array_all_count_in_an_export_that_gives_them_one_id(read):
    head = "job_id,nodes_req,processors_req,gpus_req,mem_req,submit_time,run_time\n"
    jobs, left_out, _ = read(head + "5,2,4,1,900.0,2026-01-01 12:00:00,30.0\n" * 2)
    assert (jobs, left_out) == ([(NOON, 30, 4, 900, 1, 2)] * 2, {})


def test_a_bar_in_a_name_and_a_time_with_no_zone(read):
    jobs, _, _ = read(bars(SACCT[:2]).replace("wide", "a|b"), ZoneInfo("Europe/Paris"))
    assert jobs == [(NOON - 3600, 93_784, 8, 1536, 0, 2)]


@pytest.mark.parametrize(
    ("tres", "size"),
    [
        ("billing=4,cpu=4,gres/gpu:a100=2,gres/gpu=2,gres/gpumem=9G,mem=1T,node=1", (4, 1 << 20, 2, 1)),
        ("cpu=2048,gres/gpu:a=1,gres/gpu:b=2,mem=2048K,node=2K", (2048, 2, 3, 2048)),
    ],
)
def test_a_job_arrives_when_it_is_eligible_and_has_the_size_of_its_tres(read, tres, size):
    jobs, _, _ = read(f"JobID|Submit|Eligible|ElapsedRaw|AllocTRES\n1|100|160|30|{tres}\n")
    assert jobs == [(160, 30, *size)]


def test_a_name_that_is_not_ascii_takes_more_of_its_column(read):
    text = columns(SACCT[:2]).replace(" wide", "café")
    assert read(text)[0] == [(NOON, 93_784, 8, 1536, 0, 2)]


def test_columns_that_are_cut_short_are_not_guessed_at(read):
    rows = [
        ["JobID", "Partition", "Submit", "ElapsedRaw", "NCPUS", "AllocTRES"],
        ["12345678_100", "main", "100", "30", "4", "cpu=4,mem=16000M"],
        ["12345678_101", "main", "100", "30", "4", "cpu=4,mem=16000M"],
        ["12345678_101.batch", "", "100", "30", "4", "cpu=4,mem=16000M"],
    ]
    jobs, left_out, (warning,) = read(columns(rows, 10))
    assert (jobs, left_out) == ([(100, 30, 4, 0, 0, None)] * 2, {"STEP": 1})
    assert "alloctres is cut short" in warning


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            columns([["JobID", "Partition", "AllocCPUS", "State"]]),
            "no column Submit or Elapsed; make it with",
        ),
        (bars(SACCT[1:]), "no header of sacct's"),
        ("", "no job in the Standard Workload Format"),
        (bars(SACCT[:2]).replace(f"{AT}00", "01/02/26"), 'line 2: its submit is "01/02/26"'),
        (gzip.compress(SWF.encode(), mtime=0)[:-20], "damaged gzip"),
    ],
)
def test_a_file_with_no_job_is_refused_with_the_cause(read, text, said):
    with pytest.raises(BadInput, match=said):
        read(text)


def test_the_manual_gives_the_command_that_errors_give():
    page = (project_root() / "docs/operate/replay.md").read_text()
    assert sacct.COMMAND in " ".join(page.replace("\\\n", "").split())


CELLS = st.sampled_from(
    ["", "-1", "0", "7", "1e99", "inf", "²", "4Gc", "1:00", "cpu=2", "a=b=c", "9" * 30, "+"]
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(CELLS | st.just("5"), min_size=18, max_size=18))
def test_any_line_is_a_possible_job_or_is_left_out(cells):
    table = sacct.SacctReader("trace", ZoneInfo("UTC"))
    table.job("Submit|Elapsed|NCPUS|ReqMem|AllocTRES", 1)
    for reader, line in ((SwfReader(), " ".join(one or "1" for one in cells)), (table, "|".join(cells[:5]))):
        try:
            job = reader.job(line, 2)
        except Omitted:
            continue
        assert 0 <= job.submitted_at < 1e11 and 0 < job.seconds < 1e11 and job.cores > 0 <= job.memory_mb


def test_a_whole_number_with_a_point_for_its_thousands_is_not_taken_for_a_fraction(read):
    jobs, left_out, _ = read("Submit;ElapsedRaw;NCPUS\n0;1.200;4\n0;60;1.024\n0;60.0;4.0\n")
    assert (jobs, left_out) == ([(0, 60, 4, 0, 0, None)], {"UNREADABLE": 2})
