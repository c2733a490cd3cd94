"""Each block of a handset as a layer with parameters, for reverse-mode differentiation.

A layer's parameters are a step away from its block, scaled so that 1 is a large step. `forward`
runs it on rows of samples, and returns the output with a function that takes the gradient at the
output to those at the input and at the parameters. The last is summed over the rows, or kept for
each row apart for the sketch of the Gauss-Newton matrix.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filter_design import WIDE_SHARE, minimum_phase, resampler
from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.blocks import (
    GLIDE,
    RATE_HZ,
    SIDECHAIN_HZ,
    TICK,
    Backlash,
    Block,
    Curve,
    Fir,
    LevelDetector,
    LevelTable,
    Modulator,
    Values,
)
from handsetlab.fit.twin.batches import Shard
from handsetlab.fit.twin.frames import Spectra, irfft, rfft, total
from handsetlab.measure.align import phasors

Signals = Mapping[str, Samples]
Gradients = tuple[Callable[[], Samples], Values, Signals]
"""At the input (only if called for), at the parameters, and at each detector's level."""
Backward = Callable[[Samples, bool], Gradients]
"""Takes the gradient at the output, and whether to keep the rows apart."""

# A detector's lead is latency, and a live stream has little of that to spare.
MOST_LEAD_MS = 15.0
# A filter's gain moves about every quarter of an octave above the corner, and evenly below it.
_GAIN_TERMS, _PHASE_TERMS, _CORNER_HZ = 25, 6, 300
_TALLIES = 4


class Layer:
    size: int

    def forward(self, given: Samples, step: Values, levels_db: Signals) -> tuple[Samples, Backward]:
        raise NotImplementedError

    def prior(self) -> tuple[Values, Values]:
        """A matrix A and a vector b: the step's negative log prior is |A step + b|^2 / 2."""
        return np.zeros((0, self.size)), np.zeros(0)

    def moved(self, step: Values) -> Block:
        raise NotImplementedError


def _second_differences(count: int) -> Values:
    return np.diff(np.eye(count), 2, axis=0)


def _sums_by_index(
    index: NDArray[np.intp], count: int, by_row: bool, *weights: Samples
) -> list[Values]:
    """For each of `weights`, its sum at each index: shaped (rows, count), or else (1, count)."""
    if by_row:
        tallies, places = len(index), index + count * np.arange(len(index))[:, None]
    else:
        # Neighbours mostly share an index, and would each wait for the last one's sum.
        tallies, places = _TALLIES, index + _tally_offsets(index.shape[1], count)
    sums = (np.bincount(places.ravel(), part.ravel(), count * tallies) for part in weights)
    return [_gathered(part.reshape(-1, count), by_row) for part in sums]


@cache
def _tally_offsets(length: int, count: int) -> NDArray[np.intp]:
    return np.arange(length) % _TALLIES * count


def _gathered(rows: NDArray[Any], by_row: bool) -> NDArray[Any]:
    return rows if by_row else rows.sum(axis=0, keepdims=True)


@cache
def gain_bumps(size: int) -> Values:
    """Quadratic B-splines that sum to one, crowding towards low frequencies, over a transform."""
    warped = np.log1p(np.fft.rfftfreq(size, 1 / RATE_HZ) / _CORNER_HZ)
    distance = np.abs(warped / warped[-1] * (_GAIN_TERMS - 1) - np.arange(_GAIN_TERMS)[:, None])
    splines = np.maximum(0, 1.5 - distance) ** 2 - 3 * np.maximum(0, 0.5 - distance) ** 2
    return splines / splines.sum(axis=0)


