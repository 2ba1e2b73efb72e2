"""Calls to the head node: JSON over HTTPS. Whatever goes wrong with one raises Unavailable."""

import ssl
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec
import urllib3

from nodetide import commands, https
from nodetide.model.errors import Unavailable
from nodetide.templates.values import shown, wrong

T = TypeVar("T")

ROOT = "/HpcManager/api"
LARGEST_REPLY_MB = 64
_HEADERS = {"Accept": "application/json", "Content-Type": "application/json"}
_WAYS_OUT = {
    https.WrongName: "; use that name in --url, or give the certificate itself as --ca",
    https.Untrusted: "; if it is the head node's, give it as --ca",
    https.Dropped: "; if it always does, check that the server accepts --cert",
}


class Api:
    def __init__(self, url: str, tls: ssl.SSLContext, timeout: float) -> None:
        host, port = _head_node(url)
        root = f"https://{host}:{port}{ROOT}"
        self._https = https.Https(root, tls, seconds=timeout, megabytes=LARGEST_REPLY_MB)
        self._who = f"HPC Pack at {host}:{port}"

    def read(self, method: str, path: str, shape: type[T], body: object = None) -> T:
        reply = self._call(method, path, body)
        try:
            return msgspec.json.decode(reply.decode("utf-8-sig"), type=shape)
        except (ValueError, RecursionError) as error:
            raise self.misshapen(path, str(error)) from error

    def change(self, path: str, body: object) -> None:
        """Its reply is not read: the next listing shows what came of it."""
        self._call("POST", path, body)

    def misshapen(self, path: str, why: str) -> Unavailable:
        return Unavailable(f"{self._who}: {path}: the reply is not what was expected: {why}")

    def _call(self, method: str, path: str, body: object) -> bytes:
        encoded = None if body is None else msgspec.json.encode(body)
        commands.pass_fence()
        try:
            status, reply = self._https.call(method, path, encoded, _HEADERS)
        except https.NoReply as error:
            raise Unavailable(f"{self._who}: {path}: {error}{_WAYS_OUT.get(type(error), '')}") from error
        if not 200 <= status < 300:
            raise Unavailable(f"{self._who}: {path}: {_refusal(status, reply)}")
        return reply


def _refusal(status: int, reply: bytes) -> str:
    if status in (401, 403):
        return f"HTTP {status}: access is denied; check that --cert is the cluster's certificate"
    if 300 <= status < 400:
        return f"HTTP {status}: a redirect is never followed; give the head node itself as --url"
    said = " ".join(reply[:2000].decode(errors="replace").split())[:200]
    return f"HTTP {status}: {shown(said)}" if said else f"HTTP {status}"


def _head_node(url: str) -> tuple[str, int]:
    expected = "https://NAME or https://NAME:PORT"
    if "@" in url:
        raise wrong("...@" + url.rpartition("@")[2], "--url", f"{expected}, with no user or password")
    try:
        parts = urlsplit(url.strip())
        host, port = urllib3.util.parse_url(url.strip()).host, parts.port
        (host or "").encode("idna")
    except ValueError:
        raise wrong(url, "--url", expected) from None
    bare = parts.path.rstrip("/").lower() in ("", ROOT.lower()) and not (parts.query or parts.fragment)
    if parts.scheme != "https" or not host or not bare or port == 0:
        raise wrong(url, "--url", expected)
    return host, port or 443
