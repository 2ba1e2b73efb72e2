"""The Store port on DynamoDB: one partition, sorted by kind and id."""

import random
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pynamodb.attributes import NumberAttribute, UnicodeAttribute
from pynamodb.connection import Connection
from pynamodb.connection.base import MetaTable
from pynamodb.exceptions import PynamoDBException, TransactWriteError
from pynamodb.expressions.condition import Condition
from pynamodb.models import Model
from pynamodb.transactions import TransactWrite

from nodetide.backends import records
from nodetide.backends.aws import names
from nodetide.backends.aws.session import Aws
from nodetide.backends.sharing import share
from nodetide.model.errors import BadInput, Unavailable, Unreadable
from nodetide.model.node import Node
from nodetide.model.record import FORMAT, R, Record, encode
from nodetide.ports import Skip, readable

PARTITION = "cluster"
MAX_KEY_BYTES = 1024
MAX_BATCH_GET = 100
MAX_EMPTY_BATCHES = 5
THROTTLED_PAUSES = (0.2, 0.4, 0.8, 1.6)
_RACES = {"ConditionalCheckFailed", "TransactionConflict"}
_THROTTLES = {"ThrottlingError", "ProvisionedThroughputExceeded"}
READ = ["sk", "body"]  # botocore takes about as long over each attribute of a reply, whatever its size.


class Item(Model):
    pk = UnicodeAttribute(hash_key=True)
    sk = UnicodeAttribute(range_key=True)
    version = NumberAttribute()
    format = NumberAttribute()
    body = UnicodeAttribute()


class ProfileConnection(Connection):
    """A Model's own connection takes no profile, and loads botocore's data a second time."""

    def __init__(self, aws: Aws, table: str) -> None:
        super().__init__()
        self._aws = aws
        keys = {"pk": "HASH", "sk": "RANGE"}
        schema = {
            "TableName": table,
            "KeySchema": [{"AttributeName": name, "KeyType": role} for name, role in keys.items()],
            "AttributeDefinitions": [{"AttributeName": name, "AttributeType": "S"} for name in keys],
        }
        self.add_meta_table(MetaTable(schema))

    @property
    def client(self) -> Any:
        return self._aws.client("dynamodb")


