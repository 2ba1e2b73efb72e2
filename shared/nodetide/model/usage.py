"""Amounts of room under the caps."""

from nodetide.model.record import Value


class Usage(Value, frozen=True, kw_only=True):
    """Units count against a template's maxNumber; machines and vCPUs against the cluster's and accounts'."""

    units: int = 0
    machines: int = 0
    vcpus: int = 0
    rate: int = 0  # What is charged for an hour, in millionths. It counts against the budgets.

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            units=self.units + other.units,
            machines=self.machines + other.machines,
            vcpus=self.vcpus + other.vcpus,
            rate=self.rate + other.rate,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return self + other * -1

    def __mul__(self, times: int) -> "Usage":
        return Usage(
            units=self.units * times,
            machines=self.machines * times,
            vcpus=self.vcpus * times,
            rate=self.rate * times,
        )

    def within(self, headroom: "Usage") -> bool:
        return (
            self.units <= headroom.units
            and self.machines <= headroom.machines
            and self.vcpus <= headroom.vcpus
            and self.rate <= headroom.rate
        )

    def without(self, other: "Usage") -> "Usage":
        """What is left of this after `other`, and never less than nothing."""
        return Usage(
            units=max(0, self.units - other.units),
            machines=max(0, self.machines - other.machines),
            vcpus=max(0, self.vcpus - other.vcpus),
            rate=max(0, self.rate - other.rate),
        )

    def at_most(self, other: "Usage") -> "Usage":
        """The lesser of each amount, and never less than nothing."""
        return self.without(self.without(other))


NOTHING = Usage()
UNLIMITED = 10**12
ANY_AMOUNT = Usage(units=UNLIMITED, machines=UNLIMITED, vcpus=UNLIMITED, rate=UNLIMITED**2)
