"""The blocks that a twin is wired from: filters, static curves, level detectors and modulators."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filter_design import gain_grid_hz, minimum_phase
from handsetlab.audio.filters import Filter, Filtering
from handsetlab.audio.oversampling import MAX_FACTOR, oversampling
from handsetlab.audio.processors import Fifo, Processor
from handsetlab.audio.signal import Samples

Values = NDArray[np.floating[Any]]
Response = NDArray[np.inexact[Any]]

# Wide enough for any telephone, wideband ones included.
RATE_HZ = 16_000
TICK = 16
"""The samples in a millisecond, which is how often levels and gains are worked out."""
# A second, which holds a small room.
MAX_TAPS = 16_384
SIDECHAIN_HZ = (80.0, 250.0, 700.0, 1800.0, 4500.0)
# -100 dBov, about the rounding of 16 bits. It keeps logarithms finite.
_SILENT_POWER = 1e-10
_RUN = 8

_AHEAD = (np.arange(TICK) + 0.5) / TICK - 0.5
GLIDE = np.array([np.maximum(-_AHEAD, 0), 1 - np.abs(_AHEAD), np.maximum(_AHEAD, 0)], np.float32)
"""How the tick before, the tick itself and the tick after weigh in each of a tick's samples."""


class _Block(msgspec.Struct, frozen=True, eq=False, tag_field="block", tag=str.lower):
    pass


class Fir(_Block, frozen=True, dict=True):
    """A filter whose time zero is at tap `lead`, so that it looks that many samples ahead."""

    taps: Values
    lead: int = 0

    def __post_init__(self) -> None:
        if self.taps.ndim != 1 or not 0 <= self.lead < len(self.taps) <= MAX_TAPS:
            raise ValueError(f"a filter has up to {MAX_TAPS} taps, with time zero among them")

    @staticmethod
    def from_response(response: Response, lead: int, length: int) -> "Fir":
        """The first `length` taps of the filter with these gains, from 0 Hz to Nyquist."""
        return Fir(np.roll(np.fft.irfft(response), lead)[:length], lead)

    def response(self, size: int) -> NDArray[np.complex128]:
        """The complex gain at the bins of a transform of `size`."""
        lags = (np.arange(len(self.taps)) - self.lead) % size
        return np.fft.rfft(np.bincount(lags, self.taps, size))

    @cached_property
    def design(self) -> Filter:
        return Filter(self.taps, self.lead, RATE_HZ)

    def open(self) -> Processor:
        return Filtering(RATE_HZ, (self.design,))


class Curve(_Block, frozen=True):
    """A static nonlinearity: straight pieces between knots that crowd towards zero.

    The knots are `reach * u * |u|` for evenly spaced u from -1 to 1. Beyond them the curve is flat.
    """

    reach: float
    values: Values
    oversample: int = 1

    def __post_init__(self) -> None:
        if not (self.reach > 0 and len(self.values) > 1 and 1 <= self.oversample <= MAX_FACTOR):
            raise ValueError("a curve needs a reach, two values, and a factor of oversampling")

    @staticmethod
    def through(function: Callable[[Values], Values], reach: float, count: int) -> "Curve":
        return Curve(reach, function(Curve(reach, np.zeros(count)).knots))

    @property
    def knots(self) -> Values:
        even = np.linspace(-1, 1, len(self.values))
        return self.reach * even * np.abs(even)

    def pieces(self, samples: Samples) -> NDArray[np.intp]:
        """The piece on which each sample lies."""
        half = (len(self.values) - 1) / 2
        position = np.sqrt(np.abs(samples) * np.float32(half * half / self.reach))
        return np.clip(np.copysign(position, samples) + half, 0, 2 * half - 1).astype(np.intp)

    def __call__(self, samples: Samples) -> Samples:
        knots = self.knots
        slopes = np.diff(self.values) / np.diff(knots)
        offsets = self.values[:-1] - slopes * knots[:-1]
        held = np.clip(samples, -self.reach, self.reach)
        piece = self.pieces(held)
        return offsets.astype(np.float32).take(piece) + slopes.astype(np.float32).take(piece) * held

    def open(self) -> Processor:
        return oversampling(self, RATE_HZ, self.oversample)


class Backlash(_Block, frozen=True):
    """Hysteresis: a `share` of the signal goes through a joint with `width` of play either way."""

    width: float
    share: float

    def positions(self, samples: Samples, start: float = 0.0) -> Samples:
        """Where the joint is after each sample, along the last axis (the play operator)."""
        width = np.float32(self.width)
        return _clamped_in_turn(samples - width, samples + width, np.float32(start))

    def open(self) -> Processor:
        return _Joint(self)


