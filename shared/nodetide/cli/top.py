"""The live view."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import click
import msgspec

from nodetide.cli import budgets, output, shapes, views
from nodetide.cli.options import Duration, Session, root
from nodetide.cli.output import Line, Styled, table
from nodetide.cli.shapes import Json
from nodetide.model.errors import Unavailable
from nodetide.model.node import NodeState
from nodetide.model.words import about, iso, plural
from nodetide.rules.lifecycle.replacement import Replacement

if TYPE_CHECKING:
    from nodetide.operations.overview import Overview

STATES = [state for state in NodeState if state is not NodeState.TERMINATED]
MOST_ROWS = 8  # Of each list. --json has them all.


@root.command()
@click.option("--once", is_flag=True, help="Print it once, as with --json or without a terminal.")
@click.option("--interval", type=Duration(), default="5s", show_default=True, help="Between refreshes.")
def top(session: Session, once: bool, interval: float) -> None:
    """Watch the stack: caps, machines, requests, and all that is in their way. Ctrl-C ends it.

    \b
    Examples:
      nodetide top
      nodetide top --json | jq .last_pass_age
    """
    from nodetide.operations.overview import overview

    client, stack = session.client(), session.settings().stack
    client.keep_copies()
    first = _shape(stack, overview(client))
    if once or session.json or not sys.stdout.isatty():
        session.answer(first, _view(first))
        return
    with contextlib.suppress(KeyboardInterrupt):
        _follow(first, lambda: _shape(stack, overview(client)), interval)


def _follow(item: Json, read: Callable[[], Json], interval: float) -> None:
    trouble: list[Line] = []
    with output.screen() as draw:
        while True:
            draw([*trouble, *_view(item)])
            time.sleep(interval)
            try:
                item, trouble = read(), []
            except Unavailable as error:
                trouble = [Styled(f"Not up to date: {error}", "bold red")]


def _shape(stack: str, found: "Overview") -> Json:
    def age(moment: float | None) -> int | None:
        return max(0, round(found.at - moment)) if moment else None

    def states(name: str) -> Json:
        return {state.value: found.states[name][state] for state in STATES}

    def rollout(name: str) -> Json:
        one = found.rollouts.get(name) or Replacement()
        return {
            "outdated": len(one.outdated),
            "retiring": len(one.retiring),
            "rollout_waits": one.waits or None,
        }

    known = {item.template.name for item in found.templates}
    return {
        "stack": stack,
        "at": iso(found.at),
        "last_pass_age": age(found.last_pass),
        "pass_is_late": found.pass_is_late,
        "used": shapes.pick(found.used, "units machines vcpus"),
        "max_machines": found.caps.max_machines,
        "max_vcpus": found.caps.max_vcpus,
        "strays": len(found.troubles.strays),
        "kept_alive": found.kept,
        "templates": [
            shapes.template_status(t) | {"nodes": states(t.template.name)} | rollout(t.template.name)
            for t in found.templates
        ],
        "removed_templates": [{"name": n, "nodes": states(n)} for n in sorted(found.states.keys() - known)],
        "spares": [
            {"template": name, "scheduler": scheduler, "ready": one.ready, "wanted": one.wanted}
            | {"why": one.why or None}
            for name, scheduler, one in found.spares()
        ],
        "budgets": [budgets.shape(status) for status in found.budgets],
        "pauses": [shapes.pause(pause) for pause in found.pauses],
        "open_requests": [
            {"id": r.id, "template": r.template, "total": r.total, "age": age(r.created_at)}
            | {"counts": msgspec.structs.asdict(r.counts), "message": r.message}
            for r in found.open_requests
        ],
        "failed_requests": [
            {"id": r.id, "template": r.template, "age": age(r.ended_at), "message": r.message}
            for r in found.failed_requests
        ],
        "lost_machines": [
            {"machine_id": n.machine_id, "name": n.name, "template": n.template, "age": age(n.since)}
            | {"host_name": n.host_name or None, "reason": n.reason, "detail": n.detail}
            for n in found.lost_nodes
        ],
        "cooldowns": [
            {"what": c.what, "left": round(c.until - found.at), "message": c.message} for c in found.cooling
        ],
        "agents": [
            {"scheduler": a.id, "age": age(a.heard_at), "silent": a.id in found.silent_agents}
            | {"waiting_jobs": sum(gauges.waiting_demand for gauges in a.gauges.values())}
            | {"unfit_jobs": sum(job.count for job in a.unfit)}
            | {"causes": [msgspec.structs.asdict(one) for one in a.waiting]}
            for a in found.agents
        ],
    }


def _view(item: Json) -> Iterator[Line]:
    yield from _heading(item)
    yield ""
    yield from _templates(item)
    hindered_first = sorted(
        item["budgets"], key=lambda one: one["state"] not in ("spent", "full", "uncounted")
    )
    yield from _section("Budgets", *budgets.rows(hindered_first))
    yield from _section(
        "Causes of waiting jobs",
        ("jobs", "such as", "why"),
        [(c["count"], c["label"], c["why"]) for a in item["agents"] if not a["silent"] for c in a["causes"]],
    )
    yield from _section(
        "Spares",
        ("template", "ready", "wanted", "no more because"),
        [(one["template"], one["ready"], one["wanted"], one["why"]) for one in item["spares"]],
    )
    yield from _section(
        "Rollouts",
        ("template", "outdated", "retiring", "held because"),
        [
            (t["name"], t["outdated"], t["retiring"], t["rollout_waits"])
            for t in item["templates"]
            if t["outdated"] or t["retiring"]
        ],
    )
    header = ("request", "template", "total", "active", "booting", "for", "waits for")
    yield from _section("Open requests", header, [_open_request(r) for r in item["open_requests"]])
    yield from _section(
        "Cool-downs",
        ("provider/market/type/place", "left", "the cloud said"),
        [(c["what"], about(c["left"]), c["message"]) for c in item["cooldowns"]],
    )
    yield from _section(
        "Machines lost in the last hour",
        ("machine", "template", "ago", "reason", "detail"),
        [
            (
                views.titled(m["machine_id"], m["host_name"]),
                m["template"],
                about(m["age"]),
                Styled(m["reason"], "red"),
                m["detail"],
            )
            for m in item["lost_machines"]
        ],
    )
    yield from _section(
        "Requests that failed in the last hour",
        ("request", "template", "ago", "why"),
        [(r["id"], r["template"], about(r["age"]), r["message"]) for r in item["failed_requests"]],
    )
    if item["open_requests"] or item["lost_machines"] or item["failed_requests"]:
        yield from ("", Styled('"nodetide explain ID" tells the story of any of these.', "dim"))


def _open_request(item: Json) -> Sequence[object]:
    active, booting = item["counts"]["active"], item["counts"]["building"]
    waits_for = item["message"] or ("its machines to boot" if booting else None)
    return item["id"], item["template"], item["total"], active, booting, about(item["age"]), waits_for


def _heading(item: Json) -> Iterator[Line]:
    age = item["last_pass_age"]
    last = "no pass yet" if age is None else f"last pass {about(age)} ago"
    late = Styled(f'{last}: run "nodetide doctor"', "bold red")
    yield [
        Styled(item["stack"], "bold"),
        Styled(f"  {item['at']}  "),
        late if item["pass_is_late"] else Styled(last),
    ]
    facts = [
        plural(item["used"][key], noun) + ("" if (cap := item[f"max_{key}"]) is None else f" of {cap}")
        for key, noun in (("machines", "machine"), ("vcpus", "vCPU"))
    ]
    facts += [plural(item["strays"], "stray")] if item["strays"] else []
    facts += [f"{item['kept_alive']} kept alive"] if item["kept_alive"] else []
    yield ", ".join(facts)
    for agent in item["agents"]:
        heard = "has not reported" if agent["age"] is None else f"reported {about(agent['age'])} ago"
        unfit = f", and {agent['unfit_jobs']} that no template can run" if agent["unfit_jobs"] else ""
        text = (
            f"The {agent['scheduler']} agent {heard}: {plural(agent['waiting_jobs'], 'waiting job')}{unfit}"
        )
        yield Styled(text, "red" if agent["silent"] else "")
    for pause in item["pauses"]:
        yield Styled(f"Since {pause['since']}, {pause['message']}", "bold yellow")


def _templates(item: Json) -> Iterator[Line]:
    def counts(template: Json) -> list[object]:
        return [number or "" for number in template["nodes"].values()]

    rows = [[t["name"], _gauge(t), *counts(t), views.trouble(t)] for t in item["templates"]]
    rows += [[t["name"], "", *counts(t), "no longer a template"] for t in item["removed_templates"]]
    yield from table(("template", "units", *STATES, "note"), rows) if rows else [views.NO_TEMPLATES]


def _gauge(template: Json) -> Styled:
    used, cap = template["used"]["units"], template["max_units"]
    if cap is None:
        return Styled(f"{used}, no cap")
    filled = 10 if used >= cap else min(9, -(-10 * used // cap))
    return Styled(f"[{'#' * filled}{'.' * (10 - filled)}] {used}/{cap}", "yellow" if used >= cap else "")


def _section(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[Line]:
    if rows:
        more = f", of which the first {MOST_ROWS}" if len(rows) > MOST_ROWS else ""
        yield from ("", Styled(f"{title}: {len(rows)}{more}", "bold cyan"))
        yield from table(header, rows[:MOST_ROWS])
