"""The job of `doctor --boot`, and what is made of its answer."""

import os
import subprocess
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodetide.model.acceptance import Account, Installation, TrialHost
from nodetide.model.agent import Agent, Gauges
from nodetide.model.boot_plan import BootPlan
from nodetide.model.errors import BadInput
from nodetide.model.node import Owner
from nodetide.model.pool import Watch
from nodetide.model.sizes import Size
from nodetide.model.template import Template
from nodetide.operations.acceptance import comparisons, inspection, obstacles
from nodetide.operations.acceptance.comparisons import Resolved
from nodetide.operations.acceptance.head_node import HeadNode
from nodetide.operations.acceptance.inspection import Answers, ExpectedMount, Folder, Questions
from nodetide.schedulers.slurm import placement
from nodetide.schedulers.slurm.refused_keys import PATIENCE, RefusedKeys

ALICE = Account("alice", 1000, 100, (100, 200), "/home/alice")
DAEMONS = (Account("slurm", 64030, 64030), Account("munge", 101, 101))
ASKED = Questions(
    ALICE, "head", [ExpectedMount("/home", False)], [Folder("/home/alice", 7, True), Folder("/u", 8)], DAEMONS
)
HEAD = Installation("24.11.5", ("slurm",), ("munge",))
HOST = TrialHost(release="24.11.1", promised=Size(2, 4000, 1))
SOUND = {
    "now": "100",
    "ids": "1000:100",
    "name": "alice",
    "account": "1000:100",
    "host": "w1",
    "watchdog": "yes",
    "own_address": "127.0.0.5 w1",
    "head_address": "127.0.0.2 head",
    "cpus": "2",
    "memory": "4000",
    "share0": "0 2 rw nfs4",
    "folder0": "0 7",
    "folder1": "0 8",
    "daemon0": "64030:9",
    "daemon1": "999:9",
}


def unwell(lines, asked=ASKED):
    got = Answers(lines)
    findings = (
        *comparisons.of_mounts(asked, got),
        *comparisons.of_folders(asked, got),
        comparisons.of_user(asked, got),
        *comparisons.of_daemons(asked, got, HEAD),
        comparisons.of_size(comparisons.measured(got, HOST), HOST.promised),
        comparisons.of_clock(got, 95, 105),
        comparisons.of_watchdog(got, is_expected=True),
        comparisons.of_release(HOST, HEAD),
        comparisons.of_names(asked, got, "127.0.0.5", Resolved(frozenset(["127.0.0.5"]), "w1")),
    )
    assert all(one.fix for one in findings if one.state in ("failed", "warning"))
    return [f"{one.state} {one.check}: {one.found}" for one in findings if one.state != "ok"]


def test_a_sound_machine_passes_every_check():
    assert unwell(SOUND) == []


