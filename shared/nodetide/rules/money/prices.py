"""What a machine costs now. A spot bid is a ceiling, so it is never a price."""

from typing import NamedTuple

from nodetide.model.budget import Finance
from nodetide.model.machine import Choice, Market
from nodetide.model.money import Price, millionths
from nodetide.model.record import changed
from nodetide.model.template import Template


class Prices(NamedTuple):
    finance: Finance

    def of(self, template: Template, machine_type: str, zone: str, market: Market) -> Price | None:
        amount = template.price(machine_type, market)
        return None if amount is None else Price(millionths(amount))

    def why_unknown(self, template: Template) -> str:
        """For a template whose machines have no price, with the way out."""
        return 'give it a "price"'

    def on(self, choice: Choice, template: Template) -> Choice:
        price = self.of(template, choice.machine_type, choice.zone, choice.market)
        return choice if price == choice.price else changed(choice, price=price)
