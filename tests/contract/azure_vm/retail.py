"""The Retail Prices API, with made-up prices, and the rows of other kinds that come with a size."""

import re
from urllib.parse import urlencode

from tests.contract.azure_vm.cloud import VCPUS
from tests.contract.azure_vm.validation import LOCATION, require

PATH = "/api/retail/prices"
RATES = {"USD": 1.0, "EUR": 0.5}
A_VCPU, LICENCE, SPOT_SHARE = 0.05, 0.046, 0.2
A_GIB = {"P": 0.146, "E": 0.073, "S": 0.0365}  # For a month. ZRS is half as much again.
TIERS = {1: 4, 2: 8, 3: 16, 4: 32, 6: 64, 10: 128, 15: 256, 20: 512, 30: 1024, 40: 2048, 50: 4096}
_PRODUCTS = {"P": "Premium SSD", "E": "Standard SSD", "S": "Standard HDD"}


def row(service, product, sku, price, **more):
    return {
        "serviceName": service,
        "productName": product,
        "skuName": sku,
        "meterName": sku,
        "armSkuName": "",
        "armRegionName": LOCATION,
        "retailPrice": price,
        "type": "Consumption",
        "unitOfMeasure": "1 Hour",
        "effectiveStartDate": "2024-01-01T00:00:00Z",
        "isPrimaryMeterRegion": True,
    } | more


def _of_size(size):
    sku, linux = size.removeprefix("Standard_").replace("_", " "), A_VCPU * VCPUS[size]
    windows, series = linux + LICENCE * VCPUS[size], "Virtual Machines Dsv5 Series"
    kinds = [
        (series, sku, linux, {}),
        (series, f"{sku} Spot", linux * SPOT_SHARE, {}),
        (f"{series} Windows", sku, windows, {}),
        (f"{series} Windows", f"{sku} Spot", windows * SPOT_SHARE, {}),
        (series, f"{sku} Low Priority", 7.0, {}),
        ("Dsv5 Series Cloud Services", sku, 7.0, {}),
        (f"{series} Windows", sku, 7.0, {"type": "DevTestConsumption"}),
        (series, sku, 700.0, {"type": "Reservation", "reservationTerm": "1 Year"}),
        (series, sku, 7.0, {"effectiveStartDate": "2020-01-01T00:00:00Z"}),
        (series, sku, 7.0, {"effectiveStartDate": "2999-01-01T00:00:00Z"}),
        (series, sku, 7.0, {"armRegionName": "eastus"}),
    ]
    return [row("Virtual Machines", *kind, armSkuName=size, **more) for *kind, more in kinds]


def _of_disks():
    for letter, product in _PRODUCTS.items():
        for number, size in TIERS.items():
            for redundancy, factor in {"LRS": 1.0, "ZRS": 1.5}.items():
                if letter != "S" or (size >= 32 and redundancy == "LRS"):
                    sku, price = f"{letter}{number} {redundancy}", A_GIB[letter] * size * factor
                    for meter, amount in {f"{sku} Disk": price, f"{sku} Disk Mount": 1.0}.items():
                        more = {"meterName": meter, "unitOfMeasure": "1/Month"}
                        yield row("Storage", f"{product} Managed Disks", sku, amount, **more)


class Retail:
    def __init__(self):
        self.rows = [*(one for size in VCPUS for one in _of_size(size)), *_of_disks()]

    def answer(self, call, endpoint, page_size=25):
        require("Authorization" not in call.headers, "A token must not go to another service.")
        currency = call.query.get("currencyCode", "'USD'").strip("'")
        require(currency in RATES, "Invalid OData parameters supplied", "BadRequest")
        found = self.rows
        for clause in call.query["$filter"].split(" and "):
            terms = re.findall(r"(\w+) eq '([^']*)'", clause.replace("priceType", "type"))
            require(0 < len(terms) <= 15, "Invalid OData parameters supplied", "BadRequest")
            found = [one for one in found if any(one[key].lower() == value.lower() for key, value in terms)]
        start = int(call.query.get("$skip", 0))
        items = [
            one | {"currencyCode": currency, "retailPrice": one["retailPrice"] * RATES[currency]}
            for one in found[start : start + page_size]
        ]
        link = f"{endpoint}{PATH}?{urlencode(call.query | {'$skip': start + page_size})}"
        more = link if found[start + page_size :] else None
        return {"BillingCurrency": currency, "Items": items, "NextPageLink": more, "Count": len(items)}
