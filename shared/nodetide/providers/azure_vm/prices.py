"""Azure's retail prices, which need no sign-in: of sizes, pay as you go or spot, and of managed disks."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from nodetide.model.errors import Unavailable
from nodetide.model.machine import refused
from nodetide.model.money import millionths
from nodetide.model.price_sheet import HOURS_A_MONTH, Amounts
from nodetide.model.sequences import chunks
from nodetide.providers.azure_vm.arm import Calls
from nodetide.providers.azure_vm.images import Image
from nodetide.providers.azure_vm.settings import AzureAccount, AzureVmSpec
from nodetide.providers.azure_vm.sizes import VmSize

BUDGET = 10.0  # Seconds.
SIZES_A_CALL = 10  # A long filter is refused.
MOST_PAGES = 20
_PUBLIC = {"management.azure.com": "https://prices.azure.com"}
# A disk is billed as the smallest tier that holds it. By GiB: the tier's number.
_TIERS = dict(
    zip((2**n for n in range(2, 16)), (1, 2, 3, 4, 6, 10, 15, 20, 30, 40, 50, 60, 70, 80), strict=True)
)
# By the first part of a disk's type: its tiers' letter, the smallest of them, and its product.
_DISKS = {
    "Premium": ("P", 4, "Premium SSD Managed Disks"),
    "StandardSSD": ("E", 4, "Standard SSD Managed Disks"),
    "Standard": ("S", 32, "Standard HDD Managed Disks"),
}


class _Item(msgspec.Struct, rename="camel"):
    currency_code: str
    retail_price: float
    type: str
    unit_of_measure: str
    product_name: str
    sku_name: str
    meter_name: str
    arm_sku_name: str = ""
    effective_start_date: str = ""  # Such as 2021-11-01T00:00:00Z, so they sort as text.
    is_primary_meter_region: bool = True


class _Items(msgspec.Struct, rename="pascal"):
    items: list[_Item]
    next_page_link: str | None = None


def of_sizes(calls: Calls, names: Collection[str], currency: str, *, windows: bool, spot: bool) -> Amounts:
    found: Amounts = {}
    for some in chunks(list(names), SIZES_A_CALL):
        for item in _in_force(calls, "Virtual Machines", "armSkuName", some, currency):
            product, meter = item.product_name.lower(), f"{item.sku_name} {item.meter_name}".lower()
            # Cloud Services has rows under the same sizes, at the prices of Windows.
            is_other = "cloudservices" in product.replace(" ", "") or "low priority" in meter
            is_windows = "windows" in product or "win" in product.split()  # As in "NCCadsv5 Srs Win".
            is_its_kind = (is_windows, "spot" in meter) == (windows, spot)
            if is_its_kind and not is_other and item.unit_of_measure == "1 Hour":
                found[item.arm_sku_name.lower()] = {"": millionths(item.retail_price)}
    return found


def of_disks(
    calls: Calls, spec: AzureVmSpec, image: Image, sizes: Mapping[str, VmSize | None], currency: str
) -> Amounts:
    meters = {name: list(_meters(spec, image, size)) for name, size in sizes.items()}
    monthly = {}
    if products := sorted({product for needed in meters.values() for product, _ in needed}):
        for item in _in_force(calls, "Storage", "productName", products, currency):
            if item.unit_of_measure.endswith("Month"):
                monthly[item.product_name, item.meter_name.removesuffix("s")] = item.retail_price
    return {
        name: {"": millionths(sum(monthly[meter] for meter in needed) / HOURS_A_MONTH)}
        for name, needed in meters.items()
        if all(meter in monthly for meter in needed)
    }


def _meters(spec: AzureVmSpec, image: Image, size: VmSize | None) -> Iterator[tuple[str, str]]:
    """The product and the meter of each disk. With no type, Azure gives the best that the size takes."""
    usual = "Standard_LRS" if size and size.can("PremiumIO") == "False" else "Premium_LRS"
    root = spec.disk_size or image.root_size or (127 if spec.windows else 30)
    disks = [] if spec.ephemeral_os_disk else [(spec.disk_type, root)]
    for disk in spec.data_disks:
        if not (gigabytes := disk.size or image.data_sizes.get(disk.lun or 0)):
            raise refused(f"the image does not tell the size of its disk at lun {disk.lun}; dataDisks can")
        disks.append((disk.type, gigabytes))
    for disk_type, gigabytes in disks:
        kind, _, redundancy = (disk_type or usual).partition("_")
        letter, least, product = _DISKS[kind]
        tier = next(number for most, number in _TIERS.items() if most >= max(gigabytes, least))
        yield product, f"{letter}{tier} {redundancy} Disk"


def _in_force(calls: Calls, service: str, field: str, values: Iterable[str], currency: str) -> list[_Item]:
    """Pay as you go. Of several rows for one meter, the one that counts comes last.

    It names no api-version, since the later ones heed the case of a size's name.
    """
    terms = {"serviceName": service, "armRegionName": calls.account.location, "priceType": "Consumption"}
    either = " or ".join(_equals(field, value) for value in values)
    wanted = " and ".join([*(_equals(*term) for term in terms.items()), f"({either})"])
    query = urlencode({"currencyCode": f"'{currency}'", "$filter": wanted}, quote_via=quote, safe="$'")
    items = _pages(calls, query)
    if theirs := next((one.currency_code for one in items if one.currency_code != currency), ""):
        raise refused(f"Azure's are in {theirs[:3]}, and the stack's currency is {currency}")
    now = datetime.now(UTC).isoformat()
    return sorted(
        (
            one
            for one in items
            if one.type == "Consumption" and one.retail_price > 0 and one.effective_start_date < now
        ),
        key=lambda one: (one.effective_start_date, one.is_primary_meter_region, one.retail_price),
    )


def _equals(field: str, value: str) -> str:
    return "{} eq '{}'".format(field, value.replace("'", "''"))


def _pages(calls: Calls, query: str) -> list[_Item]:
    address, items = f"{_service(calls.account)}/api/retail/prices", []
    for _ in range(MOST_PAGES):
        status, content = calls.unsigned(f"{address}?{query}")
        if status == 400:
            raise refused("Azure's price service refused the question; it may not have the stack's currency")
        if status != 200:
            raise Unavailable(f"Azure's price service answered with HTTP {status}")
        try:
            page = msgspec.json.decode(content, type=_Items)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise Unavailable("Azure's price service gave a reply that is not a price list") from error
        items += page.items
        if not (page.items and page.next_page_link):
            return items
        query = urlsplit(page.next_page_link).query  # Whatever host the link names.
    raise Unavailable(f"Azure's price service gave over {MOST_PAGES} pages")


def _service(account: AzureAccount) -> str:
    """A mock on this host serves prices too."""
    host = urlsplit(account.endpoint).hostname or ""
    if host in ("127.0.0.1", "localhost"):
        return account.endpoint
    if host not in _PUBLIC:
        raise refused("Azure's price service has only the public cloud's prices")
    return _PUBLIC[host]
