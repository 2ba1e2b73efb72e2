"""What --json prints. Every key is always there, and null where there is no value."""

import math
from typing import Any

from msgspec.structs import asdict

from nodetide.model import history, ids, sizes
from nodetide.model.action import Action
from nodetide.model.agent import Agent
from nodetide.model.budget import Finance
from nodetide.model.history import Historic
from nodetide.model.lead import Sender
from nodetide.model.money import MILLION, Price
from nodetide.model.node import IN_SERVICE, Node, NodeState
from nodetide.model.pause import Pause
from nodetide.model.push import Flag
from nodetide.model.request import Attempt, Rejected, Request, Return
from nodetide.model.status import ApplicationStatus, Clocks, RequestStatus, TemplateStatus
from nodetide.model.template import Template
from nodetide.model.words import iso, plural
from nodetide.rules.demand.agents import joins
from nodetide.rules.demand.watches import stalls
from nodetide.rules.money import metering

Json = dict[str, Any]

_MOMENTS = ("at", "since", "until")  # The name of every moment ends in one of these words.


def pick(item: object, names: str) -> Json:
    """The attributes with these names. Empty text becomes null, and a moment a date and time."""
    found = {name: getattr(item, name) for name in names.split()}
    return {
        name: iso(value) if name.rpartition("_")[2] in _MOMENTS else None if value == "" else value
        for name, value in found.items()
    }


def node(item: Node) -> Json:
    return {
        **pick(item, "id provider machine_id name state machine_state template request owner account"),
        **pick(item, "member dns_name address public_name public_address machine_type zone market"),
        **pick(item.machine, "image"),
        **pick(item.usage, "units vcpus"),
        **pick(item, "generation stray"),
        "host": item.host.binding.host if item.host.binding else item.power.name or None,
        "host_name": item.host_name or None,
        "keep_alive": item.keep_alive,
        "draining_for": _draining_for(item),
        **pick(item, "reason detail call_error launched_at ready_at claimed_at stopped_at restarted_at"),
        **pick(item, "idle_since expires_at reclaim_at keep_until ended_at"),
        **pick(item.machine.condition, "fault retires_at"),
        "console": console(item),
        "host_trouble": joins.trouble(item) or None,
        "old_hosts": [
            {"host": old.host, "name": old.name, **pick(old, "since until")} for old in item.host.old_bindings
        ],
        "transitions": [pick(one, "at state why") for one in item.transitions],
    }


def charged(item: Node, currency: str, now: float) -> Json:
    """For a node that has its bill."""
    cost, unpriced = metering.so_far(item.bill, now)
    last = item.bill.charges[-1].price
    return {
        "price": last and last.running / MILLION,
        "stopped_price": None if last is None or last.stopped is None else last.stopped / MILLION,
        "price_source": last and last.source.name.lower(),
        "cost": None if cost is None else round(cost / MILLION, 6),
        "unpriced_hours": round(unpriced, 6),
        "currency": currency or None,
    }


def console(item: Node) -> Json | None:
    if (log := item.boot.log) is None:
        return None
    facts = pick(log, "step failed cause done error")
    return {"machine_id": item.machine_id, "read_at": iso(log.read_at or None), **facts, "tail": [*log.tail]}


def _draining_for(item: Node) -> str | None:
    """The reason of its drain, or of the one that its end or stop followed."""
    if item.state in IN_SERVICE:
        return item.drain.reason if item.drain else None
    last = next((one for one in reversed(item.transitions) if one.state in IN_SERVICE), None)
    return item.exit.drained_for or (last.why if last and last.state is NodeState.DRAINING else None)


def clocks(item: Clocks) -> Json:
    return {name: None if left is None else math.ceil(left) for name, left in asdict(item).items()}


def _sender(item: Sender) -> Json:
    return {"host": item.host, "id": item.id[:6]}


def agent(item: Agent) -> Json:
    return {
        "scheduler": item.id,
        "heard_at": iso(item.heard_at or None),
        "leader": _sender(item.lead.leader) | {"since": iso(item.lead.since)}
        if item.lead.leader.id
        else None,
        "standbys": [
            _sender(one.sender) | {"heard_at": iso(one.heard_at)} for one in item.lead.standbys.values()
        ],
        "templates": [{"name": name, **asdict(gauges)} for name, gauges in item.gauges.items()],
        "unfit": [{"label": job.label, **pick(job, "count cores memory_mb gpus")} for job in item.unfit],
        "blocked": [
            {**pick(one, "label template"), "count": one.held, "retry_at": iso(one.retry_at), "why": one.why}
            for one in stalls.blocked(item.stalls)
        ],
    }


