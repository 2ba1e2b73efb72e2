"""A pool whose workers are the local stack's machines."""

import json
import subprocess

from tests.real.htcondor.pool import STATIC, WORKER_CONFIG
from tests.real.support import template

# The images, by template. Any other has just our file.
CONFIGS = {
    "static": WORKER_CONFIG + STATIC,
    "unconfigured": "",
    "picky": WORKER_CONFIG + 'START = TARGET.Project =!= "banned"',
    "lean": WORKER_CONFIG + "MEMORY = 3000",
}
LOGS = ("*/log/StartLog", "*/log/SchedLog", "*/log/ShadowLog")


def flavored(name, **keys):
    return template(name, attributes={"Flavor": name}, **keys)


def wants(flavor):
    return f'requirements = Flavor == "{flavor}"'


def host_name(machine):
    return f"node-{machine.id[-6:]}.site.invalid" if machine.template == "renamed" else machine.name


def boot(pool, machine):
    flavor = f'Flavor = "{machine.template}"\nSTARTD_ATTRS = $(STARTD_ATTRS) Flavor'
    config = f"{CONFIGS.get(machine.template, WORKER_CONFIG)}\n{flavor}"
    if host_name(machine) != machine.name:  # Only its address tells which machine it is.
        subprocess.run(["ip", "address", "replace", f"{machine.address}/32", "dev", "lo"], check=True)
        config += f"\nNETWORK_INTERFACE = {machine.address}"
    pool.start(host_name(machine), config)


def file(*templates, **policy):
    """No machine is idle for long enough to end, until a test shortens this and waits for it."""
    return {"policy": {"idleTimeout": "1h", **policy}, "templates": list(templates)}


def machine_of(site, job, start=0):
    """Wait for a job to start, and say where it did."""
    names = site.until(job.machines, f"job {job.id} starts", lambda names: len(names) > start)
    return next(machine for machine in site.started if host_name(machine) == names[start])


def finish(pool, site, *jobs, idle="3s"):
    """Let the jobs end, and see that nothing is left in the cloud or in the collector."""
    for job in jobs:
        job.finish()
    site.until(lambda: all(job.is_done() for job in jobs), "the jobs are done")
    pushed = json.loads(site.templates_file.read_text())
    site.push(pushed | {"policy": pushed["policy"] | {"idleTimeout": idle}})
    site.until_empty()
    site.until(pool.machines, "the machines' ads are removed", lambda names: not names)


def is_draining(pool, machine):
    return any(slot.get("Draining") for slot in pool.slots(host_name(machine)))
