"""The command that runs a stack on this machine."""

import contextlib
import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nodetide.cli import output, pushing, shapes, templates
from nodetide.cli.options import JSON_FLAG, PATH, Duration, Session, root
from nodetide.cli.output import Styled
from nodetide.model.errors import BadInput, NodetideError
from nodetide.templates import values

if TYPE_CHECKING:
    from nodetide.client import Client

FOR_FUNCTIONS = ("aws_lambda_powertools", "boto3")
FOR_THE_CLOUD = ("moto", "flask", "flask_cors")
_FOR_AZURE = ("azure.functions", "azure.data.tables", "azure.storage.queue", "azure.storage.blob")


def require(*modules: str, extra: str = "local") -> None:
    for module in modules:
        with contextlib.suppress(ModuleNotFoundError):  # Of a package above it.
            if find_spec(module):
                continue
        raise NodetideError(
            f"this command needs the extra [{extra}], and {module} is not installed; "
            f'in a clone, run: pip install ".[{extra}]"'
        )


@root.group()
def local() -> None:
    """Run a stack on this machine, and steer its cloud.

    \b
    Examples:
      nodetide local up --templates awsprov_templates.json
      . .nodetide/env && nodetide local sell-out --type c5.large
    """


@local.command(shared=[JSON_FLAG])
@click.option("--dir", "directory", type=PATH, default=".nodetide", show_default=True, help="For its files.")
@click.option("--templates", "file", type=PATH, metavar="FILE", help="Push these templates.")
@click.option("--tick", type=Duration(), default="2", metavar="SECONDS", help="Every timer's period (2).")
@click.option("--aws-endpoint", metavar="URL", help="Use this emulator, and keep what is in it.")
@click.option("--backend", type=click.Choice(["aws", "azure"]), help="The host to play (aws).")
@click.option("--azurite", metavar="URL", help="Use this Azurite's blob port, and keep what is in it.")
@click.option("--dns-zone", metavar="NAME", help="Name applications' members in this private domain.")
@click.option("--call-in", is_flag=True, help="Serve the endpoint that callIn needs, on loopback.")
@click.option("--quiet", is_flag=True, help="Leave the functions' log in DIR/log only.")
@templates.push_options
def up(
    session: Session, /, directory: Path, file: Path | None, quiet: bool, yes: bool, **options: Any
) -> None:
    """Run the stack in the foreground, until Ctrl-C.

    Once it is usable it writes DIR/hostfactory/*.sh, then DIR/env, which points any client at it.
    It never uses your AWS credentials. While another provider has machines, the first Ctrl-C is refused.

    \b
    Examples:
      nodetide local up --templates awsprov_templates.json
      nodetide local up --dir /tmp/tide --tick 1 --dns-zone hpc.internal
      nodetide local up --aws-endpoint http://127.0.0.1:5000
      nodetide local up --backend azure
    """
    backend = options["backend"] = options["backend"] or session.flags.pop("backend", "aws")
    if session.flags:
        flag = next(iter(session.flags)).replace("_", "-")
        raise BadInput(f"--{flag} does not apply to a new local stack; for an emulator, give --aws-endpoint")
    require(*FOR_FUNCTIONS, *(() if options["aws_endpoint"] else FOR_THE_CLOUD))
    if backend == "azure":
        require(*_FOR_AZURE, extra="azure")
    file_options = {name: options.pop(name) for name in ("cluster_name", "provider_name", "user_data_script")}
    forget = options.pop("forget")
    from nodetide.templates.reader import load_templates
    from nodetide.workflows.pushing import from_file

    def push(client: "Client") -> None:
        if file:  # It is read again, since an emulator that is kept may have an earlier push's flags.
            pushing.push(client, from_file(client.store, file, forget=forget, **file_options), yes=yes)

    found = load_templates(file, **file_options).templates if file else None
    if options["dns_zone"] is not None:
        options["dns_zone"] = _domain(options["dns_zone"])
    from nodetide.local.stack import LocalStack

    output.note("Starting the local stack...")
    with LocalStack(directory, templates=found, push=push, verbose=not quiet, **options) as stack:
        paths = {name: str(stack.directory / name) for name in ("env", "hostfactory", "log")}
        settings = stack.settings
        lines: list[output.Line] = [
            Styled(f"The stack is up at {settings.azurite or settings.endpoint}. Ctrl-C stops it.", "green"),
            f"  In another shell:    . {shlex.quote(paths['env'])}",
            f"  HostFactory scripts: {paths['hostfactory']}",
            f"  Log:                 {paths['log']}",
            *([f"  Machines call in at: {settings.call_in_url}"] if options["call_in"] else []),
        ]
        session.answer(shapes.pick(settings, "stack endpoint azurite") | paths, lines)
        stack.wait()


def _domain(text: str) -> str:
    domain = text.strip().lower().removesuffix(".")
    labels = domain.split(".")
    if len(domain) > 120 or not all(
        0 < len(label) < 64 and label.isascii() and label.replace("-", "").isalnum() for label in labels
    ):
        raise values.wrong(text, "--dns-zone", "a domain, such as hpc.internal")
    return domain
