"""Takes returns, and ends the machines that are marked to end."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from nodetide.backends.aws.events import Json, each_message, is_timer
from nodetide.backends.aws.invocation import invocation
from nodetide.workflows import terminate


def handler(event: Json, context: LambdaContext) -> Json:
    with invocation(context, "terminate_nodes") as ctx:
        if not is_timer(event):
            return each_message(ctx, "terminations", event, terminate.handle)
        terminate.sweep(ctx)
        return {}
