"""What a person reads. Each view is made from the shape that --json prints, so the two cannot disagree."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from nodetide.cli.output import Line, Styled, table
from nodetide.cli.shapes import Json
from nodetide.model.money import SOURCES, PriceSource
from nodetide.model.push import Difference

NO_TEMPLATES = 'No templates; run "nodetide templates push FILE".'
_STYLES = {
    **dict.fromkeys(("complete", "ready", "claimed"), "green"),
    **dict.fromkeys(("booting", "queued", "starting", "cleaning_up", "draining", "terminating"), "yellow"),
    **dict.fromkeys(("complete_with_error", "error"), "red"),
    "running": "cyan",
}
_HEADINGS = {"machine_id": "machine", "machine_type": "type", "host_name": "host"}


def _state(state: str | None) -> Styled:
    return Styled(state or "", _STYLES.get(state or "", ""))


def columns(items: Iterable[Json], keys: str, **cells: Callable[[Json], object]) -> Iterator[Line]:
    """A table with a column for each key. `cells` makes those that do not show the key's own value."""
    names, cells = keys.split(), {"state": lambda item: _state(item["state"])} | cells
    header = [_HEADINGS.get(name) or name.removesuffix("_at").replace("_", " ") for name in names]
    return table(header, ([cells[n](item) if n in cells else item[n] for n in names] for item in items))


def counts(kind: str, numbers: Mapping[str, int]) -> str:
    if kind == "return":
        return f"{numbers['ended']} gone, {numbers['active']} still ending, {numbers['failed']} left alone"
    words = {"requested": "still requested"}
    return ", ".join(f"{n} {words.get(name, name)}" for name, n in numbers.items() if n or name != "ended")


def status(item: Json) -> Iterator[Line]:
    application = item["application"] or {}
    facts = {
        "Request": item["id"],
        "State": _state(item["state"]),
        "Message": item["message"],
        "Application": application.get("name"),
        "Stage": _state(application["state"]) if application else None,
        "Place in queue": application.get("queue_position"),
        "Last queued again": application.get("requeued"),
        "Asked for": item["template"] and f"{item['total']} of {item['template']}",
        "Machines": counts(item["kind"], item["counts"]),
        "Created": item["created_at"],
        "Ended": item["ended_at"],
    }
    yield from table((), ([Styled(name, "bold"), value] for name, value in facts.items() if value))
    for rows, view in (
        (application.get("members"), partial(_members, over=item["ended_at"] is not None)),
        (item["nodes"], nodes),
        (item["rejected"], _rejected),
    ):
        if rows:
            yield ""
            yield from view(rows)


def _members(items: Sequence[Json], over: bool) -> Iterator[Line]:
    return columns(
        items,
        "member essential state machine_id address dns_name endpoints",
        member=lambda item: item["name"],
        essential=lambda item: "yes" if item["essential"] else "no",
        state=lambda item: _state(item["state"] or ("" if over else "waiting")),
        endpoints=lambda item: ", ".join(item["endpoints"]),
    )


def _rejected(items: Sequence[Json]) -> Iterator[Line]:
    return table(("left alone", "why"), ((item["machine"], item["why"]) for item in items))


def requests(items: Sequence[Json]) -> Iterator[Line]:
    return columns(
        items,
        "id kind state template total active created_at message",
        state=lambda item: _state((item["application"] or item)["state"]),
        active=lambda item: item["counts"]["active"],
    )


def nodes(items: Iterable[Json]) -> Iterator[Line]:
    host = "host_name" if any(item["host_name"] not in (None, item["name"]) for item in items) else ""
    image = "image" if any(item["image"] for item in items) else ""
    money = "price cost" if _have_prices(items) else ""
    keys = f"machine_id {host} state name address template machine_type market {image} {money} note"
    return columns(items, keys, image=_short_image, price=_hourly, cost=_cost, note=_node_note)


def _have_prices(items: Iterable[Json]) -> bool:
    return any(item.get("price") is not None for item in items)


def _hourly(item: Json) -> str:
    return "" if item.get("price") is None else f"{item['price']:,.6f}".rstrip("0").rstrip(".") + "/h"


def _cost(item: Json) -> str:
    """A plus says that some of its hours have no price."""
    if item.get("cost") is None:
        return "no price" if "cost" in item else ""
    return f"{item['cost']:,.2f}{'+' * bool(item['unpriced_hours'])} {item['currency'] or ''}".strip()


def bill(item: Json) -> str:
    if item["price"] is None:
        return "No price is known for it."
    source = SOURCES[PriceSource[item["price_source"].upper()]]
    return f"It has cost {_cost(item)}, and its price is {_hourly(item)}, from {source}."


def _short_image(item: Json) -> str:
    """Without the path that leads to it, which on Azure is longer than a line."""
    return (item.get("image") or "").rpartition("/images/")[2]


def titled(id: str, host_name: str | None) -> str:
    return f"{id} ({host_name})" if host_name else id


