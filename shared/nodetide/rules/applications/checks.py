"""What must hold before anything of an application is launched."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from nodetide.model.application import Execution, Group
from nodetide.model.record import changed
from nodetide.model.request import Request
from nodetide.model.template import TemplateSet
from nodetide.model.usage import NOTHING, Usage
from nodetide.rules.applications import environment
from nodetide.rules.applications.members import members
from nodetide.rules.launch import requests
from nodetide.rules.launch.caps import Caps

MOST_MEMBERS = 500
_GROUP_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,59}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def checked(request: Request, templates: TemplateSet, has_dns: bool) -> Request:
    """A new application, queued or refused."""
    if found := problems(request.groups, templates, has_dns):
        return requests.refused(request, "; ".join(found[:10]), request.created_at)
    return changed(request, execution=Execution())


def problems(groups: Sequence[Group], templates: TemplateSet, has_dns: bool) -> list[str]:
    """All that can be told without asking a provider."""
    if not 1 <= (count := sum(abs(group.total) for group in groups)) <= MOST_MEMBERS:
        return [f"the application has {count} members; expected 1 to {MOST_MEMBERS}"]
    found = [problem for group in groups for problem in _of_group(group, templates)]
    everyone = members(groups)
    names = Counter(member.name.lower() for member in everyone)
    clashes = [name for name, times in names.items() if times > 1]
    found += [f'two members would be named "{name}"; rename one of their groups' for name in clashes[:1]]
    by_name = {member.name: member for member in everyone}
    for member in everyone:
        if member.number in (0, member.group.essential):
            found += environment.problems(member, by_name, has_dns)
    if not found:
        smallest = {
            group.name: Usage(
                units=min(templates.templates[group.template].weights.values(), default=1), machines=1
            )
            for group in groups
        }
        found += filter(None, [never_fits(groups, smallest, templates)])
    return list(dict.fromkeys(found))


def _of_group(group: Group, templates: TemplateSet) -> Iterator[str]:
    where = f'group "{group.name}"'
    if not _GROUP_NAME.fullmatch(group.name):
        yield f"{where}: expected a name of up to 60 letters, digits, dashes or underscores, a letter first"
    if group.template not in templates.templates:
        yield f"{where}: {requests.unknown_template(group.template, list(templates.templates))}"
    if group.total < 1:
        yield f"{where}: total is {group.total}; expected at least 1"
    if not 0 <= group.essential <= group.total:
        yield f"{where}: essential is {group.essential}; expected at most total ({group.total})"
    for variable in group.environment:
        if not _VARIABLE.fullmatch(variable):
            yield f"{where}: {variable!r} is not a name that a shell variable can have"


def needs(groups: Sequence[Group], each: Mapping[str, Usage]) -> dict[str, Usage]:
    """By template, the room that the essential members take."""
    total: dict[str, Usage] = {}
    for group in groups:
        if group.essential:
            total[group.template] = total.get(group.template, NOTHING) + each[group.name] * group.essential
    return total


def in_the_way(wanted: Mapping[str, Usage], templates: TemplateSet, caps: Caps) -> str:
    """The cap that leaves no room for all of this at once, if one does."""
    everything = sum(wanted.values(), NOTHING)
    for name, usage in wanted.items():
        template = templates.templates[name]
        need = Usage(units=usage.units, machines=everything.machines, vcpus=everything.vcpus)
        if not need.within(headroom := caps.headroom(template)):
            return caps.name_cap(template, need, headroom)
    return ""


def unaffordable(wanted: Mapping[str, Usage], templates: TemplateSet, caps: Caps) -> str:
    """Why a budget, or a cap of its account, leaves no room for all of this at once, if one does not."""
    for name, usage in wanted.items():
        others = caps.shifted({other: more for other, more in wanted.items() if other != name}, 1)
        if found := others.allowance_short_of(templates.templates[name], usage):
            return f"no room for the essential members under {found.what}"
    return ""


def never_fits(groups: Sequence[Group], each: Mapping[str, Usage], templates: TemplateSet) -> str:
    cap = in_the_way(needs(groups, each), templates, Caps(templates.cluster, {}))
    return f"the essential members can never fit under {cap}" if cap else ""
