"""The one place that plans how steps run, so that a study and `degrade` give the same audio."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

Pass = tuple[int, ...]
"""The positions of steps that run together: one step, or neighbouring linear ones."""

LEVELLING: Pass = ()
"""The pass that brings speech to the speaking level."""


@dataclass(frozen=True)
class Route:
    """One condition's passes over the audio.

    The first `shared` of them were made for an earlier condition. `wanted_later` holds the runs of
    passes that later conditions start with; only their outputs are kept in memory.
    """

    passes: tuple[Pass, ...]
    shared: int
    wanted_later: frozenset[tuple[Pass, ...]]


def plan_routes(
    conditions: Sequence[Pass], linear: Collection[int], levelled: Collection[int]
) -> list[Route]:
    """A route for each condition, given as positions in a chain.

    The steps at `linear` are filters, and those at `levelled` need speech at the speaking level.
    """
    plans = [_passes(condition, linear, levelled) for condition in conditions]
    made: set[tuple[Pass, ...]] = {()}
    shared = []
    for plan in plans:
        shared.append(max(end for end in range(len(plan) + 1) if plan[:end] in made))
        made.update(plan[:end] for end in range(len(plan) + 1))
    starts = [plan[:end] for plan, end in zip(plans, shared, strict=True)]
    return [Route(plan, shared[at], frozenset(starts[at + 1 :])) for at, plan in enumerate(plans)]


def _passes(
    condition: Pass, linear: Collection[int], levelled: Collection[int]
) -> tuple[Pass, ...]:
    passes: list[Pass] = []
    for position in condition:
        if passes and passes[-1][0] in linear and position in linear:
            passes[-1] += (position,)
        else:
            passes.append((position,))
    return (LEVELLING, *passes) if any(at in levelled for at in condition) else tuple(passes)
