"""AWS's limits on throughput: one DynamoDB partition as the SDK meets it, and EC2's token buckets."""

import math
from collections import Counter

from nodetide.backends.aws.store import THROTTLED_PAUSES
from nodetide.model.errors import Unavailable
from nodetide.model.machine import Launched, Refusal, RefusalKind, Refused
from nodetide.model.record import changed
from nodetide.providers.ec2.provider import Ec2Provider
from tests.simulation.cloud import SimCloud
from tests.support.meters import KB, MeteredStore, item_size

THROTTLED = Refusal(kind=RefusalKind.TRANSIENT, message="RequestLimitExceeded")
PAGE_UNITS = 256  # A query's page of 1 MB.

# Seconds that calls take. These are assumptions, on top of the 0 to 20 ms of any port call.
TABLE_PAGE = 0.02
TRANSACTION_ITEM = 0.001
EC2_CHANGE = 1.5
EC2_READ = 0.2
EC2_READ_MACHINE = 0.002


class Bucket:
    """Starts full. A cost above its size takes a full bucket, and leaves a debt."""

    def __init__(self, kernel, size, per_second):
        self.kernel, self.size, self.per_second = kernel, size, per_second
        self.spent = Counter()  # By whole second.
        self._level, self._at = size, kernel.time

    @property
    def level(self):
        return min(self.size, self._level + (self.kernel.time - self._at) * self.per_second)

    def has(self, cost):
        return self.level >= min(cost, self.size)

    def take(self, cost):
        if not self.has(cost):
            return False
        self._level, self._at = self.level - cost, self.kernel.time
        self.spent[int(self._at)] += cost
        return True

    def seconds_for(self, count):
        """The least time in which anybody could spend this many, from a full bucket."""
        return max(0, count - self.size) / self.per_second


class Partition:
    """It saves up one second of its units, and no more. `share` scales its limits."""

    def __init__(self, kernel, share=1):
        reads, writes = 3000 * share, 1000 * share
        self.reads, self.writes = Bucket(kernel, reads, reads), Bucket(kernel, writes, writes)
        self.counts = Counter()  # Those of MeteredStore, and throttled and given_up.


class LimitedStore:
    """A store on a partition, for a process whose SDK tries each call `tries` times."""

    def __init__(self, store, partition, rng, tries=4):
        self._store = MeteredStore(store, partition.counts)
        self._partition, self._counts, self._rng, self._tries = partition, partition.counts, rng, tries
        self._sleep = partition.reads.kernel.sleep

    def get(self, kind, id):
        return self._read(lambda: self._store.get(kind, id), PAGE_UNITS)

    def get_many(self, kind, ids, *, skip=None):
        return self._read(lambda: self._store.get_many(kind, ids, skip=skip), 100, in_part=True)

    def list(self, kind, prefix="", *, skip=None):
        return self._read(lambda: self._store.list(kind, prefix, skip=skip), PAGE_UNITS)

    def scan(self, kind, *, skip=None):
        return iter(self.list(kind, skip=skip))

    def write(self, put=(), delete=()):
        records = [*put, *delete]
        units = sum(math.ceil(item_size(record) / KB) for record in records)
        if len(records) == 1:
            self._pay(self._partition.writes, units)
        else:
            self._sleep(TRANSACTION_ITEM * len(records))
            self._pay(self._partition.writes, 2 * units, [(most / 2, most) for most in THROTTLED_PAUSES])
        self._store.write(put, delete)

    def _read(self, read, page, in_part=False):
        before, bucket = self._counts["read_units"], self._partition.reads
        result = read()
        owed = self._counts["read_units"] - before
        while owed:
            cost = min(owed, page)
            if short := in_part and not bucket.has(cost):  # The rest come back as unprocessed keys.
                cost = max(1, int(bucket.level))
            self._pay(bucket, cost)
            if owed := owed - cost:
                self._sleep(TABLE_PAGE + (self._rng.uniform(0, 0.05) if short else 0))
        return result

    def _pay(self, bucket, cost, pauses=None):
        """`pauses` are the least and the most between tries. The default is botocore's standard mode."""
        for pause in (None, *(pauses or [(0, 2**failures) for failures in range(self._tries - 1)])):
            if pause:
                self._sleep(self._rng.uniform(*pause))
            if bucket.take(cost):
                return
            self._counts.update(throttled=1)
        self._counts.update(given_up=1)
        raise Unavailable("ThrottlingException")


def _times(rate, factor):
    return changed(rate, burst=rate.burst * factor, per_second=rate.per_second * factor)


class LimitedCloud(SimCloud):
    """EC2's default buckets, and the EC2 provider's own rates, both `raised` times over.

    `bucket` is a LaunchRate that AWS has granted. The provider does not know of it.
    """

    def __init__(self, kernel, faults, raised=1, bucket=None):
        super().__init__(kernel, faults)
        self.counts = Counter()  # Calls by verb, and throttled.
        self.launches, self.launch_calls, self.endings, self.ending_calls = (
            Bucket(kernel, size * raised, per_second * raised)
            for size, per_second in ((1000, 2), (5, 2), (1000, 20), (100, 5))
        )
        if bucket:
            self.launches = Bucket(kernel, bucket.burst, bucket.per_second)
        launch_rate = _times(Ec2Provider.launch_rate, raised)
        self.launch_rate = changed(launch_rate, calls=_times(launch_rate.calls, raised))
        self.terminate_rate = _times(Ec2Provider.terminate_rate, raised)

    def _admits(self, verb, calls, machines, count):
        admitted = calls.take(1) and machines.take(count)
        self.counts.update({verb: 1, "throttled": not admitted})
        return admitted

    def launch(self, parameters):
        order = parameters["order"]
        count = math.ceil(order["units"] / min(choice.get("weight", 1) for choice in order["choices"]))
        if not self._admits("launch", self.launch_calls, self.launches, count):
            return Launched(refusals=(THROTTLED,))
        answer = super().launch(parameters)
        self.kernel.sleep(EC2_CHANGE)
        return answer

    def terminate(self, ids):
        if not self._admits("terminate", self.ending_calls, self.endings, len(ids)):
            raise Refused(THROTTLED)
        super().terminate(ids)
        self.kernel.sleep(EC2_CHANGE)

    def list(self):
        return self._slowly("list", super().list())

    def describe(self, ids):
        return self._slowly("describe", super().describe(ids))

    def _slowly(self, verb, machines):
        self.counts.update([verb])
        self.kernel.sleep(EC2_READ + EC2_READ_MACHINE * len(machines))
        return machines
