"""The rules by which a field is drawn for each utterance, and strengths: numbers that may be."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Normal:
    """A normal distribution, held to the field's range: `{ mean, sd }` in a chain file."""

    mean: float
    """The mean, in the field's unit."""
    sd: float
    """The standard deviation."""


@dataclass(frozen=True)
class Uniform:
    """Any value between two, all equally likely: `{ min, max }` in a chain file."""

    min: float
    """The least value."""
    max: float
    """The greatest value."""


Strength = float | Normal | Uniform | tuple[float, ...]
"""A tuple, which is a list in a chain file, is a choice among equally likely values."""

Rule = Normal | Uniform | tuple[Any, ...]
RULES = (Normal, Uniform, tuple)

# A plain field's values are checked before any is drawn, so a normal rule for one needs ends.
_REACH_SD = 3


@dataclass(frozen=True)
class Within:
    """The range of a numeric field, as in `Annotated[Strength, Within(0, 100)]`."""

    low: float
    """The least value allowed."""
    high: float
    """The greatest value allowed."""


def held_to_extremes(rule: Rule, within: Within | None, kind: Any) -> Within | None:
    """The range for a plain field's draws, so that none lies beyond what was checked."""
    return Within(*extremes(rule, within, kind)) if isinstance(rule, Normal) else within


def draw_value(rule: Rule, rng: np.random.Generator, within: Within | None, kind: Any) -> Any:
    """One value by `rule`, for a field of type `kind`. A whole number's range includes its ends."""
    if isinstance(rule, tuple):
        return rule[rng.integers(len(rule))]
    if isinstance(rule, Normal):
        return _inside(float(rng.normal(rule.mean, rule.sd)), within, kind)
    if kind is int:
        return int(rng.integers(int(rule.min), int(rule.max), endpoint=True))
    return float(rng.uniform(rule.min, rule.max))


def extremes(rule: Rule, within: Within | None, kind: Any) -> tuple[Any, ...]:
    """The values by which a rule is checked: all of a list, or the ends of a range."""
    if isinstance(rule, tuple):
        return tuple(dict.fromkeys(rule))
    if isinstance(rule, Uniform):
        return kind(rule.min), kind(rule.max)
    ends = (rule.mean - _REACH_SD * rule.sd, rule.mean + _REACH_SD * rule.sd)
    return tuple(_inside(end, within, kind) for end in ends)


def _inside(value: float, within: Within | None, kind: Any) -> float:
    value = float(min(max(value, within.low), within.high)) if within else value
    return round(value) if kind is int else value
