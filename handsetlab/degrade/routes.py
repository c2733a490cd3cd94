"""The one place that plans how steps run, so that a study and `degrade` give the same audio."""

from dataclasses import dataclass
from functools import lru_cache

Pass = tuple[int, ...]
"""The positions of steps that run together: one step, or neighbouring linear ones."""


@dataclass(frozen=True)
class Route:
    """One condition's passes over the audio.

    The first `shared` of them were made for an earlier condition. `wanted_later` holds the runs of
    passes that later conditions start with; only their outputs are kept in memory.
    """

    passes: tuple[Pass, ...]
    shared: int
    wanted_later: frozenset[tuple[Pass, ...]]


@lru_cache(maxsize=256)
def plan_routes(linear: tuple[bool, ...], conditions: tuple[tuple[int, ...], ...]) -> list[Route]:
    """A route for each condition, given as positions in a chain whose steps are `linear` or not."""
    plans = [_passes(linear, condition) for condition in conditions]
    made: set[tuple[Pass, ...]] = {()}
    shared = []
    for plan in plans:
        shared.append(max(end for end in range(len(plan) + 1) if plan[:end] in made))
        made.update(plan[:end] for end in range(len(plan) + 1))
    starts = [plan[:end] for plan, end in zip(plans, shared, strict=True)]
    return [Route(plan, shared[at], frozenset(starts[at + 1 :])) for at, plan in enumerate(plans)]


def _passes(linear: tuple[bool, ...], positions: tuple[int, ...]) -> tuple[Pass, ...]:
    passes: list[Pass] = []
    for position in positions:
        if passes and linear[passes[-1][0]] and linear[position]:
            passes[-1] += (position,)
        else:
            passes.append((position,))
    return tuple(passes)
