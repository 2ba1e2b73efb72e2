"""A report as one page, which needs no network and runs no script. Long lists are cut, so it stays small."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files

from nodetide.model.machine import Market
from nodetide.model.money import MILLION
from nodetide.model.status import BudgetState, BudgetStatus
from nodetide.model.words import about, span
from nodetide.reporting import charts, words
from nodetide.reporting.figures import FORECAST_DAYS, Boots, Failure, Figures, Row, mean_price, ranked, total
from nodetide.reporting.lives import RUNNING, WASTE, Use
from nodetide.reporting.markup import Content, Markup, tag

MOST_GROUPS = 12
MOST_BOOTS = 6
MOST_REASONS = 12
MOST_PRICES = 20

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_CALM = (BudgetState.OK, BudgetState.NOT_BEGUN, BudgetState.OVER)
_DIVIDED = "A machine is divided among the jobs that ran on it. With no agent, its request's account pays."
_MEANINGS = {
    Use.BUSY: "An agent saw at least one job on the machine.",
    Use.HANDED_OVER: "Its owner had it, and has no agent. Whether it worked is not known.",
    Use.OVERHEAD: "Booting, waiting to be claimed, and shutting down, around its use.",
    Use.BOOTING: "Not ready yet. These hours move to another use when it is, or fails.",
    Use.SPARE: "Idle on purpose: policy.spare kept it ready for the next job.",
    Use.IDLE: "The scheduler had it, and the agent saw no job on it.",
    Use.NEVER_USED: "The whole run of a machine that ended with no job seen, or was never handed over.",
    Use.FAILED_BOOT: "The whole run of a machine that failed before it was ready, or never joined.",
    Use.STOPPED: "Not running, as in a warm pool. These hours are in no total, but its volumes' cost is.",
}


def as_html(report: Figures, stack: str) -> bytes:
    period = words.period(report.window, report.zone)
    subject = words.short(stack) + (f", template {words.short(report.template)}" if report.template else "")
    header = tag("header", tag("p.brand", "nodetide report"), tag("h1", subject), tag("p", period))
    footer = tag("footer", f"Made at {words.when(report.made_at, report.zone)} by nodetide report.")
    main = tag("main", _sections(report))
    return document(f"nodetide report: {subject}, {period}", charts.textures(), header, main, footer)


def document(title: str, *body: Content) -> bytes:
    style = Markup(files(__package__).joinpath("page.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n".encode(errors="replace")


def _sections(report: Figures) -> Iterator[Markup]:
    yield tag("div.figures", _headlines(report))
    if report.is_what_if:
        yield tag("p.notice", words.WHAT_IF)
    if lacking := words.lacking_prices(report.rows):
        yield tag("p.notice", lacking)
    for notice in words.unmatched_prices(report.unmatched_prices):
        yield tag("p.notice", notice)
    if report.cut:
        yield tag("p.notice", words.missing_hours(report.cut))
    uses = [use for use in RUNNING if total(report.rows, [use]).hours]
    if report.budgets:
        yield _budgets(report)
    if uses:
        yield _fleet(report, uses)
        yield _hours(report, uses, "Account", ranked(report.accounts, lambda row: row.account))
        yield _hours(report, uses, "Template", ranked(report.rows, lambda row: row.template))
        yield _spending(report, uses)
    else:
        yield section(
            "Fleet over time", "", tag("p.empty", "No machine ran in this time. Try an earlier --since.")
        )
    if report.boots:
        yield _boots(report.boots)
    failed = _failures("Machines that failed", report.failed, "No machine failed.", report)
    refused = _failures("Launches that the cloud refused", report.refused, "No launch was refused.", report)
    yield tag("div.pair", failed, refused)
    if uses:
        yield _prices(report)


def section(title: str, lead: str, *content: Content) -> Markup:
    return tag("section", tag("h2", title), tag("p.lead", lead) if lead else "", content)


def table(header: Sequence[str], rows: Iterable[Sequence[Content]], kinds: Sequence[str] = ()) -> Markup:
    """A row's first cell names it. Other columns hold numbers, unless `kinds` gives them a class."""
    kinds = [*kinds, *["number"] * len(header)]
    top = tag("tr", (tag(f"th.{['name', *kinds][n]}", name, scope="col") for n, name in enumerate(header)))
    body = (
        tag(
            "tr",
            tag("th.name", name, scope="row"),
            (tag(f"td.{kinds[n]}", cell, data_name=header[n + 1]) for n, cell in enumerate(cells)),
        )
        for name, *cells in rows
    )
    return tag("table", tag("thead", top), tag("tbody", body))


def figure(name: str, amount: str, detail: str) -> Markup:
    return tag("div", tag("p.what", name), tag("p.amount", amount), tag("p", detail))


