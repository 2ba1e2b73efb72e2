"""What the adapter assumes of HTCondor, tried on the real program."""

import os

import pytest

from nodetide.model.agent import HostState
from nodetide.model.errors import Unavailable
from nodetide.model.record import changed
from nodetide.model.template import Template
from nodetide.schedulers.htcondor.adapter import HTCondor
from tests.e2e.support import until
from tests.real.htcondor.pool import MANAGER, OLDER_CONFIG, STATIC, WORKER_CONFIG

WORKER = "worker.test.invalid"
UNHURRIED = "UPDATE_INTERVAL = 300\nPOLLING_INTERVAL = 5\n"  # HTCondor's defaults.
AWKWARD = 'a "b" \\ é ]; x = $(y)'

condor = HTCondor()


def host(holds=bool):
    return until(condor.hosts, lambda hosts: hosts and holds(hosts[0]))[0]


def sized(name, cores, memory_mb, **others):
    values = {"ncpus": cores, "nram": memory_mb, **others}
    kinds = {str: "String", int: "Numeric", float: "Numeric", bool: "Boolean"}
    values = {k: (kinds[type(v)], str(int(v) if v is True else v)) for k, v in values.items()}
    return Template(name=name, attributes=values)


TEMPLATES = (
    sized("small", 2, 1024, Flavor="plain", Note=AWKWARD, Lines="one\ntwo\\"),
    sized("static", 8, 8192, Cpus=1, Memory=1024, FileSystemDomain="shared"),
    sized("gpu", 4, 16384, ngpus=2, GPUs_Capability=8.0, Flavor="fancy"),
    sized("arm", 2, 1024, type="aarch64"),
)
INTEL = ("small", "static", "gpu")
# What a job says, and then its cores, memory and GPUs, and the templates that can run it.
JOBS = (
    ((), (1, 128, 0, INTEL)),
    (("request_cpus = 2",), (2, 128, 0, ("small", "gpu"))),
    (("MY.Base = 1000", "MY.Twice = Base * 2", "request_memory = Twice"), (1, 2000, 0, ("gpu",))),
    (("request_cpus = TARGET.Cpus", "requirements = Flavor isnt undefined"), (2, 128, 0, ("small", "gpu"))),
    (("request_gpus = 2", "gpus_minimum_capability = 7.5"), (1, 128, 2, ("gpu",))),
    (("request_gpus = 1", "gpus_minimum_capability = 9.0"), (1, 128, 1, ())),
    (('MY.Want = "PLAIN"', "requirements = Flavor == Want"), (1, 128, 0, ("small",))),
    (('MY.Flavor = "own"', 'requirements = Flavor == "plain"'), (1, 128, 0, ())),
    (('requirements = MY.Flavor == "plain"',), (1, 128, 0, ())),
    (('requirements = Machine != "bad.example"',), (1, 128, 0, INTEL)),
    (("should_transfer_files = yes", "preserve_relative_paths = true"), (1, 128, 0, INTEL)),
    (('requirements = Arch == "aarch64"',), (1, 128, 0, ("arm",))),
    (("should_transfer_files = no", 'MY.FileSystemDomain = "shared"'), (1, 128, 0, ("static",))),
    ((f"requirements = size(Note) == {len(AWKWARD.encode())} && size(Lines) == 8",), (1, 128, 0, ("small",))),
    (
        (
            'MY.Odd = "]; GlobalJobId = "',
            "requirements = Odd == 1/0",
        ),
        (1, 128, 0, ()),
    ),
    (('request_memory = real("NaN")', 'request_cpus = "many"'), (1, 0, 0, ())),
    (("universe = parallel", "machine_count = 2"), (1, 128, 0, ())),
)


def test_htcondor_decides_which_templates_can_run_a_job(pool):
    for commands, _ in JOBS:
        pool.submit(*commands)
    pool.submit("hold = true")
    pool.submit("universe = local", "requirements = false")
    pool.submit("universe = scheduler", "requirements = false")

    found = condor.demand(TEMPLATES)

    kinds = [(job.cores, job.memory_mb, job.gpus, job.templates) for job in found for _ in range(job.count)]
    assert sorted(kinds) == sorted(expected for _, expected in JOBS)
    assert [job.label for job in found if job.whole_machine] == ["manager.test.invalid#4.0"]


