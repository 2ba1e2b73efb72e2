"""Bugs at a cap that a seed once showed, each cut down to its cause."""

import pytest

from nodetide.model.machine import Market
from nodetide.model.record import changed
from nodetide.model.template import MINUTE, Fallback, Policy, Template, TemplateSet
from tests.scenarios.agents.site import Site
from tests.scenarios.money.support import finance
from tests.simulation.cloud import Elsewhere
from tests.simulation.jobs.schedulers import CORES_A_UNIT, Job, SelfJoining
from tests.simulation.jobs.slurm import PowerSaving
from tests.simulation.world import World


def test_a_request_that_its_cap_stops_on_a_fallback_s_fabric_names_the_cap():
    """Seed 7472."""
    with World(rates={}) as world:
        world.other_providers["west"] = Elsewhere(world.cloud, "west", is_remote=True)
        spec, policy = {"zones": ["a"], "one_zone": True}, Policy(fallback=Fallback(templates=("plain",)))
        own = spec | {"types": ["medium", "large"]}
        fleet = Template(name="fleet", provider="west", max_units=2, spec=own, policy=policy)
        world.push(TemplateSet(templates={"fleet": fleet, "plain": Template(name="plain", spec=spec)}))
        world.cloud.lacking.add("medium")
        world.cloud.sell_out("large", 0, ["a"], Market)
        id = world.admin.request("fleet", 3)
        world.kernel.run(4 * MINUTE)
        assert world.admin.status(id).message == 'got 2 of 3: reached maxNumber (2) of template "fleet"'


@pytest.mark.parametrize(("cap", "stays"), [(1, False), (2, True)])
@pytest.mark.parametrize(
    ("kind", "keeps"), [(PowerSaving, "spare"), (PowerSaving, "min_units"), (SelfJoining, "min_units")]
)
def test_an_idle_machine_does_not_hold_its_account_s_cap_against_that_account_s_job(kind, keeps, cap, stays):
    """Seed 7107."""
    with Site(kind) as site:
        site.define(idle_timeout=MINUTE, settle_time=MINUTE, **{keeps: 1})
        small = site.templates.templates["small"]
        attributes = {"ncpus": ("Numeric", str(2 * CORES_A_UNIT))}
        large = changed(small, name="large", attributes=attributes, policy=Policy())
        cluster = changed(
            site.templates.cluster, finance=finance(accounts={"physics": {"max_machines": cap}})
        )
        site.push(changed(site.templates, templates={"small": small, "large": large}, cluster=cluster))
        site.batch = kind(site)
        site.wait_until(lambda: any(map(site.host_of, site.alive())))
        [kept] = site.alive()
        site.batch.waiting.append(Job(1, MINUTE, 1, account="physics"))
        site.wait_until(lambda: site.batch.finished)
        site.wait(3)
        assert kept.alive and site.node(kept).payer == "physics"
        site.batch.waiting.append(job := Job(1 if kind is PowerSaving else 2 * CORES_A_UNIT, MINUTE, 1))
        job.account = "physics"
        if kind is PowerSaving:
            site.batch.terms(job).partitions = ("large",)
        site.wait_until(lambda: any(machine.template == "large" for machine in site.alive()))
        assert kept.alive == stays and not site.killed
        site.wait_until(lambda: any(machine.template == "small" for machine in site.alive()))
