"""DynamoDB and EC2 for one pass: full-size replies over TLS, paged as AWS pages them, and counted."""

import bisect
import json
import math
import ssl
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import msgspec

from nodetide.model.machine import Tag
from tests.benchmarks.bill.sdk import INSTANCE
from tests.support.meters import KB, OVERHEAD, PAGE

NAMESPACE = "http://ec2.amazonaws.com/doc/2016-11-15/"
IMAGE = "ami-0123456789abcdef0"  # That of INSTANCE.
# What INSTANCE has, and what a machine has in its place.
_OWN = {
    "<value>ip-127-1-0-1.ec2.internal<": lambda one: f"<value>{one.tags.get(Tag.HOST, one.name)}<",
    "ip-127-1-0-1.ec2.internal": lambda one: one.name,
    ">127.1.0.1<": lambda one: f">{one.address}<",
    "<name>running": lambda one: f"<name>{one.state}",
    "req-0123456789abcdef0/1": lambda one: one.tags[Tag.ATTEMPT],
    "req-0123456789abcdef0": lambda one: one.tags[Tag.REQUEST],
    "INSTANCE_ID": lambda one: one.id,
}


class Table:
    """`counts` has calls, items_read, read_units and items_written."""

    def __init__(self, bodies):
        self.bodies = {
            f"{kind.kind}#{id}": body.decode() for kind, alike in bodies.items() for id, body in alike.items()
        }
        self.keys, self.counts = sorted(self.bodies), Counter()

    def answer(self, operation, call):
        self.counts["calls"] += 1
        return msgspec.json.encode(getattr(self, operation)(call))

    def _size(self, key):
        return OVERHEAD + len(key) + len(self.bodies.get(key, ""))

    def _items(self, keys, size):
        self.counts.update(items_read=len(keys), read_units=math.ceil(size / (4 * KB)))
        return [{"sk": {"S": key}, "body": {"S": self.bodies[key]}} for key in keys if key in self.bodies]

    def GetItem(self, call):
        key = call["Key"]["sk"]["S"]
        found = self._items([key], self._size(key))
        return {"Item": found[0]} if found else {}

    def BatchGetItem(self, call):
        [(table, asked)] = call["RequestItems"].items()
        keys = [key["sk"]["S"] for key in asked["Keys"]]
        return {"Responses": {table: [item for key in keys for item in self._items([key], self._size(key))]}}

    def Query(self, call):
        [prefix] = (value["S"] for value in call["ExpressionAttributeValues"].values() if "#" in value["S"])
        after = call.get("ExclusiveStartKey", {}).get("sk", {}).get("S")
        at = bisect.bisect_right(self.keys, after) if after else bisect.bisect_left(self.keys, prefix)
        keys, size = [], 0
        while size < PAGE and at < len(self.keys) and self.keys[at].startswith(prefix):
            keys.append(self.keys[at])
            size, at = size + self._size(keys[-1]), at + 1
        more = {"LastEvaluatedKey": {"pk": {"S": "cluster"}, "sk": {"S": keys[-1]}}} if size >= PAGE else {}
        return {"Items": self._items(keys, size), "Count": len(keys), **more}

    def PutItem(self, call):
        self.DeleteItem({"Key": call["Item"]})
        bisect.insort(self.keys, key := call["Item"]["sk"]["S"])
        self.bodies[key] = call["Item"]["body"]["S"]
        return {}

    def DeleteItem(self, call):
        key = call["Key"]["sk"]["S"]
        assert not key.startswith("node#"), "the listing differs from the nodes"
        self.counts["items_written"] += 1
        if self.bodies.pop(key, None):
            self.keys.remove(key)
        return {}


class Cloud:
    """`chains` has the sizes of the pages of each listing, by its pattern of ids."""

    def __init__(self, machines):
        self.machines, self.chains, self.other_calls = machines, defaultdict(list), 0
        self._form = "".join(line.strip() for line in INSTANCE.read_text().splitlines())
        for number, text in enumerate(_OWN):
            self._form = self._form.replace(text, f"{{{number}}}")

    def answer(self, call):
        if call["Action"] == "DescribeInstances":
            found = self._page(call)
        else:
            assert call["Action"] == "DescribeInstanceStatus", call
            found, self.other_calls = "<instanceStatusSet/>", self.other_calls + 1
        return f'<{call["Action"]}Response xmlns="{NAMESPACE}">{found}</{call["Action"]}Response>'.encode()

    def _page(self, call):
        pattern, start = call.get("Filter.2.Value.1", "*"), int(call.get("NextToken", 0))
        matching = [one for one in self.machines if one.id.endswith(pattern.removeprefix("*"))]
        page = matching[start : (end := start + int(call["MaxResults"]))]
        self.chains[pattern].append(len(page))
        instances = (self._form.format(*(own(one) for own in _OWN.values())) for one in page)
        # A reservation for each, which is the most that there can be.
        head = "<item><reservationId>r-0123456789abcdef0</reservationId><ownerId>123456789012</ownerId>"
        items = "".join(f"{head}<groupSet/><instancesSet>{one}</instancesSet></item>" for one in instances)
        token = f"<nextToken>{end}</nextToken>" if end < len(matching) else ""
        return f"<reservationSet>{items}</reservationSet>{token}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        with self.server.lock:
            if target := self.headers["X-Amz-Target"]:
                reply = self.server.table.answer(target.partition(".")[2], json.loads(body))
            else:
                reply = self.server.cloud.answer(dict(parse_qsl(body)))
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(table, cloud, certificate, key):
    """Gives the endpoint."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.table, server.cloud, server.lock = table, cloud, threading.Lock()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
