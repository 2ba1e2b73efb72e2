"""Asking HTCondor for ClassAds, and writing values in ClassAd syntax."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence

from nodetide import commands
from nodetide.model.errors import Unavailable

Ad = Mapping[str, object]  # Names are in lower case, since ClassAds ignore theirs.
MARK = "nodetide: a budget is spent "


def status(*query: str, attributes: Sequence[str], timeout: float = commands.TIMEOUT) -> list[Ad]:
    return read("condor_status", *query, attributes=attributes, timeout=timeout)


def read(program: str, *query: str, attributes: Sequence[str], timeout: float) -> list[Ad]:
    output = commands.run([program, *query, "-json", "-attributes", ",".join(attributes)], timeout=timeout)
    if not output.strip():  # That is how it says that no ad matches.
        return []
    try:
        found = json.loads(output, strict=False)
    except ValueError as error:
        raise Unavailable(f"{program} did not print JSON ({error}): {output[:100]!r}") from error
    if not isinstance(found, list) or not all(isinstance(ad, dict) for ad in found):
        raise Unavailable(f"{program} did not print a list of ads: {output[:100]!r}")
    return [{name.lower(): value for name, value in ad.items()} for ad in found]


def lines(*command: str, timeout: float) -> list[str]:
    return [line.strip() for line in commands.run(command, timeout=timeout).split("\n")]


def is_expression(value: object) -> bool:
    return isinstance(value, str) and value.startswith("/Expr(") and value.endswith(")/")


def id_of(job: Ad) -> tuple[int, int] | None:
    """From the two attributes that its user cannot change."""
    cluster, process = job.get("clusterid"), job.get("procid")
    return (cluster, process) if isinstance(cluster, int) and isinstance(process, int) else None


def marked(expression: str) -> str:
    """With a mark by which it is known again, however HTCondor rewrites it."""
    return f'"{MARK}{hashlib.sha256(expression.encode()).hexdigest()[:12]}" != "" && ({expression})'


def mark_in(expression: object) -> str:
    found = re.search(f"{MARK}[0-9a-f]{{12}}", str(expression))
    return found[0] if found else ""


def quoted(text: str) -> str:
    """A string literal. All but plain characters are escaped, so that it is text whatever it holds."""
    data = text.replace("\0", "").encode(errors="replace")
    parts = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in data)
    return f'"{"".join(parts)}"'


def record(expressions: Mapping[str, str]) -> str:
    return "[ " + "; ".join(f"{name} = {value}" for name, value in expressions.items()) + " ]"
