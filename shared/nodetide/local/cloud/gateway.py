"""Every request passes here: it is recorded, perhaps struck by a fault, and served by us or by moto."""

import gc
import json
import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from moto.core.exceptions import ServiceException
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Response

from nodetide.local.cloud import roles, storage
from nodetide.local.cloud.control import PREFIX
from nodetide.local.cloud.faults import ApiCall, Fault, strike
from nodetide.local.cloud.wire import AwsError, Data, Incoming, ec2_reply, error_reply
from nodetide.local.cloud.world import World
from nodetide.model.errors import BadInput

MAX_CALLS = 50_000
POLL = 0.02

log = logging.getLogger(__name__)
_moto = DomainDispatcherApplication(create_backend_app)


@cache
def _load_ec2() -> Callable[[World, str, str, str, Data, int | None], Data | None]:
    """moto's EC2 loads on first use. Its catalogues are so large that each collection would stall on them."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        from nodetide.local.cloud.actions import serve

        gc.freeze()
    finally:
        if collecting:
            gc.enable()
    return serve


class Gateway:
    lock = threading.RLock()  # moto's writes are not atomic, and its state belongs to the process.

    def __init__(self, account: str, boot_seconds: Callable[[], float]) -> None:
        self.world = World(account, boot_seconds)
        self.faults: list[Fault] = []
        self.calls: deque[ApiCall] = deque(maxlen=MAX_CALLS)
        self.closed = False

    def reset(self) -> None:
        for account in {self.world.account, *(region.account for region in self.world.regions.values())}:
            storage.erase(account)
        self.world = World(self.world.account, self.world.boot_seconds)
        self.faults.clear()
        self.calls.clear()

    def __call__(self, environ: Data, start_response: Any) -> Iterable[bytes]:
        request = Incoming(environ)
        environ["HTTP_X_MOTO_ACCOUNT_ID"] = roles.account_of(request.access_key) or self.world.account
        try:
            if environ["PATH_INFO"].startswith(PREFIX):
                reply = self._control(environ, request.body)
            else:
                reply = self._answer(request, environ["werkzeug.socket"])
        except AwsError as error:
            reply = error_reply(request, error)
        except ServiceException as error:
            reply = error_reply(request, AwsError(error.code, error.message))
        except Exception as error:
            log.exception("the embedded cloud failed on %s", request.action)
            reply = error_reply(request, AwsError("InternalError", repr(error), 500))
        return reply(environ, start_response)

    def _control(self, environ: Data, body: bytes) -> Response:
        # A web page cannot send this content type to another origin without asking first.
        if (environ["REQUEST_METHOD"], environ.get("CONTENT_TYPE")) != ("POST", "application/json"):
            return Response("a control is a POST of application/json", 422)
        try:
            with self.lock:
                self.world.control(environ["PATH_INFO"].removeprefix(PREFIX), json.loads(body))
        except (BadInput, ValueError, RecursionError) as error:
            return Response(str(error), 422)
        return Response(status=204)

    def _answer(self, request: Incoming, connection: socket.socket) -> Response:
        with self.lock:
            self.calls.append(ApiCall(request.service, request.action, request.access_key))
            fault = strike(self.faults, request.action, lambda: request.parameters)
        if fault is None:
            return self._serve(request)
        if fault.kind == "shorten":
            return self._serve(request, keep=fault.keep)
        if fault.after_effect:
            with suppress(AwsError, ServiceException):
                self._serve(request)
        if fault.kind == "error":
            raise AwsError(fault.code, fault.text, fault.status)
        if fault.kind == "drop":
            connection.shutdown(socket.SHUT_RDWR)
        return Response(fault.text, fault.status)

    def _serve(self, request: Incoming, keep: int | None = None) -> Response:
        if (request.service, request.action) == ("sqs", "ReceiveMessage"):
            self._wait_for_messages(request)
        with self.lock:
            if self.closed:
                raise AwsError("ServiceUnavailable", "The embedded cloud has stopped.", 503)
            self.world.advance()
            if request.action == "AssumeRole":
                return roles.assume(request.parameters)
            account = roles.account_of(request.access_key) or self.world.account
            if request.service == "ec2":
                result = _load_ec2()(
                    self.world, account, request.region, request.action, request.parameters, keep
                )
                if result is not None:
                    return ec2_reply(request.action, result)
            if request.action == "GetProducts":
                _load_ec2()
                from nodetide.local.cloud.price_list import get_products

                return Response(json.dumps(get_products(self.world, request.region, request.parameters)))
            if request.action == "GetParameters":
                names = [name for name in request.parameters["Names"] if name not in self.world.forgotten]
                return Response(json.dumps(storage.image_parameters(account, request.region, names)))
            if request.action == "TransactWriteItems":
                with storage.cheap_rollback(self.world.account, request.region, request.parameters):
                    return Response.from_app(_moto, request.environ(), buffered=True)
            return Response.from_app(_moto, request.environ(), buffered=True)

    def _wait_for_messages(self, request: Incoming) -> None:
        """Do a long poll's waiting here, where the lock is not held."""
        started = time.monotonic()
        while not self.closed:
            with self.lock:
                wait = storage.poll_seconds(self.world.account, request.region, request.parameters)
            if time.monotonic() - started >= wait:
                break
            time.sleep(POLL)
        request.set("WaitTimeSeconds", 0)
