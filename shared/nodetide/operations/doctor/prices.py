"""Prices that are unknown or old. Pure."""

from collections.abc import Iterator

from nodetide.model.template import TemplateSet
from nodetide.operations.doctor.findings import Finding, State
from nodetide.rules.money import price_troubles
from nodetide.rules.money.prices import Prices


def of_templates(templates: TemplateSet, prices: Prices, now: float) -> Iterator[Finding]:
    for name, template in templates.templates.items():
        for trouble in price_troubles.of(template, prices, now):
            state = State.FAILED if trouble.is_failure else State.WARNING
            yield Finding(f"price of {name}", state, trouble.found, trouble.fix)
