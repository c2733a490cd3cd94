"""A twin of the one handset that all the calls share, fitted with no pairs.

    input -> gain -> filter + a branch whose share moves -> curve -> gain -> filter -> + noises

The gains and the share follow the input's level. Adam moves the parameters until clean speech
through the model has the moments of the calls. With no pairs to hold it, a free-form model finds
wrong ways to do that, so the curve has three parameters, and all the rest is kept smooth.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filter_design import minimum_phase, resample, resampler
from handsetlab.audio.signal import TELEPHONE_BAND_HZ, Samples
from handsetlab.degrade.twin.blocks import (
    RATE_HZ,
    TICK,
    Curve,
    Fir,
    LevelDetector,
    LevelTable,
    Modulator,
    Values,
    hats,
)
from handsetlab.degrade.twin.handset import INPUT, Handset, Node
from handsetlab.degrade.twin.model import Twin
from handsetlab.fit.calls.channel import Channel
from handsetlab.fit.calls.excerpts import Sample
from handsetlab.fit.calls.moments import MomentLoss
from handsetlab.fit.calls.profiles import BAND_FLOOR, NARROW_HZ, centres_hz, filterbank
from handsetlab.fit.twin.frames import (
    BIN_HZ,
    FRAME,
    HOP,
    NEPER_DB,
    power,
    spectra,
    spectra_adjoint,
)
from handsetlab.fit.twin.layers import gain_bumps
from handsetlab.fit.twin.optimiser import OUTPUT, Network

Parameters = dict[str, Values]

_STEPS, _TRIAL_STEPS = 210, 40
# Noise would stand in for distortion if it were there first, so it starts far under the speech.
_FIRST_GRAIN_DB = 42
# Bands this far under the strongest hold only leakage and rounding.
_MATCHED_RANGE_DB = 40
_ROWS, _ROW, _MARGIN_HOPS = 80, 2048, 2
_LEARNING_RATE, _MOMENTUM, _SQUARES_MOMENTUM, _WARM_UP = 0.05, 0.8, 0.98, 5
_PRIOR = 0.01
# The calls pin these down well, so no prior draws them back to where they began.
_FREE = ("output", "steady", "noise spread")
_SIZE, _LEAD, _TAPS = 4096, 32, 768
_HZ = np.fft.rfftfreq(_SIZE, 1 / RATE_HZ)
_NO_OFFSET = np.interp(_HZ, [0, 90], [-3, 0])
_NO_RUMBLE_DB = (-20.0, 0.0, 0.0, 0.0, 0.0)
_DETECTORS = {
    "fast detector": LevelDetector(4, 4, exponent=2, sidechain_db=_NO_RUMBLE_DB),
    "syllabic detector": LevelDetector(3, 55, sidechain_db=_NO_RUMBLE_DB),
    "slow detector": LevelDetector(4, 300, sidechain_db=_NO_RUMBLE_DB),
}
_FAST, _SYLLABIC, _SLOW = _DETECTORS
_TABLE_STEP_DB = 7.5
# In units of the RMS of loud speech. The curve is flat from there on.
_REACH, _KNOTS = 30.0, 97
# Each filter's bumps of gain are moved by this many cosines across them.
_SHAPES = {"front": 14, "side": 14, "output": 25}
# With fewer groups, two halves of them differ too much for their errors to be compared.
_LEAST_GROUPS = 8
# A device moves the share of active frames by less than this. More comes of the way of speaking.
_ACTIVITY_TOLERANCE = 0.12


class CleanRows:
    """Short stretches of the clean speech, with what each detector reads there."""

    def __init__(self, clean: Sample, extra_activity: float) -> None:
        speech = (resample(excerpt.audio, RATE_HZ) for excerpt in clean.excerpts if excerpt.audio)
        padded = [np.pad(audio.samples, (0, -len(audio) % TICK)) for audio in speech]
        self.samples = np.concatenate(padded)
        self.levels_db = {
            name: np.concatenate([_readings(detector, samples) for samples in padded])
            for name, detector in _DETECTORS.items()
        }
        edges = np.cumsum([0, *map(len, padded)]) // TICK
        starts = [np.arange(first, end - _ROW // TICK, 4) for first, end in pairwise(edges)]
        chances = np.concatenate([self._chances(own, extra_activity) for own in starts])
        self._starts, self._cumulative = np.concatenate(starts), np.cumsum(chances / chances.sum())
        speakers = np.unique(clean.speakers, return_inverse=True)[1]
        self._speakers = np.repeat(speakers, [len(own) for own in starts])
        self._speaker_count = clean.speaker_count

    def _chances(self, starts: NDArray[np.intp], extra_activity: float) -> Values:
        """Weights for one excerpt's rows that make that much more of them speech."""
        middles_db = self.levels_db[_FAST][starts + (_ROW + _MARGIN_HOPS * HOP) // (2 * TICK)]
        is_active = middles_db > np.quantile(middles_db, [0.05, 0.85]).mean()
        share = is_active.mean().clip(0.05, 0.95)
        wanted = (share + extra_activity).clip(0.05, 0.95)
        return np.where(is_active, wanted / share, (1 - wanted) / (1 - share))

    def halves(self, rng: np.random.Generator) -> list[dict[str, Samples]]:
        """Two sets of rows, from different speakers if there are enough of those."""
        drawn = self._cumulative[:-1].searchsorted(rng.random(8 * _ROWS))
        sides = np.arange(len(drawn)) % 2
        if self._speaker_count >= _LEAST_GROUPS:
            by_speaker = rng.permutation(self._speaker_count)[self._speakers[drawn]] % 2
            sides = by_speaker if 0 < by_speaker.mean() < 1 else sides
        return [self._rows(np.resize(drawn[sides == side], _ROWS)) for side in (0, 1)]

    def _rows(self, chosen: NDArray[np.intp]) -> dict[str, Samples]:
        starts, windows = self._starts[chosen], np.lib.stride_tricks.sliding_window_view
        return {INPUT: windows(self.samples, _ROW)[starts * TICK]} | {
            name: windows(levels_db, _ROW // TICK)[starts, None]
            for name, levels_db in self.levels_db.items()
        }


def _readings(detector: LevelDetector, samples: Samples) -> Samples:
    return detector.open().process(np.pad(samples, (0, 16 * TICK)))[: len(samples) // TICK]


def _cosines(count: int, length: int) -> Values:
    """Smooth shapes. The finer are the smaller, so that Adam moves the broad ones first."""
    orders = np.arange(count)[:, None]
    return np.cos(np.pi * orders * (np.arange(length) + 0.5) / length) / (1 + orders / 2) ** 0.7


def bend(drive: Values, shape: Values) -> Values:
    """A dead zone, and a soft limit each way, with a gain near 1 at a drive of 1."""
    dead_zone, limiting, lopsidedness = shape
    moved = (drive - dead_zone * 0.15 * np.tanh(drive / 0.15)) * (1 + 0.12 * dead_zone)
    up, down = (0.37 * np.exp(2 * (limiting + sign * lopsidedness)) for sign in (1, -1))
    limited = moved / np.hypot(1, np.where(moved > 0, up, down) * moved)
    return limited * np.sqrt(1 + 1.5 * up * down)


def _fir(log_gains: Values) -> Fir:
    return Fir.from_response(minimum_phase(np.exp(log_gains)), _LEAD, _TAPS)


class BlindModel:
    """The handset as a `Network`, and its noises, as functions of about 130 parameters."""

    def __init__(self, calls: Sample, clean: Sample, rows: CleanRows, channel: Channel) -> None:
        self._rate_hz, self._centres_hz = calls.rate_hz, centres_hz(calls.rate_hz)
        bank = filterbank(calls.rate_hz)
        self._bank = bank * np.float32(2 * (len(bank) - 1) / FRAME)
        self._matched = self._bank[:, matched_bands(calls)]
        self._hz = BIN_HZ[: len(bank)]
        self._spreading = hats(np.log(self._hz + 1), np.log(self._centres_hz))
        passed = np.abs(resampler(RATE_HZ, calls.rate_hz).response(_HZ))
        self._passed = passed[:: _SIZE // FRAME][: len(bank)].astype(np.float32)
        gains = (_loud_spectrum(calls) - _loud_spectrum(clean)) / 2
        self._log_gains = np.interp(np.log(_HZ + 1), np.log(self._centres_hz), gains)
        self._loud_db = float(np.quantile(rows.levels_db[_FAST], 0.85))
        handset, self._unit = self._first_handset(rows, _compression(calls, clean))
        self._network = Network(handset)
        self._white = spectra(np.random.default_rng(0).standard_normal(2000 * HOP, np.float32))
        assert channel.noise is not None
        self._steady = channel.noise.mean_db / NEPER_DB - np.log(self._bank.sum(axis=0))
        self._band_shapes = _cosines(len(gains), len(gains))
        self.parameters: Parameters = {
            **{name: np.zeros(count) for name, count in _SHAPES.items()},
            **{
                name: np.zeros(len(block.tables) * len(self._table_shapes))
                for name, block in self._modulators().items()
            },
            "curve": np.zeros(3),
            "grain": np.zeros(9),
            "steady": np.zeros(len(gains)),
            "noise spread": np.array([0.05 + channel.noise_spread_db / NEPER_DB / 2]),
        }
        # All but the curve's are constant.
        self._jacobians = {name: self._jacobian(name) for name in self.parameters}

    def _first_handset(self, rows: CleanRows, compression: LevelTable) -> tuple[Handset, float]:
        """Nearly all of the response goes ahead of the curve, as a diaphragm's does."""
        middle = self._log_gains[(_HZ > 500) & (_HZ < 2500)].mean()
        front = np.maximum(self._log_gains - middle, -2.5)
        # The edges of the band are the line's, which comes after the handset.
        front = np.interp(_HZ.clip(300, 0.4 * self._rate_hz), _HZ, front) + _NO_OFFSET
        side = front + np.interp(np.log1p(_HZ / 500), [0, 2.2], [-1, 0.5])
        gains = np.exp(compression(rows.levels_db[_SLOW])).astype(np.float32)
        compressed = (rows.samples.reshape(-1, TICK) * gains[:, None]).ravel()
        some = compressed[: len(compressed) // _ROW * _ROW].reshape(-1, _ROW)[::3]
        filtered = np.fft.irfft(np.fft.rfft(some) * np.exp(front[:: _SIZE // _ROW]))
        unit = float(np.quantile(filtered.std(axis=1), 0.85)) + 1e-9
        low_db, top_db = np.quantile(rows.levels_db[_FAST], [0.1, 0.999]) + np.array([0, 6])
        count = round(min(max(top_db - low_db, 60), 100) / _TABLE_STEP_DB) + 1
        levels_db = top_db - _TABLE_STEP_DB * np.arange(count)[::-1]
        self._table_shapes = _cosines(count, count)

        def tables(*detectors: str) -> tuple[LevelTable, ...]:
            return tuple(LevelTable(name, levels_db, np.zeros(count)) for name in detectors)

        slow = LevelTable(_SLOW, levels_db, compression(levels_db))
        nodes = (
            *(Node(name, (INPUT,), detector) for name, detector in _DETECTORS.items()),
            Node("input gain", (INPUT,), Modulator("gain", (*tables(_FAST, _SYLLABIC), slow))),
            Node("front", ("input gain",), _fir(front)),
            Node("side", ("input gain",), _fir(side)),
            Node("share", ("side",), Modulator("share", tables(_SYLLABIC))),
            Node("curve", ("front", "share"), Curve.through(lambda x: x, _REACH * unit, _KNOTS)),
            Node("output gain", ("curve",), Modulator("gain", tables(_FAST))),
            Node(OUTPUT, ("output gain",), _fir(self._log_gains - front + 2 * _NO_OFFSET)),
        )
        return Handset(nodes), unit

    def _modulators(self) -> dict[str, Modulator]:
        nodes = self._network.handset.nodes
        return {node.name: node.block for node in nodes if isinstance(node.block, Modulator)}

    def _step(self, values: Mapping[str, Values]) -> Values:
        """The network's own parameters."""
        bumps = len(gain_bumps(FRAME))
        steps = {name: values[name] @ _cosines(count, bumps) for name, count in _SHAPES.items()}
        # The front filter then moves only what the curve is fed, and not the whole response.
        steps[OUTPUT] = steps["output"] - steps["front"]
        steps["side"] = 2 * steps["side"]
        for name in self._modulators():
            rows = values[name].reshape(-1, len(self._table_shapes))
            steps[name] = (rows @ self._table_shapes).ravel()
        parts = []
        for node, layer in zip(self._network.handset.nodes, self._network.layers, strict=True):
            if isinstance(straight := node.block, Curve):
                moved = layer.moved(np.ones(layer.size))
                assert isinstance(moved, Curve)
                bent = self._unit * bend(straight.knots / self._unit, values["curve"])
                steps[node.name] = (bent - straight.values) / (moved.values - straight.values)
            own = steps.get(node.name, np.zeros(0))
            parts.append(np.pad(own, (0, layer.size - len(own))))
        return np.concatenate(parts)

    def _jacobian(self, name: str) -> Values:
        """Of `_step`, by differences."""
        now, values = self._step(self.parameters), self.parameters[name]
        nudged = (self.parameters | {name: values + 1e-4 * nudge} for nudge in np.eye(len(values)))
        return np.array([self._step(moved) - now for moved in nudged]) / 1e-4

    def _noise_logs(self) -> tuple[Values, Values, float]:
        """The log power in each band of the steady noise and of the grain; and the grain's slope.

        The grain follows the input's level.
        """
        slope, level, *colour = self.parameters["grain"]
        steady = self._steady + 2 * self.parameters["steady"] @ self._band_shapes
        gains = np.interp(self._centres_hz, _HZ, self._log_gains)
        grain = 2 * (gains + 3 * level + colour @ self._band_shapes[: len(colour)])
        return (
            steady,
            grain + (self._loud_db - _FIRST_GRAIN_DB) / NEPER_DB,
            0.6 + 0.5 * np.tanh(slope + 0.7),
        )

    def _frames(
        self, rows: Mapping[str, Samples], step: Values, rng: np.random.Generator
    ) -> tuple[Samples, Callable[[Samples], tuple[Values, Parameters]]]:
        """Log band powers of these rows. From a gradient there, the function gives those at the
        network's `step` and at the other parameters."""
        signals, backward = self._network.forward(rows, step, by_row=False)
        speech = spectra(signals[OUTPUT][:, _MARGIN_HOPS * HOP :])[..., : len(self._hz)]
        noise_draws = rng.standard_normal((len(speech), 1, 1), np.float32)
        noise_spread, line = np.float32(self.parameters["noise spread"][0]), self._passed
        middles = (_MARGIN_HOPS + 1 + np.arange(speech.shape[1])) * HOP // TICK
        loudness = (rows[_FAST][:, 0, middles, None] - self._loud_db) / np.float32(NEPER_DB)
        steady_logs, grain_logs, slope = self._noise_logs()
        steady, grain = (
            np.exp(logs @ self._spreading).astype(np.float32) for logs in (steady_logs, grain_logs)
        )
        steady = steady * np.exp(2 * noise_spread * noise_draws)
        grain = grain * line**2 * np.exp(np.float32(slope) * loudness)
        variance = steady + grain
        hiss = self._white[rng.integers(len(self._white), size=speech.shape[:2]), : len(self._hz)]
        speech, hiss = speech * line, hiss * np.sqrt(variance)
        heard = speech + hiss
        powers = power(heard) @ self._matched + np.float32(BAND_FLOOR)

        def back(gradient: Samples) -> tuple[Values, Parameters]:
            at_powers = gradient.reshape(powers.shape) / powers
            at_heard = 2 * heard * (at_powers @ self._matched.T)
            at_variance = (at_heard * hiss.conj()).real / (2 * variance)
            at_steady, at_grain = at_variance * steady, at_variance * grain
            by_band = [
                2 * self._band_shapes @ self._spreading @ part.sum(axis=(0, 1))
                for part in (at_steady, at_grain)
            ]
            at_slope = np.sum(at_grain * loudness) * (0.5 - 2 * (slope - 0.6) ** 2)
            at_speech = np.pad(at_heard * line, ((0, 0), (0, 0), (0, len(BIN_HZ) - len(self._hz))))
            return backward(spectra_adjoint(at_speech, _MARGIN_HOPS))[0], {
                "steady": by_band[0],
                "grain": np.array([at_slope, 6 * at_grain.sum(), *by_band[1][:7]]),
                "noise spread": np.array([2 * np.sum(at_steady * noise_draws)]),
            }

        return np.log(powers).reshape(-1, powers.shape[-1]), back

    def gradients(
        self, halves: Sequence[Mapping[str, Samples]], loss: MomentLoss, rng: np.random.Generator
    ) -> tuple[float, Parameters]:
        """The loss on two sets of rows, and its gradient at each of the parameters."""
        step, self._jacobians["curve"] = self._step(self.parameters), self._jacobian("curve")
        (first, back_first), (second, back_second) = (self._frames(h, step, rng) for h in halves)
        value, at_first, at_second = loss(first, second)
        (one, own_one), (other, own_other) = back_first(at_first), back_second(at_second)
        return value, {
            name: jacobian @ (one + other) + own_one.get(name, 0) + own_other.get(name, 0)
            for name, jacobian in self._jacobians.items()
        }

    def train(self, rows: CleanRows, loss: MomentLoss, rng: np.random.Generator) -> None:
        """Speech is lopsided, and no small step turns a curve the other way up. So both ways get
        a trial, on the same rows, and the better goes on."""
        start, trials, seed = self.parameters, [], rng.integers(1 << 62)
        for sign in (1, -1):
            self.parameters = {name: values.copy() for name, values in start.items()}
            self.parameters["curve"][2] = 0.2 * sign
            losses = self._descend(rows, loss, np.random.default_rng(seed), _TRIAL_STEPS)
            trials.append((np.mean(losses[_TRIAL_STEPS // 2 :]), self.parameters))
        self.parameters = min(trials, key=lambda trial: trial[0])[1]
        self._descend(rows, loss, rng, _STEPS - _TRIAL_STEPS)

    def _descend(
        self, rows: CleanRows, loss: MomentLoss, rng: np.random.Generator, steps: int
    ) -> list[float]:
        """Adam (Kingma and Ba 2015), with a rate that falls to nothing over the second half."""
        means, squares = ({name: 0 * v for name, v in self.parameters.items()} for _ in range(2))
        losses = []
        for turn in range(1, steps + 1):
            value, gradients = self.gradients(rows.halves(rng), loss, rng)
            losses.append(value)
            rate = _LEARNING_RATE * min(1, turn / _WARM_UP, 2 * (1.02 - turn / steps))
            for name, gradient in gradients.items():
                values = self.parameters[name]
                if name not in _FREE:
                    gradient += 2 * _PRIOR * values
                means[name] += (1 - _MOMENTUM) * (gradient - means[name])
                squares[name] += (1 - _SQUARES_MOMENTUM) * (gradient**2 - squares[name])
                size = np.sqrt(squares[name] / (1 - _SQUARES_MOMENTUM**turn)) + 1e-8
                values -= rate * means[name] / (1 - _MOMENTUM**turn) / size
        return losses

    def twin(self, rows: CleanRows) -> Twin:
        """The handset and its grain. The steady noise is left to a step that a person can edit."""
        handset = self._network.moved(self._step(self.parameters))
        _, grain_logs, slope = self._noise_logs()
        levels_db = np.arange(-120.0, 11, 2.5)
        powers = np.exp(slope * (levels_db - self._loud_db) / NEPER_DB)
        colour = np.interp(np.log(_HZ + 1), np.log(self._centres_hz), grain_logs / 2)
        nodes = (
            *handset.nodes,
            Node("noise", (INPUT,), Modulator("noise", (LevelTable(_FAST, levels_db, powers),))),
            Node("noise colour", ("noise",), _fir(colour)),
            Node("sum", (OUTPUT, "noise colour"), Fir(np.ones(1))),
        )
        low_db, high_db = np.quantile(rows.levels_db[_FAST], [0.6, 1]).tolist()
        return Twin(
            band_hz=TELEPHONE_BAND_HZ if self._rate_hz == NARROW_HZ else (100.0, 7000.0),
            seen_dbov=(low_db, high_db),
            handset=Handset(nodes),
            steady=Fir(np.zeros(1)),
        )

    def after_twin(self, channel: Channel) -> Channel:
        """What is left for ordinary steps: how lines vary, the steady noise, and the codec."""
        assert channel.noise is not None
        noise_spread_db = 2 * NEPER_DB * abs(self.parameters["noise spread"][0])
        noise_db = NEPER_DB * (self._noise_logs()[0] + np.log(self._bank.sum(axis=0)))
        return Channel(
            rate_hz=channel.rate_hz,
            response=replace(channel.response, mean_db=0 * channel.response.mean_db),
            noise=replace(channel.noise, mean_db=noise_db),
            noise_spread_db=float(noise_spread_db),
            codec=channel.codec,
        )


def _compression(calls: Sample, clean: Sample) -> LevelTable:
    """A first gain for each level, in nepers, where the calls' levels are far closer together than
    the clean speech's. It takes each percentile of the one to that of the other."""
    real_db, own_db = (
        np.quantile(s.profiles.level_dbov, [0.15, 0.5, 0.85]) for s in (calls, clean)
    )
    gains_db = real_db - own_db
    if np.ptp(own_db) < 2 * np.ptp(real_db) + 3:
        gains_db[:] = 0
    # A detector that follows peaks reads about 2 dB over the level of the speech.
    return LevelTable(_SLOW, own_db + 2, (gains_db - gains_db.mean()) / (2 * NEPER_DB))


def _loud_spectrum(sample: Sample) -> Values:
    """The mean log band powers of the speech, in nepers."""
    return sample.profiles.speech_bands_dbov.mean(axis=0) / NEPER_DB


def matched_bands(calls: Sample) -> NDArray[np.intp]:
    """Never the lowest, which is mostly noise. Matching it would forbid any lopsided curve."""
    levels_db = calls.profiles.speech_bands_dbov.mean(axis=0)
    return 1 + np.flatnonzero(levels_db[1:] > levels_db.max() - _MATCHED_RANGE_DB)


def log_frames(sample: Sample, bands: NDArray[np.intp], most: int) -> list[Samples]:
    """About `most` frames in all, speaker by speaker; or if those are few, in equal parts."""
    powers = [excerpt.powers for excerpt in sample.excerpts if excerpt.powers is not None]
    stride = max(1, sum(map(len, powers)) // most)
    groups: dict[str, list[Samples]] = {}
    for speaker, own in zip(sample.speakers, powers, strict=True):
        groups.setdefault(speaker, []).append(np.log(own[::stride, bands]))
    joined = [np.concatenate(group) for group in groups.values()]
    if len(joined) >= _LEAST_GROUPS:
        return joined
    frames = np.concatenate(joined)
    return [frames[at::_LEAST_GROUPS] for at in range(_LEAST_GROUPS)]


def fit_blind_twin(
    calls: Sample, clean: Sample, channel: Channel, loss: MomentLoss, rng: np.random.Generator
) -> tuple[Twin, Channel]:
    """The twin, and what follows it. `channel` is the fit of ordinary steps alone."""
    extra = float(calls.profiles.activity.mean() - clean.profiles.activity.mean())
    rows = CleanRows(clean, extra if abs(extra) > _ACTIVITY_TOLERANCE else 0.0)
    model = BlindModel(calls, clean, rows, channel)
    model.train(rows, loss, rng)
    return model.twin(rows), model.after_twin(channel)
