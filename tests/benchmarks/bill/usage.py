"""A month's quantities, from a stretch of a site's life. docs/performance.md has the method."""

from collections import Counter
from typing import NamedTuple

from nodetide.model.template import DAY, HOUR, MINUTE
from tests.benchmarks.bill.prices import PRICES
from tests.benchmarks.bill.site import SCHEDULER, Site
from tests.support.meters import item_size

MONTH = 730 * HOUR
GB = 2**30
STRETCH = 15 * MINUTE
LIFE = 10 * HOUR  # Of a machine.
PAST_BURST = 100

MB_A_VCPU = 1769
POLLERS, LONG_POLL = 5, 20  # Lambda's, for each queue.
COLD_START, COLD_EVERY = 3.0, HOUR  # Billed seconds, for each function.
PLATFORM_LOG = 400  # The bytes of Lambda's own START, END and REPORT lines.
ITEM_OVERHEAD = 100  # The bytes that DynamoDB adds to each stored item.
ARCHIVE_MONTHS = 12
PACKAGES = 0.25  # GB of functions' code, in the bucket that SAM deploys from.
EMAILS = 30
# What leaves AWS for the scheduler's host, beside the items.
REPLY, HANDSHAKE = 600, 7000  # Bytes for each call, and for each client's connection to the table or a queue.
FRAMING = 1.05  # TCP and TLS.

# Seconds for which a function waits, for each of these that it counts.
WAITS = {
    "calls": 0.010,
    "items_read": 0.00003,
    "items_written": 0.005,
    "queue_calls": 0.020,
    **{f"archive.{method}": 0.050 for method in ("put", "get", "keys")},
    **{f"cloud.{method}": 0.300 for method in ("list", "find", "describe", "label", "prepare", "tidy")},
    "cloud.conditions": 5 * 0.300,  # The most calls that it takes.
    **{f"cloud.{method}": 2.000 for method in ("launch", "terminate", "prices")},
    "machines_read": 0.002,
    "slept": 1.0,
}


class Usage(NamedTuple):
    site: Site
    counts: dict  # A month's, by function, and the scheduler's.
    archived: float  # Bytes a month.


