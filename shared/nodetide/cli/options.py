"""The root command, the flags that commands share, and the state of one command line."""

import math
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from nodetide.cli import output
from nodetide.model import hostlist
from nodetide.model.errors import BadInput
from nodetide.model.node import Owner
from nodetide.settings import NoStackNamed, Settings
from nodetide.templates import values

if TYPE_CHECKING:
    from nodetide.client import Client
    from nodetide.workflows.context import Context

F = TypeVar("F", bound=Callable[..., Any])

_HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
PATH = click.Path(path_type=Path, readable=False)  # Whoever opens it says what is wrong with it.


@dataclass
class Session:
    json: bool = False
    flags: dict[str, Any] = field(default_factory=dict)
    request_id: str | None = None  # Once a request is sent, an error must not lose its id.
    answered: bool = False
    clients: list["Client"] = field(default_factory=list)

    def settings(self) -> Settings:
        return Settings.load(**self.flags)

    def settings_if_named(self) -> Settings | None:
        try:
            return self.settings()
        except NoStackNamed:
            if self.flags:
                raise
            return None

    def client(self, owner: Owner = Owner.API) -> "Client":
        from nodetide.client import Client

        self.clients.append(client := Client(self.settings(), owner=owner))
        return client

    def context(self) -> "Context":
        """What a function would have, with the user's credentials and no deadline."""
        from nodetide import wiring

        wiring.check_account(settings := self.settings())
        return wiring.context(settings, deadline=math.inf, as_user=True)

    def answer(self, data: object, lines: Iterable[output.Line]) -> None:
        """Print the command's result, in the form that was asked for."""
        self.answered = True
        if self.json:
            output.print_json(data)
        else:
            output.show(lines)


class Duration(click.ParamType):  # type: ignore[type-arg]
    name = "duration"

    def __init__(self, read: Callable[[object, str], float] = values.seconds) -> None:
        self._read = read

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        return self._read(value, param.opts[0] if param else "the duration")


def _remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value is not None and not str(value).strip():
        # An unset shell variable must not quietly select the default stack.
        raise BadInput(f"{parameter.opts[0]} is empty")
    if value is not None:
        context.obj.flags[parameter.name] = value


def _note_json(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.obj.json |= value


def _stack_flag(name: str, metavar: str, text: str, kind: Any = str) -> click.Option:
    return click.Option([name], metavar=metavar, type=kind, expose_value=False, callback=_remember, help=text)


JSON_FLAG = click.Option(
    ["--json"], is_flag=True, expose_value=False, callback=_note_json, help="Print one JSON value."
)
# These are accepted at every level, so they may come before or after a subcommand.
_SHARED_FLAGS = (
    JSON_FLAG,
    _stack_flag("--stack", "NAME", "The stack [NODETIDE_STACK]."),
    _stack_flag("--region", "NAME", "The stack's region [NODETIDE_REGION]."),
    _stack_flag("--endpoint", "URL", "An emulator, in place of AWS [NODETIDE_ENDPOINT]."),
    _stack_flag("--profile", "NAME", "The AWS profile [NODETIDE_PROFILE]."),
    _stack_flag("--backend", "NAME", "Where the stack runs: aws or azure [NODETIDE_BACKEND]."),
    _stack_flag("--storage-account", "NAME", "On Azure, the stack's storage [NODETIDE_STORAGE_ACCOUNT]."),
    _stack_flag("--config", "FILE", "The config file [NODETIDE_CONFIG].", PATH),
)


class Command(click.Command):
    """It takes the shared flags, and its help ends with the examples in its docstring.

    Its function gets the session as its first argument, unless it is a group's.
    """

    def __init__(self, *args: Any, shared: Iterable[click.Option] = _SHARED_FLAGS, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += shared
        if self.callback and not isinstance(self, click.Group):
            self.callback = click.pass_obj(self.callback)
        text, _, self.examples = (self.help or "").partition("\b")
        self.help = text.rstrip()

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for line in self.examples.strip().splitlines()[1:]:
                formatter.write(f"  {line.strip()}\n")


class CommandGroup(Command, click.Group):
    command_class = Command
    group_class = type


@click.group(cls=CommandGroup, context_settings=_HELP)
@click.version_option(package_name="nodetide", message="%(package)s %(version)s")
def root() -> None:
    """Cloud machines for HPC schedulers, none of which outlives its use.

    Exits with 0 for success, 2 for bad input, and 1 for anything else.

    \b
    Examples:
      nodetide demo
      nodetide --stack hpc templates push awsprov_templates.json
      nodetide request small 2 --wait --stack hpc
    """


def machine_names(given: Iterable[str]) -> list[str]:
    """One argument may hold several, as a pasted list or a host list does."""
    parts = (re.findall(r"(?:\[[^\[\]]*\]|[^,;\s])+", text) or [text] for text in given)
    return [values.word(name, "a machine") for found in parts for name in hostlist.spelt_out(found)]


yes_option = click.option("--yes", is_flag=True, help="Do not ask for confirmation.")


def confirm(question: str, answer: str) -> None:
    """Raises BadInput unless a person types the answer."""
    if not sys.stdin.isatty():
        raise BadInput("nothing was done, since there is no terminal to ask at; give --yes to go on")
    print(f"{output.printable(question)}: ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().casefold() != answer.casefold():
        raise BadInput(f'nothing was done, since the answer was not "{answer}"')


def wait_options(command: F) -> F:
    timeout = click.option("--timeout", type=Duration(), help="Wait, but for no longer than this.")
    wait = click.option("--wait", is_flag=True, help="Show progress until it is done; exit 1 if it fails.")
    return wait(timeout(command))
