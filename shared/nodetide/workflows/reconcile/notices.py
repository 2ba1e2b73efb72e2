"""Dropping the notices of changes that every reader has seen. workflows/copies.py explains them."""

import contextlib

from nodetide.model.change_notice import ChangeNotice
from nodetide.model.errors import Conflict
from nodetide.model.record import changed
from nodetide.model.sequences import chunks
from nodetide.rules import notices
from nodetide.workflows.context import Context
from nodetide.workflows.nodes import MOST_SINGLY
from nodetide.workflows.writing import drop

A_WRITE = 25


def drop_spent(ctx: Context) -> None:
    found = ctx.store.list(ChangeNotice)
    now = ctx.now()
    for notice in found:
        if notice.at is None:
            ctx.check_time()
            with contextlib.suppress(Conflict):
                ctx.store.write([changed(notice, at=now)])
    spent = [notice for notice in found if notices.is_spent(notice, now)]
    # A transaction costs double, so only a backlog is worth it.
    for some in chunks(spent, A_WRITE if len(spent) > MOST_SINGLY else 1):
        ctx.check_time()
        drop(ctx.store, some)