def _clamped_in_turn(low: Samples, high: Samples, start: np.float32) -> Samples:
    """y[n] = min(max(y[n - 1], low[n]), high[n]) along the last axis, from y[-1] = start.

    Two clamps in a row are one clamp. So all runs of `_RUN` samples are folded side by side, and
    the same is then done to the runs' ends, to find where each run starts.
    """
    *rows, length = low.shape
    if length <= 1:
        return np.minimum(np.maximum(low, start), high)
    if spare := -length % _RUN:
        low, high = (
            np.concatenate([x, np.zeros((*rows, spare), x.dtype)], -1) for x in (low, high)
        )
    # Shaped (place in the run, low or high, runs).
    bounds = np.empty((_RUN, 2, low.size // _RUN), low.dtype)
    bounds[:, 0], bounds[:, 1] = low.reshape(-1, _RUN).T, high.reshape(-1, _RUN).T
    for before, own in pairwise(bounds):
        np.minimum(np.maximum(before, own[0]), own[1].copy(), out=own)
    ends = _clamped_in_turn(
        bounds[-1, 0].reshape(*rows, -1), bounds[-1, 1].reshape(*rows, -1), start
    )
    starts = np.concatenate([np.full((*rows, 1), start), ends[..., :-1]], -1).ravel()
    clamped = np.minimum(np.maximum(bounds[:, 0], starts), bounds[:, 1])
    return clamped.T.reshape(*rows, -1)[..., :length]


class _Joint(Processor):
    def __init__(self, backlash: Backlash) -> None:
        self._backlash, self._position = backlash, 0.0

    def process(self, block: Samples, last: bool = False) -> Samples:
        positions = self._backlash.positions(block, self._position)
        if len(block):
            self._position = float(positions[-1])
        return block + np.float32(self._backlash.share) * (positions - block)


class LevelDetector(_Block, frozen=True, tag="detector"):
    """A level detector of the kind that drives automatic gain. It gives dBov, once a tick.

    The signal is weighted by `sidechain_db` at `SIDECHAIN_HZ`, squared and smoothed. Its magnitude
    is raised to `exponent`, and followed with one time constant upwards and another downwards.
    """

    attack_ms: float
    release_ms: float
    smooth_ms: float = 0.5
    exponent: float = 1.0
    lead_ms: float = 0.0
    sidechain_db: tuple[float, ...] = (0.0,) * len(SIDECHAIN_HZ)

    def __post_init__(self) -> None:
        if not (
            0 < self.smooth_ms <= 100
            and abs(self.lead_ms) <= 100
            and min(self.attack_ms, self.release_ms, self.exponent) > 0
        ):
            raise ValueError("a detector's times are positive; it smooths and leads 100 ms at most")

    def open(self) -> Processor:
        return _Follower(self)


@lru_cache(maxsize=64)
def _weighting(sidechain_db: tuple[float, ...]) -> Fir:
    octaves = np.log2(np.maximum(gain_grid_hz(RATE_HZ, 62.5), 1))
    gains_db = np.interp(octaves, np.log2(SIDECHAIN_HZ), sidechain_db)
    return Fir.from_response(minimum_phase(10 ** (gains_db / 20)), 0, 128)


class _Follower(Processor):
    """Takes samples and gives ticks."""

    def __init__(self, detector: LevelDetector) -> None:
        self._detector, self._waiting = detector, Fifo()
        weighted = any(detector.sidechain_db)
        self._sidechain = _weighting(detector.sidechain_db).open() if weighted else None
        ease = -math.expm1(-1 / detector.smooth_ms)
        self._smoother = ease * (1 - ease) ** np.arange(8 + 12 * detector.smooth_ms)
        self._powers: Values = np.zeros(len(self._smoother) - 1)
        self._held = _SILENT_POWER ** (detector.exponent / 2)
        self._levels_db: Values = np.zeros(0)
        self._next = detector.lead_ms  # The place in `_levels_db` of the next tick to give.
        self.latency_s = (math.ceil(max(detector.lead_ms, 0)) + 1) * TICK / RATE_HZ

    def process(self, block: Samples, last: bool = False) -> Samples:
        self._waiting.push(self._sidechain.process(block) if self._sidechain else block)
        ticks = self._waiting.pop(len(self._waiting) // TICK * TICK).reshape(-1, TICK)
        if not len(ticks):
            return np.zeros(0, np.float32)
        levels_db = np.append(self._levels_db, self._follow(np.vecdot(ticks, ticks) / TICK))
        known = len(levels_db)
        places = self._next + np.arange(math.floor(known - 1 - self._next) + 1)
        self._next += len(places) - (known - 1)
        self._levels_db = levels_db[-1:]
        return np.interp(places, np.arange(known), levels_db).astype(np.float32)

    def _follow(self, powers: Samples) -> Values:
        detector, history = self._detector, np.concatenate([self._powers, powers])
        self._powers = history[len(powers) :]
        smoothed = np.convolve(history, self._smoother, "valid") + _SILENT_POWER
        up, down = (-math.expm1(-1 / ms) for ms in (detector.attack_ms, detector.release_ms))
        held = self._held
        followed = [
            held := held + (up if value > held else down) * (value - held)
            for value in (smoothed ** (detector.exponent / 2)).tolist()
        ]
        self._held = held
        return 20 / detector.exponent * np.log10(followed)


class LevelTable(msgspec.Struct, frozen=True, eq=False):
    """A value for each level of the node `detector`, joined by lines and held beyond the ends."""

    detector: str
    levels_db: Values
    values: Values

    def __call__(self, levels_db: Values) -> Values:
        return np.interp(levels_db, self.levels_db, self.values)


class Modulator(_Block, frozen=True):
    """Something that moves with level. With c the sum of `tables`, an input x becomes:

    gain: x exp(c); share: x c; bias: x + c; noise: white noise of power c, whatever x is.
    """

    acts_as: Literal["gain", "share", "bias", "noise"]
    tables: tuple[LevelTable, ...]

    def __post_init__(self) -> None:
        if not self.tables:
            raise ValueError("a modulator needs a table")

    def control(self, total: Values) -> Samples:
        """What multiplies the signal, or is added to it, given the sum of the tables."""
        if self.acts_as == "gain":
            total = np.exp(total)
        elif self.acts_as == "noise":
            total = np.sqrt(np.maximum(total, 0))
        return total.astype(np.float32)


Block = Fir | Curve | Backlash | LevelDetector | Modulator


def hats(positions: Values, knots: Values) -> Samples:
    """The weight of each knot, along a new first axis, in a linear interpolation."""
    index = np.interp(positions, knots, np.arange(len(knots))).astype(np.float32)
    ranks = np.arange(len(knots), dtype=np.float32).reshape(-1, *[1] * index.ndim)
    return np.maximum(0, 1 - np.abs(index - ranks))
