"""Moves ended records from the table to the archive."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from nodetide.hosting.events import Json, is_timer
from nodetide.hosting.invocation import invocation
from nodetide.model.errors import BadInput
from nodetide.workflows import archive


def handler(event: Json, context: LambdaContext) -> Json:
    with invocation(context) as ctx:
        if not is_timer(event):
            raise BadInput("archive_history takes only a timer's event")
        return {"archived": archive.run(ctx)}
