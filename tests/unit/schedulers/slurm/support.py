"""Slurm's commands, answered with what two real releases printed for the same cluster.

Only the kernel's name, in the OS lines, has been changed.
"""

import re
from pathlib import Path

from nodetide.model.errors import Unavailable
from nodetide.schedulers.slurm import placement
from nodetide.schedulers.slurm.controller import Controller
from nodetide.schedulers.slurm.queue import LIVE

CAPTURED = Path(__file__).parent / "captured"
_ACCOUNTS = "--Format=" + re.escape(placement.ACCOUNTS).replace("@", r"(\w+)")


class Captured:
    def __init__(self, release):
        self.directory = CAPTURED / release
        self.nodes, self.pending, self.running = map(self.read, ("nodes", "pending", "running"))
        self.commands, self.config = [], ""
        self.placed = self.waiting = self.reservations = ""
        self.accounts = {"5": "(null)"}  # By job id.
        self.fails = lambda command: False
        self.controller = Controller(self._run)

    def read(self, name):
        return (self.directory / f"{name}.txt").read_text()

    def record(self, name):
        return re.search(rf"^NodeName={name} .*?(?=^NodeName=|\Z)", self.nodes, re.MULTILINE | re.DOTALL)[0]

    def change(self, name, **fields):
        record = before = self.record(name)
        for key, value in fields.items():
            record, count = re.subn(rf"(?m)^( +{key}=)\S*", rf"\g<1>{value}", record)
            assert count == 1
        self.nodes = self.nodes.replace(before, record)

    @property
    def updates(self):
        return [" ".join(command[2:]) for command in self.commands if command[1] == "update"]

    def _run(self, command, **variables):
        self.commands.append(command)
        if self.fails(command):
            raise Unavailable(f"{command[0]} exited with 1: Unable to contact slurm controller")
        match command:
            case ["scontrol", "--all", "show", "node"]:
                return self.nodes
            case ["scontrol", "--all", "show", "node", name]:
                return self.record(name)
            case ["scontrol", "show", "config"]:
                return self.config
            case ["scontrol", "show", "reservation"]:
                return self.reservations
            case ["scontrol", "--all", "show", "partition"]:
                return ""
            case ["scontrol", "update" | "create" | "delete", *_]:
                return ""
            case ["squeue", *_, fields] if fields.startswith("--Format=NodeList"):
                return "".join(f"{hosts}|cpu=1,node=1|N/A|N/A|N/A|1||\n" for hosts in self.running.split())
            case ["squeue", *_, fields] if fields.endswith((placement.PLACED, placement.WAITING)):
                return self.placed if fields.endswith(placement.PLACED) else self.waiting
            case ["squeue", *_, fields] if quote := re.fullmatch(_ACCOUNTS, fields):
                return "".join(
                    f"{id}|{id}|{quote[1]}{text}{quote[1]}\n" for id, text in self.accounts.items()
                )
        assert command[0] == "squeue"
        return self.pending if LIVE in command else self.running


def program(folder, name, text):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)
