"""Sending a question down each queue, and collecting the functions' answers from the table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from nodetide.client import Client
from nodetide.model import ids, messages
from nodetide.model.checkup import Checkup, Trial
from nodetide.model.errors import Unavailable
from nodetide.model.messages import Check, QueueName
from nodetide.model.sequences import chunks

TEMPLATES_A_MESSAGE = 5
INTERVAL = 0.5


class Replies(NamedTuple):
    answers: Mapping[QueueName, Sequence[Checkup]]
    unsent: Mapping[QueueName, str]  # Why the question could not be asked.
    ahead: float  # The least by which this host's clock is ahead of the functions'. Negative if it is behind.

    def trials(self, queue: QueueName) -> dict[str, Trial]:
        return {name: trial for answer in self.answers[queue] for name, trial in answer.trials.items()}


def ask(
    client: Client,
    templates: Sequence[str],
    providers: Sequence[str],
    timeout: float,
    sleep: Callable[[float], None],
) -> Replies:
    began = client.now()
    run = ids.timed_id("chk", began, client.token())

    def check(number: str, **subjects: Any) -> Check:
        return Check(sent_at=began, check=f"{run}/{number}", **subjects)

    # One with nothing to try comes first, so that a slow cloud is not taken for a dead function.
    parts = chunks(templates, TEMPLATES_A_MESSAGE)
    questions: dict[QueueName, list[Check]] = {
        "requests": [check("requests"), *(check(f"t{n}", templates=tuple(p)) for n, p in enumerate(parts))],
        "events": [check("events"), *(check(f"p{n}", providers=(p,)) for n, p in enumerate(providers))],
        "terminations": [check("terminations"), check("alarms", alarms=True)],
    }
    if templates:  # Last, since a price service may be slow.
        questions["requests"].append(check("prices", prices={name: {} for name in templates}))
    unsent: dict[QueueName, str] = {}
    for name, asked in questions.items():
        try:
            client.backend.queues[name].send([messages.encode(one) for one in asked])
        except Unavailable as error:
            unsent[name] = str(error)
    expected = sum(len(asked) for name, asked in questions.items() if name not in unsent)
    found: dict[str, Checkup] = {}
    seen_at: dict[str, float] = {}
    while len(found) < expected and client.now() - began < timeout:
        sleep(INTERVAL)
        found = {answer.id: answer for answer in client.store.list(Checkup, f"{run}/")}
        seen_at = dict.fromkeys(found, client.now()) | seen_at
    answers = {name: [found[q.check] for q in asked if q.check in found] for name, asked in questions.items()}
    # A function took each message after it was sent, and before its answer was seen.
    offsets = [max(began - one.at, 0) + min(seen_at[id] - one.at, 0) for id, one in found.items()]
    return Replies(answers, unsent, max(offsets, key=abs, default=0.0))
