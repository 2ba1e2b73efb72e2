"""Which of a scheduler's agents leads, and which stand by."""

from typing import Annotated

import msgspec

from nodetide.model.record import Value

Word = Annotated[str, msgspec.Meta(max_length=255)]


class Sender(Value, frozen=True, kw_only=True):
    """An agent, as it signs its messages."""

    id: Word = ""  # No two processes that run at once have the same.
    host: Word = ""
    term: Word = ""  # The one that it last read.
    first: bool = False  # No other agent was running on its host when it started.

    def __str__(self) -> str:
        return f"{self.host} ({self.id[:6]})"


class Standby(Value, frozen=True, kw_only=True):
    sender: Sender
    heard_at: float


class Lead(Value, frozen=True, kw_only=True):
    """Times are by the functions' clock, except `left_at`."""

    leader: Sender = Sender()  # With no id until the first report. Each take-over gives it a new term.
    since: float = 0.0
    left_at: float = 0.0  # When the leader last said that it was stopping, by its own clock.
    standbys: dict[str, Standby] = {}  # By id.
    deposed: dict[str, float] = {}  # By id: until when a command of an earlier leader may yet take effect.

    def is_with(self, sender: Sender) -> bool:
        """Until the first report names a leader, any agent may be it."""
        return not self.leader.id or (sender.id, sender.term) == (self.leader.id, self.leader.term)
