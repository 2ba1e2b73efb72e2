"""One invocation of a function: its workflow context and its structured log."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from aws_lambda_powertools import Logger
from aws_lambda_powertools.utilities.typing import LambdaContext

from nodetide import wiring
from nodetide.backends.host import FunctionHost, InvocationLog
from nodetide.settings import Settings
from nodetide.workflows.context import Context


def _print(line: str, _: logging.LogRecord | None) -> None:
    sys.stdout.write(line + "\n")
    sys.stdout.flush()


_LAMBDA = FunctionHost(environ=os.environ, write=_print)
HOST: ContextVar[FunctionHost] = ContextVar("host", default=_LAMBDA)
LOG = InvocationLog(HOST)

logger = Logger(service="nodetide-functions", logger_handler=LOG, utc=True, use_rfc3339=True)

_workflows = logging.getLogger("nodetide")
_workflows.setLevel(logger.log_level)
if "AWS_LAMBDA_RUNTIME_API" in os.environ:
    _workflows.propagate = False  # The runtime's own handler would print each record again.


@contextmanager
def invocation(running: LambdaContext, function: str) -> Iterator[Context]:
    host = HOST.get()
    deadline = time.time() + running.get_remaining_time_in_millis() / 1000
    with LOG.during(running.function_name, running.aws_request_id):
        yield host.adapt(wiring.context(Settings.load(environ=host.environ), deadline, function=function))
