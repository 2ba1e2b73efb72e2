"""A whole provider. Its cloud is a folder with a fixed number of places, and a machine is a file in it."""

import os
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from nodetide.model.errors import Unavailable
from nodetide.model.machine import (
    Choice,
    Launched,
    Machine,
    MachineState,
    Market,
    Order,
    Placement,
    Rate,
    Refusal,
    RefusalKind,
    Tag,
    Traits,
    refused,
)
from nodetide.model.template import Template
from nodetide.ports import Setup
from nodetide.templates.dialects import Launch, Source
from nodetide.templates.section import Section
from nodetide.templates.values import word


def read_connection(section: Section, folder: Path) -> dict[str, Any]:
    return {"path": section.require("path", word), "places": section.whole("places", 0, 1000)}


def read_launch(template: Section, source: Source) -> Launch:
    return Launch(spec={"size": template.word("size") or "small"})


def connect(setup: Setup) -> "FolderProvider":
    return FolderProvider(setup.stack, Path(setup.settings["path"]), setup.settings["places"])


class FolderProvider:
    launch_rate = terminate_rate = Rate(batch=20, burst=1000, per_second=100)
    traits = Traits(forgets_ended=True, replay_recreates=True)

    def __init__(self, stack: str, folder: Path, places: int | None) -> None:
        self.stack, self.folder, self.places = stack, folder, places

    def choices(self, template: Template, placement: Placement) -> Sequence[Choice]:
        return [Choice(machine_type=template.spec["size"], vcpus=1, memory_mb=1024)]

    def prepare(self, template: Template, order: Order) -> dict[str, Any]:
        # The ids come from the token, so a repeat of the launch makes nothing more.
        return {
            "ids": [f"{order.token}-{number}" for number in range(order.units)],
            "size": order.choices[0].machine_type,
            "tags": {**order.tags, Tag.STACK: self.stack},
            "environment": order.environment,
        }

    def launch(self, parameters: Mapping[str, Any]) -> Launched:
        made, there = [], self._read()
        for id in parameters["ids"]:
            if id not in there and self.places is not None and len(there) >= self.places:
                full = Refusal(kind=RefusalKind.CAPACITY, message="full", machine_type=parameters["size"])
                return Launched(machines=tuple(made), refusals=(full,))
            if id not in there:
                there[id] = self._create(id, parameters)
            made.append(there[id])
        return Launched(machines=tuple(made))

    def _create(self, id: str, parameters: Mapping[str, Any]) -> Machine:
        machine = Machine(
            id=id,
            name=id,
            needs_address=False,
            state=MachineState.RUNNING,
            ours=True,
            tags=parameters["tags"],
            machine_type=parameters["size"],
            market=Market.ON_DEMAND,
        )
        try:
            with tempfile.NamedTemporaryFile(dir=self.folder, prefix=".", delete=False) as draft:
                draft.write(msgspec.json.encode(machine))
            os.replace(draft.name, self.folder / id)
        except OSError as error:
            raise Unavailable(str(error)) from error  # It may have worked, so this is no refusal.
        return machine

    def _read(self) -> dict[str, Machine]:
        """Everything, or Unavailable. A short list would look like lost machines."""
        try:
            files = [file for file in self.folder.iterdir() if not file.name.startswith(".")]
            found = [msgspec.json.decode(file.read_bytes(), type=Machine) for file in files]
        except (OSError, msgspec.DecodeError) as error:
            raise Unavailable(f"cannot read {self.folder}: {error}") from error
        return {m.id: msgspec.structs.replace(m, ours=m.tags.get(Tag.STACK) == self.stack) for m in found}

    def list(self) -> Sequence[Machine]:
        return [machine for machine in self._read().values() if machine.ours]

    def find(self, token: str) -> Sequence[Machine]:
        return [machine for machine in self.list() if machine.tags.get(Tag.TOKEN) == token]

    def describe(self, ids: Collection[str]) -> Sequence[Machine]:
        return [machine for id, machine in self._read().items() if id in ids]

    def terminate(self, ids: Collection[str]) -> None:
        for machine in self.list():
            if machine.id in ids:
                (self.folder / machine.id).unlink(missing_ok=True)

    def stop(self, ids: Collection[str]) -> None:
        raise refused("a file cannot be stopped")

    def start(self, ids: Collection[str]) -> None:
        raise refused("a file cannot be started")

    def label(self, id: str, name: str) -> None:
        """Never called, since `traits.labels` is false."""

    def tidy(self, in_use: Iterable[Mapping[str, Any]]) -> None:
        """A launch leaves nothing that outlives its machines."""
