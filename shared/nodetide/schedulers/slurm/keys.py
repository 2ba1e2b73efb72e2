"""What a template says to Slurm: its name there, and Slurm's own settings for its two lines."""

import re
from typing import Any

from nodetide.schedulers.slurm.nodes import FEATURE
from nodetide.templates import keys, values
from nodetide.templates.keys import Form, Key, Keys
from nodetide.templates.section import Section

LONGEST_STEM = 57  # A host name has 63 characters, and ends in up to "-65533".
MEMORY_DEFAULTS = ("DefMemPerCPU", "DefMemPerGPU", "DefMemPerNode")

_STEM = rf"[A-Za-z0-9][A-Za-z0-9_-]{{0,{LONGEST_STEM - 1}}}"
_ITEM = r"[\w.:/@+=\[\]-]+"  # In slurm.conf, a space, quote, backslash or # would end or change the line.
_UNLIMITED = r"(?i:infinite|unlimited)"
_GRES = r"[A-Za-z]\w*(:[\w.+-]+){0,3}"


def _form(pattern: str, expected: str, *, many: bool = False) -> Form:
    """Its value is the text for slurm.conf."""

    def item(value: object, what: str) -> str:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        word = ("YES" if value else "NO") if isinstance(value, bool) else values.word(value, what, most=4096)
        if not re.fullmatch(pattern, word, re.ASCII):
            raise values.wrong(value, what, expected)
        return word

    def read(value: object, what: str) -> str:
        if many and isinstance(value, str):
            value = value.split(",")
        if not (many and isinstance(value, list)):
            return item(value, what)
        if not (items := [item(one, what) for one in value if not values.is_absent(one)]):
            raise values.wrong("", what, expected)
        return ",".join(items)

    kinds = ["string", "number", "boolean", "null"]
    return Form({"type": ["array", *kinds], "items": keys.TEXT.schema} if many else {"type": kinds}, read)


def _number(least: int, most: int = 2**31 - 1) -> Form:
    return keys.whole(least, most).by(
        lambda v, what: str(values.whole_number(v, what, least=least, most=most))
    )


def _one_of(*options: str) -> Form:
    return keys.TEXT.by(lambda value, what: values.one_of(value, what, options=options))


_NAMES = _form(_ITEM, "names with commas between them, and no space, quote, backslash or #", many=True)
_NAME = _form(_ITEM, "one name, with no space, quote, backslash or #")
_LIMIT = _form(rf"[0-9]{{1,9}}|{_UNLIMITED}", "a whole number, or UNLIMITED")
_TIME = _form(
    rf"([0-9]{{1,5}}-)?[0-9]{{1,7}}(:[0-9]{{1,4}}){{0,2}}|{_UNLIMITED}",
    'a time as Slurm writes it: minutes, "24:00:00", "2-12:00:00" or UNLIMITED',
)
_SWITCH = keys.BOOLEAN.by(lambda value, what: "YES" if values.boolean(value, what) else "NO")
_MEMORY = keys.TEXT.by(lambda value, what: str(values.megabytes(value, what, least=0)))
_BINDING = _one_of("none", "socket", "ldom", "core", "thread")

