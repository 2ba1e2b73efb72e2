"""EC2's prices: machines on demand and volumes from the Price List API, and spot from EC2's own history."""

import math
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

import msgspec
from botocore import exceptions

from nodetide.model.errors import Unavailable
from nodetide.model.machine import Market, Refused, refused
from nodetide.model.money import millionths
from nodetide.model.price_sheet import HOURS_A_MONTH, Amounts, PricePart, Quote
from nodetide.model.sequences import chunks, grouped
from nodetide.providers import aws
from nodetide.providers.ec2 import ebs
from nodetide.providers.ec2.launch_data import ebs_volumes
from nodetide.providers.ec2.lookups import BLOCK, Data
from nodetide.providers.ec2.recipe import Ec2Offer, Recipe

READ_TIMEOUT = 5.0
PATIENCE = 10.0  # Seconds within which the last page is asked for.
LEFT_ALONE_FOR = 60.0  # A service that gave no reply, so that the parts of a push do not each wait for it.
TYPES_A_CALL = 30  # A filter's value holds 1,024 characters.
LINUX = "RunInstances"
# By an image's UsageOperation, which stands for its system, software and licence.
_SPOT_PRODUCTS = {
    LINUX: "Linux/UNIX",
    f"{LINUX}:0002": "Windows",
    f"{LINUX}:0010": "Red Hat Enterprise Linux",
    f"{LINUX}:000g": "SUSE Linux",
    f"{LINUX}:0g00": "Ubuntu Pro Linux",
}
_OWN_LICENCE = (f"{LINUX}:00g0", f"{LINUX}:0800")  # Those cost what Linux does.
_CURRENCIES = {"aws": "USD", "aws-us-gov": "USD", "aws-cn": "CNY"}
_SILENT = (exceptions.ConnectionError, exceptions.ReadTimeoutError)


class _Dimension(msgspec.Struct, rename="camel"):
    unit: str
    price_per_unit: dict[str, str]


class _Term(msgspec.Struct, rename="camel"):
    price_dimensions: dict[str, _Dimension]


class _Terms(msgspec.Struct):
    on_demand: dict[str, _Term] = msgspec.field(name="OnDemand", default={})


class _Described(msgspec.Struct):
    attributes: dict[str, Any]


class _Listed(msgspec.Struct):
    product: _Described
    terms: _Terms


class _Product(NamedTuple):
    """What decides a machine's price, besides its type."""

    operation: str
    tenancy: str


def list_region(region: str, partition: str) -> str:
    """Where the Price List API is asked. Each of its few endpoints has the whole partition's prices."""
    if partition == "aws-cn":
        return "cn-northwest-1"
    if partition != "aws":
        raise refused(f"the Price List API does not serve {region}")
    return {"eu": "eu-central-1", "ap": "ap-south-1"}.get(region.partition("-")[0], "us-east-1")


