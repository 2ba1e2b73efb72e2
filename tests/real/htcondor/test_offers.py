"""The slot that we imagine for a template, beside a real one."""

import re
import time

from nodetide.model.machine import Choice
from nodetide.model.record import changed
from nodetide.model.template import HOUR
from nodetide.rules.demand.watches.packing import Headroom, Shape
from nodetide.schedulers.htcondor import ads, offers
from tests.e2e.support import until
from tests.real.htcondor.pool import WORKER_CONFIG
from tests.real.htcondor.test_adapter import WORKER, condor, host, negotiated, sized

TEMPLATES = (
    sized("plain", 2, 7700),
    sized("docker", 2, 7700, HasDocker=True),
    sized("apptainer", 2, 7700, HasSingularity=True),
    sized("java", 2, 7700, HasJava=True),
)
ALL = tuple(template.name for template in TEMPLATES)
TRANSFER = "should_transfer_files = yes"
# Each makes condor_submit add to the job's Requirements. All are idle and none runs, so no URL is fetched.
FEATURES = (
    *(((TRANSFER, f"transfer_input_files = {url}://127.0.0.1/a"), ALL) for url in ("https", "dav", "file")),
    *(((TRANSFER, f"transfer_input_files = {url}://127.0.0.1/a"), ALL) for url in ("box", "gdrive", "osdf")),
    ((TRANSFER, "output_destination = onedrive://127.0.0.1/a"), ALL),
    ((TRANSFER, "transfer_input_files = unheard://127.0.0.1/a"), ()),
    ((TRANSFER, "transfer_plugins = own=/bin/sh", "transfer_input_files = own://127.0.0.1/a"), ALL),
    ((TRANSFER, "encrypt_input_files = a"), ALL),
    ((TRANSFER, "checkpoint_exit_code = 85"), ALL),
    (("tool_daemon_cmd = /bin/sh",), ALL),
    (("deferral_time = 1", "deferral_window = 4000000000"), ALL),
    (("universe = docker", "docker_image = a", "docker_network_type = none"), ("docker",)),
    (("container_image = docker://a",), ("docker", "apptainer")),
    (("container_image = /tmp/a.sif",), ("apptainer",)),
    (("universe = java",), ("java",)),
    (("encrypt_execute_directory = true",), ()),
)


def test_a_job_fits_whichever_of_htcondors_features_it_uses(pool):
    expected = {pool.submit(*commands).id: (commands, fits) for commands, fits in FEATURES}
    found = {job.label.rpartition("#")[2]: job.templates for job in condor.demand(TEMPLATES)}
    assert [(commands, found.get(id)) for id, (commands, _) in expected.items()] == list(FEATURES)


def test_we_imagine_every_ability_of_a_default_startd(pool):
    pool.start(WORKER)
    host()
    (real,) = ads.status(attributes=["StarterAbilityList"])
    (real,) = ads.status(attributes=real["starterabilitylist"].split(","))
    imagined = offers.offer(TEMPLATES[0]).slot
    assert {name for name, value in real.items() if value is True} <= imagined.keys()
    assert "https" in (schemes := real["hasfiletransferpluginmethods"].split(","))
    default = pool.run("env", "CONDOR_CONFIG=ONLY_ENV", "condor_config_val", "FILETRANSFER_PLUGINS")
    assert {*schemes, *re.findall(r"(\w+)_plugin\.py", default)} <= set(offers.URL_SCHEMES)


def test_a_machine_takes_no_job_whose_limit_reaches_past_its_end(pool):
    limits = ("allowed_job_duration", "allowed_execute_duration", "MY.MaxRuntime")
    too_long = [pool.submit(f"{limit} = 7200", "priority = 1") for limit in limits]
    fitting = [pool.submit("allowed_job_duration = 7200", "allowed_execute_duration = 600"), pool.submit()]
    an_hour = Shape.of(changed(TEMPLATES[0], sizes=(Choice(machine_type="a", wall_time=int(HOUR)),)))
    found = [(job.seconds, Headroom.new(an_hour).holds(job)) for job in condor.demand(TEMPLATES)]
    assert sorted(found) == [(0, 2), (600, 2), *[(7200, 0)] * 3]

    later_file = "START = Memory > 0\n"
    pool.start(WORKER, WORKER_CONFIG + later_file, NODETIDE_ENDS_AT=int(time.time() + HOUR))
    for job in fitting:
        until(job.machines)
        job.finish()
    until(lambda: len(pool.run("condor_q", "-af", "ClusterId").split()) == len(too_long))
    negotiated(pool)
    assert not any(job.machines() for job in too_long)

    condor.drain(worker := host(), "wall_time")  # The stored cordon still overrides it.
    host(lambda host: host.state == "closed" and not host.busy_cores)
    pool.kill(WORKER)
    pool.start(WORKER, WORKER_CONFIG + later_file, NODETIDE_ENDS_AT=int(time.time() + HOUR))
    assert host(lambda host: host.id != worker.id).state == "closed"