def _headlines(report: Figures) -> Iterator[Markup]:
    whole, waste, rate = total(report.rows), total(report.rows, WASTE), total(report.present)
    known = whole.cost is not None
    lacking = (
        f"{words.hours(whole.unpriced)} with no price" if whole.unpriced else "every machine has a price"
    )
    yield figure(
        "Cost", words.cost(whole, report.currency, cents=True), lacking if whole.hours else "nothing ran"
    )
    yield figure(
        "Waste",
        words.cost(waste, report.currency) if known else words.hours(waste.hours),
        f"{words.percent(waste.hours, whole.hours)} of hours: idle, never used, failed boots",
    )
    machines = f"{words.counted(report.machines, 'machine')}, at most {report.fleet.peak:,} at once"
    yield figure("Machine time", words.hours(whole.hours), machines)
    yield figure("Cost an hour, now", words.cost(rate, report.currency), words.running(report.present))
    yield figure(
        "Forecast", words.cost(report.forecast, report.currency), f"for {FORECAST_DAYS} days at this pace"
    )


def _budgets(report: Figures) -> Markup:
    def line(status: BudgetStatus) -> list[Content]:
        budget, standing = status.budget, status.standing
        spent, ends = (standing.spent, standing.until) if standing else (None, budget.until)
        is_out = status.state in (BudgetState.SPENT, BudgetState.FULL)
        parts = {"failure" if is_out else "spent": spent or 0, "reserved": status.reserved}
        parts["forecast"] = (status.forecast or 0) - sum(parts.values())
        amounts = [
            "" if amount is None else words.money(amount / MILLION, status.currency)
            for amount in (budget.limit, spent, status.reserved, status.forecast)
        ]
        if standing and (standing.unpriced or standing.unpriced_hours):
            amounts[1] += "+"
        is_over = (status.forecast or 0) > budget.limit
        return [
            words.short(budget.name),
            charts.gauge(parts, budget.limit),
            ", ".join(words.short(name, 30) for name in (budget.account, budget.template) if name) or "all",
            words.when(ends - 1, report.zone, "%Y-%m-%d") if ends else "",
            *amounts[:3],
            tag("b.warning", amounts[3]) if is_over else amounts[3],
            tag("b" + ".warning" * (status.state not in _CALM), status.state.replace("_", " ")),
        ]

    def urgency(status: BudgetStatus) -> tuple[bool, float]:
        spent = status.standing.spent if status.standing else 0
        return status.state in _CALM, -spent / (status.budget.limit or 1)

    shown = sorted(report.budgets, key=urgency)[:MOST_GROUPS]
    header = [
        "Budget",
        "Of its limit",
        "Counts",
        "Last day",
        "Limit",
        "Spent",
        "Reserved",
        "Forecast",
        "State",
    ]
    kinds = ("spent", "reserved", "forecast")
    return section(
        "Budgets",
        "As they stand now. The forecast is for each budget's whole period, at its pace so far.",
        tag("ul.legend", (tag("li", charts.swatch(kind), kind.capitalize()) for kind in kinds)),
        table(header, map(line, shown), ["graph", "text", "text"]),
        _more(report.budgets, shown, "--json"),
    )


def _fleet(report: Figures, uses: Sequence[Use]) -> Markup:
    legend = tag("ul.legend", (tag("li", charts.swatch(use), words.USES[use]) for use in uses))
    lead = f"Machines running, as the mean of each {span(report.fleet.step)}. Waste is patterned."
    since, until = report.fleet.edges[0], report.fleet.edges[-1]
    if (since, until) != report.window:
        lead += f" None ran outside {words.when(since, report.zone)} to {words.when(until, report.zone)}."
    return section("Fleet over time", lead, legend, charts.fleet(report.fleet, report.zone))


def _spending(report: Figures, uses: Sequence[Use]) -> Markup:
    whole, rows = total(report.rows), []
    for use in Use:
        if (part := total(report.rows, [use])).hours:
            name = (charts.swatch(use), words.USES[use])
            amounts = [words.percent(part.hours, whole.hours), words.cost(part, report.currency)]
            rows.append(
                [
                    name,
                    _MEANINGS[use],
                    words.hours(part.hours),
                    *(amounts if use in uses else ["", amounts[1]]),
                ]
            )
    listed = table(["Use", "Meaning", "Time", "Share", "Cost"], rows, ["prose"])
    return section("Where the hours went", words.HANDED_OVER if Use.HANDED_OVER in uses else "", listed)


