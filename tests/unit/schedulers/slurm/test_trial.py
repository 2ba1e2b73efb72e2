"""The job of `doctor --boot`, at a site that limits its users."""

from types import SimpleNamespace

import pytest

from nodetide import commands
from nodetide.model.acceptance import Account, TrialHost
from nodetide.model.agent import PowerState
from nodetide.model.template import Template
from nodetide.schedulers.slurm.acceptance import SlurmTrial

NODE = """NodeName=cpu-1
   CPUAlloc=0 CPUTot=96
   AvailableFeatures=nodetide-cpu
   State=IDLE+CLOUD+POWERED_DOWN
   Partitions=cpu
"""


@pytest.fixture
def site(monkeypatch):
    seen = SimpleNamespace(job="", submitted=[])

    def run(command, **_):
        if command[0] == "sbatch":
            seen.submitted = command
            return "7\n"
        if command[0] == "squeue":
            return seen.job
        return NODE if "node" in command else "ResumeProgram = resume" * ("config" in command)

    store = seen.store = SimpleNamespace(get=lambda *_: None)
    monkeypatch.setattr(commands, "run", run)
    seen.trial = SlurmTrial(SimpleNamespace(token=lambda: "t", now=lambda: 0, store=store))
    seen.trial.prepare(Template(name="cpu"), Account("alice", 1000, 1000))
    seen.trial.power_up(600)
    seen.trial.submit("true", TrialHost())
    return seen


def test_it_does_not_ask_for_the_whole_node(site):
    assert "--nodelist=cpu-1" in site.submitted and "--exclusive" not in site.submitted


def test_one_that_a_limit_holds_until_its_deadline_names_the_limit(site):
    site.job = "PENDING|QOSMaxJobsPerUserLimit|(null)"
    assert not site.trial.job().is_over
    site.job = "DEADLINE|DeadLine|(null)"
    job = site.trial.job()
    assert (job.is_over, job.state) == (True, "DEADLINE (QOSMaxJobsPerUserLimit)")


def test_its_request_is_found_by_name_and_all_are_read_only_after_a_power_down(site):
    ours = SimpleNamespace(id="req-1", slurm_nodes=("cpu-1",), sent_at=5)
    assert site.trial.request() == ""
    site.store.get = lambda *_: PowerState(id="cpu-1", at=5, request="req-1")
    site.store.get_many = lambda *_: {}  # The power-up is stored before its request.
    assert site.trial.request() == ""
    site.store.get_many = lambda _, ids: dict.fromkeys(ids, ours)
    assert site.trial.request() == "req-1"
    site.store.get = lambda *_: PowerState(id="cpu-1", at=9)
    site.store.list = lambda _: [SimpleNamespace(id="req-0", slurm_nodes=("cpu-1",), sent_at=0), ours]
    assert site.trial.request() == "req-1"
