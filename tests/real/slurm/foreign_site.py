"""Somebody else's cluster: a real Slurm of one large node, and a real sshd that lets the user "guest" in."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.real.support import PATIENCE

FOLDER = Path("/run/foreign")  # The guest can reach it, and /run is this namespace's own.
HOME = FOLDER / "home"
GUEST = 64123
PORT = 2222
KEY_TYPES = ("ed25519", "ecdsa", "rsa")

SLURM_CONF = f"""\
ClusterName=foreign
SlurmctldHost=head
SlurmctldPort=6827
SlurmdPort=6828
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={FOLDER}/munge.socket
StateSaveLocation={FOLDER}/state
SlurmctldPidFile={FOLDER}/slurmctld.pid
SlurmdSpoolDir={FOLDER}/spool
SlurmdPidFile={FOLDER}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=30
MinJobAge=3600
KillWait=5
NodeName=head CPUs=64 RealMemory=64000
PartitionName=open Nodes=head Default=YES Hidden=YES
PartitionName=stalled Nodes=head State=DOWN
PartitionName=closed Nodes=head State=DRAIN
"""

SSHD_CONFIG = f"""\
ListenAddress 127.0.0.1:{PORT}
PidFile none
AuthorizedKeysFile {FOLDER}/authorized_keys
AuthenticationMethods publickey
AllowUsers guest
UsePAM no
StrictModes no
SetEnv SLURM_CONF={FOLDER}/slurm.conf
""" + "".join(f"HostKey {FOLDER}/host_{kind}\n" for kind in KEY_TYPES)

# As people have them: it talks, and it would hide our jobs.
BASHRC = """\
printf 'Welcome! 42'
export SQUEUE_PARTITION=closed SQUEUE_NAMES=other SCANCEL_PARTITION=closed SLURM_TIME_FORMAT=relative
"""

# Slurm's own sbatch, with two mishaps that a test can ask for. Its parent serves the connection.
SBATCH = """\
#!/bin/sh
if [ -e room ]; then
    read -r room <room
    [ "$room" -gt 0 ] || exec sbatch "$@" --partition=closed
    echo $((room - 1)) >room
fi
[ -e lose ] || exec sbatch "$@"
rm lose
sbatch "$@" >/dev/null && kill -KILL $PPID
"""


def run(*command, **options):
    environment = {"PATH": os.environ["PATH"], "SLURM_CONF": str(FOLDER / "slurm.conf")}
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def as_guest(*command):
    return run(*command, user=GUEST, group=GUEST, cwd=HOME)


def until(holds, what):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        logs = "\n".join(f"--- {log}\n{log.read_text()[-2000:]}" for log in FOLDER.glob("*.out"))
        assert time.monotonic() < deadline, f"gave up waiting until {what}\n{logs}"
        time.sleep(0.2)


def unfinished():
    """By id, the state of each such job."""
    return dict(line.split() for line in run("squeue", "--all", "--noheader", "--format=%i %T").splitlines())


def settle():
    until(lambda: set(unfinished().values()) <= {"RUNNING"}, "no job is starting or ending")


def clear():
    run("scancel", "--user=guest")
    (HOME / "room").unlink(missing_ok=True)
    until(lambda: not unfinished(), "no job is left")


def new_key(name, kind="ed25519", passphrase=""):
    """The private key and the public one."""
    run(
        "ssh-keygen",
        "-q",
        "-t",
        kind,
        "-b",
        "2048" if kind == "rsa" else "256",
        "-N",
        passphrase,
        "-f",
        name,
        cwd=FOLDER,
    )
    return (FOLDER / name).read_text(), (FOLDER / f"{name}.pub").read_text()


def authorize(public_key):
    with (FOLDER / "authorized_keys").open("a") as file:
        file.write(public_key)


def host_key(kind="ed25519"):
    return (FOLDER / f"host_{kind}.pub").read_text()


def log(daemon):
    return (FOLDER / f"{daemon}.out").read_text()


@contextmanager
def running():
    assert socket.gethostname() == "head" and os.getppid() == 1, "start these with tests/real/slurm/run"
    with ExitStack() as cleanup:
        _lay_out()
        run("mount", "--bind", FOLDER / "passwd", "/etc/passwd")
        cleanup.callback(run, "umount", "--lazy", "/etc/passwd")
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={FOLDER}/munge.{suffix}" for option, suffix in files.items()]
        cleanup.enter_context(_daemon("munged", "--foreground", "--force", *options))
        until((FOLDER / "munge.socket").exists, "munged listens")
        cleanup.enter_context(_daemon("slurmctld", "-D", "-c"))
        cleanup.enter_context(_daemon("slurmd", "-D"))
        cleanup.enter_context(_daemon("sshd", "-D", "-e", "-f", FOLDER / "sshd_config"))
        until(lambda: "Server listening" in log("sshd"), "sshd listens")
        until(lambda: run("sinfo", "--all", "--noheader", "--format=%T") == "idle", "the node is up")
        yield


def _lay_out():
    for folder in (FOLDER, HOME, FOLDER / "bin", FOLDER / "state", FOLDER / "spool", Path("/run/sshd")):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
    os.chown(HOME, GUEST, GUEST)
    files = {
        "passwd": Path("/etc/passwd").read_text() + f"guest:*:{GUEST}:{GUEST}::{HOME}:/bin/bash\n",
        "slurm.conf": SLURM_CONF,
        "sshd_config": SSHD_CONFIG,
        "authorized_keys": "",
        "home/.bashrc": BASHRC,
        "bin/sbatch": SBATCH,
    }
    for name, text in files.items():
        (FOLDER / name).write_text(text)
        (FOLDER / name).chmod(0o755)
    for command in ("squeue", "scancel"):
        (FOLDER / "bin" / command).symlink_to(shutil.which(command))
    if not run("slurmd", "-V").split()[1].startswith("22."):
        (FOLDER / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
    (FOLDER / "munge.key").write_bytes(os.urandom(128))
    for kind in KEY_TYPES:
        new_key(f"host_{kind}", kind)


@contextmanager
def _daemon(name, *arguments):
    environment = {"PATH": os.environ["PATH"], "SLURM_CONF": str(FOLDER / "slurm.conf")}
    with (FOLDER / f"{name}.out").open("a") as out:
        process = subprocess.Popen(
            [shutil.which(name), *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=out,
        )
    try:
        yield
    finally:
        process.kill()
        process.wait()