def measure(kind, machines, parameters={}):  # noqa: B006
    """A site that has long kept this many machines at work, under a scheduler of this kind."""
    site = Site(parameters)
    scheduler = kind(site)
    [archiver] = (function for function in site.functions if (function.period or 0) > STRETCH)
    wave = round(machines * STRETCH / LIFE)  # Those that are replaced in one stretch.
    site.run(2 * MINUTE, scheduler)
    # A day ago, as many machines ended as the archiver moves in one period. An idle site once had a burst.
    _come_and_go(site, scheduler, wave or PAST_BURST, round(archiver.period / STRETCH) if wave else 1)
    site.kernel.run(DAY)
    site.run(2 * MINUTE, scheduler)
    if not machines:
        site.fire(archiver)
    else:
        # The table holds a day of ended machines.
        _come_and_go(site, scheduler, wave, round(DAY / STRETCH))
        grow(site, scheduler, wave, machines // wave)
        site.run(12 * MINUTE, scheduler)  # For the tags to be written, and the ended to leave the listing.

    site.start_counting()
    before, kept = len(site.cloud.machines), _archived(site)
    if machines:
        scheduler.shrink(wave)
    site.run(STRETCH / 2, scheduler)
    if machines:
        scheduler.grow(wave)
    site.run(STRETCH / 2, scheduler)
    assert (_alive(site), len(scheduler.working)) == (machines, machines)
    assert len(site.cloud.machines) == before + wave
    site.fire(archiver)
    assert (_archived(site) > kept) == bool(machines)

    def monthly(name, counted):
        times = MONTH / (archiver.period if name == archiver.name else STRETCH)
        return Counter({key: count * times for key, count in counted.items()})

    archived = (_archived(site) - kept) * MONTH / archiver.period
    users = [SCHEDULER, *(function.name for function in site.functions)]
    return Usage(site, {name: monthly(name, site.counts[name]) for name in users}, archived)


def _archived(site):
    return sum(map(len, site.archive.objects.values()))


def _alive(site):
    return sum(machine.alive for machine in site.cloud.machines.values())


def _until(site, scheduler, holds):
    for _ in range(60):
        site.run(MINUTE, scheduler)
        if holds():
            return
    raise AssertionError(f"after an hour, {_alive(site)} machines run and {len(scheduler.working)} work")


def grow(site, scheduler, wave, waves):
    for _ in range(waves):
        scheduler.grow(wave)
    _until(site, scheduler, lambda: len(scheduler.working) == wave * waves)


def _come_and_go(site, scheduler, wave, waves):
    grow(site, scheduler, wave, waves)
    for _ in range(waves):
        scheduler.shrink(wave)
    _until(site, scheduler, lambda: not _alive(site))
    site.run(2 * MINUTE, scheduler)


def gb_seconds(function, counts, sdk):
    """`sdk` has the CPU seconds that the SDK adds for each thing counted."""
    cpu = counts["cpu"] + sum(counts[key] * seconds for key, seconds in sdk.items())
    waited = sum(counts[key] * seconds for key, seconds in WAITS.items())
    seconds = cpu * max(1, MB_A_VCPU / function.memory) + waited + COLD_START * MONTH / COLD_EVERY
    return (seconds + counts["invocations"] * 0.001) * function.memory / 1024  # Each is rounded up to a ms.


def sqs_requests(counts):
    return counts["queue_calls"] + counts["cloud_events"] + counts["receives_and_deletes"]


def quantities(usage, sdk):
    site, total = usage.site, sum(usage.counts.values(), Counter())
    resources = site.blueprint.resources
    table = sum(item_size(r) + ITEM_OVERHEAD for kind in site.store.tables.values() for r in kind.values())
    [described] = resources("AWS::DynamoDB::Table").values()
    recoverable = described["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"]
    logged = total["log_bytes"] + total["invocations"] * PLATFORM_LOG
    kept_for = max(int(group["RetentionInDays"]) for group in resources("AWS::Logs::LogGroup").values()) * DAY
    host = usage.counts[SCHEDULER]
    sent = (
        host["reply_bytes"] + (host["calls"] + host["queue_calls"]) * REPLY + host["clients"] * 2 * HANDSHAKE
    )
    return {
        "Lambda calls": total["invocations"],
        "Lambda GB-seconds": sum(gb_seconds(f, usage.counts[f.name], sdk) for f in site.functions),
        "DynamoDB read units": total["read_units"],
        "DynamoDB write units": total["write_units"],
        "DynamoDB storage, GB": table / GB,
        "DynamoDB recovery, GB": recoverable * table / GB,
        "SQS requests": sqs_requests(total),
        "SQS idle polls": len(site.sources) * POLLERS * MONTH / LONG_POLL,
        "EventBridge schedules": total["ticks"],
        "EventBridge EC2 events": total["cloud_events"],
        "S3 puts and lists": total["archive.put"] + total["archive.keys"],
        "S3 gets": total["archive.get"],
        "S3 storage, GB": usage.archived * ARCHIVE_MONTHS / GB + PACKAGES,
        "CloudWatch logs written, GB": logged / GB,
        "CloudWatch logs kept, GB": logged * kept_for / MONTH / GB,
        "CloudWatch metrics": len(set().union(*site.metrics)),
        "CloudWatch alarms": len(resources("AWS::CloudWatch::Alarm")),
        "CloudWatch dashboards": len(resources("AWS::CloudWatch::Dashboard")),
        "SNS emails": EMAILS,
        "Transfer out, GB": sent * FRAMING / GB,
    }


def dollars(usage, sdk):
    return {line: count * PRICES[line] for line, count in quantities(usage, sdk).items()}
