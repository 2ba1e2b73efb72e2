"""Calls to the head node: JSON over HTTPS. Whatever goes wrong with one raises Unavailable."""

import ssl
import time
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec
import urllib3
from urllib3.exceptions import HTTPError, NewConnectionError

from nodetide.model.errors import Unavailable
from nodetide.templates.values import shown, wrong

T = TypeVar("T")

ROOT = "/HpcManager/api"
LARGEST_REPLY = 64 * 2**20
_HEADERS = {"Accept": "application/json", "Content-Type": "application/json"}
_WRONG_NAME = (62, 64)  # OpenSSL's codes for a host name and for an address.


class Api:
    def __init__(self, url: str, tls: ssl.SSLContext, timeout: float) -> None:
        host, port = _head_node(url)
        self._timeout = timeout
        self._pool = urllib3.HTTPSConnectionPool(host, port, ssl_context=tls, timeout=timeout, retries=False)
        self._who = f"HPC Pack at {host}:{port}"

    def read(self, method: str, path: str, shape: type[T], body: object = None) -> T:
        reply = self._call(method, path, body)
        try:
            return msgspec.json.decode(reply.removeprefix(b"\xef\xbb\xbf"), type=shape)
        except (ValueError, RecursionError) as error:
            raise self.misshapen(path, str(error)) from error

    def change(self, path: str, body: object) -> None:
        """Its reply is not read: the next listing shows what came of it."""
        self._call("POST", path, body)

    def misshapen(self, path: str, why: str) -> Unavailable:
        return Unavailable(f"{self._who}: {path}: the reply is not what was expected: {why}")

    def _call(self, method: str, path: str, body: object) -> bytes:
        try:
            status, reply = self._exchange(method, path, None if body is None else msgspec.json.encode(body))
        except (HTTPError, OSError) as error:
            raise Unavailable(f"{self._who}: {path}: {self._cause(error)}") from error
        if not 200 <= status < 300:
            raise Unavailable(f"{self._who}: {path}: {_refusal(status, reply)}")
        return reply

    def _exchange(self, method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
        deadline, reply = time.monotonic() + self._timeout, bytearray()
        response = self._pool.urlopen(
            method, f"{ROOT}/{path}", body, _HEADERS, redirect=False, preload_content=False
        )
        try:
            # The socket's timeout is for each read, so it would never end a reply that trickles.
            while piece := response.read1(2**16):
                reply += piece
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(reply) > LARGEST_REPLY:
                    raise self.misshapen(path, f"it is over {LARGEST_REPLY // 2**20} MB")
        except BaseException:
            response.close()
            raise
        finally:
            response.release_conn()
        return response.status, bytes(reply)

    def _cause(self, error: Exception) -> str:
        inner = next((arg for arg in error.args if isinstance(arg, Exception)), error)
        if isinstance(inner, ssl.SSLCertVerificationError):
            if inner.verify_code in _WRONG_NAME:
                return "its certificate is for another name; use that name in --url"
            return f"its certificate is not trusted ({inner.verify_message}); check it, and --ca"
        if isinstance(error, NewConnectionError):  # Before timeouts, since urllib3 counts it as one.
            return f"cannot connect: {error.__cause__ or error}"
        if isinstance(error, TimeoutError | urllib3.exceptions.TimeoutError):
            return f"no answer within {self._timeout:g}s"
        # Under TLS 1.3, a server that rejects our certificate may look like one that just hung up.
        return f"the connection failed ({inner!r}); if it always does, check that the server accepts --cert"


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
