"""Admits requests under the caps and launches their machines."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from nodetide.backends.aws.events import Json, each_message
from nodetide.backends.aws.invocation import invocation
from nodetide.workflows.launch import create


def handler(event: Json, context: LambdaContext) -> Json:
    with invocation(context, "create_request") as ctx:
        return each_message(ctx, "requests", event, create.handle)
