"""The story of a name that a scheduler powers up and down, while no machine has it."""

from collections.abc import Iterator, Sequence

from nodetide.model.agent import HostState, PowerState
from nodetide.model.errors import Unavailable
from nodetide.model.job import NamedHost
from nodetide.model.node import Node
from nodetide.model.sequences import grouped
from nodetide.model.words import some
from nodetide.operations.explain import machines, words
from nodetide.operations.explain.records import Reader
from nodetide.operations.explain.story import Awaited, Pointer, Story
from nodetide.ports import JobQueue


def listed(reader: Reader, queues: Sequence[JobQueue]) -> dict[str, NamedHost]:
    """By name, in lower case. Empty where the scheduler cannot be asked."""
    found: dict[str, NamedHost] = {}
    for queue in (queue for queue in queues if queue.owner in reader.present.agents):
        try:
            found |= {host.name.lower(): host for host in queue.named_hosts() if host.template}
        except Unavailable as error:
            reader.remarks.append(f"the scheduler's own word on its nodes is left out: {error}")
    return found


def of_name(reader: Reader, name: str, host: NamedHost | None, last: Node | None) -> Story | None:
    """`last` is the machine that last had it. None if nothing is known of the name."""
    name = host.name if host else last.power.name if last else name
    state = reader.power_states.get(name)
    if not (host or last or state):
        return None
    is_up = host.state is not HostState.OFF if host else bool(state and state.request)
    parts = [f"{name} is powered up, and has no machine" if is_up else f"{name} is powered down"]
    if host and host.reason:
        parts.append(f"It is out of service: {host.reason}")
    outlook = reader.outlooks.get(host.template if host else last.template if last else "")
    if outlook and not outlook.allows(1) and not (host and outlook.why in host.reason):
        parts.append(f"It cannot get a machine now: {outlook.why}")
    if last:
        parts.append(f"The last machine to have it was {machines.in_brief(last, reader.present.now)}")
    return Story(
        kind="host",
        id=name,
        state="powering_up" if is_up else "powered_down",
        summary=" ".join(map(words.sentence, parts)),
        see_also=[Pointer(state.request, "its request")] if state and state.request else [],
    )


def awaited(reader: Reader, names: Sequence[str]) -> Iterator[Awaited]:
    """For names that are powered up, and have no machine."""
    states = (reader.power_states.get(name) or PowerState(id=name) for name in names)
    for request, alike in grouped(states, lambda state: state.request).items():
        what = f"a machine for {some(state.id for state in alike)}"
        if request:
            said = reader.client.status(request).message
            yield Awaited(f"{what}, from {request}" + (f": {said}" if said else ""))
        else:
            yield Awaited(
                f"{what}; the stack has not heard of that power-up, so see the resume program's log"
            )
