"""Lambda's events: timers, and batches from SQS in which each message succeeds or fails alone."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

from nodetide.backends.aws.invocation import logger
from nodetide.backends.host import cloud_event
from nodetide.model import messages
from nodetide.model.errors import BadInput, NodetideError, Unavailable
from nodetide.model.messages import Message, QueueName
from nodetide.model.template import AwsPlace, Connection
from nodetide.workflows import catalog
from nodetide.workflows.context import WIND_DOWN, Context, OutOfTime

Json = dict[str, Any]


def is_timer(event: object) -> bool:
    """An empty object counts too: it is what Lambda passes when a person invokes a function with no event."""
    return isinstance(event, dict) and (not event or event.get("detail-type") == "Scheduled Event")


def each_message(
    ctx: Context, queue: QueueName, event: Json, handle: Callable[[Context, Message], object]
) -> Json:
    """Handle a batch one message at a time."""

    def attempt(message: Message) -> Exception | None:
        try:
            ctx.check_time()
            handle(ctx, message)
        except Exception as error:
            return error
        return None

    return all_messages(ctx, queue, event, lambda _, batch: [attempt(message) for message in batch])


def all_messages(
    ctx: Context,
    queue: QueueName,
    event: Json,
    handle: Callable[[Context, Sequence[Message]], Sequence[Exception | None]],
) -> Json:
    """Handle a batch's readable messages in one call, which gives a result for each."""
    readable: dict[str, Message] = {}
    errors: dict[str, Exception | None] = {}
    bodies = {record["messageId"]: record["body"] for record in _records(event)}
    connections = cache(lambda: catalog.read(ctx.store).connections)
    for id, body in bodies.items():
        try:
            if (message := _read(body, ctx.aws_home, connections)) is None:
                errors[id] = None
            else:
                readable[id] = message
        except Exception as error:
            errors[id] = error
    had_time = ctx.now() < ctx.deadline - WIND_DOWN
    if readable:
        errors.update(zip(readable, handle(ctx, list(readable.values())), strict=True))
    late = [id for id, error in errors.items() if isinstance(error, OutOfTime)]
    # If none got through, the first counts as failed, so that a message that always takes too long ends.
    if late := late[1:] if had_time and len(late) == len(readable) else late:
        with contextlib.suppress(Unavailable):  # Reported as failed, they hide for minutes and use up a try.
            ctx.queues[queue].send([bodies[id] for id in late])
            errors.update(dict.fromkeys(late))

    def report(record: SQSRecord) -> None:
        if (error := errors[record.message_id]) is not None:
            _log_failure(record.message_id, readable.get(record.message_id), error)
            raise error

    processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
    return dict(process_partial_response(event, report, processor))


def _records(event: object) -> list[Json]:
    records = event.get("Records") if isinstance(event, dict) else None
    if isinstance(records, list) and records and all(map(_is_record, records)):
        return records
    raise BadInput('the event is not an SQS batch; expected "Records", each with a "messageId" and a "body"')


def _is_record(record: object) -> bool:
    return isinstance(record, dict) and all(isinstance(record.get(key), str) for key in ("messageId", "body"))


def _read(body: str, home: AwsPlace, connections: Callable[[], Mapping[str, Connection]]) -> Message | None:
    """None for an event from a place in which the stack has no provider."""
    try:
        return messages.decode(body)
    except BadInput:
        if (event := cloud_event(body)).get("source") != "aws.ec2":
            raise
    from nodetide.providers.ec2.events import machine_event, provider_of

    if provider := provider_of(event, home, connections):
        return machine_event(event, provider)
    logger.info("no provider is in account %s and region %s", event.get("account"), event.get("region"))
    return None


def _log_failure(message_id: str, message: Message | None, error: Exception) -> None:
    logger.error(
        "a message failed, and goes back to its queue: %s",
        error,
        exc_info=None if isinstance(error, NodetideError) else error,
        extra={"message_id": message_id, "request_id": getattr(message, "request", None)},
    )
