"""Spares and schedules, under a watched queue and under power saving."""

import pytest

from nodetide.model.template import MINUTE
from nodetide.operations.overview import overview
from tests.scenarios.agents.site import Site
from tests.simulation.jobs.schedulers import SelfJoining
from tests.simulation.jobs.slurm import PowerSaving


@pytest.fixture(params=[SelfJoining, PowerSaving])
def site(request):
    with Site(request.param) as made:
        yield made


def idle(site):
    hosts = ((machine, site.host_of(machine)) for machine in site.alive())
    return [m for m, host in hosts if host and not site.batch.jobs_on(m) and site.node(m).idle_since]


def test_a_spare_that_takes_a_job_is_replaced_once(site):
    site.define(spare=2, idle_timeout=MINUTE)
    site.wait(8)
    assert len(idle(site)) == len(site.cloud.machines) == 2
    site.submit(1, minutes=8)
    site.batch.step()
    assert not site.batch.waiting
    site.wait(6)
    assert (len(idle(site)), len(site.alive())) == (2, 3)
    site.wait(10)
    assert (len(idle(site)), len(site.alive()), len(site.cloud.machines)) == (2, 2, 3)
    assert not overview(site.admin).troubles.held
