"""Takes the calls of machines that have booted."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from nodetide.backends.aws.events import Json
from nodetide.backends.aws.gateway import request_of, response_of
from nodetide.backends.aws.invocation import invocation
from nodetide.workflows import call_in


def handler(event: Json, context: LambdaContext) -> Json:
    with invocation(context, "call_in") as ctx:
        return response_of(call_in.answer(ctx, *request_of(event)))
