"""Placing the jobs of several accounts, each with its own means."""

import random
from collections import Counter

from nodetide.model.agent import Agent, Demand
from nodetide.model.budget import AccountCaps, Finance
from nodetide.model.template import ClusterPolicy
from nodetide.rules.demand.watches import scaling
from nodetide.rules.demand.watches.means import Means
from nodetide.rules.demand.watches.sheet import Fleet
from nodetide.rules.launch.caps import Caps
from tests.unit.rules.demand.watches.test_scaling import NOW, template


def launches(demand, caps, pending=()):
    finance = Finance(accounts={name: AccountCaps(max_machines=most) for name, most in caps.items()})
    means = Means(Caps(ClusterPolicy(finance=finance), {}))
    fleets = [Fleet(template(ncpus=16), [], pending)]
    return scaling.plan(fleets, demand, {}, Agent(id="htcondor"), NOW, means)[0]["t"].launches


def test_ten_accounts_with_one_small_job_each_share_one_machine():
    demand = [Demand(count=1, account=f"a{n}") for n in range(10)]
    caps = {one.account: n for n, one in enumerate(demand)}
    [asked] = launches(demand, caps)
    assert (asked.units, asked.account, list(launches(demand, caps, [asked]))) == (1, "a1", [])


def test_rounds_settle_within_each_cap_and_launch_no_more_than_the_jobs_that_can_pay_need():
    for seed in range(200):
        rng = random.Random(seed)
        caps = {name: rng.randrange(4) for name in rng.sample("abcd", rng.randint(1, 4))}
        demand = [
            Demand(count=rng.choice((1, 5, 200)), cores=rng.choice((1, 4, 16)), account=rng.choice("abcd"))
            for _ in range(rng.randint(1, 6))
        ]
        asked = []
        for _ in range(3):
            asked += (new := launches(demand, caps, asked))
        machines, cores = Counter(), Counter()
        for one in asked:
            machines[one.account] += one.units
        for job in demand:
            cores[job.account] += job.count * job.cores
        needs = {name: min(-(-total // 16), caps.get(name, total)) for name, total in cores.items()}
        assert not new and all(machines[name] <= most for name, most in caps.items()), seed
        assert max(needs.values()) <= machines.total() <= sum(needs.values()), seed
