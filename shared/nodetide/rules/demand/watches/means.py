"""What the budgets and the accounts' caps still allow, as one plan launches machines on paper."""

import math
from collections.abc import Iterable

from nodetide.model.money import NO_ACCOUNT
from nodetide.model.record import changed
from nodetide.model.template import ClusterPolicy, Template
from nodetide.rules.launch.caps import Caps, typical, units_allowed
from nodetide.rules.money import bars


class Means:
    """Accounts are as jobs have them, so the empty one is the default account."""

    def __init__(self, caps: Caps | None = None) -> None:
        self._caps = caps or Caps(ClusterPolicy(), {})
        self._spent = bars.in_force(self._caps.purses)
        self._known: dict[tuple[str, str, bool], int | None] = {}
        self.binds = bool(self._caps.purses or self._caps.cluster.finance.accounts)

    @property
    def caps(self) -> Caps:
        return self._caps

    def bars(self, template: Template, account: str) -> bool:
        """Whether its jobs may not even start on a machine that runs."""
        return bars.against(self._spent, template.name, account) is not None

    def is_spent(self, template: Template) -> bool:
        """For all accounts."""
        return any(budget.covers(template.name, "") for budget in self._spent)

    def units(self, template: Template, account: str, *, only_own: bool = False) -> int | None:
        """None for no limit. With `only_own`, the budgets of all accounts are left out."""
        if self.binds and (key := (template.name, account, only_own)) not in self._known:
            found = units_allowed(template, self._of(account))
            self._known[key] = min((n for one, n in found if one.is_own or not only_own), default=None)
        return self._known.get((template.name, account, only_own))

    def take(self, template: Template, account: str, units: int) -> None:
        if self.binds and units:
            caps = self._of(account)
            sample = changed(typical(template, caps.pool(template.name)), price=caps.price(template))
            self._caps = caps.shifted({template.name: sample.usage * math.ceil(units / sample.weight)}, 1)
            self._known.clear()

    def after(self, requested: Iterable[tuple[Template, str, int]]) -> "Means":
        """A copy, which has taken these."""
        left = Means(self._caps)
        for one in requested:
            left.take(*one)
        return left

    def _of(self, account: str) -> Caps:
        return self._caps._replace(account=account or NO_ACCOUNT)
