"""Reading the prices in force. No price service is called here."""

from nodetide.model.template import TemplateSet
from nodetide.ports import Store
from nodetide.rules.money.prices import Prices


def read(store: Store, templates: TemplateSet) -> Prices:
    return Prices(templates.cluster.finance)
