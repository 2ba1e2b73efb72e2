"""The whole life cycle on a local stack. A step is reported only once it has been checked."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from nodetide.local.demo import application, budget, hostfactory, spot
from nodetide.local.demo.stage import DemoStage, DemoStep
from nodetide.local.stack import LocalStack

__all__ = ["TITLES", "DemoStep", "run"]

_SCENARIOS = {"hostfactory": hostfactory, "spot": spot, "application": application, "budget": budget}
TITLES: dict[str, str] = {name: module.TITLE for name, module in _SCENARIOS.items()}


def run(scenarios: Iterable[str], tell: Callable[[DemoStep], None]) -> None:
    """Raises NodetideError at the first step that does not turn out as it should."""
    with (
        tempfile.TemporaryDirectory(prefix="nodetide-demo-") as directory,
        LocalStack(Path(directory), tick=1, dns_zone="demo.internal") as stack,
    ):
        stage = DemoStage(stack, tell)
        for name in sorted(set(scenarios), key=list(_SCENARIOS).index):
            stage.scenario = name
            _SCENARIOS[name].play(stage)
            stage.confirm_nothing_runs()
