"""Reading what the scheduler passes to a script, in any of its spellings."""

from collections.abc import Mapping
from typing import Any

from nodetide.model.request import MAX_COUNT
from nodetide.rules.hosts import Host
from nodetide.templates.values import field, is_absent, whole_number, word, wrong


def _object(value: object, what: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise wrong(value, what, "an object")
    return value


def _objects(document: object, key: str, *, required: bool) -> list[Mapping[str, Any]]:
    value = field(_object(document, "the input"), key)
    if value is None and not required:
        return []
    if isinstance(value, Mapping):  # The specification's schemas draw a list as its one item.
        value = [value] if value else []
    if not isinstance(value, list):
        raise wrong(value, key, "a list")
    return [_object(item, f"{key}[{n}]") for n, item in enumerate(value)]


def demand(document: object) -> tuple[str, int, str]:
    """The template, count and account of a requestMachines call."""
    top = _object(document, "the input")
    template = _object(field(top, "template"), "template")
    account = field(top, "rc_account", "rcAccount") or field(template, "rc_account", "rcAccount")
    return (
        word(field(template, "templateId"), "templateId"),
        whole_number(field(template, "machineCount"), "machineCount", least=1, most=MAX_COUNT),
        "default" if is_absent(account) else word(account, "rc_account"),
    )


def request_ids(document: object) -> list[str]:
    """An id that is any text at all, or blank among others, gets an answer of its own and spoils none."""
    found = [field(item, "requestId") for item in _objects(document, "requests", required=True)]
    if found and all(value is None for value in found):
        raise wrong(None, "requests[0].requestId", "the id of a request")
    return [
        value if isinstance(value, str) else _name(value, f"requests[{n}].requestId")
        for n, value in enumerate(found)
    ]


def hosts(document: object, *, required: bool) -> list[Host]:
    """A blank entry among others is a host that nobody has, so that they are still served."""
    found = [
        Host(
            name=_name(field(item, "name", "machine"), f"machines[{n}].name"),
            machine_id=_name(field(item, "machineId"), f"machines[{n}].machineId"),
        )
        for n, item in enumerate(_objects(document, "machines", required=required))
    ]
    if set(found) == {Host()}:
        raise wrong(None, "machines[0].name", "a host name, or a machineId beside it")
    return found


def _name(value: object, what: str) -> str:
    return "" if is_absent(value) else word(value, what)
