"""infra/slurm's scripts, between stand-ins for Slurm's programs."""

import subprocess
from pathlib import Path

import pytest

from tests.unit.schedulers.slurm.support import program

SCRIPT = Path(__file__).parents[4] / "infra/slurm/nodetide-slurmd"
SINFO = 'echo >>asked; cat "answer-$(wc -l <asked)"'


@pytest.fixture
def boot(tmp_path):
    def run(*answers, addresses="172.17.0.1 127.10.0.9 ", options=("-v",)):
        """sinfo gives each answer in turn, and fails for None. Returns the arguments that slurmd gets."""
        for old in (*tmp_path.glob("answer-*"), *tmp_path.glob("asked")):
            old.unlink()
        for number, answer in enumerate(answers, 1):
            if answer is not None:
                (tmp_path / f"answer-{number}").write_text(answer)
        program(tmp_path / "bin", "sinfo", SINFO)
        program(tmp_path / "bin", "scontrol", "cat node")
        program(tmp_path / "bin", "hostname", f"echo '{addresses}'")
        program(tmp_path / "bin", "slurmd", 'echo "$@" $SLURM_CONF')
        variables = {"PATH": str(tmp_path / "bin"), "NODETIDE_POLL": "0", "NODETIDE_NAME_FILE": "name"}
        variables["NODETIDE_STATE_DIR"] = "disk"
        return subprocess.check_output(
            [SCRIPT, *options], env=variables, cwd=tmp_path, text=True, timeout=60
        ).strip()

    return run


def test_a_machine_takes_the_name_that_has_its_address(boot, captured):
    assert boot(captured.read("sinfo")) == "-D -N small-9 -v"


def test_it_waits_until_just_one_name_has_its_whole_address(boot):
    unsure = (None, "", "a-1 127.10.0.91\n", "a-1 127.10.0.9\na-2 127.10.0.9\n")
    in_two_partitions = "a-3 127.10.0.9\n" * 2
    assert boot(*unsure, in_two_partitions) == "-D -N a-3 -v"


def test_a_restarted_slurmd_keeps_its_name(boot):
    assert boot("a-1 127.10.0.9\n") == boot() == "-D -N a-1 -v"


@pytest.mark.parametrize("options", [["--conf-server", "a,b:7000"], ["--conf-server=a,b:7000"]])
def test_slurmd_is_sent_to_the_controller_that_answered(boot, options):
    assert boot(None, "a-1 127.10.0.9\n", options=[*options, "-v"]) == "-D -N a-1 --conf-server b:7000 -v"


@pytest.mark.parametrize("has_rebooted", [True, False])
@pytest.mark.parametrize(
    ("address", "state", "name"),
    [("9", "DOWN+CLOUD", "a-1"), ("91", "IDLE+CLOUD", "a-2"), ("9", "IDLE+CLOUD+POWERING_DOWN", "a-2")],
)
def test_it_takes_its_name_again_only_while_that_is_its_own(
    boot, tmp_path, has_rebooted, address, state, name
):
    boot("a-1 127.10.0.9\n")
    if has_rebooted:
        (tmp_path / "name").unlink()
    (tmp_path / "node").write_text(f"NodeName=a-1\n NodeAddr=127.10.0.{address} Version=1\n State={state}\n")
    assert boot("", "a-2 127.10.0.9\n") == f"-D -N {name} -v"


def test_a_new_machine_does_not_take_the_name_of_the_last_one_with_its_address(boot, tmp_path):
    (tmp_path / "node").write_text("NodeName=a-1\n NodeAddr=127.10.0.9\n State=IDLE+CLOUD\n")
    assert boot("", "a-2 127.10.0.9\n") == "-D -N a-2 -v"


def test_the_hosts_file_follows_our_nodes_and_keeps_the_site_s_lines(tmp_path):
    def refreshed(listing):
        program(tmp_path / "bin", "sinfo", f"printf '{listing}'" if listing else "exit 1")
        variables = {"NODETIDE_HOSTS_FILE": "hosts", "NODETIDE_NAME_FILE": "name", "NODETIDE_POLL": "0"}
        variables["PATH"] = str(tmp_path / "bin")
        subprocess.run([SCRIPT.with_name("nodetide-hosts")], env=variables, cwd=tmp_path, timeout=60)
        return hosts.read_text()

    (hosts := tmp_path / "hosts").write_text(own := "127.0.0.1 localhost # the site's")
    mode = hosts.stat().st_mode
    others = r"a-2 a-2 nodetide-a\na-3 255.255.255.255 nodetide-a\nsite-1 127.0.0.7 fast\n"
    assert refreshed(r"a-1 127.0.0.8 x,nodetide-a\n" * 2 + others) == f"{own}\n127.0.0.8 a-1 # nodetide\n"
    assert refreshed(r"a-1 127.0.0.9 nodetide-a\n") == refreshed("") == f"{own}\n127.0.0.9 a-1 # nodetide\n"
    assert hosts.stat().st_mode == mode
