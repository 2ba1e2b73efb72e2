"""Which account pays what of a machine, by the scheduler's own jobs."""

from collections import defaultdict

from nodetide.model.machine import Tag
from nodetide.model.template import HOUR
from tests.simulation.jobs.job_records import can_be_found
from tests.simulation.money.books import Range

CLOCKS = 3  # Seconds by which a run's record may be off.


def divided(books, entry, node, since, until):
    """By account, once every run has been reported. The site's is the empty one."""
    cost, stays = books.cost(entry, since, until), books.stays(entry)
    cluster, used = books.world.clusters.get(entry.machine.tags[Tag.OWNER]), defaultdict(Range)
    for stay in stays if cluster and cluster.batch.runs else ():
        ran = books.running_time(entry, max(since, stay.since), min(until, stay.until or until))
        if stay.since - CLOCKS < until and (stay.until or until) + CLOCKS > since:
            least = max(0, ran.least - CLOCKS) if can_be_found(stay, node) else 0
            used[stay.job.account or "default"] += Range(least * stay.share, (ran.most + CLOCKS) * stay.share)
    if not any(one.least for one in used.values()):
        payers = books.payers(entry)
        return {account: cost if len(payers) == 1 else Range(0, cost.most) for account in payers}
    # Its own share goes by the price of its time, which may have been the machine's highest or lowest.
    spread, everything = books.price_spread(entry) * (len(used) > 1) / HOUR, sum(used.values(), Range())
    found = {}
    for account, own in used.items():
        least = own.least and own.least / (own.least + everything.most - own.most)
        most = own.most / (own.most + everything.least - own.least)
        off = spread * own.most
        found[account] = Range(max(0, cost.least * least - off), min(cost.most, cost.most * most + off))
    return found
