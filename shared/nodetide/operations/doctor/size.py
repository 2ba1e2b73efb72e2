"""Whether the stack is near the size at which a pass stops fitting its function. Pure."""

from collections.abc import Iterator

from nodetide.model.scale import MOST_MACHINES, MOST_NODES
from nodetide.operations.doctor.findings import Finding, State

NEAR = 0.8


def of_stack(machines: int, nodes: int) -> Iterator[Finding]:
    """`nodes` are all those in the table, ended ones too."""
    if machines > NEAR * MOST_MACHINES or nodes > NEAR * MOST_NODES:
        found = (
            f"the table has {nodes:,} nodes, of which {machines:,} have machines; "
            f"with its default memory a stack carries {MOST_NODES:,} and {MOST_MACHINES:,}"
        )
        fix = "before it grows further, raise MemorySize or add a stack, as docs/scaling.md says"
        yield Finding("size", State.WARNING, found, fix)
