"""A push's side of having templates tried before they are stored. `checkups` has the function's side.

Only create_request has the rights, the credentials and the network that a launch has. The templates reach
it through the table, and not in the message, which a scheduler's host could send too.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from nodetide import plugins
from nodetide.model import messages
from nodetide.model.agent import Agent
from nodetide.model.checkup import RELEASE, Checkup, Drafts, Trial
from nodetide.model.errors import BadInput, Unavailable
from nodetide.model.messages import Check
from nodetide.model.node import Owner
from nodetide.model.pool import Watch
from nodetide.model.price_sheet import PriceSheet
from nodetide.model.sequences import chunks, grouped
from nodetide.model.template import DAY, HOUR, TemplateSet
from nodetide.ports import Queue, Store
from nodetide.rules.launch import vetting
from nodetide.rules.money import price_troubles
from nodetide.workflows import catalog, pricing
from nodetide.workflows.writing import drop, read

TEMPLATES_A_RECORD = 3  # Of up to 100 KB each.
MOST_RECORDS = 60
INTERVAL = 0.2
TIMEOUT = 15.0  # Seconds. A function that has to start takes a few.
MOST_TIMEOUTS = 4  # Each answer starts the timeout again, and the whole wait is at most this many.
IF_PASSES_HAVE_STOPPED = 3.0


def vet(
    store: Store,
    queue: Queue,
    file: TemplateSet,
    *,
    run: str,
    now: float,
    timeout: float,
    sleep: Callable[[float], None],
) -> vetting.Vetted:
    """Raises BadInput for what no launch could do. What cannot be asked, or gets no answer, is a warning."""
    stored, watch = catalog.load(store)[1], read(store, Watch())
    if watch.last_pass and now - watch.last_pass > max(10 * watch.tick, HOUR / 6):
        timeout = min(timeout, IF_PASSES_HAVE_STOPPED)
    parts = sorted(_parts(file, stored), key=lambda part: not part.new)[:MOST_RECORDS]
    asked = [Checkup(id=f"{run}/q{n}", at=now, release=RELEASE, drafts=part) for n, part in enumerate(parts)]
    checks = [Check(sent_at=now, check=f"{run}/a{n}", drafts=one.id) for n, one in enumerate(asked)]
    trials: dict[str, Trial] = {}
    fetched: dict[str, PriceSheet] = {}
    why = f'create_request did not answer for it within {timeout:g}s; "nodetide doctor" tries again'
    try:
        for some in chunks(asked, 10):
            store.write(some)
        queue.send([messages.encode(check) for check in checks])
        for answer in _answers(store, f"{run}/a", len(checks), timeout, sleep):
            trials |= answer.trials
            fetched |= {sheet.id: sheet for sheet in answer.sheets or ()}
    except Unavailable as error:
        why = str(error)
    finally:
        with contextlib.suppress(Unavailable):  # With what an interrupted push has left.
            found = store.list(Checkup, skip=lambda _: None)
            drop(store, [one for one in found if one.id.startswith(run) or now - one.at > HOUR], size=1)
    trials = dict.fromkeys(file.templates, Trial(error=why, passing=True)) | trials
    outcome = vetting.vetted(file, stored, trials, _of_agents(store, watch, file, now))
    if outcome.problems:
        raise BadInput(*outcome.problems)
    prices = pricing.read(store, file)
    prices = prices._replace(sheets={**prices.sheets, **fetched})
    troubles = price_troubles.of_push(outcome.templates, prices, now)
    return outcome._replace(warnings=[*outcome.warnings, *troubles], sheets=tuple(fetched.values()))


def _parts(file: TemplateSet, stored: TemplateSet) -> Iterator[Drafts]:
    new = {name for name, one in file.templates.items() if not vetting.is_unchanged(one, stored)}
    in_order = sorted(file.templates.values(), key=lambda template: template.name not in new)
    for provider, alike in grouped(in_order, lambda template: template.provider).items():
        for some in chunks(alike, TEMPLATES_A_RECORD):
            names = tuple(template.name for template in some if template.name in new)
            way, currency = file.connections.get(provider), file.cluster.finance.currency
            yield Drafts(templates=tuple(some), connection=way, new=names, currency=currency)


def _answers(
    store: Store, prefix: str, expected: int, timeout: float, sleep: Callable[[float], None]
) -> Sequence[Checkup]:
    found: Sequence[Checkup] = ()
    waited = answered_at = 0.0
    halves = 0  # An answer has its trials first, and then its prices.
    while halves < 2 * expected and waited < min(answered_at + timeout, MOST_TIMEOUTS * timeout):
        sleep(INTERVAL)
        waited, before, found = waited + INTERVAL, halves, store.list(Checkup, prefix)
        halves = sum(1 if answer.sheets is None else 2 for answer in found)
        answered_at = waited if halves > before else answered_at
    return found


def _of_agents(store: Store, watch: Watch, file: TemplateSet, now: float) -> set[str]:
    """The templates that an agent scales, or all of them where the only schedulers are those with agents."""
    agents = [agent for agent in store.list(Agent) if now - agent.heard_at < DAY]
    others = [owner for owner in Owner if owner in watch.heard_at and not plugins.traits(owner).has_agent]
    return set(file.templates) if agents and not others else {name for a in agents for name in a.gauges}