@cache
def _log_responses(size: int) -> Spectra:
    """Bumps of gain with the phase that keeps them causal, then smooth turns of phase alone."""
    bumps = [np.log(minimum_phase(np.exp(bump))) for bump in gain_bumps(size)]
    radians = np.linspace(0, np.pi, size // 2 + 1)
    warped = radians + 2 * np.arctan(0.5 * np.sin(radians) / (1 - 0.5 * np.cos(radians)))
    turns = 1j * np.sin(np.arange(1, _PHASE_TERMS + 1)[:, None] * warped)
    return np.array([*bumps, *turns], np.complex64)


class FirLayer(Layer):
    """The response is multiplied by a smooth one, so fine detail such as a room's is kept."""

    size = _GAIN_TERMS + _PHASE_TERMS

    def __init__(self, fir: Fir) -> None:
        self._fir = fir
        self._response = cache(lambda size: fir.response(size).astype(np.complex64))

    def _moved_response(self, step: Values, size: int) -> Spectra:
        if not step.any():
            return self._response(size)
        logs = step.astype(np.float32) @ _log_responses(size).view(np.float32)
        return self._response(size) * phasors(logs[1::2]) * np.exp(logs[::2])

    def forward(self, given: Samples, step: Values, levels_db: Signals) -> tuple[Samples, Backward]:
        size = given.shape[1]
        response = self._moved_response(step, size)
        out = rfft(given) * response

        def backward(gradient: Samples, by_row: bool) -> Gradients:
            spectrum = rfft(gradient)
            products = _gathered(spectrum * out.conj(), by_row)
            products[:, [0, -1]] /= 2  # These two bins have no mirror images.
            at_step = products.view(np.float32) @ _log_responses(size).view(np.float32).T
            return lambda: irfft(spectrum * response.conj()), 2 * at_step, {}

        return irfft(out), backward

    def prior(self) -> tuple[Values, Values]:
        """The gain runs on smoothly, and levels off, where the data say nothing.

        From one bump to the next it bends by about 2 dB and slopes by about 4, with the long tails
        of Student's t, so that the edge of a band may be sharp.
        """
        bumps, gains = gain_bumps(1024), np.abs(self._fir.response(1024))
        logs = bumps @ np.log(gains + 1e-3 * gains.max() + 1e-30) / bumps.sum(axis=1)
        slopes = np.diff(np.eye(_GAIN_TERMS), axis=0)
        rows = np.vstack([_second_differences(_GAIN_TERMS) / 0.25, slopes / 0.5])
        rows /= np.sqrt(1 + (rows @ logs) ** 2 / 9)[:, None]
        return np.pad(rows, ((0, 0), (0, _PHASE_TERMS))), rows @ logs

    def moved(self, step: Values) -> Fir:
        length = len(self._fir.taps)
        size = max(4096, 1 << (2 * length).bit_length())
        return Fir.from_response(
            self._moved_response(step, size).astype(complex), self._fir.lead, length
        )


@cache
def _resampler_gains(size: int, factor: int) -> Samples:
    design = resampler(RATE_HZ, RATE_HZ * factor, WIDE_SHARE)
    gains = Fir(design.taps, design.delay).response(size * factor)[: size // 2 + 1].real
    return gains.astype(np.float32)


def _up(samples: Samples, factor: int) -> Samples:
    if factor == 1:
        return samples
    size = samples.shape[1]
    return irfft(rfft(samples) * (_resampler_gains(size, factor) * factor**0.5), size * factor)


def _down(samples: Samples, factor: int) -> Samples:
    if factor == 1:
        return samples
    size = samples.shape[1] // factor
    return irfft(rfft(samples)[:, : size // 2 + 1] * (_resampler_gains(size, factor) / factor**0.5))


class CurveLayer(Layer):
    def __init__(self, curve: Curve) -> None:
        self._curve, self._knots, self.size = curve, curve.knots, len(curve.values)
        # A value moves by a share of what the curve spans between there and zero.
        middle = self.size // 2
        spans = np.abs(curve.values - curve.values[middle])
        spans = np.append(
            np.maximum.accumulate(spans[middle::-1])[:0:-1], np.maximum.accumulate(spans[middle:])
        )
        gentlest = 0.2 * spans.max() / curve.reach
        self._scales = np.maximum(spans, gentlest * np.abs(self._knots))
        self._scales[middle] = self._scales[middle + 1]

    def forward(self, given: Samples, step: Values, levels_db: Signals) -> tuple[Samples, Backward]:
        curve, factor = self.moved(step), self._curve.oversample
        high = _up(given, factor)
        held = np.clip(high, -curve.reach, curve.reach)
        piece, widths = curve.pieces(held), np.diff(self._knots)

        def by_piece(values: Values) -> Samples:
            # Every piece is in range, and wrapping is the mode that checks least.
            return values.astype(np.float32).take(piece, mode="wrap")

        past, slope = held - by_piece(self._knots), by_piece(np.diff(curve.values) / widths)
        out = by_piece(curve.values) + slope * past

        def backward(gradient: Samples, by_row: bool) -> Gradients:
            gradient = _up(gradient, factor)
            whole, upper = _sums_by_index(piece, self.size, by_row, gradient, gradient * past)
            upper = upper[:, :-1] / widths
            whole[:, :-1] -= upper
            whole[:, 1:] += upper
            return (
                lambda: _down(gradient * slope * (held == high), factor),
                whole * self._scales / factor,
                {},
            )

        return _down(out, factor), backward

    def prior(self) -> tuple[Values, Values]:
        """From piece to piece, the slope changes by about a fifth of the chord's."""
        chords = self._scales / np.maximum(np.abs(self._knots), self._knots[self.size // 2 + 1])
        slopes = np.diff(np.eye(self.size), axis=0) / np.diff(self._knots)[:, None]
        bends = np.diff(slopes, axis=0) / (0.2 * chords[1:-1, None])
        return bends * self._scales, bends @ self._curve.values

    def moved(self, step: Values) -> Curve:
        return msgspec.structs.replace(self._curve, values=self._curve.values + step * self._scales)


class BacklashLayer(Layer):
    size = 2

    def __init__(self, backlash: Backlash) -> None:
        self._backlash = backlash

    def forward(self, given: Samples, step: Values, levels_db: Signals) -> tuple[Samples, Backward]:
        backlash = self.moved(step)
        slack = given - backlash.positions(given)
        share = np.float32(backlash.share)

        def backward(gradient: Samples, by_row: bool) -> Gradients:
            # The joint stays where the signal last pushed it, so the gradient over each run at rest
            # goes to the push before that run.
            pushing = np.abs(slack) >= np.float32(0.999 * backlash.width)
            pushing[:, 0] = True
            edges = np.flatnonzero(pushing.ravel()[1:] != pushing.ravel()[:-1]) + 1
            at_pushes = np.multiply(gradient, pushing, order="C")
            if len(edges):
                at_pushes.ravel()[edges[::2] - 1] += np.add.reduceat(gradient.ravel(), edges)[::2]
            at_pushes *= share
            at_step = np.stack([-np.vecdot(at_pushes, slack), -np.vecdot(gradient, slack)], axis=1)
            return lambda: gradient * (1 - share) + at_pushes, _gathered(at_step, by_row), {}

        return given - share * slack, backward

    def moved(self, step: Values) -> Backlash:
        width, share = self._backlash.width, self._backlash.share
        return Backlash(float(width * np.exp(step[0])), float(share + step[1]))


def _rolled(rows: NDArray[Any], shift: int) -> NDArray[Any]:
    """`np.roll` along each row, at a quarter of its cost on rows of ticks."""
    return np.concatenate([rows[:, -shift:], rows[:, :-shift]], axis=1)


class ModulatorLayer(Layer):
    """Its tables have evenly spaced levels. A bias moves in units of the signal that it meets."""

    def __init__(self, modulator: Modulator, unit: float = 1.0) -> None:
        self._modulator, self._unit = modulator, unit
        self._edges = np.cumsum([len(table.values) for table in modulator.tables])
        self.size = int(self._edges[-1])

    def forward(self, given: Samples, step: Values, levels_db: Signals) -> tuple[Samples, Backward]:
        modulator = self.moved(step)
        ticks = modulator.control(total(t(levels_db[t.detector]) for t in modulator.tables))
        neighbours = np.stack([_rolled(ticks, 1), ticks, _rolled(ticks, -1)], axis=2)
        control = (neighbours.reshape(-1, 3) @ GLIDE).reshape(given.shape)
        adds = modulator.acts_as == "bias"

        def backward(gradient: Samples, by_row: bool) -> Gradients:
            at_control = gradient if adds else gradient * given
            parts = (GLIDE @ at_control.reshape(-1, TICK).T).reshape(3, *ticks.shape)
            at_ticks = _rolled(parts[0], -1) + parts[1] + _rolled(parts[2], 1)
            if modulator.acts_as == "gain":
                at_ticks *= ticks
            at_steps, at_levels = [], {}
            for table in modulator.tables:
                count, spacing = len(table.values), table.levels_db[1] - table.levels_db[0]
                free = (levels_db[table.detector] - table.levels_db[0]) / spacing
                place = np.clip(free, 0, count - 1.001)
                lower = place.astype(np.intp)
                upper = at_ticks * (place - lower)
                at_lower, at_upper = _sums_by_index(lower, count, by_row, at_ticks - upper, upper)
                at_steps.append(at_lower + _rolled(at_upper, 1))
                slopes = np.diff(table.values) / spacing
                at_levels[table.detector] = at_ticks * slopes.take(lower) * (place == free)
            return (
                lambda: gradient if adds else gradient * control,
                self._unit * np.hstack(at_steps),
                at_levels,
            )

        return given + control if adds else given * control, backward

    def prior(self) -> tuple[Values, Values]:
        """About a decibel of bend from knot to knot, and no more slope than the data ask for."""
        rows = []
        for table, edge in zip(self._modulator.tables, self._edges, strict=True):
            count = len(table.values)
            own = np.vstack(
                [_second_differences(count) / 0.1, np.diff(np.eye(count), axis=0) / 0.5]
            )
            rows.append(np.pad(own, ((0, 0), (edge - count, self.size - edge))))
        values = np.concatenate([table.values for table in self._modulator.tables])
        return np.vstack(rows), np.vstack(rows) @ values / self._unit

    def moved(self, step: Values) -> Modulator:
        tables = tuple(
            LevelTable(table.detector, table.levels_db, table.values + self._unit * part)
            for table, part in zip(
                self._modulator.tables, np.split(step, self._edges[:-1]), strict=True
            )
        )
        return Modulator(self._modulator.acts_as, tables)


class DetectorLayer(Layer):
    """A recursion with a branch in it is slow, so its output is linearised by finite differences.

    What it is given is shaped (rows, 1 + size, ticks): the level, then its Jacobian, by parameter.
    """

    size = 5 + len(SIDECHAIN_HZ) - 1
    _NUDGE = 0.05

    def __init__(self, detector: LevelDetector, free: bool) -> None:
        self._detector = detector
        self.size = self.size if free else 0

    def linearised(self, shard: Shard, earlier: Samples | None) -> Samples:
        """The Jacobian changes slowly, so an `earlier` linearisation's is used if there is one."""
        levels_db = shard.levels_db(self._detector)[:, None]
        if earlier is not None:
            return np.hstack([levels_db, earlier[:, 1 : 1 + self.size]])
        nudged = [shard.measured_db(self.moved(step)) for step in self._NUDGE * np.eye(self.size)]
        return np.hstack(
            [levels_db, *((other[:, None] - levels_db) / self._NUDGE for other in nudged)]
        )

    def forward(self, given: Samples, step: Values, levels_db: Signals) -> tuple[Samples, Backward]:
        def backward(gradient: Samples, by_row: bool) -> Gradients:
            at_step = np.vecdot(given[:, 1:], gradient[:, None])
            return lambda: given[:, 0], _gathered(at_step, by_row), {}

        return np.append(1, step).astype(np.float32) @ given, backward

    def moved(self, step: Values) -> LevelDetector:
        if not self.size:
            return self._detector
        old = self._detector
        attack, release, smooth, exponent = np.exp(step[:4]).tolist()
        sidechain_db = np.add(old.sidechain_db, 8 * np.insert(step[5:], 2, 0))
        return LevelDetector(
            attack_ms=min(max(old.attack_ms * attack, 0.2), 3000),
            release_ms=min(max(old.release_ms * release, 0.2), 5000),
            smooth_ms=min(max(old.smooth_ms * smooth, 0.3), 60),
            exponent=min(max(old.exponent * exponent, 0.1), 4),
            lead_ms=min(max(old.lead_ms + 3 * float(step[4]), -30), MOST_LEAD_MS),
            sidechain_db=tuple(np.clip(sidechain_db, -40, 20).tolist()),
        )