def kind_of(item: RequestStatus) -> str:
    return "return" if ids.is_return(item.id) else "application" if item.application else "launch"


def status(item: RequestStatus) -> Json:
    return {
        "id": item.id,
        "kind": kind_of(item),
        **pick(item, "state message template total created_at ended_at cancelled"),
        "counts": asdict(item.counts),
        "nodes": [node(one) for one in item.nodes],
        "rejected": [_rejected(one) for one in item.rejected],
        "application": _application(item.application) if item.application else None,
    }


def _rejected(item: Rejected) -> Json:
    return {"machine": item.machine_id or item.name, "why": item.why}


def _application(item: ApplicationStatus) -> Json:
    keys = "name group essential state machine_id address dns_name endpoints"
    members = [pick(member, keys) for member in item.members]
    return pick(item, "name state queue_position requeued") | {"members": members}


def template(item: Template) -> Json:
    types = [*item.spec.get("types", ()), *item.spec.get("on_demand_types", ())]
    return {
        **pick(item, "name provider max_units"),
        "machine_types": list(dict.fromkeys(types)),
        **pick(item, "weights on_demand_share revision"),
        "attributes": sizes.attributes(item),
    }


def template_status(item: TemplateStatus) -> Json:
    return {
        **template(item.template),
        "used": pick(item.used, "units machines vcpus"),
        **pick(item, "available over_budget breaker unusable brake_latched"),
        "paused": sorted({pause.what for pause in item.pauses}),
    }


def price(item: Price | None, finance: Finance) -> Json | None:
    if item is None:
        return None
    return {
        "running": item.running / MILLION,
        "stopped": None if item.stopped is None else item.stopped / MILLION,
        "currency": finance.currency,
        "source": item.source.name.lower(),
    }


def flag(name: str, item: Flag) -> str:
    """A script is shown by its path from the templates file."""
    return (item.path or "(stored)") if name == "user-data-script" else item.value


def pause(item: Pause) -> Json:
    return pick(item, "what template by since reason") | {"message": str(item)}


def entry(item: Historic) -> Json:
    """Entries of every kind start with the same eight keys."""
    common = {
        "kind": item.kind,
        "id": item.id,
        "request": item.id if isinstance(item, Request) else item.request or None,
        **dict.fromkeys(("template", "state", "message")),
        "began_at": iso(history.began(item)),
        "ended_at": iso(item.ended_at),
    }
    match item:
        case Node():
            return common | node(item) | {"message": item.reason and f"{item.reason}: {item.detail}"}
        case Request():
            return common | _request(item)
        case Attempt():
            return common | _attempt(item)
        case Return():
            return common | _return(item)
        case Action():
            return common | _action(item)


def _action(item: Action) -> Json:
    return {
        "template": item.template or None,
        "state": item.verb,
        "message": f"by {item.by}: {item.detail}" if item.detail else f"by {item.by}",
        "by": item.by,
        "machine_ids": history.machines_of(item),
        "changes": list(item.changes),
    }


def _request(item: Request) -> Json:
    return {
        "template": ", ".join(dict.fromkeys(group.template for group in item.groups)) or None,
        **pick(item, "state message"),
        "total": sum(group.total for group in item.groups),
        **pick(item, "owner by account cancelled"),
        "application": item.application.name if item.application else None,
    }


def _attempt(item: Attempt) -> Json:
    cause = item.refusals[0].message if item.refusals else item.error
    outcome = f"asked for {plural(item.units, 'unit')}, got {item.launched}"
    return {
        "template": item.template,
        "state": "open" if item.open else "settled",
        "message": f"{outcome}; {cause}" if cause else outcome,
        **pick(item, "provider market units launched"),
        "machine_ids": history.machines_of(item),
        "refusals": [pick(refusal, "kind message machine_type zone") for refusal in item.refusals],
    }


def _return(item: Return) -> Json:
    ended = "complete_with_error" if item.rejected else "complete"
    return {
        "state": "running" if item.ended_at is None else ended,
        "message": f"{plural(len(item.nodes), 'machine')} returned, {len(item.rejected)} left alone",
        **pick(item, "owner by"),
        "machine_ids": history.machines_of(item),
        "rejected": [_rejected(one) for one in item.rejected],
    }
