"""A stack's address records, in a Route 53 zone that it may share with others."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from nodetide.model.errors import BadInput
from nodetide.providers import aws

TTL = 30
CHUNK = 200  # Route 53 takes 1,000 records in a call, and counts an upsert twice.
PAGE = 300


class Route53Dns:
    def __init__(self, stack: str, zone_id: str, *, endpoint: str | None = None) -> None:
        self._stack = stack
        self._zone_id = zone_id
        self._endpoint = endpoint

    @cached_property
    def _client(self) -> Any:
        return aws.client("route53", None, self._endpoint, attempts=2)

    @cached_property
    def domain(self) -> str:
        with aws.available(f"reading the DNS zone {self._zone_id}"):
            zone = self._client.get_hosted_zone(Id=self._zone_id)["HostedZone"]["Name"]
        return _plain(f"{self._stack}.{zone}")

    def records(self) -> dict[str, str]:
        return {name: record["ResourceRecords"][0]["Value"] for name, record in self._stored().items()}

    def change(self, put: Mapping[str, str], delete: Mapping[str, str]) -> None:
        """A record is deleted only if it still has the address given, and is not also put."""
        put = {_plain(name): address for name, address in put.items()}
        delete = {_plain(name): address for name, address in delete.items()}
        for name in (*put, *delete):
            if not name.endswith(f".{self.domain}"):
                raise BadInput(f"the name {name!r} is outside this stack's domain, {self.domain}")
        # A delete must repeat the stored record exactly, or it fails its whole batch.
        changes = [
            {"Action": "DELETE", "ResourceRecordSet": record}
            for name, record in (self._stored() if delete else {}).items()
            if name not in put and record["ResourceRecords"][0]["Value"] == delete.get(name)
        ]
        for name, address in put.items():
            record = {"Name": f"{name}.", "Type": "A", "TTL": TTL, "ResourceRecords": [{"Value": address}]}
            changes.append({"Action": "UPSERT", "ResourceRecordSet": record})
        with aws.available("ChangeResourceRecordSets"):
            for start in range(0, len(changes), CHUNK):
                batch = {"Changes": changes[start : start + CHUNK]}
                self._client.change_resource_record_sets(HostedZoneId=self._zone_id, ChangeBatch=batch)

    def _stored(self) -> dict[str, Any]:
        with aws.available("ListResourceRecordSets"):
            return {
                name: record
                for record in self._from_domain_on()
                if (name := _plain(record["Name"])).endswith(f".{self.domain}")
                and record["Type"] == "A"
                and record.get("ResourceRecords")
                and "SetIdentifier" not in record
            }

    def _from_domain_on(self) -> Iterator[Any]:
        """Route 53 sorts by reversed labels, so a domain's records lie together, after its own name."""
        start = {"StartRecordName": f"{self.domain}."}
        while True:
            page = self._client.list_resource_record_sets(
                HostedZoneId=self._zone_id, MaxItems=str(PAGE), **start
            )
            records = page["ResourceRecordSets"]
            yield from records
            if not page["IsTruncated"] or _is_past(page["NextRecordName"], self.domain):
                return
            start = {
                f"StartRecord{part}": page[f"NextRecord{part}"]
                for part in ("Name", "Type", "Identifier")
                if f"NextRecord{part}" in page
            }


def _is_past(name: str, domain: str) -> bool:
    key, prefix = (".".join(reversed(_plain(one).split("."))) + "." for one in (name, domain))
    return key > prefix and not key.startswith(prefix)


def _plain(name: str) -> str:
    """In lower case, with no final dot, and with Route 53's octal escapes undone."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), name).lower().removesuffix(".")
