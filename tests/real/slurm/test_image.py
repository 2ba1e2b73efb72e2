"""What the machines' image does: it boots with no configuration, reboots, resolves names and powers off."""

import pytest

from nodetide.model.ending import EndReason
from tests.real.slurm.cluster import Cluster
from tests.real.support import template

NAMES = ("plain", "local", "growing", "pair", "rebooted", "outage")
REBOOT = '#!/bin/sh\ntouch "$(dirname "$0")/reboot-$(hostname)"\n'
PROLOG = '#!/bin/sh\ntouch "$(dirname "$0")/prolog-$SLURM_JOB_ID"\n'


def templates(growing=1):
    entries = [template(name, growing if name == "growing" else 4) for name in NAMES]
    entries += [template("warm", 2, policy={"warmPool": {"maxCount": 1}})]
    return {"policy": {"idleTimeout": "1h", "settleTime": "10s"}, "templates": entries}


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    directory = tmp_path_factory.mktemp("image")
    for name, text in {"reboot": REBOOT, "prolog": PROLOG}.items():
        (directory / name).write_text(text)
        (directory / name).chmod(0o755)
    lines = [f"RebootProgram={directory}/reboot", f"Prolog={directory}/prolog"]
    with Cluster(directory, templates(), site_lines=lines) as cluster:
        yield cluster


def power_down(slurm, *nodes):
    slurm.update(",".join(nodes), "state=power_down_force")
    slurm.until_at_rest(*nodes)


def run_on(slurm, node):
    """The machine on which a job for this node runs."""
    slurm.until_job(job := slurm.submit(node.partition("-")[0], f"--nodelist={node}"), "COMPLETED")
    return slurm.ran_on(job)[0]


def output_of(slurm, script, *options):
    file = slurm.directory / "script.txt"
    job = slurm.run("sbatch", "--parsable", f"--output={file}", *options, "--wrap", script)
    slurm.until_job(job, "COMPLETED")
    assert (slurm.directory / f"prolog-{job}").exists()
    return file.read_text()


def test_a_machine_with_no_configuration_takes_it_from_the_controller_that_answers(slurm, monkeypatch):
    monkeypatch.setattr(slurm, "conf_server", "head:6801,head")
    slurm.power_up("plain-1")
    assert run_on(slurm, "plain-1") == slurm.machine_of("plain-1")
    power_down(slurm, "plain-1")


def test_a_machine_with_a_local_configuration_joins(slurm, monkeypatch):
    monkeypatch.setattr(slurm, "configless", False)
    slurm.power_up("local-1")
    assert run_on(slurm, "local-1") == slurm.machine_of("local-1")
    power_down(slurm, "local-1")


def test_a_higher_cap_needs_no_new_image(slurm):
    slurm.regenerate(templates(growing=2))
    slurm.power_up("growing-2")
    assert run_on(slurm, "growing-2") == slurm.machine_of("growing-2")
    power_down(slurm, "growing-2")


def test_the_names_of_a_job_s_nodes_resolve_and_follow_their_machines(slurm):
    script = "getent hosts $(scontrol show hostnames) head"
    slurm.power_up("pair-1")
    found = set()
    for _ in range(2):
        slurm.power_up("pair-2")
        lines = output_of(slurm, script, "--partition=pair", "--nodelist=pair-[1-2]").splitlines()
        first, second = (slurm.show(node, "NodeAddr") for node in ("pair-1", "pair-2"))
        own = [first, slurm.machine_of("pair-1"), "head"]
        assert [line.split() for line in lines] == [[first, "pair-1"], [second, "pair-2"], own]
        found.add(second)
        slurm.update("pair-2", "state=power_down_force")
        slurm.until(lambda: slurm.flags("pair-2"), "it is off", lambda flags: "powered_down" in flags)
    assert len(found) == 2
    power_down(slurm, "pair-1")


@pytest.mark.parametrize("how", ["from within", "by scontrol", "by a stop and a start"])
def test_a_rebooted_machine_joins_again(slurm, how):
    slurm.power_up(node := "rebooted-1")
    machine, site = slurm.machine_of(node), slurm.site
    if how == "by a stop and a start":
        site.ec2.stop_instances(InstanceIds=[machine])
        slurm.until(site.states, "it has stopped", lambda states: states[machine] == "stopped")
        slurm.until(lambda: machine not in site.running, "its daemon has gone")
        site.ec2.start_instances(InstanceIds=[machine])
    else:
        if how == "by scontrol":
            slurm.run("scontrol", "reboot", "asap", "nextstate=resume", node)
            slurm.until((slurm.directory / f"reboot-{machine}").exists, "Slurm reboots it")
        slurm.reboot(machine)
    slurm.until(lambda: slurm.log(f"{machine}.out").count(f"machine is {node}") == 2, "it has its name again")
    site.after_reports()
    slurm.until(lambda: slurm.flags(node), "it is in service", {"idle"}.__eq__)
    assert (run_on(slurm, node), site.alive()) == (machine, [machine])
    power_down(slurm, node)


