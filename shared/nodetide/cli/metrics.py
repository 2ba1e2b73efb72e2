"""Metrics for Prometheus."""

import contextlib
import io
import math
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nodetide.cli import output
from nodetide.cli.options import PATH, Duration, Session, root
from nodetide.model.errors import BadInput, NodetideError
from nodetide.model.template import MINUTE
from nodetide.templates import values

if TYPE_CHECKING:
    from nodetide.reporting.exporter import Exporter

LOOPBACK = "127.0.0.1"
TOPS_INTERVAL = 5.0


@root.command()
@click.option("--port", type=click.IntRange(0, 65535), help="Serve at /metrics. 0 takes any free port.")
@click.option("--address", metavar="ADDRESS", help=f"Listen here, and not on {LOOPBACK}.")
@click.option(
    "--interval", type=Duration(), help="Between reads of the table; by default, one for each pass."
)
@click.option("--prices", metavar="FILE", type=PATH, help="A CSV of prices, in place of those charged.")
def metrics(
    session: Session, port: int | None, address: str | None, interval: float | None, prices: Path | None
) -> None:
    """Print metrics for Prometheus, or serve them until Ctrl-C or SIGTERM.

    A scrape never reads the table. The server has no password, so let only Prometheus reach its address.

    \b
    Examples:
      nodetide metrics
      nodetide metrics --port 19750
      nodetide metrics --port 19750 --address 10.0.0.5 --interval 5m
    """
    from nodetide.operations.overview import overview
    from nodetide.reporting.exporter import Exporter
    from nodetide.reporting.metrics import of
    from nodetide.reporting.price_file import read_prices
    from nodetide.reporting.prices import PriceList

    if port is None and (address is not None or interval is not None):
        raise BadInput("--address and --interval are for a server; give --port too")
    host = LOOPBACK if address is None else values.word(address.strip("[]"), "--address")
    listed = read_prices(prices) if prices else PriceList()
    client, exporter = session.client(), Exporter(session.settings().stack)
    client.keep_copies()

    def read() -> float:
        client.store.met.clear()
        seen = overview(client)
        wait = interval or max(seen.watch.tick, TOPS_INTERVAL)
        exporter.show(of(seen, listed), seen.at, wait)
        return wait

    if port is None:
        read()
        _print(session, exporter)
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # A read may be cut short.
    try:
        with contextlib.suppress(KeyboardInterrupt), exporter.listening(host, port) as url:
            session.answer({"url": url}, [f"Serving {url}"])
            _keep_reading(read, exporter, interval or MINUTE)
    finally:
        signal.signal(signal.SIGTERM, before)


def _print(session: Session, exporter: "Exporter") -> None:
    if session.json:
        shape = {
            metric.name: {
                "help": metric.documentation,
                "samples": [
                    {"labels": one.labels, "value": one.value if math.isfinite(one.value) else None}
                    for one in metric.samples
                ],
            }
            for metric in exporter.collect()
        }
        session.answer(shape, ())
    elif sys.stdout.isatty():
        output.show(exporter.text().split("\n")[:-1])
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # The format is fixed, whatever the locale.
            sys.stdout.reconfigure(encoding="utf-8", newline="\n")
        print(exporter.text(), end="", flush=True)


def _keep_reading(read: Callable[[], float], exporter: "Exporter", wait: float) -> None:
    while True:
        try:
            wait = read()
        except Exception as error:  # Whatever it is, Prometheus is told, and the next read may work.
            exporter.fail()
            output.warn([f"no metrics: {error if isinstance(error, NodetideError) else repr(error)}"])
        time.sleep(wait)
