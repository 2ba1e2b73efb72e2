"""Moves ended records from the table to the archive, and says whether the stack may be deleted."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from nodetide.backends.aws import deletion_guard
from nodetide.backends.aws.events import Json, is_timer
from nodetide.backends.aws.invocation import invocation
from nodetide.model.errors import BadInput
from nodetide.workflows.archive import mover


def handler(event: Json, context: LambdaContext) -> Json:
    if deletion_guard.is_request(event):
        return deletion_guard.answer(event, context)
    if deletion_guard.is_from_terraform(event):
        return deletion_guard.answer_terraform(event, context)
    with invocation(context, "archive_history") as ctx:
        if not is_timer(event):
            raise BadInput("archive_history takes only a timer's event")
        return {"archived": mover.run(ctx)}
