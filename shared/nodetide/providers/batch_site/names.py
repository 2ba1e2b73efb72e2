"""A job's name is its only tag: nt.STACK.PROVIDER.TOKEN.OWNER.EXPIRES.TEMPLATE.

What matters most comes first, in case a site cuts it short. Only the template can hold a dot.
"""

from collections.abc import Mapping

from nodetide.model.machine import Tag

_FIELDS = (Tag.TOKEN, Tag.OWNER, Tag.EXPIRES, Tag.TEMPLATE)


def mark(stack: str, provider: str) -> str:
    """With the provider, so that two which share a login do not adopt each other's jobs."""
    return f"nt.{stack}.{provider}"


def written(mark: str, tags: Mapping[str, str]) -> str:
    return ".".join([mark, *(tags.get(tag, "") for tag in _FIELDS)])


def read(mark: str, name: str) -> dict[str, str] | None:
    """The tags in a name. None if the job is not ours."""
    if not f"{name}.".startswith(f"{mark}."):
        return None
    values = name[len(mark) + 1 :].split(".", len(_FIELDS) - 1)
    tags = {tag.value: value for tag, value in zip(_FIELDS, values, strict=False) if value}
    if Tag.TEMPLATE not in tags:
        tags.pop(Tag.EXPIRES, None)  # Cut short, it would be a time long past.
    return tags
