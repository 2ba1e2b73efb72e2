"""A spent budget in a startd's START, which refuses its jobs however they come, a reused claim included.

It is stored as a cordon is, in the same setting. A cordon replaces it, and lifting a cordon puts it back.
"""

import re
from collections.abc import Sequence

from nodetide import commands
from nodetide.model.budget import Budget
from nodetide.model.errors import Unavailable
from nodetide.schedulers.htcondor import ads, cordons, groups, jobs
from nodetide.schedulers.htcondor.ads import Ad

_STORED = re.compile(r"^ *# at: .*[/\\]\.config\.STARTD\.", re.MULTILINE)


def start(spent: Sequence[Budget], template: str) -> str:
    """For a machine of this template. Empty if it needs none."""
    if not (accounts := {budget.account for budget in spent if budget.has_template(template)}):
        return ""
    # With no job in view it stays true, or the startd might take itself for its owner's.
    return "($(START)) && " + ads.marked(
        f"TARGET.Owner =?= undefined || !({groups.is_within(accounts, 'TARGET.')})"
    )


def is_due(slot: Ad, wanted: str) -> bool:
    """A startd that takes no job at all is left as it is."""
    is_closed = cordons.is_ours(slot) or cordons.is_cordoned(slot) or slot.get("start") is False
    is_fenced = jobs.TRIAL in str(slot.get("start"))
    return not (is_closed or is_fenced) and ads.mark_in(slot.get("start")) != ads.mark_in(wanted)


def change(slot: Ad, wanted: str) -> None:
    """`slot` is as its startd has just shown it."""
    value, _, origin = _setting(slot).partition("\n")
    if ads.mark_in(value) == ads.mark_in(wanted):
        if wanted:
            raise Unavailable("its slots do not follow START; put $(START) in its SLOT_TYPE_<N>_START")
        return
    if _STORED.search(origin) and not ads.mark_in(value):
        raise Unavailable(f"somebody else has stored {cordons.SETTING} on it; unset that")
    cordons.replace_stored(slot, wanted)


def _setting(slot: Ad) -> str:
    command = ["condor_config_val", "-address", str(slot["myaddress"]), "-startd", "-v", cordons.SETTING]
    try:
        return commands.run(command, timeout=cordons.STARTD_TIMEOUT)
    except Unavailable as error:
        if "Not defined" not in str(error):  # It exits with 1 for that, as for every failure.
            raise
        return ""
