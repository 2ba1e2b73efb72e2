"""The templates that a seed draws, and what its administrator does to them while they are in use."""

import base64
from collections import defaultdict

from nodetide.model.errors import BadInput
from nodetide.model.node import Owner
from nodetide.model.record import changed
from nodetide.model.rollout import Makeup
from nodetide.model.template import (
    Admission,
    ClusterPolicy,
    FailedNodes,
    Fallback,
    LaunchRate,
    Outdated,
    Policy,
    StrayNodes,
    Template,
    TemplateSet,
    WarmPool,
)
from nodetide.operations import rollback
from tests.simulation.cloud import VCPUS, ZONES
from tests.simulation.jobs.schedulers import CORES_A_UNIT
from tests.simulation.windows import caps_between

SECOND_PROVIDER = "west"
SMALL_BUCKET = LaunchRate(burst=4, per_second=0.2)
LARGEST_USER_DATA = 16 * 1024


def _with_finance(file, finance):
    return changed(file, cluster=changed(file.cluster, finance=finance))


class SiteTemplates:
    """Each user of the stack has a share of the templates, so that no cap lets one starve another."""

    def __init__(self, world, features):
        self.world, self.rng, self.features = world, world.rng, features
        self.shares = []  # Each maps a template's first name to the name that it has now.
        self.versions = defaultdict(list)  # By name: from when, and what was pushed.
        self._drawn = {}
        rng = self.rng
        self.policy = Policy(
            request_timeout=rng.choice((300, 600)),
            boot_timeout=rng.choice((150, 240)),
            call_in="call-in" in features,
            claim_timeout=rng.choice((240, 400)),
            settle_time=rng.choice((90, 150)),
            failed_nodes=rng.choice(list(FailedNodes)),
            keep_failed_for=120,
            stray_nodes=rng.choice(list(StrayNodes)),
            scheduler_lost_timeout=rng.choice((None, None, 400)),
            history_retention=600,
            breaker_cooldown=120,
            rejoin_timeout=200,
            disruption_budget=rng.choice(("10%", "50%", 3, "100%")),
            retire_grace=120,
            outdated=rng.choice(list(Outdated)),
        )

    def _cap(self, *values):
        return None if self.world.calm else self.rng.choice(values)

    def draw_share(self, owner):
        rng, prefix = self.rng, f"{owner}-" if self.shares else ""
        warm_pool = WarmPool(max_count=rng.choice((0, 2, 5)), max_age=300)
        policy = changed(self.policy, warm_pool=warm_pool, **self._limits(owner))
        plain = Template(name=f"{prefix}plain", max_units=self._cap(3, 6, 12, None), policy=policy)
        if "large user data" in self.features:
            text = base64.b64encode(rng.randbytes(LARGEST_USER_DATA * 3 // 4)).decode()
            plain = changed(plain, spec={"image": text})
        fleet = self._draw_fleet(f"{prefix}fleet", plain, owner)
        is_small = not {"second provider", "wall times"} & self.features and rng.random() < 1 / 3
        drawn = [plain] if is_small or prefix else [plain, fleet]
        if "one zone" in self.features:  # The fleet's fallback may have no such need of its own.
            drawn = [
                changed(
                    one, spec=one.spec | {"zones": ZONES, "one_zone": one is drawn[-1] or rng.random() < 0.5}
                )
                for one in drawn
            ]
        attributes = {"ncpus": ("Numeric", str(CORES_A_UNIT))}
        drawn = [changed(one, spec=one.spec | {"ami": f"ami-{one.name}"}) for one in drawn]
        drawn = [self.world.windows.applied(one, owner is not Owner.HOSTFACTORY) for one in drawn]
        if self.world.money:
            drawn = [self.world.money.treasurer.priced(one) for one in drawn]
        self._drawn |= {one.name: changed(one, revision="1", attributes=attributes) for one in drawn}
        self.shares.append({one.name: one.name for one in drawn})
        return self.shares[-1]

    def _limits(self, owner):
        rng = self.rng
        if owner is Owner.HOSTFACTORY:
            return {"max_lifetime": self._cap(None, None, None, 500)}
        drain_timeout = rng.choice((None, None, 200))
        return {
            "idle_timeout": rng.choice((0, 60, 150)),
            "drain_timeout": drain_timeout,
            # With both limits short, the longest jobs could never finish.
            "max_lifetime": rng.choice((None, None, 900 if drain_timeout else 500)),
            "drain_busy": rng.random() < 0.4,
            "discount_drained": rng.random() < 0.7,
            "min_units": rng.choice((0, 0, 0, 2)),
        }

    def _draw_fleet(self, name, plain, owner):
        rng = self.rng
        weights = rng.choice(
            ({}, {"small": 1, "medium": 2, "large": 4}, {"small": 2, "medium": 2, "large": 3})
        )
        fallback = Fallback(on_demand_after=rng.choice((None, 60)), templates=rng.choice(((), (plain.name,))))
        fleet = Template(
            name=name,
            max_units=self._cap(5, 9, 20, None),
            weights={} if owner is Owner.SLURM else weights,
            on_demand_share=rng.choice((0, 0, 0.4, 1)),
            spec={"types": rng.sample(list(VCPUS), rng.randint(2, 3)), "zones": ZONES},
            policy=changed(plain.policy, fallback=fallback),
        )
        if "wall times" in self.features and not self.world.calm:
            spec = fleet.spec | {"wall_time": rng.choice((400, 1200))}
            policy = changed(fleet.policy, warm_pool=WarmPool(), site_queue_timeout=300, drain_ahead=150)
            fleet = changed(fleet, spec=spec, on_demand_share=1, policy=policy)
        elif "second provider" not in self.features:
            return fleet
        return changed(fleet, provider=SECOND_PROVIDER)

    def push_first(self):
        is_shared = len(self.shares) > 1
        cluster = ClusterPolicy(
            max_machines=None if is_shared else self._cap(None, None, 8),
            max_vcpus=None if is_shared else self._cap(None, None, 36),
            admission=self.rng.choice(list(Admission)),
            ageing=200,
            launch_rates={SECOND_PROVIDER: SMALL_BUCKET} if "two regions" in self.features else {},
        )
        if self.world.money:
            cluster = changed(cluster, finance=self.world.money.treasurer.finance(self._drawn))
        # Every template overrides these, so a machine that falls under them is ended wrongly.
        harsh = changed(self.policy, max_lifetime=60, drain_timeout=30, scheduler_lost_timeout=60)
        top = harsh if "table lost" not in self.world.faults.rates else self.policy
        self._push(TemplateSet(policy=top, cluster=cluster), self._drawn.values())

    def _push(self, file, templates):
        is_vetted = self.rng.random() < 0.7  # Otherwise the push got no answer from the cloud.
        read = {template.name: self._as_read(template, is_vetted) for template in templates}
        self.world.push(changed(file, templates=read))
        self._note_push()

    def _as_read(self, template, is_vetted):
        types = tuple(template.spec.get("types", ["small"]))
        makeup = Makeup(scheme=1, digest=template.spec.get("script", "first"), types=types)
        return changed(template, makeup=makeup, images=(self.world.cloud.image_of(template),) * is_vetted)

    def _note_push(self):
        for template in self.world.templates.templates.values():
            self.versions[template.name].append((self.world.kernel.time, template))
        if self.world.money:
            self.world.money.pushed(self.world.templates)

    def refinance(self, finance, templates=()):
        file = self.world.templates
        self._push(_with_finance(file, finance), (file.templates | {t.name: t for t in templates}).values())

    def replace(self, new):
        self._push(self.world.templates, (self.world.templates.templates | {new.name: new}).values())

    def roll_back(self):
        """Not past a renaming, since the users have taken up the new name."""
        world = self.world
        try:
            back, _ = rollback.proposal(world.admin.store)
        except BadInput:
            return False
        if back.templates.templates.keys() != world.templates.templates.keys():
            return False
        world.admin.push_templates(back, yes=True)
        world.templates = back.templates
        self._note_push()
        return True

    def edit(self):
        rng, templates = self.rng, dict(self.world.templates.templates)
        old = rng.choice(list(templates.values()))
        edits = (
            {"revision": self.world.token()[:4]},
            {"max_units": rng.choice((3, 6, 20, None))},
            {"policy": changed(old.policy, idle_timeout=rng.choice((0, 60, 150)))},
            {"policy": changed(old.policy, warm_pool=WarmPool())},
        )
        self._push(self.world.templates, (templates | {old.name: changed(old, **rng.choice(edits))}).values())

    def rename(self):
        share = self.rng.choice(self.shares)
        first, old = self.rng.choice(list(share.items()))
        new = f"{first}{len(self.versions)}"

        def renamed(template):
            fallback = template.policy.fallback
            fallback = changed(fallback, templates=tuple(new if n == old else n for n in fallback.templates))
            policy = changed(template.policy, fallback=fallback)
            return changed(template, name=new if template.name == old else template.name, policy=policy)

        file, finance = self.world.templates, self.world.templates.cluster.finance
        follow = {n: changed(one, template=new) for n, one in finance.budgets.items() if one.template == old}
        file = _with_finance(file, changed(finance, budgets=finance.budgets | follow))
        self._push(file, [renamed(one) for one in file.templates.values()])
        share[first] = new

    def push_without_keeping(self):
        def cold(template):
            policy = changed(template.policy, warm_pool=WarmPool(), min_units=0, spare=0, schedule=())
            return changed(template, policy=policy)

        self._push(self.world.templates, [cold(one) for one in self.world.templates.templates.values()])

    def policy_of(self, machine):
        """Its template's last policy, whether or not that template is still there."""
        return self.versions[machine.template][-1][1].policy

    def highest_cap(self, name, since):
        """Of those in force since then. None if there was a time with no cap."""
        versions = self.versions[name]
        first = max((n for n, (at, _) in enumerate(versions) if at <= since), default=0)
        now = self.world.kernel.time
        caps = [
            cap for at, template in versions[first:] for cap in caps_between(template, max(at, since), now)
        ]
        return None if None in caps else max(caps)
