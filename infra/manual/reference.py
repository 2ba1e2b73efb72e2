"""MkDocs hooks, which fill the manual's lists of keys and commands from the code."""

import html
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from posixpath import normpath
from typing import Any

import click

from nodetide import plugins
from nodetide.cli import app  # noqa: F401 (it adds the commands to the root)
from nodetide.cli.options import root
from nodetide.templates import application, connections, reader
from nodetide.templates.keys import BOOLEAN, Schema, schema_of

_MARKER = re.compile(r"<!-- generated: (\w+) -->")
_RELATIVE_LINK = re.compile(r"\[([^\]]+)\]\((\.\./[^)]*)\)")
_SHARED_FLAGS = {flag for parameter in root.params for flag in parameter.opts}


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    return filled(without_links_to_the_source(markdown, page.file.src_uri))


def filled(markdown: str) -> str:
    writers = {"keys": _template_keys, "application": _application_keys, "commands": _commands}
    return _MARKER.sub(lambda marker: "\n\n".join(writers[marker[1]]()), markdown)


def without_links_to_the_source(markdown: str, path: str) -> str:
    """A link out of docs/ works in the repository. The built manual has only its text."""
    folder = PurePosixPath(path).parent
    return _RELATIVE_LINK.sub(
        lambda link: link[1] if normpath(folder / link[2]).startswith("..") else link[0], markdown
    )


def _template_keys() -> Iterator[str]:
    top = schema_of(reader.FILE_KEYS)
    yield from ("## The top of the file", _table(top, leaving={"policy"}))
    policy = top["properties"]["policy"]
    template = schema_of(reader.TEMPLATE_KEYS)
    top_only = policy["properties"].keys() - template["properties"]["policy"]["properties"].keys()
    yield from ("## Policy", "These keys go under `policy`, at the top of the file or in a template.")
    yield _table(policy, without=top_only)
    yield "These apply to the whole cluster, and go only in the `policy` at the top."
    yield _table(policy, without=policy["properties"].keys() - top_only)
    yield from ("## Every template", _table(template, leaving={"policy"}))
    yield from ("## Every provider", _table(schema_of(connections.KEYS)))
    for kind in plugins.BUILT_IN:
        dialect = plugins.dialect(kind)
        yield f"## {kind}"
        if dialect.CONNECTION_KEYS:
            yield from ("The provider takes these keys.", _table(schema_of(dialect.CONNECTION_KEYS)))
        yield from ("Its templates take these keys.", _table(schema_of(dialect.LAUNCH_KEYS)))


def _application_keys() -> Iterator[str]:
    yield _table(schema_of(application.FILE_KEYS))
    yield from ("Each group takes these keys.", _table(schema_of(application.GROUP_KEYS)))


def _table(schema: Schema, without: set[str] | None = None, leaving: set[str] | None = None) -> str:
    """`without` names keys to omit, and `leaving` those whose own keys are listed elsewhere."""
    rows = [
        f"| `{name}` | {meaning} |"
        for name, meaning in _keys(schema, "")
        if name.partition(".")[0] not in (without or ())
        and not any(name.startswith(f"{key}.") for key in leaving or ())
    ]
    return "\n".join(["| Key | Meaning |", "|---|---|", *rows])


def _keys(schema: Schema, prefix: str) -> Iterator[tuple[str, str]]:
    for name, shape in schema.get("properties", {}).items():
        yield prefix + name, _meaning(shape, is_required=name in schema.get("required", ()))
        for inner in (shape, shape.get("items")):
            if isinstance(inner, dict):
                yield from _keys(inner, f"{prefix}{name}.")
        if name == "accounts":
            yield from _keys(shape["additionalProperties"], f"{name}.NAME.")


def _meaning(shape: Schema, is_required: bool) -> str:
    sentences = [re.sub(r"[|*_\[\]]", r"\\\g<0>", html.escape(shape["description"], quote=False))]
    if shape.get("enum") == BOOLEAN.schema["enum"]:
        sentences.append("It is `true` or `false`.")
    elif choices := [f"`{value}`" for value in shape.get("enum", ()) if value]:
        sentences.append(f"It is one of {', '.join(choices)}.")
    if "default" in shape:
        default = str(value).lower() if isinstance(value := shape["default"], bool) else value
        sentences.append(f"The default is `{default}`.")
    return " ".join(["**Required.**"] * is_required + sentences)


def _commands(outer: click.Context | None = None) -> Iterator[str]:
    outer = outer or click.Context(root, info_name="nodetide", terminal_width=100)
    group = outer.command
    assert isinstance(group, click.Group)
    for name in group.list_commands(outer):
        command = group.commands[name]
        context = click.Context(command, outer, info_name=name)
        if isinstance(command, click.Group):
            yield from _commands(context)
        else:
            yield f"## `{context.command_path.removeprefix('nodetide ')}`"
            yield f"```text\n{_help(context)}\n```"


def _help(context: click.Context) -> str:
    """As --help prints it, without the flags that every command has."""
    command, text = context.command, context.make_formatter()
    command.format_usage(context, text)
    command.format_help_text(context, text)
    own = (one for one in command.params if not _is_shared(one))
    if records := [record for one in own if (record := one.get_help_record(context))]:
        with text.section("Options"):
            text.write_dl(records)
    command.format_epilog(context, text)
    return text.getvalue().rstrip()


def _is_shared(parameter: click.Parameter) -> bool:
    return not parameter.expose_value and not _SHARED_FLAGS.isdisjoint(parameter.opts)
