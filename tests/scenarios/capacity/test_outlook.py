"""How many more machines each template can get, and the cause that is given for no more."""

import pytest

from nodetide.model.machine import RefusalKind
from nodetide.model.pool import Breaker, Pool
from nodetide.model.template import Fallback
from nodetide.operations import pausing
from nodetide.rules.launch import cooldowns, outlook
from nodetide.rules.launch.caps import Caps, Limit
from nodetide.workflows import catalog
from tests.scenarios.capacity.site import SPOT, template


def seen(site, name="t"):
    return catalog.outlooks(site.store, catalog.load(site.store)[1], site.now)[name]


@pytest.mark.parametrize(
    ("cap", "cluster", "left", "limit", "why"),
    [
        (None, {}, None, None, ""),
        (3, {"max_machines": 9}, 2, Limit.MAX_NUMBER, 'limited by maxNumber (3) of template "t"'),
        (3, {"max_machines": 2}, 1, Limit.MAX_MACHINES, "limited by the cluster's maxMachines (2)"),
        (3, {"max_vcpus": 3}, 0, Limit.MAX_VCPUS, "limited by the cluster's maxVcpus (3)"),
    ],
)
def test_the_tightest_cap_is_named(site, cap, cluster, left, limit, why):
    site.offer(template(cap=cap), **cluster)
    site.admin.request("t", 1)
    site.run(5)
    assert seen(site) == (left, limit, why, None)


def test_a_fallback_makes_up_for_an_open_breaker_within_both_caps_and_not_for_a_pause(site):
    site.offer(template(cap=2, fallback=Fallback(templates=("other",))), template("other", cap=5))
    site.store.write([Pool(id="t", breaker=Breaker(revision="1", failures=3, probe_at=site.now + 600))])
    assert seen(site)[:3] == (2, Limit.MAX_NUMBER, 'limited by maxNumber (2) of template "t"')
    site.offer(template(cap=2), template("other", cap=5))
    assert (seen(site).machines, seen(site).limit, seen(site).until) == (0, Limit.BREAKER, site.now + 600)
    site.offer(template(cap=2, fallback=Fallback(templates=("other",))), template("other", cap=5))
    pausing.pause(site.admin, "t")
    assert (seen(site)[:2], seen(site, "other").machines) == ((0, Limit.PAUSE), 5)


@pytest.mark.parametrize("kind", [RefusalKind.CAPACITY, RefusalKind.QUOTA, RefusalKind.PERMANENT])
def test_a_template_whose_every_choice_is_refused_rests_for_the_cooldown(site, kind):
    site.offer(template(request_timeout=20))
    site.refuse(kind, "not today")
    site.admin.request("t", 1)
    site.run(cooldowns.COOLDOWN - 5)
    assert seen(site)[:3] == (0, Limit.SOLD_OUT, 'the cloud has no machine for template "t": not today')
    site.run(10)
    assert seen(site).machines is None


def test_a_template_is_not_sold_out_while_it_has_a_fallback_to_come(site):
    site.offer(template(share=0, fallback=Fallback(on_demand_after=90)))
    site.cloud.sell_out("small", markets=SPOT)
    site.admin.request("t", 1)
    site.run(30)
    assert seen(site).machines is None


def test_a_template_that_is_gone_gives_nothing(site):
    site.offer(template())
    templates = catalog.load(site.store)[1]
    found = outlook.of("old", templates, Caps(templates.cluster, {}), site.now)
    assert found[:3] == (0, Limit.GONE, 'template "old" does not exist; the templates are t')
