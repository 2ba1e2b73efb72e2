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
    """An id that is any text at all gets an answer of its own, so that it spoils no other."""
    found = [field(item, "requestId") for item in _objects(document, "requests", required=True)]
    return [
        value if isinstance(value, str) else word(value, f"requests[{n}].requestId")
        for n, value in enumerate(found)
    ]


def hosts(document: object, *, required: bool) -> list[Host]:
    found = []
    for n, item in enumerate(_objects(document, "machines", required=required)):
        name, machine_id = field(item, "name", "machine"), field(item, "machineId")
        if is_absent(name) and is_absent(machine_id):
            raise wrong(name, f"machines[{n}].name", "a host name, or a machineId beside it")
        found.append(
            Host(
                name="" if is_absent(name) else word(name, f"machines[{n}].name"),
                machine_id="" if is_absent(machine_id) else word(machine_id, f"machines[{n}].machineId"),
            )
        )
    return found
