"""Azure's retail prices, for what a template launches."""

import pytest

from nodetide.model.errors import Unavailable
from nodetide.model.machine import Refused
from nodetide.model.price_sheet import PricePart
from nodetide.providers.azure_vm import prices
from tests.contract.azure_vm import retail
from tests.contract.azure_vm.cloud import BURSTABLE, LARGE, SMALL
from tests.contract.azure_vm.images import WINDOWS_SERVER
from tests.contract.azure_vm.server import Drop
from tests.contract.azure_vm.validation import ArmError

WINDOWS = {"imageId": f"{WINDOWS_SERVER}:latest", "osType": "windows", "adminPassword": "env:PASSWORD"}
WINDOWS |= {"sshPublicKey": None}


def price(site, part, size=SMALL, currency="USD", **keys):
    quote = site.provider.prices(site.template(vmType=size, **keys), PricePart(part), [size], currency)
    return {name.lower(): by_zone for name, by_zone in quote.amounts.items()}[size.lower()][""]


def test_a_size_has_the_price_of_its_market_system_and_currency_and_of_no_other_row(site):
    assert (price(site, "ondemand"), price(site, "spot")) == (100_000, 20_000)
    assert (price(site, "ondemand", **WINDOWS), price(site, "spot", **WINDOWS)) == (192_000, 38_400)
    assert price(site, "ondemand", currency="EUR") == 50_000


def test_many_sizes_are_asked_for_a_few_at_a_time_and_one_that_is_not_listed_is_left_out(site):
    names = [*(f"Standard_X{n}" for n in range(20)), LARGE.lower()]
    quote = site.provider.prices(site.template(), PricePart.ON_DEMAND, names, "USD")
    assert quote.amounts == {LARGE.lower(): {"": 400_000}}


@pytest.mark.parametrize(
    ("size", "keys", "gigabytes_of_premium"),
    [
        (SMALL, {}, 32),
        (SMALL, WINDOWS, 128),
        (BURSTABLE, {}, 32 / 4),
        (SMALL, {"rootDeviceVolumeSize": 129, "volumeType": "StandardSSD_ZRS"}, 256 / 2 * 1.5),
        (SMALL, {"dataDisks": [{"size": 5, "type": "Standard_LRS"}, {"size": 1024}]}, 32 + 32 / 4 + 1024),
        (LARGE, {"ephemeralOsDisk": True}, 0),
    ],
)
def test_a_disk_costs_what_the_smallest_tier_that_holds_it_does(site, size, keys, gigabytes_of_premium):
    assert price(site, "volumes", size, **keys) == 200 * gigabytes_of_premium


def test_the_disks_of_an_image_count_at_the_sizes_that_it_tells(site):
    [version] = site.cloud.images[0].versions.values()
    version.luns, version.size = (0,), 64
    assert price(site, "volumes") == 200 * (64 + 64)
    version.size = None
    site.provider.forget_lookups()
    with pytest.raises(Refused, match="does not tell the size of its disk at lun 0"):
        price(site, "volumes")


@pytest.mark.parametrize("answer", [(200, b"<html>"), (200, {}), (429, None), (500, {"Items": []})])
def test_a_reply_that_is_no_price_list_is_a_failure(site, answer):
    site.arm.before = lambda call: answer if call.path == retail.PATH else None
    with pytest.raises(Unavailable, match="Azure's price service"):
        price(site, "ondemand")


def test_a_service_that_does_not_answer_is_left_alone_for_a_minute(site):
    site.arm.fail_when(lambda call: call.path == retail.PATH, Drop())
    for part in ("ondemand", "volumes"):
        with pytest.raises(Unavailable, match="needs a route"):
            price(site, part)
    assert sum(call.path == retail.PATH for call in site.arm.calls) == 1
    site.arm.before, site.time = lambda call: None, site.time + 60
    assert price(site, "ondemand") == 100_000


def test_a_price_of_nothing_is_no_price(site):
    site.arm.retail.rows = [one | {"retailPrice": 0.0} for one in site.arm.retail.rows]
    for part in PricePart:
        assert not site.provider.prices(site.template(), part, [SMALL], "USD").amounts


def test_a_currency_that_azure_lacks_is_refused(site):
    with pytest.raises(Refused, match="currency"):
        price(site, "ondemand", currency="XTS")


def test_prices_need_no_right(site):
    price(site, "volumes")
    site.arm.fail_when(lambda call: call.path != retail.PATH, ArmError(403, "AuthorizationFailed"))
    assert price(site, "ondemand") == 100_000


def test_only_the_public_cloud_has_a_price_service(site):
    def account(endpoint):
        return prices.AzureAccount(subscription="", resource_group="", location="", endpoint=endpoint)

    assert prices._service(account("https://management.azure.com")) == "https://prices.azure.com"
    with pytest.raises(Refused, match="only the public cloud"):
        prices._service(account("https://management.usgovcloudapi.net"))


def test_a_product_that_shortens_windows_to_win_is_not_taken_for_linux(site):
    for row in site.arm.retail.rows:
        row["productName"] = row["productName"].replace("Series Windows", "Srs Win")
    assert (price(site, "ondemand"), price(site, "ondemand", **WINDOWS)) == (100_000, 192_000)
