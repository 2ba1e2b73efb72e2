"""A strict mock of Azure Resource Manager, on loopback. Other processes can reach it too.

    with ArmServer(boot_seconds=0.2) as azure:
        path.write_text(json.dumps(templates_file(azure.endpoint)))
        ...
        assert not azure.cloud.vms and not azure.cloud.parts

Over plain HTTP the provider needs no credential. Hold `lock` to change `cloud` while it is being served.
"""

import json
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.contract.azure_vm import retail
from tests.contract.azure_vm.cloud import (
    DISKS,
    GROUP,
    LOCATION,
    NICS,
    SMALL,
    SUBNET,
    SUBSCRIPTION,
    VCPUS,
    VMS,
    Cloud,
    resource_id,
    sku,
)
from tests.contract.azure_vm.graph import Graph
from tests.contract.azure_vm.validation import ArmError, check_tags, require

SSH_KEY = "ssh-ed25519 " + "A" * 68 + " ops@example"
IMAGE = "Canonical:ubuntu-24_04-lts:server:latest"
SKUS, TAGS = "Microsoft.Compute/skus", "providers/Microsoft.Resources/tags/default"
GRAPH = "/providers/Microsoft.ResourceGraph/resources"
BLOBS, SIGNATURE = "/bootdiagnostics/", "a-dummy-signature"
VERSIONS = {
    VMS: "2025-04-01",
    DISKS: "2024-03-02",
    NICS: "2024-05-01",
    SKUS: "2021-07-01",
    TAGS: "2021-04-01",
}
_PATH = re.compile(
    r"/subscriptions/([^/]+)(?:/resourceGroups/([^/]+))?/providers/([^/]+/[^/]+)(?:/([^/]+)(?:/(.+))?)?"
)


def connection(endpoint, **settings):
    account = {"subscriptionId": SUBSCRIPTION, "resourceGroup": GROUP, "location": LOCATION}
    return {"type": "azure_vm", **account, "endpoint": endpoint} | settings


def template(**keys):
    attributes = {"type": ["String", "X86_64"], "ncpus": ["Numeric", "2"], "nram": ["Numeric", "8192"]}
    launch = {"imageId": IMAGE, "vmType": SMALL, "subnetId": SUBNET, "sshPublicKey": SSH_KEY}
    return (
        {"templateId": "vm", "provider": "azure", "maxNumber": 100, "attributes": attributes} | launch | keys
    )


def templates_file(endpoint, **keys):
    """The provider "azure", and the template "vm" with these keys."""
    return {"providers": {"azure": connection(endpoint)}, "templates": [template(**keys)]}


def event(vm_name, what="ResourceWriteSuccess"):
    """What Event Grid would send."""
    subject = resource_id(VMS, vm_name).replace("resourceGroups", "resourcegroups")
    return {
        "id": "4db48cba-50a2-455a-93b4-de41a3b5b7f6",
        "topic": f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}",
        "subject": subject,
        "eventType": f"Microsoft.Resources.{what}",
        "eventTime": "2026-01-01T00:00:00.1234567Z",
        "data": {"resourceProvider": "Microsoft.Compute", "resourceUri": subject, "status": "Succeeded"},
        "dataVersion": "2",
    }


def scheduled_event(info):
    """What Event Grid would send for one of Resource Graph's `maintenanceresources`."""
    return {
        "id": "3da1b9aa-5204-4335-8c33-c54e315dcffe",
        "topic": f"/subscriptions/{SUBSCRIPTION}",
        "subject": info["id"],
        "eventType": "Microsoft.ResourceNotifications.MaintenanceResources.ScheduledEventEmitted",
        "data": {"resourceInfo": info, "apiVersion": "2024-07-01"},
    }


