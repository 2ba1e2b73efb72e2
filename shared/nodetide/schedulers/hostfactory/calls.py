"""The five calls. They read the table and send to queues, and never reach the cloud's machines."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from nodetide.client import Client
from nodetide.model import ids
from nodetide.model.errors import BadInput, NodetideError, Unavailable, Unreadable
from nodetide.model.host_list import HostListState
from nodetide.model.messages import MAX_REFS, Claim, Message
from nodetide.model.node import Node, NodeRef
from nodetide.model.pause import Paused
from nodetide.model.pool import Pool, Watch
from nodetide.model.record import changed
from nodetide.model.sequences import chunks
from nodetide.model.words import plural
from nodetide.rules.demand.asks import claims, host_lists
from nodetide.rules.ending import conditions, pauses, retirements
from nodetide.rules.launch import requests
from nodetide.rules.lifecycle.directory import Host, is_live
from nodetide.schedulers.hostfactory import answers, inputs, site_names
from nodetide.schedulers.hostfactory.answers import Json
from nodetide.workflows import catalog, lookups
from nodetide.workflows.writing import read

CLAIM_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.0, 1.5)  # Long enough for a function's cold start.


def get_available_templates(client: Client, document: object) -> Json:
    templates = client.templates()
    if not templates and (holds := catalog.load(client.store)[1].holds):
        raise NodetideError(holds[0].reason)
    if not templates:  # An empty list can make Symphony drop the provider for good. An error is retried.
        raise NodetideError('no templates have been pushed; run "nodetide templates push FILE"')
    return {
        "templates": [answers.template(item) for item in templates],
        "message": plural(len(templates), "template"),
    }


def request_machines(client: Client, document: object) -> Json:
    template, count, account = inputs.demand(document)
    if inputs.is_dry_run(document):
        if template not in (known := catalog.read(client.store).names):
            raise BadInput(requests.unknown_template(template, known))
        return _dry_run(f"requested {count} of {template}")
    request_id = client.request(template, count, account=account, site_names=site_names.of_call(os.environ))
    return {"requestId": request_id, "status": "running", "message": f"requested {count} of {template}"}


def _dry_run(what: str) -> Json:
    return {"status": "complete", "message": f"dry run: nothing was done; the call would have {what}"}


def get_request_status(client: Client, document: object) -> Json:
    request_ids = inputs.request_ids(document)
    try:
        statuses = client.statuses(request_ids)
    except NodetideError as error:
        return answers.unreadable(request_ids, str(error))
    now = client.now()
    launches = [status for status in statuses if not ids.is_return(status.id)]
    ready = {node.id: node for status in launches for node in status.nodes if claims.wants_claim(node, now)}
    offered: set[str] = set()
    with contextlib.suppress(Unavailable):  # They stay `executing`, and the next call tries again.
        after = read(client.store, Watch()).last_pass if ready else None
        _claim(client, [node.ref for node in ready.values()], untold=True, after=after or 0.0)
        offered.update(_stored_claims(client, ready))
    return answers.combined([answers.request(status, offered, ready) for status in statuses])


def _stored_claims(client: Client, waiting: Mapping[str, Node]) -> Iterator[str]:
    """Each of these nodes once the table shows its claim. Only then is it safe from being ended unclaimed."""
    for pause in CLAIM_PAUSES:
        if not waiting:
            return
        client.sleep(pause)
        last = [*waiting.values()][-1]
        if client.store.get_many(Node, [last.id]).get(last.id) != last:  # One read tells when to read all.
            fresh = [n for n in client.store.get_many(Node, waiting).values() if n.ref == waiting[n.id].ref]
            yield from (node.id for node in fresh if claims.is_settled(node))
            waiting = {node.id: node for node in fresh if claims.wants_claim(node, client.now())}


def _claim(
    client: Client, refs: Sequence[NodeRef], *others: Message, untold: bool = False, after: float = 0.0
) -> None:
    """A claim of nothing still shows that the scheduler is alive."""
    parts = list(chunks(refs, MAX_REFS)) or [()]
    claim = Claim(sent_at=client.now(), untold=untold, after=after)
    client.send(*(changed(claim, nodes=tuple(part)) for part in parts), *others)


def request_return_machines(client: Client, document: object) -> Json:
    hosts = inputs.hosts(document, required=True)
    if inputs.is_dry_run(document):
        return _dry_run(f"returned {plural(len(hosts), 'machine')}")
    request_id = client.return_machines(hosts)
    return {
        "requestId": request_id,
        "status": "running",
        "message": f"returning {plural(len(hosts), 'machine')}",
    }


def get_return_requests(client: Client, document: object) -> Json:
    hosts = inputs.hosts(document, required=False)
    store = client.store
    unread: list[Unreadable] = []
    try:
        after = (store.get(Watch, "current") or Watch()).last_pass or 0.0
        is_due = after > (store.get(HostListState, "current") or HostListState()).after
        providers = catalog.read(store).providers
        known = (
            lookups.known_of(store, providers, hosts, unread.append)
            if hosts
            else lookups.all_known(store, skip=unread.append)
        )
    except Unavailable:
        _claim(client, ())
        raise
    # Few calls have a machine to retire, and only those read the pauses and its template.
    paused, templates = cache(client.pauses), cache(lambda name: catalog.load(store, only=[name])[1])
    pool_of = cache(lambda name: read(store, Pool(id=name)))

    def may_retire(node: Node) -> bool:
        if pauses.in_force((*paused(), *templates(node.template).holds), Paused.TERMINATIONS, node.template):
            return False
        # Since the last pass, a push may have undone a rollout, or shortened retireGrace.
        if retirements.is_draining(node):
            template = templates(node.template).templates.get(node.template)
            return retirements.wanted(node, template, pool_of(node.template)) is not None
        return not conditions.is_drained_early(
            node, templates(node.template).policy_of(node.template), max(after, client.now())
        )

    def retire_grace(node: Node) -> float:
        return templates(node.template).policy_of(node.template).retire_grace

    findings, now = host_lists.compare(hosts, known, may_retire), client.now()
    if unread:  # Such a node may be working under a dead machine's name, so only an id names the dead.
        sure = {host.machine_id for host in hosts} - {error.id.partition("/")[2] for error in unread}
        findings.lost[:] = [pair for pair in findings.lost if is_live(pair[0]) or pair[0].machine_id in sure]
    is_whole = hosts and Host() not in hosts  # An empty list proves nothing, and a blank could be any host.
    parts = (
        host_lists.parts(findings.listed, providers, after, now) if is_due and is_whole and not unread else ()
    )
    with contextlib.suppress(Unavailable):  # The next list says it all again.
        _claim(client, findings.to_claim, *parts)
    return {
        "requests": [answers.reclaim(item, name, retire_grace, now) for item, name in findings.lost],
        "status": "complete",
        "message": f"{plural(len(findings.lost), 'host')} to give back",
    }


CALLS: dict[str, Callable[[Client, object], Json]] = {
    "getAvailableTemplates": get_available_templates,
    "requestMachines": request_machines,
    "getRequestStatus": get_request_status,
    "requestReturnMachines": request_return_machines,
    "getReturnRequests": get_return_requests,
}
