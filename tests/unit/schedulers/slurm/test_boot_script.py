"""infra/slurm/nodetide-slurmd, between stand-ins for sinfo and slurmd."""

import subprocess
from pathlib import Path

import pytest

from tests.unit.schedulers.slurm.support import program

SCRIPT = Path(__file__).parents[4] / "infra/slurm/nodetide-slurmd"


@pytest.fixture
def boot(tmp_path):
    def run(*answers, addresses="172.17.0.1 127.10.0.9 "):
        """sinfo gives each answer in turn, and fails for None. Returns the arguments that slurmd gets."""
        for number, answer in enumerate(answers, 1):
            if answer is not None:
                (tmp_path / f"answer-{number}").write_text(answer)
        program(tmp_path / "bin", "sinfo", 'echo >>asked; cat "answer-$(wc -l <asked)"')
        program(tmp_path / "bin", "hostname", f"echo '{addresses}'")
        program(tmp_path / "bin", "slurmd", 'echo "$@"')
        variables = {"PATH": str(tmp_path / "bin"), "NODETIDE_POLL": "0", "NODETIDE_NAME_FILE": "name"}
        return subprocess.check_output(
            [SCRIPT, "-v"], env=variables, cwd=tmp_path, text=True, timeout=60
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
