"""Where speech overloaded a step, such as a codec, that was not meant to clip it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from handsetlab.degrade.running import Degraded, saturating
from handsetlab.runtime.errors import counted

# A millisecond of a call. So few in a sentence are listed in the result, but earn no warning.
_HARMLESS_SAMPLES = 8


class Overload(NamedTuple):
    """One step saturated this many samples of one utterance."""

    condition: str
    step: str
    key: str
    samples: int


@dataclass(frozen=True)
class Clipping:
    """In how many `sentences` of a `condition` a `step` saturated.

    The `worst` of them has `worst_samples` such samples.
    """

    condition: str
    step: str
    sentences: int
    worst: str
    worst_samples: int


def overloads_in(degraded: Degraded, condition: str, key: str) -> Iterator[Overload]:
    for step, samples in saturating(degraded.steps):
        yield Overload(condition, step, key, samples)


def summed_up(overloads: Iterable[Overload]) -> tuple[Clipping, ...]:
    places: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for condition, step, key, samples in sorted(overloads):
        places[condition, step][key] = samples
    return tuple(
        Clipping(*place, len(samples), *max(samples.items(), key=lambda item: item[1]))
        for place, samples in places.items()
    )


def clipping_note(clipping: Sequence[Clipping]) -> list[str]:
    if not (clipping := [place for place in clipping if place.worst_samples > _HARMLESS_SAMPLES]):
        return []
    most = max(clipping, key=lambda place: (place.sentences, place.worst_samples))
    steps = ", ".join(dict.fromkeys(place.step for place in clipping))
    return [
        f"Speech was clipped on its way into {steps}, and the figures include that. It happened "
        f"most under {most.condition}, to {counted(most.sentences, 'sentence')}, and to at most "
        f"{counted(most.worst_samples, 'sample')} of a sentence. A lower level before that step "
        "would prevent this."
    ]
