"""Which provider each template names, and how that provider is reached."""

import re
from pathlib import Path

from nodetide import plugins
from nodetide.model.errors import BadInput
from nodetide.model.record import as_data
from nodetide.model.template import DEFAULT_PROVIDER, Connection, LaunchRate
from nodetide.templates import ibm, keys
from nodetide.templates.keys import TEXT, Form, Key, defined
from nodetide.templates.section import Section
from nodetide.templates.values import folded, shown, word, wrong

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
_ALIASES = {"aws": "ec2", "azurecc": "cyclecloud"}
_ALIASES |= {folded(kind): kind for kind in plugins.BUILT_IN if "_" in kind}
CYCLECLOUD_FILE = re.compile(r"(azurecc|cyclecloud)prov_templates", re.IGNORECASE)
_OTHER_FILE = re.compile(r"openshiftprov_templates|ibmcloudgen2_templates", re.IGNORECASE)
PROVIDER = Form({**defined("provider"), "type": ["string", "object", "null"]})
PROVIDERS = Form({"type": ["object", "null"], "additionalProperties": defined("provider")})
RATE_KEYS = {
    "burst": Key(keys.whole(1, 1_000_000), "The machines that can be launched at once.", required=True),
    "perSecond": Key(keys.number(0.01, 100_000), "The machines a second after that.", required=True),
}
KEYS = {
    "type": Key(Form({**TEXT.schema, "examples": [*plugins.BUILT_IN]}), "Its type. By default, its name."),
    "name": Key(TEXT, "For a provider that is defined where it is used. By default, its type."),
    "launchRate": Key(
        keys.nested(RATE_KEYS), "The cloud's limit on launches, if your account's is not the usual one."
    ),
}


def _name(value: object, what: str) -> str:
    name = word(value, what).lower()
    if not _NAME.fullmatch(name):
        raise wrong(value, what, "up to 32 letters, digits, dashes or underscores, a letter first")
    return _ALIASES.get(folded(name), name)


class Connections:
    """A provider is defined under `providers`, or where it is used. A bare type is one with no settings."""

    def __init__(self, top: Section, path: Path) -> None:
        self._path, self._folder = path, path.parent
        self._top = top
        self._found: dict[str, Connection | None] = {}
        self._rates: dict[str, LaunchRate | None] = {}
        listed = top.section("providers")
        for key, _ in listed.items():
            if name := listed.attempt(lambda: _name(key, "a provider's name")):  # noqa: B023
                self._define(listed.section(key), name)
        self._default = self._named(top) if top.has("provider") else None
        if self._default is None and CYCLECLOUD_FILE.match(path.name):
            self._default = "cyclecloud"
        if self._default is None and (other := _OTHER_FILE.match(path.name)):
            top.problem(f'{other[0]} files are not read as they are; give a "provider" and its own keys')
            self._default = ""

    @property
    def with_settings(self) -> dict[str, Connection]:
        return {name: one for name, one in self._found.items() if one and name != DEFAULT_PROVIDER}

    @property
    def launch_rates(self) -> dict[str, LaunchRate]:
        return {name: rate for name, rate in self._rates.items() if rate}

    def of(self, template: Section) -> tuple[str, Connection] | None:
        """None if there is a problem, which has been noted."""
        name = self._chosen(template)
        if name and name not in self._found:
            known = list(self._found)
            bare = Section({}, template.findings, self._top.where, ("providers", name), f"providers.{name}")
            self._define(bare, name)
            if not self._found[name] and (hint := template.hint(name, known)):
                template.problem(f"provider {shown(name)} is not defined{hint}")
        if not (connection := self._found.get(name)):
            return None
        kind = template.get("providerType", _name)
        if kind not in (None, name, connection.kind, connection.settings.get("driver")):
            template.problem(
                f"providerType is {shown(kind)}, and its provider is of type {connection.kind}; remove one"
            )
        return name, connection

    def _chosen(self, template: Section) -> str:
        """Empty after a problem."""
        named = [self._named(template)] if template.has("provider") else []
        if template.has("providerName"):
            named.append(self._defined(template))
        if len(set(named)) > 1 and all(named):
            template.problem("provider and providerName name different providers; keep one")
        if named:
            return named[0]
        if template.has("providerType"):
            return template.get("providerType", _name) or ""
        if self._default is not None:
            return self._default
        if plugin := ibm.plugin_of(self._path, template):
            raise BadInput(
                f"{self._path}: is for IBM's {plugin.title} plug-in, whose keys are not ours; "
                f'{ibm.how_to_convert(self._path)}, or give a "provider" and its own keys'
            )
        return "" if _names_azure_types(template) else DEFAULT_PROVIDER

    def _defined(self, template: Section) -> str:
        """To Open Resource Broker, a providerName is an account and a region, so it is never passed over."""
        written = template.word("providerName")
        name = _ALIASES.get(folded(written), written.lower())
        if name in (*self._found, self._default, DEFAULT_PROVIDER, ""):
            return name
        template.problem(
            f'providerName is {shown(written)}, which "providers" does not define; define it, or remove '
            "the key if these machines belong in the stack's own account and region"
        )
        return ""

    def _named(self, section: Section) -> str:
        if not isinstance(section.raw("provider"), dict):
            return section.get("provider", _name) or ""
        inline = section.section("provider")
        name = inline.require("name" if inline.has("name") else "type", _name)
        if name:
            self._define(inline, name)
        else:
            for key in inline.unknown():
                inline.suspect(key, inline.hint(key))
        return name or ""

    def _define(self, section: Section, name: str) -> None:
        connection = rate = None
        if section.has("launchRate"):
            rate = keys.fill(LaunchRate, keys.read_all(section.section("launchRate"), RATE_KEYS))
        kind = section.get("type", _name) if section.has("type") else name
        if kind and name == DEFAULT_PROVIDER != kind:
            section.problem(f'the provider named "{DEFAULT_PROVIDER}" is of that type; use another name')
        elif kind and (dialect := section.attempt(lambda: plugins.dialect(kind))):
            settings = as_data(dialect.read_connection(section, self._folder))
            section.refuse_unknown()
            if name == DEFAULT_PROVIDER and settings:
                section.problem(
                    f'the provider named "{name}" is the stack\'s own account and region; for another '
                    f'place, define one such as "west": {{"type": "{name}", "region": "us-west-2"}}'
                )
            connection = Connection(kind=kind, settings=settings)
        else:
            for key in section.unknown():
                section.suspect(key, section.hint(key))
        if (self._found.setdefault(name, connection), self._rates.setdefault(name, rate)) != (
            connection,
            rate,
        ):
            section.problem(f"provider {shown(name)} has two definitions; give each its own name")


def _names_azure_types(template: Section) -> bool:
    azure = any("standard_" in str(template.raw(key)).lower() for key in ("vmType", "vmTypes"))
    if azure:
        template.problem('it names Azure\'s machine types; set "provider" to azure_vm or cyclecloud')
    return azure
