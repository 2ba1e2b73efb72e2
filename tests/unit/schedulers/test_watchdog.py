"""The watchdog, over a process table that the test writes, with stand-ins for the commands that it runs."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.unit.schedulers.slurm.support import program

WATCHDOG = Path(__file__).parents[3] / "infra/watchdog/nodetide-watchdog"
NO_SUCH_ID = 5_000_000  # Above any id that Linux gives, so a signal to it reaches nothing.
# Each pause is 100 seconds of uptime. The third ends a watchdog that is still running.
SLEEP = """read -r now _ <proc/uptime; echo "$((${now%.*} + 100)).00 0" >proc/uptime
[ "${now%.*}" -lt 200 ] || kill "$PPID" """
SCONTROL = "case $1 in ping) cat ping ;; *) cat node ;; esac"
UP = "Slurmctld(primary) at head is DOWN\nSlurmctld(backup) at spare is UP\n"


class Machine:
    def __init__(self, directory):
        self.directory = directory
        self.process(1, "systemd")
        (directory / "proc/uptime").write_text("0.00 0\n")
        self.program("sleep", SLEEP)
        self.program("systemctl", "exit 1")
        self.program("scontrol", SCONTROL)
        self.program("squeue", "")
        self.program("condor_status", '[ "$1" = -direct ] && cat slots')
        self.program("condor_config_val", "case $1 in Nodetide*) cat keep-alive ;; *) echo address ;; esac")
        self.write(ping="Slurmctld(primary) at head is DOWN\n", address="<here>\n", slots="true\n")

    def program(self, name, text):
        program(self.directory / "bin", name, text)

    def write(self, **files):
        for name, text in files.items():
            (self.directory / name).write_text(text)

    def process(self, id, name, parent=1, arguments="", environment="HOME=/"):
        (folder := self.directory / f"proc/{id}").mkdir(parents=True)
        (folder / "stat").write_text(f"{id} ({name}) S {parent} 0 0\n")
        (folder / "comm").write_text(f"{name}\n")
        (folder / "cmdline").write_text(arguments.replace("|", "\0") + "\0")
        (folder / "environ").write_text(f"LANG=C\0{environment}\0")

    def run(self, scheduler="slurm", **variables):
        usual = {
            "PATH": str(self.directory / "bin"),
            "NODETIDE_PROC": "proc",
            "NODETIDE_NAME_FILE": "name",
            "NODETIDE_KEEP_FILE": "keep",
            "NODETIDE_POWER_OFF": "cp proc/uptime off",
            "NODETIDE_WATCHDOG_TIMEOUT": "50",
        }
        return subprocess.run(
            [WATCHDOG, scheduler],
            env=usual | variables,
            cwd=self.directory,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def powers_off(self, scheduler="slurm", **variables):
        done = self.run(scheduler, **variables)
        assert done.returncode in (0, 143), done.stderr
        return (self.directory / "off").exists()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize("scheduler", ["slurm", "htcondor"])
def test_it_powers_off_once_its_time_is_up(machine, scheduler):
    machine.process(NO_SUCH_ID, "slurmstepd", arguments="/usr/sbin/slurmstepd|infinity")
    machine.process(NO_SUCH_ID + 1, "sshd", arguments="sshd: /usr/sbin/sshd -D [listener]")
    machine.process(NO_SUCH_ID + 2, "condor_startd")
    machine.process(NO_SUCH_ID + 3, "a) S (b", parent=NO_SUCH_ID + 2)
    assert machine.powers_off(scheduler, NODETIDE_WATCHDOG_TIMEOUT="150")
    assert (machine.directory / "off").read_text() == "200.00 0\n"


@pytest.mark.parametrize(
    ("scheduler", "name", "facts"),
    [
        ("slurm", "slurmstepd", {}),
        ("slurm", "prolog", {"parent": NO_SUCH_ID}),
        ("slurm", "orphan", {"environment": "SLURM_JOB_ID=7"}),
        ("slurm", "sshd", {"arguments": "sshd: ada@notty"}),
        ("htcondor", "condor_starter", {}),
        ("htcondor", "orphan", {"environment": "_CONDOR_SLOT=slot1_1"}),
    ],
)
def test_any_process_of_a_job_keeps_it_on(machine, scheduler, name, facts):
    machine.process(NO_SUCH_ID, "slurmd")
    machine.process(NO_SUCH_ID + 1, name, **facts)
    assert not machine.powers_off(scheduler)


@pytest.mark.parametrize(
    ("scheduler", "files"),
    [
        ("slurm", {"ping": UP}),
        ("slurm", {"keep": ""}),
        ("slurm", {"name": "small-1\n"}),  # The controller has never said that it is free.
        ("htcondor", {"keep-alive": "true\n"}),
        ("htcondor", {"slots": "true\nfalse\n"}),
        ("htcondor", {"slots": ""}),
    ],
)
def test_so_does_a_controller_a_mark_or_a_doubt(machine, scheduler, files):
    machine.process(NO_SUCH_ID, "condor_startd")
    machine.write(**files)
    assert not machine.powers_off(scheduler)


@pytest.mark.parametrize(
    ("node", "jobs", "is_free"),
    [
        ("State=IDLE+CLOUD", "", True),
        ("State=IDLE+CLOUD+DRAIN\n Reason=nodetide: max_lifetime", "", True),
        ("State=IDLE+CLOUD+DRAIN\n Reason=repair", "", False),
        ("State=MIXED+CLOUD", "", False),
        ("State=IDLE+CLOUD", "7", False),
    ],
)
def test_slurm_s_last_word_on_the_node_stands(machine, node, jobs, is_free):
    machine.write(name="small-1\n", ping=UP, node=f"NodeName=small-1\n {node}\n")
    machine.program("sleep", f": >ping; {SLEEP}")
    machine.program("squeue", f"echo {jobs}")
    assert machine.powers_off() is is_free


def test_a_job_of_which_only_a_step_was_seen_outlasts_that_step(machine):
    machine.write(**{"name": "small-1\n", "name.free": ""})
    machine.process(NO_SUCH_ID, "slurmstepd")
    machine.program("sleep", f"rm -rf proc/{NO_SUCH_ID}; {SLEEP.replace('200', '300')}")
    assert not machine.powers_off()


@pytest.mark.parametrize("grep", ["exit 137", "exec /bin/sleep 100"])
def test_a_look_that_fails_or_hangs_may_hide_a_job(machine, grep):
    machine.program("grep", f'case $* in *environ*) {grep} ;; esac; exec /bin/grep "$@"')
    assert not machine.powers_off(NODETIDE_WATCHDOG_PATIENCE="0.2")


@pytest.mark.parametrize("returns", [False, True])
def test_the_daemon_is_frozen_for_the_last_look_and_thawed_if_the_controller_is_back(machine, returns):
    with subprocess.Popen(["sleep", "100"]) as daemon:
        try:
            machine.process(daemon.pid, "slurmd")
            machine.write(up=UP * returns)
            is_frozen = f"grep -Eq 'stopped|Pnd:.*40000$' /proc/{daemon.pid}/status"  # Or about to be.
            machine.program("scontrol", f"{is_frozen} && cp up ping && touch frozen; cat ping")
            assert machine.powers_off(NODETIDE_POWER_OFF=f"{is_frozen} && touch off") is not returns
            assert (machine.directory / "frozen").exists()
            assert not returns or subprocess.call(is_frozen, shell=True) == 1
        finally:
            daemon.send_signal(signal.SIGKILL)


def test_a_power_off_that_fails_is_tried_again(machine):
    machine.program("sleep", SLEEP.replace("200", "400"))
    assert machine.powers_off(NODETIDE_POWER_OFF="[ -e tried ] && touch off || ! touch tried")


@pytest.mark.parametrize("name", ["TIMEOUT", "POLL"])
def test_a_bad_setting_is_named(machine, name):
    done = machine.run(**{f"NODETIDE_WATCHDOG_{name}": "15m"})
    assert (done.returncode, name in done.stderr, '"15m"' in done.stderr) == (2, True, True)
