"""The whole stack, running on this machine."""

import fcntl
import json
import logging
import secrets
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from nodetide import wiring
from nodetide.client import Client
from nodetide.local.cloud import EmbeddedCloud
from nodetide.local.deployment import STACK, Deployment, ExternalEmulator
from nodetide.local.endpoint import Endpoint
from nodetide.local.runtime import Log
from nodetide.local.sandbox import REGION, patched_environ, sandbox
from nodetide.local.serial import SerialStore
from nodetide.local.threads import in_background
from nodetide.model.errors import BadInput, NodetideError
from nodetide.model.template import DEFAULT_PROVIDER, TemplateSet
from nodetide.schedulers.hostfactory.install import write_scripts
from nodetide.settings import Settings
from nodetide.workflows import catalog, removal
from nodetide.workflows.pushing import ProposedPush
from nodetide.workflows.set_aside import TolerantStore

if TYPE_CHECKING:
    from nodetide.local.azure.deployment import AzureDeployment

_CALL_IN_KEY = "NODETIDE_LOCAL_CALL_IN_KEY"


@dataclass(eq=False)
class LocalStack:
    """A context manager. Inside it, this process has dummy AWS credentials in place of its own.

    `dns_zone` is a domain, for which a private zone is made. With the backend "azure", the function app
    runs on `azurite`, or on an Azurite of its own, and the emulated AWS serves only EC2 templates.
    """

    directory: Path
    _: KW_ONLY
    templates: TemplateSet | None = None
    push: Callable[[Client], object] | None = None  # Pushes `templates`, in place of a plain push.
    tick: float = 2.0
    aws_endpoint: str | None = None
    boot_seconds: float = 1.0
    dns_zone: str | None = None
    verbose: bool = False
    backend: str = "aws"
    azurite: str | None = None
    call_in: bool = False

    def __post_init__(self) -> None:
        # Refuse bad input before starting anything.
        azurite = self.azurite or ("http://127.0.0.1:10000" if self.backend == "azure" else None)
        Settings(
            stack=STACK, endpoint=self.aws_endpoint, tick=self.tick, backend=self.backend, azurite=azurite
        )
        if self.backend == "azure" and self.dns_zone:
            raise BadInput("a stack on Azure has no DNS zone; leave --dns-zone out")
        self.directory = self.directory.absolute()
        self.cloud: EmbeddedCloud | None = None

    def __enter__(self) -> Self:
        self._stopping = threading.Event()
        with ExitStack() as cleanup:
            cleanup.enter_context(_signals_interrupt())
            self._deploy(cleanup)
            if self.templates is not None:
                if any(template.policy.call_in for template in self.templates.templates.values()):
                    for function in self._deployment.timers:  # A pass tells the push of the endpoint.
                        self._fire(function)
                client = Client(self.settings, sleep=self._answer_push)
                if self.push:
                    self.push(client)
                else:
                    client.push_templates(client.vet(ProposedPush(self.templates)))
            # The first pass is slow, and would eat into the first request's time.
            for function in self._deployment.timers:
                self._fire(function)
            loops = [partial(self._poll, one) for one in self._deployment.pollers for _ in range(one.workers)]
            loops += [partial(self._repeat, function) for function in self._deployment.timers]
            cleanup.enter_context(in_background(loops, self._stopping.set))
            write_scripts(self.directory / "hostfactory", self.settings, self.environment)
            cleanup.enter_context(_announced(self.directory / "env", self.environment))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            if machines := self._real_machines():
                _tell(f"The stack stops, and nothing will end these machines: {', '.join(machines)}")

    def client(self, service: str) -> Any:
        """A botocore client for the emulator."""
        return self._emulator.client(service)

    def wait(self) -> None:
        """Block until SIGINT, SIGTERM or SIGHUP. While there are real machines, the first is refused."""
        _until_interrupted()
        while True:
            with suppress(KeyboardInterrupt):  # A signal that comes before the refusal is no answer to it.
                if not (machines := self._real_machines()):
                    return
                _tell(
                    f"The stack goes on, since nothing else would end these machines: {', '.join(machines)}\n"
                    "End them with `nodetide return --all --wait`, or stop it again to leave them running."
                )
                break
        _until_interrupted()

    def _real_machines(self) -> list[str]:
        """Those of every provider but EC2, whose calls go to the emulator."""
        store = wiring.backend(self.settings, patient=False).store
        try:
            connections = catalog.read(store).connections
            emulated = [name for name, one in connections.items() if one.kind == DEFAULT_PROVIDER]
            return removal.left_behind(store, (DEFAULT_PROVIDER, *emulated))
        except NodetideError as error:
            return [f"any that the table has ({error})"]

    def _deploy(self, cleanup: ExitStack) -> None:
        cleanup.enter_context(_only_runner(self.directory))
        (self.directory / "env").unlink(missing_ok=True)
        file = cleanup.enter_context((self.directory / "log").open("a", encoding="utf-8", errors="replace"))
        self._log = Log(file, verbose=self.verbose)
        cleanup.enter_context(sandbox(self.aws_endpoint))
        if self.aws_endpoint is None:
            self.cloud = cleanup.enter_context(EmbeddedCloud(boot_seconds=self.boot_seconds))
        self._emulator = self.cloud or ExternalEmulator(str(self.aws_endpoint))
        endpoint = cleanup.enter_context(Endpoint()) if self.call_in else None
        self._call_in_url = endpoint.url if endpoint else None
        self._deployment = self._on_azure(cleanup) if self.backend == "azure" else self._on_aws()
        if endpoint:
            cleanup.enter_context(endpoint.serving(self._deployment.take_call))
        self.settings = self._deployment.settings
        self.environment = self._deployment.environment

    def _on_aws(self) -> Deployment:
        deployment = Deployment(
            self._emulator, self._log, tick=self.tick, dns_zone=self.dns_zone, call_in_url=self._call_in_url
        )
        if self.cloud is None:
            deployment.runtime.adapt = lambda ctx: replace(
                ctx, store=TolerantStore(SerialStore(ctx.store.strict))
            )
        return deployment

    def _on_azure(self, cleanup: ExitStack) -> "AzureDeployment":
        from nodetide.local.azure.azurite import running_azurite
        from nodetide.local.azure.deployment import AzureDeployment

        url = self.azurite or cleanup.enter_context(running_azurite(self.directory / "azurite.log"))
        cleanup.enter_context(sandbox(url))
        on_aws = Settings(stack=STACK, region=REGION, endpoint=self._emulator.endpoint, tick=self.tick)
        if self._call_in_url:  # There is no emulator of Key Vault.
            cleanup.enter_context(patched_environ({_CALL_IN_KEY: secrets.token_hex(32)}))
            on_aws = replace(on_aws, call_in_url=self._call_in_url, call_in_key=f"env:{_CALL_IN_KEY}")
        return AzureDeployment(replace(on_aws, backend="azure", azurite=url), self._log)

    def _answer_push(self, seconds: float) -> None:
        """No thread runs yet, so that nothing writes to the table beside the push."""
        next(one for one in self._deployment.pollers if one.name.endswith("requests")).poll()
        time.sleep(seconds)

    def _poll(self, poller: Any) -> None:
        while not self._stopping.is_set():
            try:
                poller.poll(wait=1)
            except Exception as error:
                self._warn(f"cannot poll the queue {poller.name}: {error}")
                self._stopping.wait(1)

    def _repeat(self, function: Any) -> None:
        pause = self.tick
        while not self._stopping.wait(pause):
            started = time.monotonic()
            self._fire(function)
            # A pass that outlasts its tick still leaves the emulator some time for the others.
            pause = max(self.tick - (time.monotonic() - started), self.tick / 4)

    def _fire(self, function: Any) -> None:
        with suppress(Exception):  # The handler has logged it, and the next tick is the retry.
            self._deployment.fire(function)

    def _warn(self, text: str) -> None:
        record = logging.makeLogRecord({"msg": text, "levelno": logging.WARNING, "levelname": "WARNING"})
        self._log.write(json.dumps({"level": "WARNING", "message": text, "service": "runner"}), record)


