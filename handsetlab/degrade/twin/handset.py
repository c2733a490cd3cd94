"""The repeatable part of a twin: what the handset does to a waveform.

    feeds -> sum -> gain -> backlash -> curve -> gain -> (+ touches) -> output filter

Detectors listen to the input, and their levels set the two gains and the share of each feed.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from handsetlab.audio.envelopes import glide
from handsetlab.audio.oversampling import MAX_FACTOR
from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.parts import (
    TICK,
    Backlash,
    Curve,
    Fir,
    LevelDetector,
    Values,
    hats,
    look_up,
)

BEFORE, AFTER, SHARES = 0, 1, 2
"""Rows of `Handset.tables`: the log gain each side of the curve, then each side feed's share."""

MAX_PARTS = 16
TOUCH_LEVELS_DB = np.array([-52.0, -40.0, -30.0, -20.0, -10.0])
_TOUCH_METER = LevelDetector(attack_ms=8, release_ms=8, exponent=2)
_TOUCH_KNEE = 0.08


@dataclass(frozen=True, eq=False)
class Feed:
    """A further way from the input, which joins ahead of the main curve or else `bypass`es it."""

    fir: Fir
    curve: Curve | None = None
    bypass: bool = False


@dataclass(frozen=True, eq=False)
class Trace:
    """The signals inside a handset, for one input."""

    given: Samples
    levels_db: Values
    controls: list[Samples]
    direct: Samples
    filtered: list[Samples]
    bent: list[Samples]
    pushed: Samples
    slack: Samples
    drive: Samples
    inner: Samples


@dataclass(frozen=True, eq=False)
class Handset:
    """With only `output` and a flat `front`, a linear filter; each further field adds to that."""

    front: Fir
    output: Fir
    tables: Values
    detectors: tuple[LevelDetector, ...] = ()
    feeds: tuple[Feed, ...] = ()
    backlash: Backlash | None = None
    curve: Curve | None = None
    touches: tuple[Fir, ...] = ()
    input_limit: float | None = None
    oversample: int = 1

    def __post_init__(self) -> None:
        if (
            not 1 <= self.oversample <= MAX_FACTOR
            or len(self.detectors) + len(self.feeds) > MAX_PARTS
        ):
            raise ValueError("the handset is larger than any that a fit makes")

    def levels_db(self, samples: Samples) -> Values:
        levels = [detector(samples) for detector in self.detectors]
        return np.reshape(levels, (len(levels), -(-len(samples) // TICK)))

    def control_ticks(self, levels_db: Values) -> Values:
        """What each row of the tables says at each tick."""
        return np.array([look_up(row, levels_db) for row in self.tables])

    def trace(self, samples: Samples) -> Trace:
        if self.input_limit is not None:
            samples = np.clip(samples, -self.input_limit, self.input_limit)
        levels_db = self.levels_db(samples)
        ticks = self.control_ticks(levels_db)
        ticks[:SHARES] = np.exp(ticks[:SHARES])
        ticks[SHARES:] += 1
        controls = [glide(row, TICK, len(samples)) for row in ticks]
        direct = self.front(samples)
        filtered = [feed.fir(samples) for feed in self.feeds]
        bent = [
            feed.curve(part, self.oversample) if feed.curve else part
            for feed, part in zip(self.feeds, filtered, strict=True)
        ]
        shares = list(zip(self.feeds, controls[SHARES:], bent, strict=True))
        joining = (share * part for feed, share, part in shares if not feed.bypass)
        bypassing = (share * part for feed, share, part in shares if feed.bypass)
        drive = pushed = controls[BEFORE] * sum(joining, direct)
        slack = pushed[:0]
        if self.backlash:
            slack = self.backlash.slack(pushed)
            drive = pushed - np.float32(self.backlash.share) * slack
        curved = self.curve(drive, self.oversample) if self.curve else drive
        inner = controls[AFTER] * sum(bypassing, curved)
        return Trace(
            samples, levels_db, controls, direct, filtered, bent, pushed, slack, drive, inner
        )

    def finish(self, trace: Trace) -> Samples:
        inner = trace.inner
        for touch, source in zip(self.touches, self.touch_sources(trace), strict=False):
            inner = inner + touch(source)
        return self.output(inner)

    def touch_sources(self, trace: Trace) -> Iterator[Samples]:
        """Signals that, each through a filter, make up for what the main path cannot do.

        First come the curve's output by level, then even and odd bends of signals along the path.
        """
        level_db = trace.levels_db[0] if self.detectors else _TOUCH_METER(trace.given)
        for weights in hats(level_db, TOUCH_LEVELS_DB):
            yield glide(weights, TICK, len(trace.inner)) * trace.inner
        slope = np.gradient(trace.drive) * np.float32(2)
        for source in (trace.drive, trace.given, slope, self.output(trace.inner)):
            softened = (1 + np.square(source * (1 / _TOUCH_KNEE))) ** -0.5
            yield source * source * softened * (1 / _TOUCH_KNEE)
            yield source * (1 - softened)
        for index, feed in enumerate(self.feeds):
            if feed.curve:
                yield trace.controls[AFTER] * trace.controls[SHARES + index] * trace.bent[index]

    def __call__(self, samples: Samples) -> Samples:
        return self.finish(self.trace(samples))
