"""`adopt`, and its undoing. Tags say whose a machine is, so they change first, with the caller's rights."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

from nodetide.client import Client
from nodetide.model.action import Verb
from nodetide.model.errors import BadInput
from nodetide.model.machine import Machine, MachineState
from nodetide.model.node import Node, Owner, node_id
from nodetide.model.pool import Pool
from nodetide.model.record import changed
from nodetide.model.request import Request
from nodetide.model.sequences import chunks, grouped
from nodetide.model.template import Template, TemplateSet
from nodetide.model.words import plural
from nodetide.ports import Provider, Retagger
from nodetide.rules.launch import requests
from nodetide.rules.lifecycle import adoption
from nodetide.rules.lifecycle.directory import is_disowned
from nodetide.workflows import books, catalog
from nodetide.workflows.context import Context
from nodetide.workflows.nodes import NODES_A_WRITE, NodeWriter, commit
from nodetide.workflows.writing import read, retrying


class Selection(NamedTuple):
    ids: Sequence[str] = ()
    tags: Mapping[str, str | None] = {}  # All must be there. None stands for any value.


class Preview(NamedTuple):
    template: Template
    machines: Sequence[Machine]
    refused: Mapping[str, str]  # Why, by machine id.
    warnings: Sequence[str] = ()


def preview(ctx: Context, name: str, selection: Selection, owner: Owner) -> Preview:
    template = _template(ctx, name)
    found, nodes = _find(ctx, template, selection)
    why_not = partial(adoption.why_not, template=template, owner=owner, now=ctx.now())
    whys = {id: why_not(one, nodes.get(id)) if one else _UNSEEN for id, one in found.items()}
    machines = [one for id, one in found.items() if one and not whys[id]]
    used = read(ctx.store, Pool(id=name)).used.units
    warnings = list(adoption.cautions(machines, template, owner, used, ctx.now())) if machines else []
    return Preview(template, machines, {id: why for id, why in whys.items() if why}, warnings)


def adopt(ctx: Context, client: Client, seen: Preview, owner: Owner) -> None:
    """Only the machines of the preview, whatever has come to match since."""
    template = seen.template
    for machines in grouped(seen.machines, lambda machine: str(adoption.units(machine, template))).values():
        marks = adoption.marks(machines, template, owner, ctx.stack)
        for chunk in chunks(machines, NODES_A_WRITE):
            _retagger(ctx, template).retag([machine.id for machine in chunk], marks, ())
            marked = {node_id(template.provider, m.id): changed(m, tags=m.tags | marks) for m in chunk}

            def decide(id: str, node: Node | None, marked: Mapping[str, Machine] = marked) -> Node | None:
                if node and not is_disowned(node):  # A pass has seen the tags already.
                    return adoption.under_policy(node)
                earlier = node and books.reader(client.store, None)(node)
                return adoption.taken_over(marked[id], template, earlier, client.user, client.now())

            retrying(partial(_store, client, Verb.ADOPT, template, list(marked), decide))


def preview_undo(ctx: Context, name: str, selection: Selection) -> Preview:
    template = _template(ctx, name)
    found, nodes = _find(ctx, template, selection)
    launches = ctx.store.strict.get_many(Request, {node.request for node in nodes.values()} - {""})
    live_agents = NodeWriter(ctx, TemplateSet()).live_agents

    def why(machine: Machine | None, node: Node | None) -> str:
        if machine is None:
            return _UNSEEN
        if node is None or node.template != name or (is_disowned(node) and not machine.ours):
            return f'it is not a machine of template "{name}"'
        launch = launches.get(node.request)
        return adoption.why_kept(
            node, launch is not None and launch.ended_at is None, node.owner in live_agents
        )

    whys = {id: why(machine, nodes.get(id)) for id, machine in found.items()}
    machines = [one for id, one in found.items() if one and not whys[id]]
    launched = sum(bool(nodes[machine.id].request) for machine in machines)
    warning = f"nodetide launched {plural(launched, 'machine')} of these, and nothing else knows to end them"
    return Preview(
        template, machines, {id: why for id, why in whys.items() if why}, [warning] * bool(launched)
    )


def undo(ctx: Context, client: Client, seen: Preview) -> None:
    def decide(_: str, node: Node | None) -> Node | None:
        return node and adoption.disowned(node, client.user, client.now())

    for chunk in chunks([machine.id for machine in seen.machines], NODES_A_WRITE):
        _retagger(ctx, seen.template).retag(chunk, {}, adoption.OUR_TAGS)
        named = [node_id(seen.template.provider, id) for id in chunk]
        retrying(partial(_store, client, Verb.DISOWN, seen.template, named, decide))


_UNSEEN = "the cloud shows no such machine"


def _template(ctx: Context, name: str) -> Template:
    known = catalog.load(ctx.store)[1].templates
    if name not in known:
        raise BadInput(requests.unknown_template(name, list(known)))
    return known[name]


def _retagger(ctx: Context, template: Template) -> Retagger:
    if not (provider := ctx.provider(template.provider)).traits.retags:
        raise BadInput(f'provider "{template.provider}" of template "{template.name}" cannot adopt machines')
    return cast(Retagger, provider)


def _find(
    ctx: Context, template: Template, selection: Selection
) -> tuple[dict[str, Machine | None], dict[str, Node]]:
    """The machines that are meant, and the nodes of those that have one, by machine id."""
    cloud, wanted = _retagger(ctx, template), selection.tags.items()
    spellings = sorted({*selection.ids, *map(str.lower, selection.ids)})  # Azure shows an id in any case.
    shown = {machine.id: machine for machine in cast(Provider, cloud).describe(spellings)}
    found: dict[str, Machine | None] = {id: None for id in selection.ids if id.lower() not in shown}
    found |= shown
    for machine in cloud.tagged(*next(iter(wanted))) if wanted else ():
        has_all = all(key in machine.tags and value in (None, machine.tags[key]) for key, value in wanted)
        if has_all and machine.state is not MachineState.TERMINATED:
            found[machine.id] = machine
    nodes = ctx.store.strict.get_many(Node, [node_id(template.provider, id) for id in found])
    return found, {node.machine_id: node for node in nodes.values()}


def _store(
    client: Client,
    verb: Verb,
    template: Template,
    ids: Sequence[str],
    decide: Callable[[str, Node | None], Node | None],
) -> None:
    """The nodes, their pool's counts and the record of who did it, in one write."""
    stored = client.store.get_many(Node, ids)
    pool = read(client.store, Pool(id=template.name))
    changes = [
        (stored.get(id), new) for id in ids if (new := decide(id, stored.get(id))) and new != stored.get(id)
    ]
    action = client.action(verb, plural(len(ids), "machine"), template=template.name, nodes=ids)
    commit(client.store, changes, pool, template, client.now(), action)