@pytest.mark.parametrize(
    ("change", "start"),
    [
        ({"share0": "0 2"}, "failed mounts: /home is not mounted"),
        ({"share0": "2 0"}, "failed mounts: /home is not mounted"),
        ({"share0": "137 0 rw nfs4"}, "failed mounts: /home does not answer"),
        ({"share0": "3 0 rw nfs4"}, "failed mounts: /home is mounted, and the job may not enter it"),
        ({"share0": "0 2 ro nfs4"}, "failed mounts: /home is mounted read-only"),
        ({"folder0": "2 0"}, "failed directories: the job cannot enter /home/alice"),
        ({"folder0": "4 7"}, "failed directories: the job cannot write to /home/alice"),
        ({"folder1": "2 0"}, "warning directories: the job cannot enter /u"),
        ({"folder1": "0 9"}, "warning directories: /u is there, but is not the head node's"),
        ({"account": "1001:100"}, "failed user ids: alice is uid 1001, gid 100 on the machine, and uid 1000"),
        ({"account": "1000:101"}, "failed user ids: alice is uid 1000, gid 101 on the machine"),
        (
            {"account": "", "name": "admin"},
            "failed user ids: the machine has no user alice, and 1000 is admin",
        ),
        (
            {"ids": "65534:65534", "name": "nobody"},
            "failed user ids: the job ran as nobody, and not as alice",
        ),
        (
            {"job_lacks": " 27 1000"},
            "failed user ids: the job of alice is not in these of that user's groups: 27 1000",
        ),
        ({"job_lacks": " 27 999"}, "warning user ids: the job of alice is not in these"),
        ({"account_lacks": " 200"}, "warning user ids: outside a job"),
        ({"daemon0": "990:9"}, "failed daemons' users: slurm is uid 990 on the machine, and uid 64030 here"),
        ({"memory": "3999"}, "failed size: too little memory: it has 3999 MB, and jobs are promised 4000 MB"),
        ({"cpus": "1"}, "failed size: too few CPUs"),
        ({"gpus": "0"}, "failed size: too few GPUs"),
        ({"now": "116"}, "warning clock: it is at least 11s ahead of"),
        ({"now": "226"}, "failed clock: it is at least 2m1s ahead of"),
        ({"now": "60"}, "warning clock: it is at least 34s behind"),
        ({"watchdog": ""}, "failed watchdog: it does not run"),
        ({"head_address": ""}, "warning names: the machine cannot resolve head"),
    ],
)
def test_each_fault_is_named_by_one_check(change, start):
    [found] = unwell(SOUND | change)
    assert found.startswith(start)


def test_the_machine_need_not_allow_what_the_head_node_or_the_template_forbids():
    assert unwell(SOUND | {"share0": "4 2 rw nfs4", "folder1": "4 8"}) == []
    assert (
        unwell(
            SOUND | {"share0": "3 0 rw nfs4"}, ASKED._replace(shares=[ExpectedMount("/home", False, True)])
        )
        == []
    )
    assert unwell(SOUND | {"folder0": "4 7"}, ASKED._replace(shares=[ExpectedMount("/home", True)])) == []


@pytest.mark.parametrize(("mode", "writable"), [(0o000, []), (0o555, [False]), (0o777, [True])])
def test_the_head_node_s_folders_are_taken_as_the_job_s_user_finds_them(monkeypatch, mode, writable):
    with tempfile.TemporaryDirectory(dir="/tmp") as share:  # Only we may enter tmp_path.
        os.chmod(share, 0o755)
        os.mkdir(here := os.path.realpath(f"{share}/admin"))
        monkeypatch.chdir(here)
        os.chmod(here, mode)
        asked = HeadNode(None if os.geteuid() else "nobody", [here]).questions(
            Template(name="a"), Installation()
        )
    assert [folder.is_writable for folder in asked.folders if folder.path == here] == writable
    assert [share.is_private for share in asked.shares] == [not writable]


def test_a_pool_that_shares_no_files_may_run_jobs_as_nobody():
    lines = SOUND | {"ids": "65534:65534", "name": "nobody", "account": ""}
    assert [one.split()[0] for one in unwell(lines, ASKED._replace(shares=()))] == ["skipped", "warning"]


@settings(max_examples=40, derandomize=True)
@given(st.dictionaries(st.sampled_from(sorted(SOUND)), st.text("0123456789 :rwo-²\n=", max_size=30)))
def test_no_answer_is_too_garbled_to_judge(garbled):
    got = inspection.read("".join(f"{key}={value}\n" for key, value in (SOUND | garbled).items()))
    assert all(one.startswith(("failed", "warning")) for one in unwell(got.lines))


