"""Answers to CloudFormation and Terraform for their guards, which are made last, and so are deleted first."""

import json

from aws_lambda_powertools.utilities.typing import LambdaContext
from urllib3 import Retry, request

from nodetide.backends.aws.events import Json
from nodetide.backends.aws.invocation import invocation, logger
from nodetide.model.errors import BadInput, Unavailable
from nodetide.workflows import removal

PHYSICAL_ID = "deletion-guard"  # A new one would have CloudFormation delete the old at an update.
LONGEST_LIST = 2500  # A whole response has at most 4,096 bytes.


def is_request(event: object) -> bool:
    return isinstance(event, dict) and "RequestType" in event and "ResponseURL" in event


def answer(event: Json, context: LambdaContext) -> Json:
    # A Delete with another id rolls back a Create that we never answered.
    is_deletion = event["RequestType"] == "Delete" and event["PhysicalResourceId"] == PHYSICAL_ID
    reason = _why_not(event, context) if is_deletion else ""
    response = {key: event[key] for key in ("StackId", "RequestId", "LogicalResourceId")} | {
        "PhysicalResourceId": event.get("PhysicalResourceId", PHYSICAL_ID),
        "Status": "FAILED" if reason else "SUCCESS",
        "Reason": reason,
    }
    # The URL is signed for no content type, and this sends none.
    retries = Retry(4, backoff_factor=0.5, status_forcelist=(500, 502, 503, 504))
    reply = request("PUT", event["ResponseURL"], body=json.dumps(response), timeout=10, retries=retries)
    if reply.status != 200:
        raise Unavailable(f"CloudFormation did not take the answer: HTTP {reply.status}")
    return response


def is_from_terraform(event: object) -> bool:
    return isinstance(event, dict) and "Terraform" in event


def answer_terraform(event: Json, context: LambdaContext) -> Json:
    """Only an error stops Terraform. No later try goes through, since it would take the machines' network."""
    if event["Terraform"]["action"] == "delete":
        with invocation(context, "archive_history") as ctx:
            machines = removal.left_behind(ctx.store)
        if machines:
            raise BadInput(
                f"The stack still has machines: {_shortened(', '.join(machines))}. Run `nodetide pause` and "
                "`nodetide return --all --wait`, and then try again."
            )
    return {}


def _shortened(machines: str) -> str:
    if len(machines) <= LONGEST_LIST:
        return machines
    return f"{machines[:LONGEST_LIST].rpartition(', ')[0]}, and more (see `nodetide nodes`)"


def _why_not(event: Json, context: LambdaContext) -> str:
    try:
        with invocation(context, "archive_history") as ctx:
            if not (machines := ", ".join(removal.refuse_first_try(ctx, event["StackId"]))):
                return ""
            logger.warning("refused to delete the stack, which would leave running: %s", machines)
    except Exception as error:  # CloudFormation must get an answer, whatever went wrong.
        way_out = f"To delete it anyway, give --retain-resources {event['LogicalResourceId']}"
        return f"nodetide cannot tell whether this stack has machines: {str(error)[:300]}. {way_out}."
    machines = _shortened(machines)
    return (
        f"Nothing would ever end these machines: {machines}. The stack still works, so end them with "
        "`nodetide return --all --wait`. To leave them running, wait two minutes and delete it again."
    )
