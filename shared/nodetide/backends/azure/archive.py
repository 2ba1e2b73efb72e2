"""The Archive port on Azure Blobs."""

from collections.abc import Iterator

from nodetide.backends.azure import names
from nodetide.backends.azure.account import StorageAccount


class BlobArchive:
    READ_AHEAD = 8

    def __init__(self, account: StorageAccount) -> None:
        self._account = account
        self._name = names.archive(account.stack)

    def put(self, key: str, data: bytes) -> None:
        with self._account.trying_to(f"write {key} to the archive"):
            self._account.container(self._name).upload_blob(key, data, overwrite=True)

    def get(self, key: str) -> bytes:
        with self._account.trying_to(f"read {key} from the archive"):
            return self._account.container(self._name).download_blob(key).readall()

    def keys(self, prefix: str = "", start_after: str = "") -> Iterator[str]:
        with self._account.trying_to("list the archive"):
            listed = self._account.container(self._name).list_blob_names(name_starts_with=prefix or None)
            yield from (key for key in listed if key > start_after)
