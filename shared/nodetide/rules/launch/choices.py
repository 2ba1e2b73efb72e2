"""Which choices a request may still use: those not refused for good, and on the fabric of its machines."""

from collections.abc import Iterable, Sequence

from nodetide.model.machine import Choice, Refusal, RefusalKind
from nodetide.model.node import Node
from nodetide.model.record import changed
from nodetide.model.request import Attempt
from nodetide.model.sequences import grouped
from nodetide.model.template import Template


def blamed(refusal: Refusal, offered: Sequence[Choice]) -> list[Choice]:
    named = [
        choice
        for choice in offered
        if refusal.machine_type in ("", choice.machine_type)
        and (refusal.zone in ("", choice.zone) or not choice.zone)
        and refusal.subnet in ("", choice.subnet)
    ]
    # A refusal that blamed nothing would be met again at once, for ever.
    return named or list(offered)


def final_refusals(attempt: Attempt) -> list[Refusal]:
    """Those that rule choices out. A restart has none, since a new machine may work."""
    refusals = () if attempt.restart else attempt.all_refusals
    return [refusal for refusal in refusals if refusal.kind is RefusalKind.PERMANENT]


def last_final_refusal(attempts: Sequence[Attempt]) -> str:
    return next((refusal.message for a in reversed(attempts) for refusal in final_refusals(a)), "")


def unpriced(choice: Choice) -> Choice:
    return changed(choice, price=None)


def ruled_out(template: Template, attempts: Iterable[Attempt]) -> set[Choice]:
    """A push that changes the template may have mended them. They come without their prices, which move."""
    return {
        unpriced(choice)
        for attempt in attempts
        for refusal in final_refusals(attempt)
        if (attempt.template, attempt.revision) == (template.name, template.revision)
        for choice in blamed(refusal, attempt.choices)
    }


def not_ruled_out(offered: Sequence[Choice], template: Template, attempts: Iterable[Attempt]) -> list[Choice]:
    bad = ruled_out(template, attempts)
    return [choice for choice in offered if unpriced(choice) not in bad] if bad else list(offered)


def fabric_in_use(attempts: Iterable[Attempt]) -> str:
    """One that has given nothing binds nobody."""
    return next((attempt.fabric for attempt in attempts if attempt.fabric and attempt.gave), "")


def on_fabric(offered: Sequence[Choice], fabric: str) -> list[Choice]:
    return [choice for choice in offered if not fabric or choice.fabric in ("", fabric)]


def apart(fabric: str, remote: str) -> str:
    """Two accounts' zones of one name are not one network, and often not one place."""
    return f'{fabric} of provider "{remote}"' if fabric and remote else fabric


def kept_together(offered: Sequence[Choice], template: Template, remote: str) -> list[Choice]:
    """The choices of a template that stands in for one whose machines must be close together."""
    alone = f'template "{template.name}"'
    return [c if c.fabric else changed(c, fabric=apart(c.zone, remote) or alone) for c in offered]


def fabric_of(node: Node, offered: Sequence[Choice]) -> str:
    alike = (c for c in offered if c.machine_type == node.machine_type and c.zone in ("", node.zone))
    return next((choice.fabric for choice in alike), "")


def on_one_fabric(stopped: Sequence[Node], offered: Sequence[Choice]) -> tuple[str, Sequence[Node]]:
    """The fabric of these choices that has the most of these machines, and those machines."""
    if not any(choice.fabric for choice in offered):
        return "", stopped
    found = [item for item in grouped(stopped, lambda node: fabric_of(node, offered)).items() if item[0]]
    return max(found, key=lambda item: len(item[1]), default=("", []))
