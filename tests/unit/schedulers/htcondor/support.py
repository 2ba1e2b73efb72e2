"""Plays back what HTCondor 23.9.6 printed."""

import json
from pathlib import Path

from nodetide.schedulers.htcondor.adapter import HTCondor

FILES = {
    "slots": "slots.json",
    "direct": "direct.json",
    "schedds": "schedds.json",
    "jobs": "jobs.txt",
    "verdicts": "verdicts.txt",
}
_OPTIONS = {"-direct": "direct", "-schedd": "schedds", "-long:new": "jobs", "-ads:new": "verdicts"}
_ATTRIBUTES = {"LastRejMatchTime": "tried", "LastRemoteHost": "restarting", "LastNegotiation": "negotiator"}


class Replay:
    """An answer is text, an error to raise, or a function of the command that gives one of those."""

    def __init__(self):
        captured = Path(__file__).with_name("captured")
        self.answers = {kind: (captured / name).read_text() for kind, name in FILES.items()}
        self.answers |= {
            f"condor_{name}": "" for name in ("drain", "advertise", "q", "config_val", "reconfig")
        }
        self.answers |= dict.fromkeys(_ATTRIBUTES.values(), "")
        self.calls = []

    def run(self, command, *, input="", timeout=None):
        default = "slots" if command[0] == "condor_status" else command[0]
        default = next((kind for word, kind in _ATTRIBUTES.items() if word in command[-1]), default)
        kind = next((kind for option, kind in _OPTIONS.items() if option in command), default)
        self.calls.append((kind, command, input))
        answer = self.answers[kind]
        answer = answer(command) if callable(answer) else answer
        if isinstance(answer, Exception):
            raise answer
        return answer

    def commands(self, kind):
        return [command for called, command, _ in self.calls if called == kind]

    def slots(self, host):
        return [ad for ad in json.loads(self.answers["slots"]) if ad["Machine"] == f"{host}.test.invalid"]

    def list_only(self, *ads):
        self.answers["slots"] = json.dumps(ads)


def hosts():
    """By short name."""
    return {host.name.partition(".")[0]: host for host in HTCondor().hosts()}