class Call(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes


class Drop(Exception):
    """Close the connection with no reply."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def serve(self):
        url, content = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.command, unquote(url.path), dict(parse_qsl(url.query)), self.headers, content)
        try:
            status, body, headers = (*self.server.arm.answer(call), {})[:3]
        except ArmError as error:
            status, body, headers = error.status, error.body, error.headers
        except Drop:
            self.close_connection = True
            return
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (
            {"Content-Type": "application/json", "Content-Length": len(data)} | headers
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = serve

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # A client may be killed at any moment.
            super().handle_error(request, client_address)


class ArmServer:
    """`before` and `after` see each call, and may raise ArmError or Drop. `before` may return the answer."""

    def __init__(self, boot_seconds=None, now=time.time, tls=None):
        self.cloud = Cloud(now, boot_seconds)
        self.graph = Graph(self.cloud)
        self.retail = retail.Retail()
        self.lock = threading.RLock()
        self.calls = []
        self.before = self.after = lambda call: None
        self.page_size = 15
        self.token = "none"
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.arm = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def boot(self):
        with self.lock:
            self.cloud.boot()

    def lose_next_reply(self, method="PUT"):
        def lose(call):
            if call.method == method:
                self.after = lambda call: None
                raise Drop

        self.after = lose

    def fail_when(self, condition, error):
        def fail(call):
            if condition(call):
                raise error

        self.before = fail

    def answer(self, call):
        with self.lock:
            self.calls.append(call)
            if self.cloud.boot_seconds is not None:
                self.cloud.boot(self.cloud.boot_seconds)
            answer = self.before(call) or self._route(call)
            self.after(call)
            return answer

    def _serial_log(self, call):
        """A page blob, which only its link's signature opens."""
        require(call.query == {"sig": SIGNATURE} and "Authorization" not in call.headers, "not signed")
        text = self.cloud.vms[call.path.removeprefix(BLOBS)].console.encode()
        blob = text + b"\0" * (-len(text) % 512)
        first, last = map(int, call.headers["Range"].removeprefix("bytes=").split("-"))
        if first >= len(blob):
            raise ArmError(416, "InvalidRange")
        part = blob[first : last + 1]
        return 206, part, {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(blob)}"}

    def _route(self, call):
        if call.path.startswith(BLOBS):
            return self._serial_log(call)
        if call.path == retail.PATH:
            return 200, self.retail.answer(call, self.endpoint)
        if call.headers.get("Authorization") != f"Bearer {self.token}":
            raise ArmError(401, "InvalidAuthenticationToken")
        if (call.method, call.path, call.query) == ("POST", GRAPH, {"api-version": "2022-10-01"}):
            return 200, self.graph.answer(json.loads(call.body), self.page_size)
        if call.method == "GET" and re.search(
            "(?i)/Microsoft.Compute/(locations|galleries|images)/", call.path
        ):
            return 200, self.cloud.images.answer(call)
        match = _PATH.fullmatch(call.path)
        require(match, call.path, "InvalidResourceType")
        subscription, group, kind, name, action = match.groups()
        version = VERSIONS.get(TAGS if action == TAGS else kind)
        require(version and call.query.get("api-version") == version, kind, "InvalidApiVersionParameter")
        if call.body and call.headers.get("Content-Type") != "application/json":
            raise ArmError(415, "UnsupportedMediaType")
        if subscription != SUBSCRIPTION:
            raise ArmError(404, "SubscriptionNotFound")
        if group and group.lower() != GROUP.lower():
            raise ArmError(404, "ResourceGroupNotFound", f"Resource group '{group}' could not be found.")
        if not name:
            require(call.method == "GET", call.method, "BadRequest")
            return 200, self._listing(call, kind, group)
        require(group, "A resource is in a group.", "BadRequest")
        return self._vm(call, name, action) if kind == VMS else self._part(call, kind, name)

    def _listing(self, call, kind, group):
        options = {
            key: value for key, value in call.query.items() if key not in ("api-version", "$skiptoken")
        }
        if kind == SKUS:
            require(options == {"$filter": f"location eq '{LOCATION}'"}, "bad filter", "BadRequest")
            return {"value": [{"resourceType": "disks", "name": "Premium_LRS"}, *map(sku, VCPUS)]}
        status_only = kind == VMS and not group and options == {"statusOnly": "true"}
        require(status_only or not options, f"{options} is not allowed here", "BadRequest")
        items = (
            self.cloud.vms if kind == VMS else {k: p for k, p in self.cloud.parts.items() if p.kind == kind}
        )
        rest = sorted(key for key in items if key > call.query.get("$skiptoken", ""))
        page = {
            "value": [
                items[key].status() if status_only else items[key].shown() for key in rest[: self.page_size]
            ]
        }
        if len(rest) > self.page_size:
            query = urlencode(call.query | {"$skiptoken": rest[self.page_size - 1]})
            page["nextLink"] = f"{self.endpoint}{call.path}?{query}"
        return page

    def _vm(self, call, name, action):
        vm, route = self.cloud.vms.get(name.lower()), (call.method, action)
        if route == ("PUT", None):
            if vm and call.headers.get("If-None-Match") == "*":
                raise ArmError(412, "PreconditionFailed")
            if vm:
                raise ArmError(409, "PropertyChangeNotAllowed", "Changing 'customData' is not allowed.")
            return 201, self.cloud.create(name, json.loads(call.body)).shown()
        if vm is None:
            if route == ("DELETE", None):
                return 204, None
            raise ArmError(404, "ResourceNotFound", f"The Resource '{VMS}/{name}' was not found.")
        if route == ("GET", None):
            return 200, vm.shown(call.query.get("$expand") == "instanceView")
        if route == ("GET", "instanceView"):
            return 200, vm.view()
        if route == ("POST", "retrieveBootDiagnosticsData"):
            if (
                not vm.body["properties"]
                .get("diagnosticsProfile", {})
                .get("bootDiagnostics", {})
                .get("enabled")
            ):
                raise ArmError(409, "OperationNotAllowed", "Boot diagnostics is not enabled.")
            return 200, {"serialConsoleLogBlobUri": f"{self.endpoint}{BLOBS}{name.lower()}?sig={SIGNATURE}"}
        if route == ("PATCH", TAGS):
            change = json.loads(call.body)
            tags = change["properties"]["tags"]
            require(change["operation"] in ("Merge", "Delete") and tags, "The mock only merges and deletes.")
            if change["operation"] == "Merge":
                check_tags(vm.tags | tags)
                vm.tags.update(tags)
            else:
                vm.body["tags"] = dict(vm.tags.items() - tags.items())
            return 200, {"properties": {"tags": vm.tags}}
        require(
            route in (("DELETE", None), ("POST", "start"), ("POST", "deallocate")), str(route), "BadRequest"
        )
        self.cloud.begin(vm, action or "delete")
        return 202, None

    def _part(self, call, kind, name):
        part = self.cloud.parts.get(name.lower())
        require(call.method in ("GET", "DELETE"), call.method, "BadRequest")
        if part is None or part.kind != kind:
            if call.method == "DELETE":
                return 204, None
            raise ArmError(404, "ResourceNotFound")
        if call.method == "GET":
            return 200, part.shown()
        self.cloud.remove_part(part)
        return 202, None