class Ec2Prices:
    def __init__(self, new_client: Callable[[str, str | None], Any]) -> None:
        """It makes a client from a service and a region. None is the provider's region."""
        self._client = cache(new_client)
        self._silent: dict[str, tuple[float, str]] = {}

    def quote(self, recipe: Recipe, part: PricePart, types: Collection[str], currency: str) -> Quote:
        meta = self._client("ec2", None).meta
        if (theirs := _CURRENCIES.get(meta.partition)) != currency:
            why = f"EC2's are in {theirs}, and the stack's currency is {currency}"
            raise refused(why if theirs else f"nodetide knows of no price list for {meta.region_name}")
        offers = {name: _offers(recipe, name, part) for name in types}
        whys = {name: _why_not(recipe, offers[name], part, meta.region_name) for name in types}
        first = {name: found[0] for name, found in offers.items() if not whys[name]}
        amounts: Amounts = {}
        if part is PricePart.VOLUMES:
            amounts = self._of_volumes(recipe, first, currency)
        else:
            read = self._of_spot if part is PricePart.SPOT else self._on_demand
            for product, alike in grouped(first, lambda name: _product(recipe, first[name])).items():
                for some in chunks(alike, TYPES_A_CALL):
                    amounts |= read(product, some, currency)
        unlisted = tuple(name for name in types if whys[name] and offers[name])
        return Quote(amounts=amounts, why_not=next(filter(None, whys.values()), ""), unlisted=unlisted)

    def _on_demand(self, product: _Product, types: Collection[str], currency: str) -> Amounts:
        # The other capacity statuses are of reservations, and have the price 0 where one is used.
        wanted = {"capacitystatus": "Used", "marketoption": "OnDemand", **product._asdict()}
        found: Amounts = {}
        for attributes, unit, amount in self._listed(wanted, "instanceType", types, currency):
            if unit == "hrs" and (name := attributes.get("instanceType", "")) in types:
                found[name] = {"": max(millionths(amount), found.get(name, {}).get("", 0))}
        return found

    def _of_spot(self, product: _Product, types: Collection[str], _: str) -> Amounts:
        if (description := _SPOT_PRODUCTS.get(product.operation)) is None:
            raise refused(f"EC2 keeps no spot history for the image's software ({product.operation})")
        named = [description, f"{description} (Amazon VPC)"]
        # From now, it gives only the last change of each price.
        changes = self._items(
            self._client("ec2", None),
            "describe_spot_price_history",
            "SpotPriceHistory",
            InstanceTypes=list(types),
            Filters=[{"Name": "product-description", "Values": named}],
            StartTime=datetime.now(UTC),
        )
        found: Amounts = {}
        for one in sorted(changes, key=lambda one: one["Timestamp"]):
            if one["ProductDescription"] in named and (amount := _amount(one["SpotPrice"])):
                found.setdefault(one["InstanceType"], {})[one["AvailabilityZone"]] = millionths(amount)
        return found

    def _of_volumes(self, recipe: Recipe, offers: Mapping[str, Ec2Offer], currency: str) -> Amounts:
        used = {name: ebs.usage(ebs_volumes(recipe.spec, offer.source)) for name, offer in offers.items()}
        monthly: dict[str, float] = {}
        listed = self._listed({}, "volumeApiName", ebs.TYPES, currency) if any(used.values()) else ()
        for attributes, unit, amount in listed:
            if "-mo" in unit:
                charge = str(attributes.get("usagetype")).partition("EBS:")[2]
                monthly[charge] = amount / 1024 if unit.startswith("gibps") else amount
        return {
            name: {"": millionths(sum(monthly[charge] * n for charge, n in usage.items()) / HOURS_A_MONTH)}
            for name, usage in used.items()
            if usage.keys() <= monthly.keys()
        }

    def _listed(
        self, wanted: Mapping[str, str], field: str, values: Collection[str], currency: str
    ) -> Iterator[tuple[Data, str, float]]:
        """The attributes, unit and price of each charge that is not nothing."""
        meta = self._client("ec2", None).meta
        terms = {"regionCode": meta.region_name, **wanted}
        filters = [{"Type": "TERM_MATCH", "Field": key, "Value": value} for key, value in terms.items()]
        filters.append({"Type": "ANY_OF", "Field": field, "Value": ",".join(values)})
        client = self._client("pricing", list_region(meta.region_name, meta.partition))
        for text in self._items(
            client, "get_products", "PriceList", ServiceCode="AmazonEC2", Filters=filters
        ):
            listed = msgspec.json.decode(text, type=_Listed)
            if "Outposts" in str(listed.product.attributes.get("locationType")):
                continue
            for one in (
                d for term in listed.terms.on_demand.values() for d in term.price_dimensions.values()
            ):
                if amount := _amount(one.price_per_unit.get(currency, "")):
                    yield listed.product.attributes, one.unit.lower(), amount

    def _items(self, client: Any, method: str, key: str, **parameters: Any) -> list[Any]:
        began, items = time.monotonic(), []
        at, why = self._silent.get(method, (-math.inf, ""))
        if began - at < LEFT_ALONE_FOR:
            raise Unavailable(why)
        right = f"{client.meta.service_model.signing_name}:{client.meta.method_to_api_mapping[method]}"
        try:
            with aws.refusable(right):
                for page in client.get_paginator(method).paginate(**parameters):
                    items += page[key]
                    if page.get("NextToken") and time.monotonic() - began > PATIENCE:
                        raise Unavailable(f"{right} took too long over its pages")
        except (Refused, Unavailable) as error:
            if isinstance(error.__cause__, _SILENT):
                why = f"{client.meta.endpoint_url} does not answer, and a VPC needs a route to it"
                self._silent[method] = (time.monotonic(), why)
                raise Unavailable(why) from error
            if aws.code_of(error.__cause__) in ("AccessDeniedException", "UnauthorizedOperation"):
                raise refused(f"create_request is denied the right {right}") from error
            raise
        return items


def _offers(recipe: Recipe, machine_type: str, part: PricePart) -> list[Ec2Offer]:
    """A type that the template does not name is taken to start from its first image."""
    own = [offer for offer in recipe.offers if offer.machine_type == machine_type]
    return [offer for offer in own if offer.market.value == part.value] or own or list(recipe.offers[:1])


def _product(recipe: Recipe, offer: Ec2Offer) -> _Product:
    image = offer.source.image
    operation = image.get("UsageOperation") or LINUX + ":0002" * (image.get("Platform") == "windows")
    tenancy = recipe.spec.tenancy or offer.source.inherited.get("Placement", {}).get("Tenancy", "")
    return _Product(
        LINUX if operation in _OWN_LICENCE else operation,
        {"dedicated": "Dedicated", "host": "Host"}.get(tenancy, "Shared"),
    )


def _why_not(recipe: Recipe, offers: list[Ec2Offer], part: PricePart, region: str) -> str:
    """Where the list's price is not what such a machine costs."""
    if not offers:
        return "the template has no way to get a machine"
    if part is PricePart.SPOT:
        return ""
    if far := [one.zone for one in offers if not re.fullmatch(f"({re.escape(region)}[a-z])?", one.zone)]:
        return f"{far[0]} is not priced as its region is"
    if part is PricePart.VOLUMES:
        return ""
    blocks = {one.machine_type for one in recipe.reservations if one.market_type == BLOCK}
    on_demand = (one for one in offers if one.market is Market.ON_DEMAND)
    if any(one.source.market_type == BLOCK or one.machine_type in blocks for one in on_demand):
        return "a Capacity Block is paid for in advance, at a price of its own"
    if _product(recipe, offers[0]).tenancy == "Host":
        return "a dedicated host is paid for as a whole"
    return ""


def _amount(text: str) -> float:
    return float(text) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,20})?", text) else 0.0