def _until_interrupted() -> None:
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(0.5)  # A signal that another thread receives does not end this one's sleep.


def _tell(text: str) -> None:
    with suppress(OSError):  # After SIGHUP the terminal is gone.
        print(text, file=sys.stderr, flush=True)


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """Have every signal to stop act as Ctrl-C does, so that the stack cleans up whenever one comes."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                before = signal.getsignal(number)
                # A shell starts a background job with SIGINT ignored; nohup means it when it ignores SIGHUP.
                if before is signal.SIG_DFL or (number, before) == (signal.SIGINT, signal.SIG_IGN):
                    signal.signal(number, signal.default_int_handler)
                    restore.callback(signal.signal, number, before)
        yield


@contextmanager
def _only_runner(directory: Path) -> Iterator[None]:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = (directory / "lock").open("a")
    except OSError as error:
        raise BadInput(f"cannot use the directory {directory}: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NodetideError(
                f"a local stack is already running in {directory}; stop it, or use another directory"
            ) from None
        yield


@contextmanager
def _announced(path: Path, environment: dict[str, str]) -> Iterator[None]:
    """Whoever sees the file may take it that it is whole, and that the stack is up."""
    draft = path.with_suffix(".new")
    draft.write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in environment.items()))
    draft.replace(path)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
