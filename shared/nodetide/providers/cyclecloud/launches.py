"""The parameters of a launch, and what CycleCloud's words for not launching mean."""

import math
import re
import shlex
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from nodetide.model.machine import PROVIDER_NAME, Choice, Order, Refusal, RefusalKind, Tag
from nodetide.model.record import Value, changed
from nodetide.providers.cyclecloud import machines
from nodetide.providers.cyclecloud.arrays import ClusterStatus
from nodetide.providers.cyclecloud.choices import Place
from nodetide.providers.cyclecloud.settings import CycleCloudSpec

SHUNNED_FOR = 300.0  # How long a type for which Azure had no capacity comes after the others.
_SHORTAGE = re.compile(r"quota|capacity|limit|max(core)?count", re.IGNORECASE)


class NodeSets(Value, frozen=True, kw_only=True):
    token: str
    sets: tuple[dict[str, Any], ...]  # As nodes/create takes them.
    shortages: tuple[Refusal, ...] = ()  # Why they do not add up to the order.


def request_id(stack: str, token: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"nodetide:{stack}:{token}"))


def freeze(stack: str, name: str, spec: CycleCloudSpec, order: Order, status: ClusterStatus) -> NodeSets:
    """CycleCloud does not choose among types, so the order is split by the headroom that each one has."""
    offers = sorted((_offer(choice, status) for choice in order.choices), key=lambda offer: offer.is_shunned)
    if Place.of(offers[0].choice).group:  # One scale set, so one type: the first that gives the most.
        best = max(offers, key=lambda offer: min(order.units, offer.headroom * offer.choice.weight))
        offers = [best] if best.headroom else offers
    spec = changed(spec, configuration=spec.configuration | _with_names(name, spec, order))
    sets, shortages, short = [], [], order.units
    for choice, headroom, limit, _ in offers:
        wanted = max(0, math.ceil(short / choice.weight))
        if count := min(wanted, headroom):
            sets.append(_set(stack, spec, order, choice, count))
            short -= count * choice.weight
        if count < wanted:
            shortages.append(Place.of(choice).shortage(choice.machine_type, limit))
    if order.whole and short > 0:
        sets = []
    return NodeSets(token=order.token, sets=tuple(sets), shortages=tuple(shortages) if short > 0 else ())


class _Offer(NamedTuple):
    choice: Choice
    headroom: int
    limit: str  # Why there is no more.
    is_shunned: bool = False


def _offer(choice: Choice, status: ClusterStatus) -> _Offer:
    array, group = Place.of(choice)
    if not (bucket := status.bucket(array, choice.machine_type)) or not bucket.valid:
        return _Offer(choice, 0, "the cluster no longer offers that")
    if (holders := status.holders(group)) and (array, bucket.machine_type) not in holders:
        return _Offer(choice, 0, 'it takes one type, and has {1} of node array "{0}"'.format(*holders[0]))
    headroom = bucket.headroom(group)
    limit = f"its limits and Azure's quota leave headroom for {headroom}"
    if headroom < bucket.available_count:
        limit = f"a placement group takes {bucket.max_placement_group_size} nodes at most"
    return _Offer(choice, headroom, limit, bucket.shortage_age < SHUNNED_FOR)


def _set(stack: str, spec: CycleCloudSpec, order: Order, choice: Choice, count: int) -> dict[str, Any]:
    tags = {**order.tags, Tag.STACK: stack, Tag.TOKEN: order.token}
    ours: dict[str, Any] = machines.marks(tags, choice.market)
    if order.environment:
        ours["environment"] = {name: _escaped(value) for name, value in order.environment.items()}
    array, group = Place.of(choice)
    configuration = {**spec.configuration, "nodetide": ours}
    return {
        "nodearray": array,
        "count": count,
        "definition": {"machineType": choice.machine_type},
        # A node array's KeepAlive would pass to every node, and none could ever be ended.
        "nodeAttributes": {**spec.attributes, "KeepAlive": False, "Configuration": configuration},
        **({"placementGroupId": group} if group else {}),
    }


def _with_names(template: str, spec: CycleCloudSpec, order: Order) -> dict[str, Any]:
    """The scheduler's part of the configuration, with the variables by which it recognises the host."""
    scheduler = "lsf" if spec.for_lsf or "lsf" in spec.configuration else "symphony"
    part = _mapping(spec.configuration.get(scheduler))
    usual = {
        "template_id": template,
        "providerName": PROVIDER_NAME,
        "clustername": "",
    }
    names = order.exports(usual | spec.site_names)
    variables = {
        name: _shell_word(value, scheduler) if isinstance(value, str) else value
        for name, value in (names | _mapping(part.get("custom_env"))).items()
    }
    listed = str(part.get("custom_env_names") or " ".join(variables)).split()
    return {
        scheduler: {**part, "custom_env": variables, "custom_env_names": " ".join(sorted({*listed, *names}))}
    }


def _escaped(value: str) -> str:
    """A dollar sign starts one of CycleCloud's expressions. Percent-decoding gives the value back."""
    return re.sub(r"\$|%(?=[0-9A-Fa-f]{2})", lambda found: quote(found[0]), value)


def _shell_word(value: str, scheduler: str) -> str:
    """LSF's cluster pastes each value after "export NAME=". Symphony's does not, so a space can stay."""
    telling = value if scheduler == "lsf" else value.replace(" ", "")
    if not telling or shlex.quote(telling) == telling:
        return value
    return shlex.quote(value).replace("$", "$''")  # The same to a shell, and no expression to CycleCloud.


def _mapping(value: object) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else {}


def _choice(of_set: Mapping[str, Any]) -> Choice:
    place = Place(of_set["nodearray"], of_set.get("placementGroupId", ""))
    return Choice(machine_type=of_set["definition"]["machineType"], subnet=str(place))


def shortage(of_set: Mapping[str, Any], why: str) -> Refusal:
    choice = _choice(of_set)
    return Place.of(choice).shortage(choice.machine_type, why)


def overtaken(frozen: NodeSets, status: ClusterStatus) -> tuple[Refusal, ...]:
    """For each set that no longer fits: its type has gone, or another launch has taken its group."""
    offers = ((one, _offer(_choice(one), status)) for one in frozen.sets)
    return tuple(shortage(one, offer.limit) for one, offer in offers if offer.headroom < one["count"])


def kind_of(words: str, status: int = 409) -> RefusalKind:
    if status in (401, 429):  # A password that was just rotated is soon picked up.
        return RefusalKind.TRANSIENT
    return RefusalKind.CAPACITY if _SHORTAGE.search(words) else RefusalKind.PERMANENT