def test_the_script_describes_this_host_and_takes_names_for_text(tmp_path):
    (odd := tmp_path / "a b';touch $(echo ran) \"").mkdir()
    (tmp_path / "getent").write_text('#!/bin/sh\n[ "$1" = passwd ] && echo "$3:x:12:34"\n')  # No name server.
    (tmp_path / "getent").chmod(0o755)
    user = Account(odd.name, os.getuid(), os.getgid(), (os.getgid(), 54321))
    asked = Questions(
        user,
        odd.name,
        [ExpectedMount("/proc"), ExpectedMount(str(odd)), ExpectedMount("/none")],
        [Folder(str(odd), 0)],
    )
    variables = {"PATH": str(tmp_path)}
    done = subprocess.run(
        ["/bin/sh"],
        input=inspection.script(asked),
        env=variables,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    got = inspection.read(done.stdout)
    assert got.is_whole and done.stderr == "" and not (tmp_path / "ran").exists()
    assert (got.ids("ids"), got.ids("account"), got.text("job_lacks")) == (user[1:3], (12, 34), "54321")
    assert [got.sight(f"share{n}").file_system for n in range(3)] == ["proc", "", ""]
    assert (got.sight("folder0").inode, got.sight("share2").can_enter) == (odd.stat().st_ino, False)
    assert got.number("memory") == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") >> 20


def test_the_scheduler_is_the_template_s_or_else_that_of_the_only_agent():
    plain, slurm, condor = Template(name="a"), Agent(id="slurm"), Agent(id="htcondor", gauges={"a": Gauges()})
    booted = Template(name="a", boot=BootPlan(scheduler="slurm", controllers=("head",)))
    assert obstacles.scheduler_of(booted, None, [condor], Watch(), []) is Owner.SLURM
    assert obstacles.scheduler_of(plain, None, [slurm, condor], Watch(), [Owner.SLURM]) is Owner.HTCONDOR
    assert obstacles.scheduler_of(plain, None, [], Watch(), [Owner.SLURM]) is Owner.SLURM
    assert obstacles.scheduler_of(plain, "hostfactory", [slurm], Watch(), []) is Owner.HOSTFACTORY
    assert obstacles.scheduler_of(plain, None, [], Watch(), []) is None
    heard = Watch(heard_at={"hostfactory": 1, "api": 1})
    assert obstacles.scheduler_of(plain, None, [], heard, [Owner.SLURM]) is Owner.HOSTFACTORY
    with pytest.raises(BadInput, match="may be for Slurm and HTCondor; say which with --scheduler"):
        obstacles.scheduler_of(plain, None, [], Watch(), [Owner.SLURM, Owner.HTCONDOR])
    with pytest.raises(BadInput, match="joins slurm"):
        obstacles.scheduler_of(booted, "hpcpack", [], Watch(), [])


def test_only_our_own_reservation_makes_a_power_up_a_test():
    names = {"a": placement.trial_name(99.5, "0f"), "b": "nodetide-doctor-x", "c": "repair-100-0f"}
    reserved = [placement.Reservation(name, frozenset(node), True) for node, name in names.items()]
    assert placement.trials(reserved) == {"a": 100}


def test_a_key_counts_as_wrong_once_the_controller_has_gone_on_refusing_that_address(tmp_path):
    def refuse(address):
        with log.open("a") as file:
            file.write(f"[2027] error: slurm_receive_msg [{address}:4]: Protocol authentication error\n")

    log = tmp_path / "log"
    refuse("127.0.0.5")  # An earlier machine's.
    keys = RefusedKeys(str(log))
    for now, address in ((1, "127.0.0.50"), (100, "127.0.0.5"), (99 + PATIENCE, "127.0.0.5")):
        refuse(address)
        assert keys.of("127.0.0.5", now) == ""
    assert keys.of("127.0.0.5", 200) == ""
    refuse("127.0.0.5")
    assert keys.of("127.0.0.5", 200) == "slurm_receive_msg [127.0.0.5:4]: Protocol authentication error"
    assert RefusedKeys("").of("127.0.0.5", 1) == ""


@pytest.mark.parametrize("began_earlier", [False, True])
def test_a_caller_that_the_log_does_not_name_counts_only_if_it_began_with_the_machine(
    tmp_path, began_earlier
):
    line = "error: slurm_unpack_received_msg: [[::]:30402] Protocol authentication error\n"  # As in 24.11.
    keys = RefusedKeys(str(log := tmp_path / "log"))
    for now, address in enumerate(("", "127.0.0.5", "127.0.0.5")):
        log.write_text(line * (now + began_earlier))
        found = keys.of(address, now * PATIENCE)
    assert bool(found) is not began_earlier
