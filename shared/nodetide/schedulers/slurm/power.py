"""Asking for machines by Slurm's node names, and giving them back.

`at` orders intents for one name. Take it before checking with Slurm that the intent still holds.
"""

from collections.abc import Sequence

from nodetide.client import Client
from nodetide.model import ids
from nodetide.model.application import Group
from nodetide.model.errors import BadInput
from nodetide.model.messages import MAX_REFS, MAX_SLURM_NODES, LaunchCommand, Suspend
from nodetide.model.money import NO_ACCOUNT
from nodetide.model.node import Owner
from nodetide.model.sequences import chunks


def resume(
    client: Client,
    template: str,
    names: Sequence[str],
    at: float,
    *,
    account: str = NO_ACCOUNT,
    together: bool = False,
    test_until: float | None = None,
) -> list[str]:
    """Ask for a machine for each name, all or none if `together`. Returns the requests' ids.

    `account` is empty if it could not be found.
    """
    if together and len(names) > MAX_SLURM_NODES:
        raise BadInput(
            f"a job needs {len(names)} machines of {template} together; the most is {MAX_SLURM_NODES}"
        )
    launches = [
        LaunchCommand(
            sent_at=at,
            request=ids.timed_id("req", at, client.token()),
            groups=(Group(template=template, total=len(chunk)),),
            owner=Owner.SLURM,
            account=account,
            slurm_nodes=tuple(chunk),
            together=together,
            ttl=None if test_until is None else min(max(test_until - at, 0.001), 1e9),
            acceptance=test_until is not None,
        )
        for chunk in chunks(list(dict.fromkeys(names)), MAX_SLURM_NODES)
    ]
    if launches:
        client.send(*launches)
    return [launch.request for launch in launches]


def suspend(client: Client, names: Sequence[str], at: float, *, timed_out: bool = False) -> None:
    if parts := [tuple(chunk) for chunk in chunks(names, MAX_REFS)]:
        client.send(*(Suspend(sent_at=at, slurm_nodes=part, timed_out=timed_out) for part in parts))
