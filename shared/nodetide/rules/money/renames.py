"""A budget goes on counting the machines of a template that a push has renamed."""

from nodetide.model.budget import Budget
from nodetide.model.record import changed
from nodetide.model.template import TemplateSet


def followed(old: TemplateSet, new: TemplateSet) -> TemplateSet:
    """A template is renamed when a budget passes from one that the push removes to one that it adds.

    A name that is in use again is another template's, whose machines must not be paid for twice.
    """
    before, after = old.cluster.finance.budgets, new.cluster.finance.budgets
    earlier: dict[str, set[str]] = {}  # By template.
    for budget in (*before.values(), *after.values()):
        earlier.setdefault(budget.template, set()).update(budget.former_templates)
    orphans = [one for one in before.values() if one.template and one.template not in new.templates]
    for budget in after.values():
        if budget.template and budget.template not in old.templates:
            for one in _former_selves(budget, orphans, after):
                earlier[budget.template] |= {one.template, *earlier[one.template]}
    budgets = {
        name: changed(one, former_templates=tuple(sorted(earlier[one.template] - new.templates.keys())))
        for name, one in after.items()
    }
    return with_budgets(new, budgets)


def with_budgets(templates: TemplateSet, budgets: dict[str, Budget]) -> TemplateSet:
    finance = changed(templates.cluster.finance, budgets=budgets)
    return changed(templates, cluster=changed(templates.cluster, finance=finance))


def _former_selves(budget: Budget, orphans: list[Budget], after: dict[str, Budget]) -> list[Budget]:
    """By its name, or if that has changed too, by all else about it, where that leaves no doubt."""

    def rest(one: Budget) -> Budget:
        return changed(one, name="", template="", former_templates=())

    if named := [one for one in orphans if one.name == budget.name]:
        return named
    alike = [one for one in orphans if one.name not in after and rest(one) == rest(budget)]
    return alike if len(alike) == 1 else []