def _hours(report: Figures, uses: Sequence[Use], name: str, found: Iterable[tuple[str, list[Row]]]) -> Markup:
    groups = [(words.short(one), rows) for one, rows in found]
    longest = max(total(rows).hours for _, rows in groups[: MOST_GROUPS + 1])

    def line(label: Content, rows: Sequence[Row], *, has_bar: bool = True) -> list[Content]:
        whole, hours = total(rows), {use.value: total(rows, [use]).hours for use in uses}
        waste = "" if whole.cost is None else words.cost(total(rows, WASTE), report.currency)
        return [
            label,
            charts.bar(hours, longest) if has_bar else "",
            *(words.hours(amount) if amount else "" for amount in hours.values()),
            tag("b", words.hours(whole.hours)),
            tag("b", words.cost(whole, report.currency)),
            waste,
        ]

    shown = len(groups) if len(groups) <= MOST_GROUPS + 1 else MOST_GROUPS
    lines = [line(*group) for group in groups[:shown]]
    if rest := groups[shown:]:
        others = [row for _, rows in rest for row in rows]
        lines.append(line(tag("i", words.counted(len(rest), "other")), others, has_bar=False))
    header = [name, "Time by use", *(words.USES[use] for use in uses), "All time", "Cost", "Cost of waste"]
    lead = _DIVIDED * (
        name == "Account"
    ) + f" The {shown} that cost most are shown, and --json has all." * bool(rest)
    return section(f"Machine-hours by {name.lower()}", lead.strip(), table(header, lines, ["graph"]))


def _boots(boots: Sequence[Boots]) -> Markup:
    everything = Boots("", False, sorted(wait for some in boots for wait in some.seconds))
    shown = sorted(boots, key=lambda some: -len(some.seconds))[:MOST_BOOTS]
    rows = [
        [
            words.short(some.template) + ", restarted" * some.is_restart,
            f"{len(some.seconds):,}",
            *(about(some.percentile(percent)) for percent in (50, 90, 100)),
        ]
        for some in shown
    ]
    half, most = (about(everything.percentile(percent)) for percent in (50, 90))
    count = len(everything.seconds)
    lead = f"From launch or restart. Of {count:,} boots, half took up to {half}, and 90% up to {most}."
    if count == 1:
        lead = f"From launch or restart. The one boot took {half}."
    listed = [table(["Template", "Boots", "Median", "90%", "Longest"], rows), _more(boots, shown, "--json")]
    return section(
        "Time to ready", lead, tag("div.pair", charts.waits(everything.seconds), tag("div", listed))
    )


def _failures(title: str, failures: Sequence[Failure], otherwise: str, report: Figures) -> Markup:
    if not failures:
        return section(title, "", tag("p.empty", otherwise))
    shown = failures[:MOST_REASONS]

    def item(failure: Failure) -> Markup:
        templates = [f"{words.short(one, 50)} ({n:,})" for one, n in failure.templates.most_common()]
        spent = words.spent(failure, report.currency) if failure.rows else "no cost"
        said = tag("q", words.short(failure.last_message, 240))
        return tag(
            "li",
            tag("p.reason", tag("span", words.reason(failure)), tag("b", f"{failure.count:,}")),
            charts.bar({"failure": failure.count}, failures[0].count),
            tag("p", words.some(templates), f": {spent}"),
            tag("p", f"Last at {words.when(failure.last_at, report.zone)}: ", said),
        )

    return section(title, "", tag("ul.failures", map(item, shown)), _more(failures, shown, "--json"))


def _prices(report: Figures) -> Markup:
    groups = ranked(report.rows, lambda row: f"{row.template}\0{row.machine_type}\0{row.market}")
    rows = [
        [
            words.short(row.template),
            words.short(row.machine_type) or "unknown",
            "spot" if row.market is Market.SPOT else "on demand",
            words.short(price.source, 120) if price else "",
            words.money(price.amount, report.currency, exact=True) if price else "no price",
            words.hours(total(alike).hours),
        ]
        for _, alike in groups[:MOST_PRICES]
        for row, price in [(alike[0], mean_price(alike))]
    ]
    lead = (
        "Each hour costs the price of its time, and these are the means. It is an estimate and not the bill: "
        "it has machines and their volumes, and leaves out traffic, licences, taxes and minimum charges. "
        "An adopted machine counts from its adoption."
    )
    if total(report.rows).unpriced:
        lead += " A plus after a cost means that some of its hours have no price."
    if not report.currency:
        lead += " Amounts are in the currency of the prices."
    listed = table(["Template", "Type", "Market", "Price from", "An hour", "Time"], rows, ["text"] * 3)
    return section("Prices", lead, listed, _more(groups, rows, "the CSV"))


def _more(everything: Sequence[object], shown: Sequence[object], where: str) -> str:
    left = len(everything) - len(shown)
    return tag("p.more", f"{left:,} more in {where}.") if left else ""
