"""A spent budget in its idle jobs' Requirements, which keeps them from a machine that has only just joined.

A job's Requirements get one clause, which names one attribute. Lifting the bar makes that attribute false.
"""

import json
import time
from collections.abc import Collection, Iterator, Mapping, Sequence

from nodetide import commands
from nodetide.model.budget import Budget
from nodetide.model.errors import Unavailable
from nodetide.model.sequences import chunks, grouped
from nodetide.schedulers.htcondor import ads, groups, jobs
from nodetide.schedulers.htcondor.ads import Ad

ATTRIBUTE = "NodetideBarred"
SIGN = "NodetideKeepAlive"  # Every release's 50-nodetide.config advertises it.
JOBS_A_COMMAND = 5000
MOST_NAMES = 2000  # Of hosts, in one list.
SECONDS_A_ROUND = 10.0  # No edit is begun after this.
# A job with such Requirements never starts, and in JSON a string could pass for an expression.
_CAN_BE_MET = '!isString(Requirements) && !member(unparse(Requirements), {"", "false", "undefined"})'


def expression(spent: Sequence[Budget], templates: Mapping[str, str], signed: Mapping[str, int]) -> str:
    """True where a job must not start. `templates` are of our hosts, by name.

    `signed` says when each host that has the SIGN started. Such a host counts as ours until a round has shown
    that no such budget counts it. If there are too many to name, the oldest go by their age.
    """
    terms = []
    for same in grouped(spent, lambda budget: (budget.template, budget.former_templates)).values():
        counted = {name for name, template in templates.items() if same[0].has_template(template)}
        free = sorted((signed[name] for name in signed.keys() - counted), reverse=True)
        after = free[MOST_NAMES] if len(free) > MOST_NAMES else 0
        newer = {name for name, started in signed.items() if started > after}
        is_newer = f"TARGET.{SIGN} =!= undefined && (TARGET.DaemonStartTime <= {after}) =!= true"
        hosts = f"({is_newer} && !{_is_among(newer - counted)} || {_is_among(counted - newer)})"
        terms.append(f"{groups.is_within({budget.account for budget in same}, 'MY.')} && {hosts}")
    return ads.marked(" || ".join(terms)) if terms else "false"


def _is_among(names: Collection[str]) -> str:
    return f"stringListIMember(TARGET.Machine, {ads.quoted(','.join(sorted(names)[:MOST_NAMES]))})"


def update(schedds: Sequence[str], accounts: Collection[str], wanted: str) -> Iterator[str]:
    """Give `wanted` to these accounts' idle jobs, and to any with an older bar. Yields what failed."""
    has_bar = f'regexp("{ads.MARK}", unparse({ATTRIBUTE}))'
    due = has_bar
    if accounts:
        has_clause = f'regexp("{ATTRIBUTE}", unparse(Requirements))'
        is_current = f'regexp("{ads.mark_in(wanted)}", unparse({ATTRIBUTE})) && {has_clause}'
        due = f"({groups.is_within(accounts)} || {has_bar}) && !({is_current})"
    until = time.monotonic() + SECONDS_A_ROUND
    for schedd in schedds:
        query = f"{jobs.IDLE} && {_CAN_BE_MET} && {due}"
        found = jobs.matching(schedd, query, "ClusterId", "ProcId", "Requirements")
        alike = grouped(
            (ad for ad in found if ads.id_of(ad)), lambda ad: _requirements(ad) if accounts else ""
        )
        for requirements, same in sorted(alike.items(), key=lambda item: -len(item[1])):
            edits = {ATTRIBUTE: wanted} | ({"Requirements": requirements} if requirements else {})
            for batch in chunks(same, JOBS_A_COMMAND):
                try:
                    if time.monotonic() < until:
                        _edit(schedd, batch, edits)
                except Unavailable as error:
                    yield str(error)


def _requirements(ad: Ad) -> str:
    """With our clause. Empty if they have it already."""
    value = ad.get("requirements")
    text = str(value)[len("/Expr(") : -len(")/")] if ads.is_expression(value) else json.dumps(value)
    return f"({text}) && MY.{ATTRIBUTE} =!= true" if ATTRIBUTE not in text else ""


def _edit(schedd: str, batch: Sequence[Ad], edits: Mapping[str, str]) -> None:
    ids = [f"{ad['clusterid']}.{ad['procid']}" for ad in batch]
    commands.run(["condor_qedit", "-name", schedd, *ids, "-edits:new", "-"], input=ads.record(edits) + "\n")