def _node_note(item: Json) -> str:
    live = item["ended_at"] is None
    notes: tuple[object, ...] = (
        item["member"],
        item["state"] == "draining" and f"for {item['draining_for']}",
        item.get("outdated") and item["draining_for"] != "outdated" and "outdated",
        item.get("retiring") and not item["draining_for"] and "to be retired",
        live and item["keep_alive"] and "kept alive",
        item.get("boot_left") is not None and f"{item['boot_left']}s left to boot and join",
        item.get("idle_left") is not None and f"idle, with {item['idle_left']}s left",
        item["reason"] and f"{item['reason']}: {item['detail']}",
        item["host_trouble"],
        item["call_error"],
        item["stray"] and "stray: the scheduler no longer lists it",
        item["state"] == "claimed" and item["machine_state"] != "running" and f"seen {item['machine_state']}",
        live and item["reclaim_at"] and f"will be reclaimed at {item['reclaim_at']}",
        live and item["fault"],
        live and item["retires_at"] and f"will be retired at {item['retires_at']}",
        live and item["keep_until"] and f"kept until {item['keep_until']}",
        live and item["expires_at"] and f"expires at {item['expires_at']}",
    )
    return "; ".join(str(note) for note in notes if note)


def agents(items: Sequence[Json]) -> Iterator[Line]:
    for item in items:
        yield Styled(f"{item['scheduler']}: last report at {item['heard_at'] or 'no time yet'}", "bold")
        if item["leader"]:
            yield "{host} ({id}) leads, since {since}".format(**item["leader"])
        for standby in item["standbys"]:
            yield "{host} ({id}) stands by, last heard at {heard_at}".format(**standby)
        header = ("template", "requested", "working", "draining", "waiting jobs")
        yield from table(header, (list(template.values()) for template in item["templates"]))
        if item["unfit"]:
            yield Styled("No template can run these waiting jobs:", "yellow")
            header = ("such as", "jobs", "cores", "memory (mb)", "gpus")
            yield from table(header, (list(job.values()) for job in item["unfit"]))
        if item["blocked"]:
            yield Styled("These jobs did not start on a template's machines, and get no more:", "yellow")
            header = ("such as", "template", "jobs", "next try", "why")
            yield from table(header, (list(job.values()) for job in item["blocked"]))


def _template(item: Json) -> list[object]:
    share = item["on_demand_share"]
    market = {0: "spot", 1: "ondemand"}.get(share, f"{share:.0%} ondemand")
    types = item["machine_types"]
    shown = ",".join(types[:3]) + (f" and {len(types) - 3} more" if len(types) > 3 else "")
    return [item["name"], shown, market, _limit(item["max_units"])]


def _limit(units: int | None) -> object:
    return "no limit" if units is None else units


def templates(items: Sequence[Json]) -> Iterator[Line]:
    return table(("template", "types", "market", "max"), map(_template, items))


def trouble(template: Json) -> Styled:
    paused = template["paused"] and f"{' and '.join(template['paused'])} are paused"
    notes = (
        paused,
        template["brake_latched"] and "the brake is latched",
        template["over_budget"],
        template["breaker"],
        template["unusable"],
    )
    return Styled("; ".join(filter(None, notes)), "red")


def pauses(items: Sequence[Json]) -> Iterator[Line]:
    return table(
        ("paused", "template", "since", "by", "reason"),
        ((p["what"], p["template"] or "(all)", p["since"], p["by"], p["reason"]) for p in items),
    )


def changes(items: Sequence[Json]) -> Iterator[Line]:
    marks = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}
    for item in items:
        mark, style = marks[item["change"]]
        yield Styled(f"{mark} {item['kind']} {item['name']}".rstrip(), style)
        yield from (f"    {Difference(**difference)}" for difference in item["differences"])
        yield from (Styled(f"    ! {effect}", "yellow") for effect in item["effects"])


def template_statuses(items: Sequence[Json]) -> Iterator[Line]:
    rows = (
        [*_template(t), t["used"]["units"], _limit(t["available"]), _price(t["price"]), trouble(t)]
        for t in items
    )
    return table(("template", "types", "market", "max", "used", "available", "an hour", "note"), rows)


def _price(item: Json | None) -> str:
    if item is None:
        return "unknown"
    source = {"template": "price", "price_info": "priceInfo"}.get(item["source"], item["source"])
    return f"{item['running']:,.4f} {item['currency']} ({source})"


def history(items: Iterable[Json]) -> Iterator[Line]:
    def message(item: Json) -> str:
        story = " > ".join(step["state"] for step in item.get("transitions", ()))
        return "; ".join(filter(None, (item.get("host_name"), _short_image(item), story, item["message"])))

    money = "price cost" if _have_prices(items) else ""
    keys = f"began_at ended_at kind id template state {money} message"
    cells = {"price": _hourly, "cost": _cost, "message": message}
    return columns(items, keys, id=lambda item: item.get("machine_id", item["id"]), **cells)
