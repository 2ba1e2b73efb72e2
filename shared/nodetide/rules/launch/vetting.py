"""What a push makes of a function's tries at its templates, and which types an agent's request may have."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from nodetide.model import sizes
from nodetide.model.checkup import Trial
from nodetide.model.machine import Choice, Market
from nodetide.model.price_sheet import PriceSheet
from nodetide.model.record import changed
from nodetide.model.sequences import grouped
from nodetide.model.template import Template, TemplateSet
from nodetide.rules.launch.launches import Offering

MOST_TRIED = 12


class Vetted(NamedTuple):
    templates: TemplateSet  # With their sizes.
    warnings: Sequence[str]
    problems: Sequence[str] = ()
    sheets: Sequence[PriceSheet] = ()  # The prices that were fetched for them.


def types_of(choices: Sequence[Choice]) -> tuple[Choice, ...]:
    """What a template keeps as its `sizes`."""
    anywhere = {"zone": "", "subnet": "", "reservation": "", "fabric": "", "market": Market.ON_DEMAND}
    return tuple(dict.fromkeys(changed(choice, **anywhere, image="") for choice in choices))


def to_try(source: Offering) -> Sequence[Choice]:
    """Choices that a request could use, from all over the list."""
    share, waits = source.template.on_demand_share, source.template.policy.fallback.on_demand_after
    wanted = {Market.ON_DEMAND: share > 0 or waits is not None, Market.SPOT: share < 1}
    usable = [choice for choice in source.choices if wanted[choice.market] or choice.reservation]
    return usable[:: 1 + len(usable) // MOST_TRIED]


def large_enough(source: Offering, first: Template) -> Offering:
    """For an agent, whose jobs were placed by the attributes of `first`.

    A template that was stored before a push looked sizes up launches what it always did.
    """
    if first.sizes == ():
        return source
    whys = [sizes.why_too_small(c, first) or sizes.why_too_small(c, source.template) for c in source.choices]
    return source._replace(
        choices=[choice for choice, why in zip(source.choices, whys, strict=True) if not why],
        missing=[*source.missing, *dict.fromkeys(filter(None, whys))],
        too_small={choice.machine_type for choice, why in zip(source.choices, whys, strict=True) if why},
    )


def is_unchanged(template: Template, stored: TemplateSet) -> bool:
    old = stored.templates.get(template.name)
    return old is not None and (old.provider, old.revision) == (template.provider, template.revision)


def vetted(
    file: TemplateSet, stored: TemplateSet, trials: Mapping[str, Trial], of_agents: Collection[str]
) -> Vetted:
    """There is a trial for each template. `of_agents` names those that an agent launches."""

    def sized(template: Template) -> Template:
        earlier = stored.templates[template.name].sizes if is_unchanged(template, stored) else None
        trial = trials[template.name]
        return changed(template, sizes=trial.sizes or earlier or template.sizes or None, images=trial.images)

    templates = {name: sized(template) for name, template in file.templates.items()}
    warnings: list[str] = []
    problems: list[str] = []
    for name, template in templates.items():
        for is_fatal, words in _findings(template, trials[name], templates, name in of_agents):
            is_refused = is_fatal and template.largest_cap != 0
            (problems if is_refused else warnings).append(f'template "{name}": {words}')
    untried = [name for name in templates if trials[name].passing]
    for why, names in grouped(untried, lambda name: trials[name].error).items():
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        unknown = any(sizes.is_unknown(templates[name]) for name in names)
        then = "; with no ncpus, a template is offered once the stack has looked its size up" * unknown
        warnings.append(f'template "{names[0]}"{more} could not be checked against the cloud: {why}{then}')
    return Vetted(changed(file, templates=templates), warnings, problems)


def _findings(
    template: Template, trial: Trial, templates: Mapping[str, Template], has_agent: bool
) -> Iterator[tuple[bool, str]]:
    """Each with whether it stops the push."""
    if trial.error and not trial.passing:
        way_out = ", so correct it or set its maxNumber to 0" * (template.largest_cap != 0)
        yield True, f"no launch of it can work{way_out}: {trial.error}"
    yield from ((False, why) for why in trial.missing)
    is_fatal = has_agent and sizes.has_only_small_types(template)
    for why in sizes.small_types(template):
        yield is_fatal, f"{why}; an agent launches no such machine, so lower them or give a larger type"
    for other in filter(None, map(templates.get, template.policy.fallback.templates)):
        if why := sizes.why_no_stand_in(other, template):
            yield True, why
    size = sizes.told(template)
    if template.sizes and (size.cpus is None or size.memory_mb is None):
        yield False, "its provider does not tell the size of its machines; give the attributes ncpus and nram"
