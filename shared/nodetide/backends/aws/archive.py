"""The Archive port on S3."""

from collections.abc import Iterator
from typing import Any

from nodetide.backends.aws import names
from nodetide.backends.aws.session import Aws


class S3Archive:
    READ_AHEAD = 8  # The client keeps ten connections.

    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    @property
    def _s3(self) -> Any:
        return self._aws.client("s3")

    def _bucket(self) -> dict[str, str]:
        # Bucket names are global and this one can be guessed, so S3 is told whose it must be.
        account = self._aws.account()
        name = names.bucket(self._aws.stack, account, self._s3.meta.region_name)
        return {"Bucket": name, "ExpectedBucketOwner": account}

    def put(self, key: str, data: bytes) -> None:
        with self._aws.trying_to(f"write {key} to the archive"):
            self._s3.put_object(**self._bucket(), Key=key, Body=data)

    def get(self, key: str) -> bytes:
        with self._aws.trying_to(f"read {key} from the archive"):
            data: bytes = self._s3.get_object(**self._bucket(), Key=key)["Body"].read()
        return data

    def keys(self, prefix: str = "", start_after: str = "") -> Iterator[str]:
        after = {"StartAfter": start_after} if start_after else {}
        with self._aws.trying_to("list the archive"):
            pages = self._s3.get_paginator("list_objects_v2")
            for page in pages.paginate(**self._bucket(), Prefix=prefix, **after):
                yield from (entry["Key"] for entry in page.get("Contents", []))