def test_a_rebooted_machine_leaves_a_name_that_has_gone_to_another(slurm):
    slurm.power_up(node := "rebooted-2")
    old = slurm.machine_of(node)
    assert slurm.nodetide("keep-alive", old).returncode == 0
    slurm.update(node, "state=power_down_force")
    slurm.until_flags(node, "powered_down")
    slurm.power_up(node)
    before = slurm.log(f"{old}.out").count("waiting for a node")
    slurm.reboot(old)
    slurm.until(lambda: slurm.log(f"{old}.out").count("waiting for a node") > before, "it has no name")
    assert run_on(slurm, node) == slurm.machine_of(node) != old
    assert slurm.nodetide("return", "--force", old).returncode == 0
    power_down(slurm, node)


def test_idle_machines_end_while_the_head_node_is_down_and_no_job_is_lost(slurm, monkeypatch):
    monkeypatch.setattr(slurm, "watchdog", 5)
    nodes, site = [f"outage-{n}" for n in (1, 2, 3, 4)], slurm.site
    slurm.power_up(*nodes)
    first, second, idle, kept = map(slurm.machine_of, nodes)
    (slurm.directory / f"{kept}.keep").touch()
    # Between its steps, this job has no process on its second node.
    job = slurm.submit("outage", "--nodelist=outage-[1-2]", "--no-requeue", wait=True)
    slurm.until(lambda: len(slurm.ran_on(job)) == 2, "its step has run")
    site.after_reports()
    with slurm.head_node_down():
        slurm.until(site.alive, "the idle machine has ended", lambda ids: idle not in ids)
        assert site.node(idle).reason is EndReason.POWERED_OFF
        assert [site.states()[id] for id in (first, second, kept)] == ["running"] * 3
    slurm.release(job)
    slurm.until_job(job, "COMPLETED")
    slurm.until(
        lambda: slurm.flags("outage-3") - {"not_responding"},
        "its name is back",
        {"idle", "powered_down"}.__eq__,
    )
    power_down(slurm, "outage-1", "outage-2", "outage-4")


def test_a_job_that_is_given_a_powered_off_node_as_the_controller_returns_runs_elsewhere(slurm, monkeypatch):
    monkeypatch.setattr(slurm, "watchdog", 3)
    slurm.power_up("outage-1")
    machine = slurm.machine_of("outage-1")
    slurm.site.after_reports()
    with slurm.agent_stopped():
        with slurm.controller_stopped():
            slurm.until(slurm.site.alive, "it has ended", lambda ids: machine not in ids)
        job = slurm.submit("outage", "--nodelist=outage-1", "--no-requeue")
        slurm.until(lambda: f"JobId={job} NodeList" in slurm.log("slurmctld.out"), "it is given the node")
    assert (
        slurm.until(lambda: slurm.job(job), "it is over", {"COMPLETED", "NODE_FAIL", "FAILED"}.__contains__)
        == "COMPLETED"
    )
    power_down(slurm, "outage-1")


def test_a_machine_that_never_got_its_name_powers_off(slurm, monkeypatch):
    monkeypatch.setattr(slurm, "watchdog", 3)
    with slurm.agent_stopped():
        slurm.update("outage-2", "state=power_up")
        [machine] = slurm.until(slurm.site.alive, "it is launched")
        with slurm.controller_stopped():
            slurm.site.until_empty()
    assert "powering off" in slurm.log(f"{machine}.out")
    slurm.until_at_rest("outage-2")


def test_a_warm_machine_starts_again_under_a_new_name(slurm):
    slurm.power_up("warm-1")
    machine = slurm.machine_of("warm-1")
    slurm.site.after_reports()
    slurm.update("warm-1", "state=power_down")
    slurm.until(slurm.site.states, "it has stopped", lambda states: states[machine] == "stopped")
    slurm.until(lambda: slurm.site.node(machine).machine_state == "stopped", "that is known")
    slurm.power_up("warm-2")
    assert run_on(slurm, "warm-2") == machine
    assert "powered_down" in slurm.flags("warm-1")
