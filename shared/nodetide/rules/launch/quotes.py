"""Putting prices on the choices of a launch."""

from nodetide.model.words import some
from nodetide.rules.launch.launches import LaunchInputs
from nodetide.rules.money.prices import Prices, markets


def priced(inputs: LaunchInputs, prices: Prices) -> LaunchInputs:
    """Under a budget, a choice with no price is left out. If that would leave none, the caps allow none."""
    sources, quoted = {}, {}
    for name, source in inputs.sources.items():
        template = source.template
        choices = [prices.on(choice, template) for choice in source.choices]
        usable = [one for one in choices if one.market in markets(template) or one.reservation]
        known = [choice for choice in usable if choice.price]
        if known and len(known) < len(usable) and inputs.caps.needs_price(template):
            lacking = (f"{one.machine_type} ({one.market})" for one in usable if not one.price)
            why = f'a budget counts template "{template.name}", and {some(lacking)} has no known price'
            source, choices = source._replace(missing=(*source.missing, why)), known
        sources[name] = source._replace(choices=choices)
        if choices:
            quoted[template.name] = min(
                (c.price for c in known if c.price), key=lambda p: p.running, default=None
            )
    return inputs._replace(sources=sources, caps=inputs.caps._replace(quoted=quoted))
