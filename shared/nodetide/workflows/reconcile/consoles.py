"""Reading the consoles of machines that do not become usable.

It comes last in a pass, and no ending waits for it. Some clouds delete a console with its machine, so a slow
machine is read long before its deadline, and only a few are read in each pass. One that powers itself off
before it is usable ends after 90 s, which leaves one pass to read it, or at once if it shows a failed step.
"""

import contextlib
import logging
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from nodetide.model.checkup import RELEASE, Checkup
from nodetide.model.errors import Conflict, NodetideError
from nodetide.model.machine import RefusalKind, Refused
from nodetide.model.messages import Check
from nodetide.model.node import Node, NodeRef
from nodetide.model.node_parts import BootLog
from nodetide.model.record import changed
from nodetide.model.request import Request
from nodetide.model.sequences import grouped
from nodetide.model.template import TemplateSet
from nodetide.ports import ConsoleReader
from nodetide.rules.lifecycle import console_text, failed_boots, turns
from nodetide.workflows import checkups
from nodetide.workflows.context import TIME_TO_CALL, WIND_DOWN, Context
from nodetide.workflows.nodes import NodeWriter

log = logging.getLogger(__name__)

MOST_A_PASS = 20  # Of each provider.
MOST_FAILURES = 2
PATIENCE = 5.0  # Seconds after which no other read is begun.


def read(
    ctx: Context, templates: TemplateSet, nodes: Iterable[Node], requests: Mapping[str, Request]
) -> None:
    now, policy = ctx.now(), templates.policy_of
    suspects = (node for node in nodes if failed_boots.is_suspect(node, policy(node.template), now))
    by_provider = grouped(suspects, lambda node: node.provider)
    until = min(now + PATIENCE, ctx.deadline - TIME_TO_CALL - WIND_DOWN)
    for name in turns.in_turn(by_provider, ctx.tick, now):
        try:
            traits = ctx.provider(name).traits
            due = [
                node
                for node in by_provider[name]
                if failed_boots.is_worth_reading(node, policy(node.template), traits, now)
            ]
            random.Random(int(now // ctx.tick)).shuffle(due)  # So that no template is always behind another.
            _read(ctx, templates, sorted(due, key=failed_boots.urgency)[:MOST_A_PASS], requests, until)
        except NodetideError as error:
            log.warning("could not read the consoles of machines of %s: %s", name, error)


def _read(
    ctx: Context, templates: TemplateSet, nodes: Sequence[Node], requests: Mapping[str, Request], until: float
) -> None:
    found, failures = dict[NodeRef, BootLog](), 0
    for node in nodes:
        if ctx.now() > until or failures >= MOST_FAILURES:
            break
        found[node.ref] = look(ctx, node, requests.get(node.request))
        failures += not found[node.ref].read_at
    NodeWriter(ctx, templates, hurry=False).update(
        (node for node in nodes if node.ref in found),
        lambda node, _: failed_boots.with_log(node, found[node.ref]) if node.ref in found else node,
    )


def look(ctx: Context, node: Node, request: Request | None) -> BootLog:
    """For a provider that `reads_consoles`. A read that failed, and may work next time, has no `read_at`."""
    now = ctx.now()
    try:
        text = cast(ConsoleReader, ctx.provider(node.provider)).console(node.machine_id)
    except NodetideError as error:
        log.warning("could not read the console of %s: %s", node.machine_id, error)
        is_lasting = isinstance(error, Refused) and error.refusal.kind is RefusalKind.PERMANENT
        words = "".join(console_text.parsed(str(error)).tail[:1]) or type(error).__name__
        return BootLog(error=words, read_at=now if is_lasting else 0.0)
    secrets = (value for group in (request.groups if request else ()) for value in group.environment.values())
    return changed(console_text.parsed(text, secrets), read_at=now)


def answer(ctx: Context, check: Check) -> None:
    """For `doctor --boot`, which asks again and again under one id, and has no right to read a console."""
    node = ctx.store.get(Node, check.console)
    if node is None or not node.purpose.acceptance:  # Any other may show the output of its user's work.
        return
    shown = BootLog(error=f'provider "{node.provider}" has none', read_at=ctx.now())
    if ctx.provider(node.provider).traits.reads_consoles:
        shown = look(ctx, node, None)
    if (before := ctx.store.get(Checkup, check.check)) is None:
        checkups.drop_old(ctx)
    elif not before.console or before.console.failed or before.console == changed(shown, read_at=before.at):
        return  # One with no console belongs to a push, or to a plain `doctor`.
    reply = Checkup(id=check.check, at=shown.read_at or ctx.now(), release=RELEASE, console=shown)
    with contextlib.suppress(Conflict):  # The next question comes soon.
        ctx.store.write([changed(reply, version=before.version) if before else reply])
