"""Requests and replies as they are on the wire."""

import json
import re
import uuid
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from io import BytesIO
from typing import Any
from urllib.parse import parse_qsl, urlencode
from xml.sax.saxutils import escape

from moto.core.parse import PROTOCOL_PARSERS
from moto.core.request import Request
from moto.core.routing import get_service_router
from moto.core.utils import get_service_model
from werkzeug import Response
from werkzeug.datastructures import MultiDict
from werkzeug.wsgi import get_input_stream

Data = dict[str, Any]

_CREDENTIAL = re.compile(r"Credential=([^/]*)/[^/]*/([^/]*)/([^/]*)/")
_REST_SERVICES = ("s3", "route53")


class AwsError(Exception):
    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.code, self.message, self.status = code, message, status


class Incoming:
    """One request, with its body read, so that it can be looked at and still be handed to moto."""

    def __init__(self, environ: Data) -> None:
        self._environ = environ
        self.body = get_input_stream(environ).read()
        signed = _CREDENTIAL.search(environ.get("HTTP_AUTHORIZATION", ""))
        self.access_key, self.region, self.service = signed.groups() if signed else ("", "", "")
        self.target: str = environ.get("HTTP_X_AMZ_TARGET", "")

    def environ(self) -> Data:
        environ = {**self._environ, "wsgi.input": BytesIO(self.body), "CONTENT_LENGTH": str(len(self.body))}
        environ.pop("HTTP_TRANSFER_ENCODING", None)
        return environ

    @cached_property
    def _form(self) -> dict[str, str]:
        text = self._environ.get("QUERY_STRING", "")
        if self._environ.get("CONTENT_TYPE", "").startswith("application/x-www-form-urlencoded"):
            text += "&" + self.body.decode(errors="replace")
        return dict(parse_qsl(text, keep_blank_values=True))

    @cached_property
    def _route(self) -> tuple[str, Data]:
        try:
            operation, labels = get_service_router(self.service).match(Request(self.environ()))
        except Exception:  # moto answers what it cannot route.
            return "", {}
        return operation.name, labels

    @cached_property
    def action(self) -> str:
        if self.service in _REST_SERVICES:
            return self._route[0]
        return self.target.rpartition(".")[2] or self._form.get("Action", "")

    @cached_property
    def parameters(self) -> Data:
        if self.target:
            return dict(json.loads(self.body or "{}"))
        if self.service == "ec2":
            parser: Any = PROTOCOL_PARSERS["ec2"](_ec2_operation(self.action))
            return dict(parser.parse({"values": MultiDict(self._form)}))
        return self._form | (self._route[1] if self.service in _REST_SERVICES else {})

    def set(self, name: str, value: int) -> None:
        parameters = {**self.parameters, name: value}
        self.body = (json.dumps(parameters) if self.target else urlencode(parameters)).encode()


def _ec2_operation(action: str) -> Any:
    if action not in get_service_model("ec2").operation_names:
        raise AwsError("InvalidAction", f"The action {action} is not valid for this web service.")
    return get_service_model("ec2").operation_model(action)


def ec2_reply(action: str, result: Mapping[str, Any]) -> Response:
    """moto's serializer tries every member of every shape, which takes seconds for a large listing."""
    content = _xml(_ec2_operation(action).output_shape, result)
    body = f"<{action}Response><requestId>{uuid.uuid4()}</requestId>{content}</{action}Response>"
    return Response(body, content_type="text/xml;charset=UTF-8")


def _xml(shape: Any, value: Any) -> str:
    if isinstance(value, Mapping):
        members = shape.members
        return "".join(
            _element(members[key].serialization.get("name", key), _xml(members[key], item))
            for key, item in value.items()
            if item is not None and key in members
        )
    if isinstance(value, list):
        return "".join(_element("item", _xml(shape.member, item)) for item in value)
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%dT%H:%M:%S.000Z")
    return str(value).lower() if isinstance(value, bool) else escape(str(value))


def _element(name: str, content: str) -> str:
    return f"<{name}>{content}</{name}>"


def error_reply(request: Incoming, error: AwsError) -> Response:
    if request.target:
        body = json.dumps({"__type": error.code, "message": error.message})
        return Response(body, error.status, content_type="application/x-amz-json-1.0")
    body = _element(
        "Error", _element("Code", escape(error.code)) + _element("Message", escape(error.message))
    )
    if request.service == "ec2":
        body = _element("Response", _element("Errors", body))
    elif request.service != "s3":
        body = _element("ErrorResponse", body)
    return Response(body, error.status, content_type="text/xml;charset=UTF-8")
