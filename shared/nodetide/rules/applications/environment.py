"""Substitutions in the environment of a member, such as {dns_name#master0}."""

import re
from collections.abc import Callable, Iterator, Mapping

from nodetide.rules.applications.members import Member, starts_before

PLAIN = ("execution_id", "execution_name", "user_name", "deployment_name")
# {{name}} stands for {name} itself. ${NAME} and other braces, such as JSON's, are ordinary text.
_SLOT = re.compile(
    r"\{(?P<literal>\{[A-Za-z_]\w*(?:#[^{}]*)?\})\}|(?<!\$)\{(?P<slot>[A-Za-z_]\w*(?:#[^{}]*)?)\}"
)


def problems(member: Member, everyone: Mapping[str, Member], has_dns: bool) -> Iterator[str]:
    for variable, text in member.group.environment.items():
        for slot in filter(None, (match["slot"] for match in _SLOT.finditer(text))):
            if why := _unresolved(slot, member, everyone, has_dns):
                yield f'group "{member.group.name}": {variable} uses {{{slot}}}, but {why}'


def _unresolved(slot: str, member: Member, everyone: Mapping[str, Member], has_dns: bool) -> str:
    kind, mark, target = slot.partition("#")
    if slot in PLAIN:
        return ""
    if kind != "dns_name" or not mark:
        known = ", ".join(f"{{{name}}}" for name in (*PLAIN, "dns_name#self", "dns_name#MEMBER"))
        return f"the substitutions are {known}; write {{{{{slot}}}}} for the text itself"
    other = member if target == "self" else everyone.get(target)
    if other is None:
        return f'there is no member "{target}"; members are named group plus index, such as {member.name}'
    if has_dns or starts_before(other, member):
        return ""
    return (
        "the stack has no private DNS zone, so a machine's name is known only once it runs: "
        "a member can name only essential members of an earlier startOrder"
    )


def resolved(member: Member, plain: Mapping[str, str], name_of: Callable[[str], str]) -> dict[str, str]:
    """In one sweep, so that a substituted value is never taken for a substitution."""

    def value(match: re.Match[str]) -> str:
        if match["literal"]:
            return match["literal"]
        kind, _, target = match["slot"].partition("#")
        return name_of(member.name if target == "self" else target) if target else plain[kind]

    return {variable: _SLOT.sub(value, text) for variable, text in member.group.environment.items()}
