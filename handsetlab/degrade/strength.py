"""An impairment's strength: a number, or a rule for drawing one for each utterance."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Normal:
    """`{ mean, sd }` in a chain file."""

    mean: float
    sd: float


@dataclass(frozen=True)
class Uniform:
    """`{ min, max }` in a chain file."""

    min: float
    max: float


Strength = float | Normal | Uniform | tuple[float, ...]
"""A tuple, which is a list in a chain file, is a choice among equally likely values."""


@dataclass(frozen=True)
class Within:
    """The range of a numeric field, as in `Annotated[Strength, Within(0, 100)]`."""

    low: float
    high: float


def draw_strength(strength: Strength, rng: np.random.Generator, within: Within | None) -> float:
    if isinstance(strength, Normal):
        value = float(rng.normal(strength.mean, strength.sd))
        return min(max(value, within.low), within.high) if within else value
    if isinstance(strength, Uniform):
        return float(rng.uniform(strength.min, strength.max))
    if isinstance(strength, tuple):
        return strength[rng.integers(len(strength))]
    return strength
