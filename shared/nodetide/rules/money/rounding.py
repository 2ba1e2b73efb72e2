"""Rounding many amounts so that they still add up to their total: the method of largest remainders."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from nodetide.model.money import MILLION

GRADES = 10_000  # Remainders are told apart this finely, so that memory does not grow with the amounts.


class Rounding:
    """Give it all the amounts, in millionths. Then call it once with each, the largest first.

    An amount goes to the unit above it or below it, and comes back in whole currency units.
    """

    def __init__(self, amounts: Iterable[float], places: int) -> None:
        self._units = 10**places
        self._unit = MILLION // self._units
        self._ups: Counter[int] = Counter()  # By grade, how many are yet to be rounded up.
        floors = 0

        def counted() -> Iterator[float]:
            nonlocal floors
            for amount in amounts:
                floor, grade = self._split(amount)
                floors += floor
                self._ups[grade] += 1
                yield amount

        self.total = round(round(math.fsum(counted())) / MILLION, places)
        lacking = round(self.total * self._units) - floors
        for grade in sorted(self._ups, reverse=True):
            self._ups[grade] = min(self._ups[grade], lacking)
            lacking -= self._ups[grade]

    def __call__(self, amount: float) -> float:
        floor, grade = self._split(amount)
        if self._ups[grade] > 0:
            self._ups[grade] -= 1
            floor += 1
        return float(floor / self._units)

    def _split(self, amount: float) -> tuple[int, int]:
        floor, rest = divmod(amount, self._unit)
        return int(floor), math.ceil(rest / self._unit * GRADES)
