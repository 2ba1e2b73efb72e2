"""Settling attempts whose outcome was never learned."""

from nodetide.model.request import Attempt
from nodetide.model.template import TemplateSet
from nodetide.rules import attempts
from nodetide.rules.sightings import Reading
from nodetide.workflows import enrol
from nodetide.workflows.context import Context


def settle(ctx: Context, templates: TemplateSet, attempt: Attempt, reading: Reading) -> None:
    """For an open attempt, once every machine of the listing has its record."""
    policy = templates.policy_of(attempt.template)
    verdict = attempts.unseen(attempt, reading, policy, ctx.now())
    if verdict == attempt:
        return
    # Giving up frees the units for another launch, so ask once more, by token.
    last_look = not verdict.open and not attempt.restart
    found = ctx.provider(attempt.provider).find(attempt.token) if last_look else ()
    enrol.enrol(
        ctx, templates, attempt, found, lambda fresh, now: attempts.unseen(fresh, reading, policy, now)
    )
