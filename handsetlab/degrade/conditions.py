"""A study's conditions of one utterance, with the work that they share done once.

Each condition goes through the same processors as a chain of only its steps would, so that a study
and `degrade` give the same audio.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from handsetlab.audio.signal import Audio
from handsetlab.degrade.incoming import Held, Incoming
from handsetlab.degrade.running import Degraded, Origin, Runner, joined_runs, unlevelled
from handsetlab.degrade.step import Draw

_Route = tuple[tuple[int, ...], ...]
"""For each processor in turn, the positions of its steps. One with no steps is the levelling."""


class _Stage(NamedTuple):
    """The audio part of the way along a route, with the draws and any levelling that led to it."""

    incoming: Incoming
    draws: dict[int, Draw]
    gain_db: float | None = None


def run_conditions(
    runner: Runner, audio: Audio, conditions: Sequence[Sequence[int]], origin: Origin
) -> Iterator[Degraded]:
    """The output of the steps at each condition's positions."""
    uses = {use.position: use for use in runner.uses(origin)}
    routes: list[_Route] = []
    for condition in conditions:
        chosen = [uses[at] for at in condition if at in uses]
        route = tuple(tuple(use.position for use in run) for run in joined_runs(chosen))
        routes.append(((), *route) if runner.needs_levelling(chosen) else route)
    starts = _shared_starts(routes)
    # A stage is kept only until the last route that starts from it.
    last_needed = {start: number for number, start in enumerate(starts)}
    kept: dict[_Route, _Stage] = {(): _Stage(Held(audio), {})}
    for number, (condition, route, start) in enumerate(
        zip(conditions, routes, starts, strict=True)
    ):
        incoming, draws, gain_db = kept.pop(start) if last_needed[start] == number else kept[start]
        for end in range(len(start), len(route)):
            if route[end]:
                incoming, drawn = runner.after(incoming, [uses[at] for at in route[end]])
                draws = draws | drawn
            else:
                incoming, gain_db = runner.levelled(incoming)
            if route[: end + 1] in last_needed:
                kept[route[: end + 1]] = _Stage(incoming, draws, gain_db)
        log = runner.log(condition, origin, draws, gain_db)
        yield Degraded.of(audio, unlevelled(incoming, gain_db), log)


def _shared_starts(routes: Sequence[_Route]) -> list[_Route]:
    """For each route, the longest beginning that an earlier route has been along."""
    travelled: set[_Route] = {()}
    starts = []
    for route in routes:
        beginnings = [route[:end] for end in range(len(route) + 1)]
        starts.append(max(travelled.intersection(beginnings), key=len))
        travelled.update(beginnings)
    return starts