def test_every_schedd_counts_and_one_that_is_dead_means_no_answer(pool):
    other = "submit.test.invalid"
    pool.start(other, "DAEMON_LIST = MASTER SCHEDD\nSCHEDD_HOST =")
    until(lambda: other in pool.run("condor_status", "-schedd", "-af", "Name"))
    pool.submit()
    pool.submit(schedd=other)
    assert [job.count for job in condor.demand(TEMPLATES)] == [2]

    pool.kill(other)
    with pytest.raises(Unavailable, match=other):
        condor.demand(TEMPLATES)

    with pytest.raises(Unavailable, match=other):
        condor.hosts()

    pool.kill("manager.test.invalid")
    with pytest.raises(Unavailable, match="condor_status"):
        condor.hosts()


@pytest.mark.parametrize(
    ("config", "commands"),
    [("", ()), (WORKER_CONFIG, ("max_job_retirement_time = 0",))],
    ids=["default worker", "job that waives its retirement"],
)
def test_a_drain_that_would_evict_a_job_is_refused_however_stale_our_view(pool, config, commands):
    pool.start(WORKER, config + UNHURRIED)
    idle = host(lambda host: host.state is HostState.UP)
    job = pool.submit(*commands)
    until(job.machines)

    with pytest.raises(Unavailable, match="would evict"):
        condor.drain(idle, "scaled_in")

    job.finish()
    until(job.is_done)
    assert job.machines() == [WORKER]


def test_a_drained_host_is_believed_only_from_its_own_startd(pool):
    keep = "NodetideKeepAlive = true\nDEFAULT_DRAINING_START_EXPR = true\n"
    pool.start(WORKER, WORKER_CONFIG + UNHURRIED + keep)
    worker = host(lambda host: host.state is HostState.UP)
    assert (worker.cores, worker.free_memory_mb, worker.keep_alive) == (2, 7700, True)
    condor.drain(worker, AWKWARD)
    condor.drain(worker, "twice")
    until(lambda: [slot["State"] for slot in pool.slots()] == ["Drained"])
    assert condor.hosts() == [changed(worker, state=HostState.CORDONED)]
    (stale := pool.directory / "stale").write_text(pool.run("condor_status", "-long"))

    condor.undrain(worker)
    condor.undrain(worker)

    def seen_through_a_lagging_collector():
        pool.run("condor_advertise", "UPDATE_STARTD_AD", str(stale))
        until(lambda: pool.slots()[0]["State"] == "Drained")
        hosts = condor.hosts()
        return pool.slots()[0]["State"] == "Drained" and hosts

    until(lambda: pool.slots()[0]["State"] == "Unclaimed")
    assert until(seen_through_a_lagging_collector) == [worker]
    pool.kill(WORKER)
    assert until(seen_through_a_lagging_collector) == [changed(worker, state=HostState.DOWN)]

    condor.remove(changed(worker, id=f"{WORKER}@1"), "an earlier machine of this name has ended")
    assert pool.slots()
    condor.remove(worker, "its machine has ended")
    until(pool.machines, lambda names: not names)


SHARED_PORT = "USE_SHARED_PORT = true\nSHARED_PORT_PORT = 5730\nDAEMON_SOCKET_DIR = $(LOCK)\n"
SHORT_LIVED_ADS = pytest.mark.parametrize("pool", ["CLASSAD_LIFETIME = 10"], indirect=True, ids=[""])


def restarted(pool, before, config=WORKER_CONFIG):
    """The host after its machine has lost power and booted again."""
    pool.kill(WORKER)
    pool.start(WORKER, config)
    return host(lambda host: host.id != before.id)


def negotiated(pool):
    """Wait for a whole cycle of the negotiator that begins after now."""
    log = pool.directory / MANAGER / "log/NegotiatorLog"

    def cycles():
        return log.read_text().count("Finished Negotiation Cycle")

    until(cycles, (cycles() + 2).__le__)


def test_a_host_has_its_own_addresses_and_not_its_brokers(pool):
    behind_nat = (
        "NETWORK_INTERFACE = 127.0.0.2\nPRIVATE_NETWORK_NAME = lan\nTCP_FORWARDING_HOST = 127.0.0.3\n"
        "PRIVATE_NETWORK_INTERFACE = 127.0.0.2\nCCB_ADDRESS = $(COLLECTOR_HOST)\nBIND_ALL_INTERFACES = true\n"
    )
    pool.start(WORKER, WORKER_CONFIG + behind_nat)
    assert set(host().addresses) == {"127.0.0.2", "127.0.0.3"}
    assert "CCBID=127.0.0.1" in pool.address(WORKER)


