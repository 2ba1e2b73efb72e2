"""Keeping a provider that is slow, or hangs, from holding up the others.

On a stack with several providers, a worker of the requests or terminations queue takes a seat in the table
before it calls one. The last seat is kept for a provider that has none, and work that finds no seat within a
second is put off. A provider whose read took a pass over 5 s goes last in the next pass, with its templates,
and last in the timer's terminations. If that read also failed, the provider counts as hung until a pass reads
it again. All hung providers share one seat on each queue, and their events prompt no read. So a provider that
begins to hang delays the others' timers once, and their messages by about a second.
"""

from collections.abc import Iterable, Iterator

from nodetide.model.pool import Lag, Seat, Watch
from nodetide.model.record import changed
from nodetide.model.words import about

SLOW_READ = 5.0  # Seconds.
SEAT_WAIT = 1.0  # For a call to end. Whatever is behind it in the queue waits as long.
WORKERS = {"requests": 4, "terminations": 2}  # The fewest that either host runs at once.
LONGEST_ERROR = 500


def lag_after(before: Lag | None, seconds: float, error: str, in_part: bool, now: float) -> Lag | None:
    """After a pass's read, which took so long."""
    if seconds <= SLOW_READ and not error:
        return None
    since = before.since if before and (bool(before.error), before.in_part) == (bool(error), in_part) else now
    return Lag(since=since, slow=seconds > SLOW_READ, error=error[:LONGEST_ERROR], in_part=in_part)


def is_slow(watch: Watch, provider: str) -> bool:
    return provider in watch.lags and watch.lags[provider].slow


def is_hung(watch: Watch, provider: str) -> bool:
    return is_slow(watch, provider) and bool(watch.lags[provider].error) and not watch.lags[provider].in_part


def is_out(watch: Watch, provider: str, now: float) -> bool:
    """Whether no read of it has worked for a tick, which is more than one failed pass."""
    lag = watch.lags.get(provider)
    return lag is not None and bool(lag.error) and not lag.in_part and now - lag.since >= watch.tick


def outages(watch: Watch, providers: Iterable[str], now: float) -> Iterator[str]:
    """In words, for each of these providers that is unreachable, or can be read only in part."""
    for name in dict.fromkeys(providers):
        if (lag := watch.lags.get(name)) and lag.error:
            lasted = about(max(0.0, now - lag.since))
            how = "read only in part" if lag.in_part else "unreachable"
            effect = ", so no machine counts as vanished and no launch is given up" if lag.in_part else ""
            yield f'provider "{name}" has been {how} for {lasted}{effect}: {lag.error}'


def _taken(watch: Watch, seat: Seat) -> list[Seat]:
    return [other for other in watch.seats if other.queue == seat.queue and other.until > seat.since]


def seated(watch: Watch, seat: Seat) -> Watch:
    """The last worker is kept for a provider that has none, and all that hang share one. Else unchanged."""
    callers = [other.provider for other in _taken(watch, seat)]
    if is_hung(watch, seat.provider):
        is_free = not any(is_hung(watch, name) for name in callers)
    else:
        is_free = len(callers) < WORKERS[seat.queue] - 1 or seat.provider not in callers
    live = (other for other in watch.seats if other.until > seat.since)
    return changed(watch, seats=(*live, seat)) if is_free and seat not in watch.seats else watch


def is_worth_waiting(watch: Watch, seat: Seat) -> bool:
    """Whether one of the calls that are in its way has only just begun, and so may soon end."""
    own = (other for other in _taken(watch, seat) if other.provider == seat.provider)
    return not is_hung(watch, seat.provider) and any(seat.since - other.since < SEAT_WAIT for other in own)


def vacated(watch: Watch, seat: Seat) -> Watch:
    return changed(watch, seats=tuple(other for other in watch.seats if other.id != seat.id))
