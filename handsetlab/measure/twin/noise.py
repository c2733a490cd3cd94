"""Sorting what a handset leaves unexplained into steady noise, modulated noise and model error.

The power left in each frame and bin is modelled as a sum of non-negative terms, fitted by maximum
likelihood. Noise has a fixed colour under a moving envelope. Error keeps the fine structure of
the speech, so it gets terms of its own, which are fitted and then dropped: played as noise, they
would make two passes through the twin differ more than two through the device.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.noise import Modulated, noise_levels_db
from handsetlab.degrade.twin.parts import LEVELS_DB, TICK, Fir, Values, hats
from handsetlab.measure.twin.frames import BIN_HZ, FRAME, WINDOW, power, smoothed, spectra
from handsetlab.measure.twin.solver import State

_ROUNDS = 30
_LEAST_FRAMES = 8
_BURST = 3.0
_TINY = np.float32(1e-13)
_TICK_WEIGHTS = (WINDOW**2).reshape(-1, TICK).sum(axis=1) / FRAME


@dataclass(frozen=True, eq=False)
class Leftovers:
    """Powers in the frames of all takes, one after another, over every bin.

    Where phase is lost, `left` is the whole of the real side. `bent` is the part of the prediction
    that the curve made, `comb` the ripple of the voice's harmonics, and `drivers`
    are the weights of the noise tables' entries.
    """

    left: Samples
    predicted: Samples
    bent: Samples
    comb: Samples
    line: Samples
    drivers: Samples
    take: NDArray[np.intp]


def leftovers(state: State) -> Leftovers:
    traces = state.traces

    def of_target(index: int) -> tuple[NDArray[np.generic], ...]:
        target, trace, bins = state.targets[index], traces[index], state.setting.bins
        output = state.handset.finish(trace)
        predicted, real, inner, drive = (
            spectra(each)[target.rows]
            for each in (output, target.take.real, trace.inner, trace.drive)
        )
        gains = target.line_gains(state.lines[index])
        gains = np.pad(gains, ((0, 0), (bins.start, len(BIN_HZ) - bins.stop)), mode="edge")
        predicted *= gains
        left = real - predicted if state.setting.coherent else real
        share = np.vecdot(drive, inner).real / (np.vecdot(drive, drive).real + _TINY)
        bent = (inner - share[:, None] * drive) * gains * state.handset.output.response(FRAME)
        weights = hats(noise_levels_db(trace, output), LEVELS_DB).transpose(1, 0, 2)
        ticks = target.rows[:, None] * len(_TICK_WEIGHTS) + np.arange(len(_TICK_WEIGHTS))
        drivers = (weights[..., ticks] @ _TICK_WEIGHTS).reshape(-1, len(ticks)).T
        voice = power(inner)
        comb = voice / (smoothed(voice, 15) + _TINY)
        return (
            *map(power, (left, predicted, bent)),
            comb,
            power(gains),
            drivers,
            np.full(len(ticks), index),
        )

    parts = state.setting.each(of_target, range(len(traces)))
    return Leftovers(*(np.concatenate(each) for each in zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class FittedNoise:
    """Power spectra, and for each of `colours` a column of `tables`.

    `surprise` is the mean negative log-likelihood of what the noise was fitted to.
    """

    steady: Samples
    colours: Samples
    tables: Samples
    errors: Samples
    surprise: float = 0.0

    @property
    def modulated(self) -> tuple[Modulated, ...]:
        return tuple(
            Modulated(shaping(smoothed(colour, 3)), table.reshape(-1, len(LEVELS_DB)).astype(float))
            for colour, table in zip(self.colours, self.tables.T, strict=True)
        )


def shaping(spectrum: Samples) -> Fir:
    """The filter that gives white noise of unit power this power spectrum."""
    return Fir.from_response(np.sqrt(spectrum, dtype=float))


class _Sorter:
    """Multiplicative updates, each of which raises the likelihood of the leftovers."""

    def __init__(self, state: State, data: Leftovers, noise: FittedNoise) -> None:
        self.data, self.coherent = data, state.setting.coherent
        self.steady, self.colours = noise.steady.copy(), noise.colours.copy()
        self.tables, self.errors = noise.tables.copy(), noise.errors.copy()
        self.levels = np.ones(len(state.targets), np.float32)
        self.inside = np.zeros(len(BIN_HZ), np.float32)
        self.inside[state.setting.bins] = 1

    def variance(self) -> Any:
        data = self.data
        rest = np.outer(self.levels[data.take], self.steady)
        following = (data.drivers @ self.tables @ self.colours) * data.line
        for error, source in zip(self.errors, self._error_sources(following), strict=True):
            rest += error * source
        return following + rest + _TINY

    def _error_sources(self, following: Any) -> tuple[Samples, ...]:
        return self.data.predicted, self.data.bent, following * self.data.comb

    def _pulls(self) -> tuple[Samples, Samples]:
        """What draws each variance up, and what draws it down."""
        variance, left = self.variance(), self.data.left
        if not self.coherent:
            left = _rice_residual(left, self.data.predicted, variance)
        down = 1 / variance
        excess = left * down
        # A click or a dropout would otherwise be spread, as noise, over every frame like it.
        burst = excess @ self.inside / (_BURST * self.inside.sum())
        return excess * down / np.maximum(1, burst)[:, None], down

    def surprise(self) -> float:
        variance, left, predicted = self.variance(), self.data.left, self.data.predicted
        costs = np.log(variance)
        if not self.coherent:
            costs -= np.log(special.i0e(2 * np.sqrt(left) * np.sqrt(predicted) / variance))
            left = np.square(np.sqrt(left) - np.sqrt(predicted))
        return float((costs + left / variance).mean(axis=0) @ self.inside / self.inside.sum())

    def update_spectra(self) -> None:
        pulls, data = self._pulls(), self.data
        envelopes = (data.drivers @ self.tables).T
        sources = self._error_sources((envelopes.T @ self.colours) * data.line)
        spread = data.line * (1 + self.errors[2] * data.comb)
        self.steady *= _ratio([self.levels[data.take] @ pull for pull in pulls])
        self.colours *= _ratio([envelopes @ (pull * spread) for pull in pulls])
        for error, source in zip(self.errors, sources, strict=True):
            error *= _ratio([np.einsum("tf,tf->f", source, pull) for pull in pulls])

    def update_levels(self, tables: bool = True) -> None:
        pulls, data = self._pulls(), self.data
        steady, colours = self.steady * self.inside, (self.colours * self.inside).T
        self.levels *= _ratio([np.bincount(data.take, pull @ steady) for pull in pulls])
        if tables:
            spread = data.line * (1 + self.errors[2] * data.comb)
            self.tables *= _ratio([data.drivers.T @ ((pull * spread) @ colours) for pull in pulls])


def _ratio(sums: list[Any]) -> Samples:
    return np.clip((sums[0] + 1e-20) / (sums[1] + 1e-20), 0.2, 5).astype(np.float32)


def _rice_residual(heard: Samples, predicted: Samples, variance: Samples) -> Samples:
    """The expected squared error when only magnitudes are known."""
    product = 2 * np.sqrt(heard) * np.sqrt(predicted)
    sharpness = product / variance
    aligned = special.i1e(sharpness) / special.i0e(sharpness)
    return np.square(np.sqrt(heard) - np.sqrt(predicted)) + product * np.maximum(0, 1 - aligned)


def fit_noise(state: State, modulated: bool = False) -> FittedNoise:
    data, bins = leftovers(state), state.setting.bins
    steady = state.setting.floor + _TINY
    speech = data.predicted.mean(axis=0)
    colours = np.array([steady, smoothed(np.sqrt(speech) * np.sqrt(steady), 15) + _TINY])
    colours *= speech[bins].mean() / colours[:, bins].mean(axis=1, keepdims=True)
    rising = np.tile(10 ** (LEVELS_DB / 20), data.drivers.shape[1] // len(LEVELS_DB))
    tables = np.outer(3e-3 * rising, np.ones(len(colours))).astype(np.float32)
    errors = np.outer([1e-3, 1e-2, 0.2], np.ones(len(BIN_HZ))).astype(np.float32)
    count, rounds = (len(colours), _ROUNDS) if modulated else (0, _ROUNDS // 3)
    sorter = _Sorter(state, data, FittedNoise(steady, colours[:count], tables[:, :count], errors))
    for _ in range(rounds):
        sorter.update_levels()
        sorter.update_spectra()
    middle = np.exp(np.log(sorter.levels).mean())
    return FittedNoise(
        sorter.steady * middle,
        sorter.colours,
        _held(sorter.tables, data),
        sorter.errors,
        sorter.surprise(),
    )


def _held(tables: Samples, data: Leftovers) -> Samples:
    """Levels that hardly any frame reached take the value of the nearest that many did."""
    reached = data.drivers.sum(axis=0).reshape(-1, len(LEVELS_DB))
    nearest = []
    for at, row in enumerate(reached):
        seen = np.flatnonzero(row >= min(_LEAST_FRAMES, row.max()))
        nearest.append(at * len(row) + np.clip(np.arange(len(row)), seen[0], seen[-1]))
    return tables[np.concatenate(nearest)]


def steady_levels_db(state: State, noise: FittedNoise) -> Values:
    """Each take's steady noise, relative to that of `noise`, from its quieter frames."""
    data = leftovers(state)
    loudness = data.predicted.sum(axis=1)
    limits = np.array([np.quantile(loudness[data.take == at], 0.3) for at in np.unique(data.take)])
    quiet = loudness <= limits[data.take]
    sorter = _Sorter(state, Leftovers(*(each[quiet] for each in vars(data).values())), noise)
    for _ in range(8):
        sorter.update_levels(tables=False)
    return 10 * np.log10(sorter.levels, dtype=float)