_PARTITION = {
    **dict.fromkeys(("AllocNodes", "AllowAccounts", "AllowGroups", "AllowQos"), _NAMES),
    **dict.fromkeys(("DenyAccounts", "DenyQos"), _NAMES),
    **dict.fromkeys(("Alternate", "QOS"), _NAME),
    **dict.fromkeys(("DefaultTime", "MaxTime"), _TIME),
    **dict.fromkeys(MEMORY_DEFAULTS, _MEMORY),
    **dict.fromkeys(("MaxMemPerCPU", "MaxMemPerNode"), _MEMORY),
    **dict.fromkeys(("MaxCPUsPerNode", "MaxCPUsPerSocket", "MaxNodes", "OverTimeLimit"), _LIMIT),
    **dict.fromkeys(("DefCpuPerGPU", "GraceTime", "MinNodes"), _number(0)),
    **dict.fromkeys(("PriorityJobFactor", "PriorityTier"), _number(0, 65533)),
    **dict.fromkeys(("Default", "DisableRootJobs", "ExclusiveTopo", "ExclusiveUser", "Hidden"), _SWITCH),
    **dict.fromkeys(("LLN", "PowerDownOnIdle", "ReqResv", "RootOnly"), _SWITCH),
    "CpuBind": _BINDING,
    "OverSubscribe": _form(
        r"(?i:no|exclusive|(yes|force)(:[0-9]{1,4})?)", "NO, EXCLUSIVE, YES[:N] or FORCE[:N]"
    ),
    "PreemptMode": _form(
        r"(?i:off|cancel|gang|requeue|suspend)", "OFF, CANCEL, REQUEUE or SUSPEND", many=True
    ),
    "SelectTypeParameters": _one_of("CR_Core", "CR_Core_Memory", "CR_Socket", "CR_Socket_Memory"),
    "State": _one_of("UP", "DOWN", "DRAIN", "INACTIVE"),
    "TRESBillingWeights": _form(r"[\w./:-]+=[0-9.]+[KMGTP]?", "such as CPU=1.0,Mem=0.25G", many=True),
}
_NODE = {
    **dict.fromkeys(("Sockets", "CoresPerSocket", "ThreadsPerCore"), _number(1, 65533)),
    **dict.fromkeys(("RealMemory", "MemSpecLimit", "TmpDisk"), _MEMORY),
    **dict.fromkeys(("CoreSpecCount", "RestrictedCoresPerGPU", "Weight"), _number(0)),
    "CpuBind": _BINDING,
    "CpuSpecList": _form(r"[0-9]+(-[0-9]+)?", "CPU numbers, such as 0,1 or 0-3", many=True),
    "Features": _form(
        rf"(?!{FEATURE})[\w.=+-]+",
        f"plain names; those that begin with {FEATURE} tie nodes to templates",
        many=True,
    ),
    "Gres": _form(_GRES, "such as gpu:a100:4", many=True),
    "Port": _number(1, 65535),
}
REFUSED = {
    "partition": {
        "PartitionName": "give slurm.name",
        "Nodes": "it has the template's nodes, and a partition in slurm.conf may have any others",
        "SuspendTime": "give policy.idleTimeout",
        "ResumeTimeout": "Slurm must wait for longer than the stack does; give policy.bootTimeout",
        "SuspendTimeout": 'give "nodetide slurm config" the option --suspend-timeout',
    },
    "node": {
        "NodeName": "give slurm.name",
        "State": "Slurm powers up only nodes with State=CLOUD",
        "Reason": "the agent tells its own marks by their reasons",
        **dict.fromkeys(("NodeAddr", "NodeHostname", "BcastAddr"), "each machine brings its own"),
        **dict.fromkeys(("CPUs", "Procs"), "give the attribute ncpus, by which types are checked too"),
        **dict.fromkeys(("Boards", "SocketsPerBoard"), "give Sockets"),
    },
}
_EXCLUSIVE = (MEMORY_DEFAULTS, ("MaxMemPerCPU", "MaxMemPerNode"))
SETTINGS = {"partition": tuple(_PARTITION), "node": tuple(_NODE)}


def _line(forms: dict[str, Form]) -> Form:
    table = {name: Key(form, f"Slurm's {name}.", field=name) for name, form in sorted(forms.items())}

    def read(outer: Section, part: str) -> dict[str, str]:
        section = outer.section(part)
        given = keys.read(section, table)
        for name, why in REFUSED[part].items():
            section.refuse(name, f"cannot be set: {why}")
        for key in section.unknown():
            hint = section.hint(key) or f"; expected one of {', '.join(table)}"
            section.problem(f"unknown key {values.shown(key)} in {outer.what(part)}{hint}")
        for names in _EXCLUSIVE:
            if len(both := [name for name in names if name in given]) > 1:
                section.problem(f"{outer.what(part)} has {' and '.join(both)}, and Slurm takes only one")
        return given

    return Form(keys.schema_of(table), read_in=read)


def _stem(value: object, what: str) -> str:
    name = values.word(value, what)
    if not re.fullmatch(_STEM, name):
        raise values.wrong(value, what, f"up to {LONGEST_STEM} letters, digits, dashes or underscores")
    return name


_PARTS: Keys = {
    "name": Key(keys.TEXT.by(_stem), "Its partition's name, and the stem of its nodes'. By default, its id."),
    "partition": Key(_line(_PARTITION), "Slurm's own settings for its PartitionName line."),
    "node": Key(_line(_NODE), "Slurm's own settings for its NodeName line."),
}


def _read(template: Section, name: str) -> dict[str, Any]:
    given = keys.read_all(template.section(name), _PARTS)
    return {part: value for part, value in given.items() if value}


KEYS = {
    "slurm": Key(Form(keys.schema_of(_PARTS), read_in=_read), 'For the lines of "nodetide slurm config".')
}