@SHORT_LIVED_ADS
def test_a_startd_that_is_cut_off_is_reported_for_as_long_as_it_has_a_job(pool):
    dedicated = 'DedicatedScheduler = "DedicatedScheduler@manager.test.invalid"\n'
    dedicated += "STARTD_ATTRS = $(STARTD_ATTRS) DedicatedScheduler\n"
    names = [WORKER, "left.test.invalid", "right.test.invalid"]
    pool.start(WORKER)
    for name in names[1:]:
        pool.start(name, WORKER_CONFIG + STATIC + dedicated)
    job = pool.submit(f'requirements = Machine == "{WORKER}"')
    parallel = pool.submit("universe = parallel", "machine_count = 4")
    until(lambda: job.machines() and len(parallel.machines()) == 4)
    pool.run("condor_suspend", job.id)
    before = {(host.id, host.name, host.addresses) for host in condor.hosts()}

    for name in names:
        pool.cut_off(name)
    until(pool.slots, lambda slots: not slots)

    hosts = condor.hosts()
    assert {(host.id, host.name, host.addresses) for host in hosts} == before
    for found in (hosts, HTCondor().hosts()):  # The second is of an agent that has just started.
        seen = {host.name: (host.state, host.busy_cores, host.addresses) for host in found}
        assert seen == dict.fromkeys(names, (HostState.DOWN, 1, ("127.0.0.1",)))
    pool.run("condor_continue", job.id)
    job.finish()
    parallel.finish()
    until(condor.hosts, lambda hosts: not hosts)
    assert job.is_done() and job.machines() == [WORKER]


@pytest.mark.parametrize("lift", ["undrain", "join"])
def test_a_cordon_outlives_a_restart_until_we_lift_it(pool, lift):
    config = WORKER_CONFIG + SHARED_PORT * (lift == "join") + "START = Memory > 0\n"  # A later file's START.
    pool.start(WORKER, config)
    worker = host(lambda host: host.state is HostState.UP)
    condor.drain(worker, "scaled_in")
    (junk := pool.directory / WORKER / "spool/junk").touch()
    os.utime(junk, (0, 0))
    pool.run("env", f"CONDOR_CONFIG={pool.directory}/{WORKER}/config", "condor_preen", "-remove", check=False)
    assert not junk.exists()
    job = pool.submit()

    worker = restarted(pool, worker, config)
    negotiated(pool)
    assert (host().state, host().busy_cores, job.machines()) == (HostState.CORDONED, 0, [])

    condor.undrain(worker) if lift == "undrain" else condor.join(worker, None, None)
    until(job.machines)
    assert restarted(pool, worker, config).state is HostState.UP


def test_a_cordon_that_was_left_half_set_is_finished_before_the_host_is_reported_empty(pool):
    pool.start(WORKER)
    worker = host(lambda host: host.state is HostState.UP)
    pool.run("condor_drain", "-reason", "nodetide: scaled_in", "-start", "false", pool.address(WORKER))
    host(lambda host: host.state is HostState.CORDONED and not host.busy_cores)
    assert restarted(pool, worker).state is HostState.CORDONED


def test_an_administrators_drain_is_neither_lifted_nor_stored(pool):
    pool.start(WORKER)
    host(lambda host: host.state is HostState.UP)
    pool.run("condor_drain", "-reason", "new disk", pool.address(WORKER))
    worker = host(lambda host: host.state is HostState.CORDONED)
    assert worker.site_cordon

    condor.join(worker, None, None)
    condor.undrain(worker)

    assert pool.run("condor_status", "-direct", pool.address(WORKER), "-af", "DrainReason") == "new disk\n"
    assert restarted(pool, worker).state is HostState.UP


def test_the_worker_config_opens_no_other_setting(pool):
    pool.start(WORKER)
    host()
    for setting, is_open in (("STARTD.START", True), ("START", False), ("STARTD_ATTRS", False)):
        command = ("condor_config_val", "-address", pool.address(WORKER), "-startd", "-set")
        assert ("Successfully" in pool.run(*command, f"{setting} = false", check=False)) is is_open


def test_a_worker_with_the_older_config_is_drained_with_a_warning(pool, caplog):
    pool.start(WORKER, OLDER_CONFIG)
    condor.drain(host(lambda host: host.state is HostState.UP), "scaled_in")
    condor.undrain(host(lambda host: host.state is HostState.CORDONED and not host.busy_cores))
    host(lambda host: host.state is HostState.UP)
    assert "put the current 50-nodetide.config in its image" in caplog.text
