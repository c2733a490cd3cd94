"""Sorting what a handset leaves unexplained into steady noise, modulated noise and model error.

The power left in each frame and bin is modelled as a sum of non-negative terms, fitted by maximum
likelihood with multiplicative updates (Fevotte, Bertin and Durrieu, "Nonnegative matrix
factorization with the Itakura-Saito divergence", 2009). Noise has a fixed colour under a moving
envelope. Error keeps the fine structure of the speech, so it gets terms of its own, which are
fitted and then dropped: played as noise, they would make two passes through the twin differ more
than two through the device.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from handsetlab.audio.filter_design import minimum_phase
from handsetlab.audio.signal import Band, Samples
from handsetlab.degrade.twin.blocks import (
    TICK,
    Curve,
    Fir,
    LevelDetector,
    LevelTable,
    Modulator,
    hats,
)
from handsetlab.degrade.twin.handset import INPUT, Handset, Node
from handsetlab.fit.twin.frames import BIN_HZ, FRAME, HOP, WINDOW, power, smoothed, spectra, total
from handsetlab.fit.twin.optimiser import OUTPUT
from handsetlab.fit.twin.passages import Passage, Split

# Multiplicative updates slow down quickly, and the spectra are matched afterwards.
_ROUNDS = 30
# Frames at one level: with few, its noise is not known; with many, it can be trusted.
_FEW_FRAMES, _MANY_FRAMES = 8, 60
_BURST = 3.0  # Times the expected power, over which a frame is taken for a click.
_TINY = np.float32(1e-15)
_LEVELS_DB = np.arange(-100.0, 21.0, 5.0)
_TICK_WEIGHTS = (WINDOW**2).reshape(-1, TICK).sum(axis=1) / FRAME


def metered(handset: Handset) -> Handset:
    """With detectors that noise may follow: on the output, and on what drives the first curve."""
    drive = handset[handset.names(Curve)[0]].inputs if handset.names(Curve) else (INPUT,)
    quick, slow = (LevelDetector(ms, ms, exponent=2) for ms in (1, 15))
    return Handset(
        (
            *handset.nodes,
            Node("output level", (OUTPUT,), quick),
            Node("quick drive level", drive, quick),
            Node("slow drive level", drive, slow),
            Node("output with noise", (OUTPUT,), Fir(np.ones(1))),
        )
    )


@dataclass(frozen=True, eq=False)
class Residuals:
    """Powers in frames, over every bin, with the number of each frame's `passage`.

    Where phase is lost, `left` is the whole of the real side. `distortion` is the part of the
    prediction that curves made, `comb` the ripple of the voice's harmonics, `line` the line's power
    gain, and `drivers` are the weights of the noise tables' entries.
    """

    left: Samples
    predicted: Samples
    distortion: Samples
    comb: Samples
    line: Samples
    drivers: Samples
    passage: NDArray[np.intp]

    def __getitem__(self, frames: NDArray[Any]) -> "Residuals":
        return Residuals(*(getattr(self, field.name)[frames] for field in fields(self)))

    @staticmethod
    def joined(parts: Sequence["Residuals"]) -> "Residuals":
        numbered = [replace(part, passage=part.passage + at) for at, part in enumerate(parts)]
        return Residuals(
            *(
                np.concatenate([getattr(part, field.name) for part in numbered])
                for field in fields(Residuals)
            )
        )


def metered_signals(handset: Handset, clean: Samples) -> dict[str, Samples]:
    """The signal at each node of the handset, and at each detector that noise may follow."""
    return dict(metered(handset).open().signals(clean, last=True))


def residuals(
    handset: Handset, passage: Passage, split: Split, signals: dict[str, Samples] | None = None
) -> Residuals:
    """Those of a passage's frames in `split`. Give its `metered_signals` if they are at hand."""
    meters, length = metered(handset), len(passage.clean)
    signals = signals or metered_signals(handset, passage.clean)
    rows = np.flatnonzero(passage.frames_in(split))

    def spectra_of(*names: str) -> NDArray[np.complex64]:
        return spectra(total(signals[name][:length] for name in names))[rows]

    line = (10 ** (passage.gain_db / 10)).astype(np.float32)
    predicted, real = spectra_of(OUTPUT), spectra(passage.real)[rows]
    inner, drive = (spectra_of(*meters[name].inputs) for name in (OUTPUT, "slow drive level"))
    share = np.vecdot(drive, inner).real / (np.vecdot(drive, drive).real + _TINY)
    output = handset.fir(OUTPUT)
    passed = smoothed(power(output.response(16 * FRAME)), 31)[::16]
    drivers = []
    for name in meters.names(LevelDetector):
        # A frame is two hops long, so each hop's ticks are weighed for both halves at once.
        levels_db = signals[name][: (len(passage.splits) + 1) * HOP // TICK]
        by_hop = hats(levels_db, _LEVELS_DB).reshape(len(_LEVELS_DB), -1, HOP // TICK)
        halves = by_hop @ _TICK_WEIGHTS.reshape(2, -1).T
        drivers.append(halves[:, rows, 0] + halves[:, rows + 1, 1])
    voice = power(inner)
    return Residuals(
        left=power(real - predicted if passage.in_phase else real) * line,
        predicted=power(predicted) * line,
        distortion=power(inner - share[:, None] * drive) * passed * line,
        comb=voice / (smoothed(voice, 15) + _TINY),
        line=np.tile(line, (len(rows), 1)),
        drivers=np.vstack(drivers).T,
        passage=np.zeros(len(rows), np.intp),
    )


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """Power spectra, and for each of `colours` a column of `tables`.

    `loss` is the mean negative log-likelihood of the residuals that it was fitted to.
    """

    steady: Samples
    colours: Samples
    tables: Samples
    errors: Samples
    loss: float = 0.0

    @property
    def steady_filter(self) -> Fir:
        return _shaping(self.steady)

    def added_to(self, handset: Handset) -> Handset:
        """The handset with the modulated noise."""
        if not len(self.colours):
            return handset
        meters = metered(handset)
        *nodes, last = meters.nodes
        for number, (colour, column) in enumerate(zip(self.colours, self.tables.T, strict=True), 1):
            rows = zip(
                meters.names(LevelDetector),
                column.reshape(-1, len(_LEVELS_DB)).astype(float),
                strict=True,
            )
            tables = tuple(LevelTable(detector, _LEVELS_DB, row) for detector, row in rows)
            nodes.append(Node(f"noise {number}", (INPUT,), Modulator("noise", tables)))
            nodes.append(
                Node(f"noise colour {number}", (nodes[-1].name,), _shaping(smoothed(colour, 3)))
            )
            last = Node(last.name, (*last.inputs, nodes[-1].name), last.block)
        return Handset((*nodes, last))


def _shaping(spectrum: Samples) -> Fir:
    """A causal filter that gives white noise of unit power this power spectrum."""
    gains = np.sqrt(np.maximum(spectrum, 1e-8 * spectrum.max() + 1e-30), dtype=float)
    fine = np.interp(np.arange(8 * len(gains) - 7) / 8, np.arange(len(gains)), gains)
    return Fir.from_response(minimum_phase(fine), 0, FRAME)


class _Factorisation:
    """Multiplicative updates, each of which raises the likelihood of the residuals."""

    def __init__(self, data: Residuals, noise: NoiseModel, band_hz: Band, in_phase: bool) -> None:
        self.data, self.in_phase = data, in_phase
        self.steady, self.colours = noise.steady.copy(), noise.colours.copy()
        self.tables, self.errors = noise.tables.copy(), noise.errors.copy()
        self.levels = np.ones(data.passage.max() + 1, np.float32)
        self.inside = ((band_hz[0] <= BIN_HZ) & (band_hz[1] >= BIN_HZ)).astype(np.float32)
        self._spread = data.line * (1 + self.errors[2] * data.comb)

    def variance(self) -> Any:
        data = self.data
        variance = np.outer(self.levels[data.passage], self.steady) + _TINY
        variance += self.errors[0] * data.predicted + self.errors[1] * data.distortion
        if len(self.colours):
            variance += (data.drivers @ self.tables @ self.colours) * self._spread
        return variance

    def _gradient_parts(self) -> tuple[Samples, Samples]:
        """The negative and the positive part of the gradient of log(v) + p / v by each variance v.

        An update multiplies a parameter by the ratio of the two, each summed over its cells.
        """
        variance, left = self.variance(), self.data.left
        if not self.in_phase:
            left = _rice_residual(left, self.data.predicted, variance)
        down = 1 / variance
        excess = left * down
        # A click or a dropout would otherwise be spread, as noise, over every frame like it.
        burst = excess @ self.inside / (_BURST * self.inside.sum())
        return excess * down / np.maximum(1, burst)[:, None], down

    def loss(self) -> float:
        variance, left, predicted = self.variance(), self.data.left, self.data.predicted
        costs = np.log(variance)
        if not self.in_phase:
            costs -= np.log(special.i0e(2 * np.sqrt(left) * np.sqrt(predicted) / variance))
            left = np.square(np.sqrt(left) - np.sqrt(predicted))
        return float((costs + left / variance).mean(axis=0) @ self.inside / self.inside.sum())

    def update_spectra(self) -> None:
        parts, data = self._gradient_parts(), self.data
        envelopes = (data.drivers @ self.tables).T
        combed = (envelopes.T @ self.colours) * data.line * data.comb
        self.steady *= _ratio([self.levels[data.passage] @ part for part in parts])
        self.colours *= _ratio([envelopes @ (part * self._spread) for part in parts])
        for error, source in zip(
            self.errors, (data.predicted, data.distortion, combed), strict=True
        ):
            error *= _ratio([np.einsum("tf,tf->f", source, part) for part in parts])
        self._spread = data.line * (1 + self.errors[2] * data.comb)

    def update_levels(self, tables: bool = True) -> None:
        parts, data = self._gradient_parts(), self.data
        steady, colours = self.steady * self.inside, (self.colours * self.inside).T
        self.levels *= _ratio([np.bincount(data.passage, part @ steady) for part in parts])
        if tables:
            self.tables *= _ratio(
                [data.drivers.T @ ((part * self._spread) @ colours) for part in parts]
            )


def _ratio(sums: list[Any]) -> Samples:
    return np.clip((sums[0] + 1e-20) / (sums[1] + 1e-20), 0.2, 5).astype(np.float32)


def _rice_residual(heard: Samples, predicted: Samples, variance: Samples) -> Samples:
    """The expected squared error when only magnitudes are known."""
    product = 2 * np.sqrt(heard) * np.sqrt(predicted)
    sharpness = product / variance
    aligned = special.i1e(sharpness) / special.i0e(sharpness)
    return np.square(np.sqrt(heard) - np.sqrt(predicted)) + product * np.maximum(0, 1 - aligned)


def fit_noise(data: Residuals, band_hz: Band, in_phase: bool, modulated: bool) -> NoiseModel:
    quietest = np.argsort(data.predicted.sum(axis=1))[: len(data.left) // 10 + 1]
    steady, speech = data.left[quietest].mean(axis=0) + _TINY, data.predicted.mean(axis=0) + _TINY
    colours = np.array([steady, smoothed(np.sqrt(speech) * np.sqrt(steady), 15) + _TINY])
    colours /= colours.mean(axis=1, keepdims=True)
    # Each table starts in proportion to its detector's magnitude, 25 dB under the speech in all.
    rising = np.tile(10 ** (_LEVELS_DB / 20), (data.drivers.shape[1] // len(_LEVELS_DB), 1))
    means = (data.drivers.mean(axis=0).reshape(rising.shape) * rising).sum(axis=1, keepdims=True)
    column = (5e-4 * speech.mean() * rising / means).ravel()
    tables = np.outer(column, np.ones(len(colours))).astype(np.float32)
    errors = np.outer([1e-3, 1e-2, 0.2], np.ones(len(BIN_HZ))).astype(np.float32)
    count, rounds = (len(colours), _ROUNDS) if modulated else (0, _ROUNDS // 3)
    fit = _Factorisation(
        data, NoiseModel(steady, colours[:count], tables[:, :count], errors), band_hz, in_phase
    )
    for _ in range(rounds):
        fit.update_levels()
        fit.update_spectra()
    middle = np.exp(np.average(np.log(fit.levels), weights=np.bincount(data.passage)))
    return NoiseModel(
        fit.steady * np.float32(middle),
        fit.colours,
        _held(fit.tables, data),
        fit.errors,
        fit.loss(),
    )


def _held(tables: Samples, data: Residuals) -> Samples:
    """A level that few frames reached gets no more noise than the one above, or than the top one.

    A slow detector passes through low levels at every onset, and later sits there in long pauses.
    """
    reached = data.drivers.sum(axis=0).reshape(-1, len(_LEVELS_DB))
    held = tables.reshape(*reached.shape, tables.shape[1]).copy()
    for rows, counts in zip(held, reached, strict=True):
        top = np.flatnonzero(counts >= min(_FEW_FRAMES, counts.max()))[-1]
        rows[top:] = rows[top]
        for at in range(top - 1, -1, -1):
            if counts[at] < _MANY_FRAMES:
                rows[at] = np.minimum(rows[at], rows[at + 1]) if counts[at] > 1 else rows[at + 1]
    return held.reshape(tables.shape)


def steady_level_db(data: Residuals, noise: NoiseModel, band_hz: Band, in_phase: bool) -> float:
    """One passage's steady noise, relative to that of `noise`, from its quieter frames."""
    loudness = data.predicted.sum(axis=1)
    # Steady noise shows best in the pauses, and ordinary speech has about this many weak frames.
    fit = _Factorisation(data[loudness <= np.quantile(loudness, 0.3)], noise, band_hz, in_phase)
    for _ in range(8):
        fit.update_levels(tables=False)
    return float(10 * np.log10(fit.levels[0]))
