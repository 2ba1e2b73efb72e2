"""Windows of a schedule that open at a moment of the virtual clock."""

from datetime import UTC, datetime

from nodetide.model.schedule import Window
from nodetide.model.template import MINUTE
from nodetide.templates.schedule import WINDOW_KEYS


def window(opens_at, minutes, **overrides):
    """It opens each day, at the start of that moment's minute."""
    at = datetime.fromtimestamp(opens_at, UTC)
    start, starts = WINDOW_KEYS["start"].form.read(f"{at.minute} {at.hour} * * *", "start")
    return Window(start=start, starts=starts, duration=minutes * MINUTE, zone="UTC", **overrides)
