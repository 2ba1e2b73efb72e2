"""The value that one tag had when a machine was launched."""

from collections.abc import Callable

from nodetide.model.errors import BadInput
from nodetide.model.machine import Tag
from nodetide.model.node import Node
from nodetide.model.request import Attempt
from nodetide.reporting.payers import first_request
from nodetide.templates.values import shown

NO_TAG = "(no tag)"
NOT_RECORDED = "(not recorded)"

_OURS: dict[Tag, Callable[[Node], str]] = {
    Tag.ACCOUNT: lambda node: node.purpose.launched_for or node.account,
    Tag.TEMPLATE: lambda node: node.template,
    Tag.OWNER: lambda node: node.owner.value,
    Tag.REQUEST: first_request,
    Tag.MEMBER: lambda node: node.member,
    Tag.STANDS_IN_FOR: lambda node: node.purpose.stands_in_for,
}


class TagReader:
    """Azure ignores the case of a key and EC2 does not, so a key in the same case is preferred."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.keys_seen: set[str] = set()
        self._ours = next((read for tag, read in _OURS.items() if tag.casefold() == key.casefold()), None)
        if not (self._ours or self.needs_attempts):
            known = ", ".join(_OURS)
            raise BadInput(f"costs are not divided by {shown(key)}; of nodetide's own tags, use {known}")

    @property
    def needs_attempts(self) -> bool:
        return not self.key.casefold().startswith("nodetide:")

    @property
    def was_seen(self) -> bool:
        return bool(self._ours) or self.key.casefold() in map(str.casefold, self.keys_seen)

    def of_node(self, node: Node) -> str:
        """It holds unless the attempt that launched the machine tells otherwise."""
        return (self._ours(node) or NO_TAG) if self._ours else NOT_RECORDED

    def of_attempt(self, attempt: Attempt) -> str:
        """Empty if it does not tell."""
        if attempt.tags is None:
            return ""
        self.keys_seen.update(attempt.tags)
        alike = (value for key, value in attempt.tags.items() if key.casefold() == self.key.casefold())
        return attempt.tags.get(self.key, next(alike, "")) or ("" if self._ours else NO_TAG)
