"""Compares the table, the cloud and the scheduler, and moves nodes and requests on."""

from aws_lambda_powertools.utilities.typing import LambdaContext
from msgspec.structs import asdict

from nodetide.hosting.events import Json, all_messages, is_timer
from nodetide.hosting.invocation import invocation, publish
from nodetide.workflows import reconcile


def handler(event: Json, context: LambdaContext) -> Json:
    with invocation(context) as ctx:
        if not is_timer(event):
            return all_messages(ctx, event, reconcile.handle_events)
        health = asdict(reconcile.run_pass(ctx))
        publish(ctx, health)
        for scheduler, template, gauges in reconcile.gauges(ctx):
            publish(ctx, asdict(gauges), Scheduler=scheduler, Template=template)
        return health
