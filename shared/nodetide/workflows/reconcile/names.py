"""Keeping the private DNS zone in step with the members of applications."""

from nodetide.model.node import IN_SERVICE, Node
from nodetide.workflows.context import Context


def publish(ctx: Context) -> None:
    """The zone is compared whole with the table, so whatever a dead or slow writer left is mended."""
    if ctx.dns is None:
        return
    # The zone is read first. Read second, it could hold a record for a node newer than our read of the table.
    records = ctx.dns.records()
    nodes = ctx.store.list(Node)
    wanted = {n.dns_name: n.address for n in nodes if n.dns_name and n.address and n.state in IN_SERVICE}
    put = {name: address for name, address in wanted.items() if records.get(name) != address}
    delete = {name: address for name, address in records.items() if name not in wanted}
    if put or delete:
        ctx.dns.change(put, delete)
