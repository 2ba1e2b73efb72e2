"""Compares the table, the cloud and the scheduler, and moves nodes and requests on."""

from aws_lambda_powertools.utilities.typing import LambdaContext
from msgspec.structs import asdict

from nodetide.backends.aws.events import Json, all_messages, is_timer
from nodetide.backends.aws.invocation import invocation
from nodetide.backends.aws.metrics import publish_gauges, publish_health
from nodetide.workflows import reconcile


def handler(event: Json, context: LambdaContext) -> Json:
    with invocation(context, "reconcile_status") as ctx:
        if not is_timer(event):
            return all_messages(ctx, "events", event, reconcile.handle_events)
        health = reconcile.run_pass(ctx)
        publish_health(ctx, health)
        for scheduler, template, gauges in reconcile.gauges(ctx):
            publish_gauges(ctx, scheduler, template, gauges)
        return asdict(health)