class DynamoStore:
    def __init__(self, aws: Aws) -> None:
        class StackItem(Item):
            class Meta:
                table_name = names.table(aws.stack)

        self._aws = aws
        self._name = names.table(aws.stack)
        self._item: type[Item] = StackItem
        self._connection = ProfileConnection(aws, self._name)

    def get(self, kind: type[R], id: str) -> R | None:
        key = _key(kind, id)
        if key is None:
            return None
        with self._aws.trying_to(f"read the table {self._name}"):
            item = self._connection.get_item(self._name, PARTITION, key, consistent_read=True).get("Item")
        return next(readable([_record(kind, item)], None)) if item else None

    def get_many(self, kind: type[R], ids: Iterable[str], *, skip: Skip = None) -> dict[str, R]:
        keys = [key for id in dict.fromkeys(ids) if (key := _key(kind, id))]
        with self._aws.trying_to(f"read the table {self._name}"):
            found = [_record(kind, item) for item in self._items(keys)]
        return {record.id: record for record in readable(found, skip)}

    def _items(self, keys: Sequence[str]) -> Iterator[Any]:
        # Model.batch_get asks again for unprocessed keys with no pause and no limit.
        waiting: list[Any] = [{"pk": {"S": PARTITION}, "sk": {"S": key}} for key in keys]
        empty = 0
        while waiting:
            reply = self._connection.batch_get_item(
                self._name, waiting[:MAX_BATCH_GET], consistent_read=True, attributes_to_get=READ
            )
            items = reply["Responses"].get(self._name, [])
            yield from items
            left = reply.get("UnprocessedKeys", {}).get(self._name, {}).get("Keys", [])
            waiting = left + waiting[MAX_BATCH_GET:]
            if left:
                empty = 0 if items else empty + 1
                if empty == MAX_EMPTY_BATCHES:
                    raise Unavailable(f"cannot read the table {self._name}: it keeps leaving keys unread")
                time.sleep(random.uniform(0, 0.05 * 2**empty))

    def list(self, kind: type[R], prefix: str = "", *, skip: Skip = None) -> Sequence[R]:
        return [*readable(self._query(kind, prefix), skip)]

    def scan(self, kind: type[R], *, skip: Skip = None) -> Iterator[R]:
        return readable(self._query(kind, ""), skip)

    def _query(self, kind: type[R], prefix: str) -> Iterator[R | Unreadable]:
        # Model.query would build an Item for each, which costs more than decoding its record.
        key, start, held = _key(kind, prefix), None, dict[Any, Any]()
        while key:
            with self._aws.trying_to(f"read the table {self._name}"):
                reply = self._connection.query(
                    self._name,
                    PARTITION,
                    Item.sk.startswith(key),
                    attributes_to_get=READ,
                    consistent_read=True,
                    exclusive_start_key=start,
                )
                for item in reply["Items"]:
                    if isinstance(record := _record(kind, item), Node) and start:
                        share(record, held)
                    yield record
            if not (start := reply.get("LastEvaluatedKey")):
                return

    def write(self, put: Sequence[Record] = (), delete: Sequence[Record] = ()) -> None:
        records.check_write([*put, *delete])
        self._aws.check_account()
        with self._aws.trying_to(f"write to the table {self._name}"):
            for longest_pause in (*THROTTLED_PAUSES, None):
                try:
                    self._write(put, delete)
                    break
                except PynamoDBException as error:
                    if _codes(error) & _RACES:
                        raise records.conflict([*put, *delete]) from error
                    if longest_pause is None or not _is_throttled_transaction(error):
                        raise
                time.sleep(random.uniform(longest_pause / 2, longest_pause))

    def _write(self, put: Sequence[Record], delete: Sequence[Record]) -> None:
        # A transaction costs twice as much as a plain write.
        if len(put) + len(delete) > 1:
            with TransactWrite(connection=self._connection) as transaction:
                for record in put:
                    transaction.save(self._next(record), _unchanged(record))
                for record in delete:
                    transaction.delete(self._named(record), _unchanged(record))
        elif put:
            item = self._next(put[0])
            self._connection.put_item(self._name, PARTITION, item.sk, item.serialize(), _unchanged(put[0]))
        elif delete:
            key = self._named(delete[0]).sk
            self._connection.delete_item(self._name, PARTITION, key, _unchanged(delete[0]))

    def _named(self, record: Record, **attributes: Any) -> Item:
        key = _key(type(record), record.id)
        if key is None:
            raise BadInput(f"the id of {record.kind} {record.id[:40]!r} is too long, or is not valid text")
        return self._item(PARTITION, key, **attributes)

    def _next(self, record: Record) -> Item:
        stored = records.next_version(record)
        return self._named(record, version=stored.version, format=FORMAT, body=encode(stored).decode())


def _record(kind: type[R], item: Any) -> R | Unreadable:
    id, version = item["sk"]["S"].partition("#")[2], item.get("version", {}).get("N", "")
    return records.read(kind, id, item.get("body", {}).get("S"), int(version) if version.isdecimal() else 0)


def _key(kind: type[Record], id: str) -> str | None:
    """None for an id that no item can have."""
    key = f"{kind.kind}#{id}"
    try:
        return key if len(key.encode()) <= MAX_KEY_BYTES else None
    except UnicodeEncodeError:
        return None


def _unchanged(record: Record) -> Condition:
    return Item.version == record.version if record.version else Item.sk.does_not_exist()


def _codes(error: PynamoDBException) -> set[str]:
    reasons = error.cancellation_reasons if isinstance(error, TransactWriteError) else []
    codes = (error.cause_response_code, *(reason.code for reason in reasons if reason))
    return {code.removesuffix("Exception") for code in codes if code}


def _is_throttled_transaction(error: PynamoDBException) -> bool:
    """The SDK retries any other throttled call. This comes as a cancellation, which it does not."""
    return "TransactionCanceled" in (codes := _codes(error)) and bool(codes & _THROTTLES)
