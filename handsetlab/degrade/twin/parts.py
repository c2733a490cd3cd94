"""What a twin is built from: filters, level detectors, tables over level, and curves."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.envelopes import tick_powers
from handsetlab.audio.filter_design import gain_grid_hz, minimum_phase
from handsetlab.audio.filters import Filter
from handsetlab.audio.oversampling import oversampled
from handsetlab.audio.signal import Audio, Samples

Values = NDArray[np.floating[Any]]
Response = NDArray[np.inexact[Any]]

RATE_HZ = 16_000
TICK = 16
"""Samples in the millisecond at which levels and gains are followed."""
LEVELS_DB = np.arange(-72.0, 0.0, 4.0)
"""The levels at which every table has a value. Beyond them it holds its last one."""
MAX_TAPS = 4096
SIDECHAIN_HZ = (80.0, 250.0, 700.0, 1800.0, 4500.0)


@dataclass(frozen=True, eq=False)
class Fir:
    """An even number of taps, with time zero in the middle."""

    taps: Values

    def __post_init__(self) -> None:
        if self.taps.ndim != 1 or len(self.taps) not in range(2, MAX_TAPS + 1, 2):
            raise ValueError(f"a filter has an even number of taps, up to {MAX_TAPS}")

    @staticmethod
    def from_response(response: Response | Values) -> "Fir":
        return Fir(np.fft.fftshift(np.fft.irfft(response)))

    def response(self, size: int | None = None) -> Response:
        """The complex gain at the bins of a transform of `size`, by default the filter's own."""
        size = size or len(self.taps)
        full = math.lcm(size, len(self.taps))
        padded = np.pad(self.taps, (full - len(self.taps)) // 2)
        return np.fft.rfft(np.fft.ifftshift(padded))[:: full // size]

    @cached_property
    def design(self) -> Filter:
        return Filter(self.taps, len(self.taps) // 2, RATE_HZ)

    def __call__(self, samples: Samples) -> Samples:
        return self.design(Audio(samples, RATE_HZ)).samples


@dataclass(frozen=True)
class LevelDetector:
    """A level meter of the kind that drives automatic gain.

    The signal is weighted by frequency, squared and smoothed; its magnitude is raised to
    `exponent` and followed with one time constant upwards and another downwards.
    """

    attack_ms: float
    release_ms: float
    smooth_ms: float = 0.5
    exponent: float = 1.0
    lead_ms: float = 0.0
    sidechain_db: tuple[float, ...] = (0.0,) * len(SIDECHAIN_HZ)

    def __post_init__(self) -> None:
        if not (
            0 < self.smooth_ms <= 100 and min(self.attack_ms, self.release_ms, self.exponent) > 0
        ):
            raise ValueError("a detector's times are positive, and it smooths over 100 ms at most")

    @cached_property
    def _sidechain(self) -> Filter:
        octaves = np.log2(np.maximum(gain_grid_hz(RATE_HZ, 62.5), 1))
        gains_db = np.interp(octaves, np.log2(SIDECHAIN_HZ), self.sidechain_db)
        taps = np.fft.irfft(minimum_phase(10 ** (gains_db / 20)))
        return Filter(taps[: len(taps) // 2], 0, RATE_HZ)

    def powers(self, samples: Samples) -> Samples:
        """The weighted signal's mean square in each tick."""
        if any(self.sidechain_db):
            samples = self._sidechain(Audio(samples, RATE_HZ)).samples
        return tick_powers(samples, TICK)

    def follow(self, powers: Samples) -> Values:
        """The level in dB at each tick."""
        up, down, ease = (
            -math.expm1(-1 / ms) for ms in (self.attack_ms, self.release_ms, self.smooth_ms)
        )
        smoother = ease * (1 - ease) ** np.arange(8 + 12 * self.smooth_ms)
        smoothed = np.convolve(powers, smoother)[: len(powers)]
        floor = 1e-10
        held = floor ** (self.exponent / 2)
        followed = [
            held := held + (up if value > held else down) * (value - held)
            for value in ((smoothed + floor) ** (self.exponent / 2)).tolist()
        ]
        ticks = np.arange(len(powers))
        return np.interp(ticks + self.lead_ms, ticks, 20 / self.exponent * np.log10(followed))

    def __call__(self, samples: Samples) -> Values:
        return self.follow(self.powers(samples))


def look_up(tables: Values, levels_db: Values) -> Values:
    """The sum, over detectors, of each one's table at its level."""
    total = np.zeros(levels_db.shape[1])
    for table, level_db in zip(tables, levels_db, strict=True):
        total += np.interp(level_db, LEVELS_DB, table)
    return total


def hats(positions: NDArray[np.floating], knots: Values) -> Samples:
    """The weight of each knot, along a new first axis, in a linear interpolation."""
    index = np.interp(positions, knots, np.arange(len(knots))).astype(np.float32)
    ranks = np.arange(len(knots), dtype=np.float32).reshape(-1, *[1] * index.ndim)
    return np.maximum(0, 1 - np.abs(index - ranks))


@dataclass(frozen=True, eq=False)
class Curve:
    """Straight pieces between knots that crowd towards zero, held flat beyond `reach`."""

    reach: float
    values: Values

    @staticmethod
    def knots_within(reach: float, count: int) -> Values:
        even = np.linspace(-1, 1, count)
        return reach * even * np.abs(even)

    @cached_property
    def knots(self) -> Values:
        return self.knots_within(self.reach, len(self.values))

    @cached_property
    def slopes(self) -> Samples:
        return (np.diff(self.values) / np.diff(self.knots)).astype(np.float32)

    def pieces(self, samples: Samples) -> NDArray[np.intp]:
        """The piece on which each sample lies."""
        half = len(self.slopes) / 2
        position = np.sqrt(np.abs(samples) * np.float32(half * half / self.reach))
        return np.clip(np.copysign(position, samples) + half, 0, 2 * half - 1).astype(np.intp)

    def _bend(self, samples: Samples) -> Samples:
        held = np.clip(samples, -self.reach, self.reach)
        piece = self.pieces(held)
        offsets = (self.values[:-1] - self.slopes * self.knots[:-1]).astype(np.float32)
        return offsets.take(piece) + self.slopes.take(piece) * held

    def __call__(self, samples: Samples, oversample: int = 1) -> Samples:
        return oversampled(Audio(samples, RATE_HZ), oversample, self._bend).samples


@dataclass(frozen=True)
class Backlash:
    """A `share` of the signal goes through a loose joint, with `width` of play either way."""

    width: float
    share: float

    def slack(self, samples: Samples) -> Samples:
        """How far the joint lags behind the signal."""
        low, high = samples - np.float32(self.width), samples + np.float32(self.width)
        # Two clamps in a row are one clamp, so the whole past can be folded in by doubling.
        shift = 1
        while shift < len(samples):
            floor, ceiling = low[shift:], high[shift:]
            low[shift:], high[shift:] = [
                np.minimum(np.maximum(bound[:-shift], floor), ceiling) for bound in (low, high)
            ]
            shift *= 2
        return samples - np.minimum(np.maximum(low, 0), high)


def mel(hz: Values) -> Values:
    return np.log1p(hz / 500)
