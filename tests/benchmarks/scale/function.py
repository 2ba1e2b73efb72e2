"""A warm reconcile_status, in a process of its own. For each time that it is given, it runs a pass."""

import json
import logging
import math
import runpy
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

from nodetide import wiring
from nodetide.backends.aws import session
from nodetide.model.template import DEFAULT_PROVIDER
from nodetide.providers.ec2 import reads, skimming
from nodetide.settings import Settings
from nodetide.workflows import reconcile
from tests.benchmarks.rows import peak_megabytes


def one_pass(settings, now):
    """Returns the CPU time of its listing."""
    ctx = wiring.context(settings, now + 120, function="reconcile_status")
    ctx.queues["events"]._aws.client("sqs")  # It takes memory, though no message goes through it here.
    queues = dict.fromkeys(ctx.queues, SimpleNamespace(send=lambda *_: None))
    ec2, marks = ctx.provider.providers(DEFAULT_PROVIDER), []

    def timed_list():
        marks.append(time.process_time())
        machines = ec2.list()
        marks.append(time.process_time())
        return machines

    cloud = SimpleNamespace(list=timed_list, conditions=ec2.conditions, traits=ec2.traits)
    ctx = replace(ctx, now=lambda: now, queues=queues, provider=lambda _: cloud)
    assert not reconcile.run_pass(ctx).failures
    list(reconcile.gauges(ctx))
    began, ended = marks
    return ended - began


def main(is_plain):
    runpy.run_path("functions/reconcile_status/handler.py")
    if is_plain:  # botocore parses every reply, and a listing is one chain of pages.
        session._ITEMS_IN, skimming.skim, reads.LONG_LISTING = {}, lambda *_, **__: None, math.inf
    logging.basicConfig()
    settings = Settings.load()
    for line in sys.stdin:
        began = time.process_time()
        listing = one_pass(settings, float(line))
        cpu = time.process_time() - began
        print(json.dumps({"cpu": cpu, "listing": listing, "megabytes": peak_megabytes()}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1] == "plain")
