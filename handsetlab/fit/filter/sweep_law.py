"""Working out from its recording alone what sweep was played."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Audio
from handsetlab.audio.spectra import fast_size, frames, power_spectra
from handsetlab.measure.sweeps import Floats
from handsetlab.measure.tones import NotFoundError
from handsetlab.runtime.randomness import generator

Law = Literal["linear", "exponential"]

_FRAME_S, _HOP_S = 0.032, 0.008
# Two hops: how far a frequency's loudest moment may lie from the line.
_TOLERANCE_S = 0.015
# With three frequencies in ten on the sweep, some 36 of these pairs lie on it.
_CANDIDATES = 400
# A click is loudest at every frequency at once, and is no sweep.
_SHORTEST_S = 0.25
# Where the lowest of our own sweeps starts.
_LOWEST_HZ = 10.0
# Some 400 Hz of spectrum, and this share of its weight. Less can fall on a line by chance.
_LEAST_BINS, _LEAST_SHARE = 12, 0.3
_NO_SWEEP = "no linear or exponential sweep was found. Give what was played with --stimulus."


@dataclass(frozen=True)
class SweepLaw:
    """A sweep as it was heard: from `start_hz` at `start_s` in the recording, for `duration_s`.

    Where the channel hides the sweep's ends in noise, the range is narrower than the one played.
    """

    law: Law
    """Whether its frequency moves by equal steps or by equal ratios."""
    start_hz: float
    end_hz: float
    """Where it ends, which is under `start_hz` for a falling sweep."""
    start_s: float
    duration_s: float

    @property
    def clear_s(self) -> float:
        """How long before the fundamental, at any frequency of speech, no harmonic is heard."""
        lower, upper = _scale(self.law, np.array([150.0, 300.0]))
        ends = _scale(self.law, np.array([self.start_hz, self.end_hz]))
        return float((upper - lower) / np.ptp(ends) * self.duration_s)

    def stimulus(self, recorded: Audio) -> Audio:
        """The sweep continued, as far as the recording's length and rate allow, both ways."""
        times_s = np.arange(-0.1, recorded.duration_s + 0.1, 1 / recorded.rate_hz)
        ends = _scale(self.law, np.array([self.start_hz, self.end_hz]))
        scaled = ends[0] + (ends[1] - ends[0]) * (times_s - self.start_s) / self.duration_s
        limits = _scale(self.law, np.array([_LOWEST_HZ, 0.499 * recorded.rate_hz]))
        scaled = scaled[(scaled >= limits[0]) & (scaled <= limits[1])]
        hz = scaled if self.law == "linear" else np.exp(scaled)
        return recorded.with_samples(np.sin(2 * np.pi * np.cumsum(hz) / recorded.rate_hz))


def find_sweep(recorded: Audio) -> SweepLaw:
    """Fit a line to the time at which each frequency is loudest, against Hz or against log Hz.

    The channel's response cannot move those times, and a consensus of the frequencies outvotes
    harmonics, hum and other sounds.
    """
    hz, times_s, weights = _loudest_times(recorded)
    if len(hz) < _LEAST_BINS:
        raise NotFoundError(_NO_SWEEP)
    laws: tuple[Law, ...] = ("linear", "exponential")
    fits = [(law, *_consensus(_scale(law, hz), times_s, weights)) for law in laws]
    law, line, misses = max(fits, key=lambda fit: float(_support(fit[2], weights)))
    # A slow sweep stays in one bin for long, and the response's slope decides when it peaks there.
    dwell_s = abs(line[0]) * (_scale(law, hz + 1 / _FRAME_S) - _scale(law, hz))
    agree = np.abs(misses) < _TOLERANCE_S + dwell_s / 2
    # A bin agrees only with most of its neighbours, since a lone one is chance.
    agree &= np.convolve(agree, np.ones(5), "same") >= 3
    if agree.sum() < _LEAST_BINS or weights[agree].sum() < _LEAST_SHARE * weights.sum():
        raise NotFoundError(_NO_SWEEP)
    ends_hz = hz[agree][[0, -1] if line[0] > 0 else [-1, 0]]
    start_s, end_s = np.polyval(line, _scale(law, ends_hz))
    if end_s - start_s < _SHORTEST_S:
        raise NotFoundError(_NO_SWEEP)
    start_hz, end_hz = map(round, ends_hz)
    return SweepLaw(law, start_hz, end_hz, float(start_s), float(end_s - start_s))


def _scale(law: Law, hz: Floats) -> Floats:
    return hz if law == "linear" else np.log(hz)


def _loudest_times(recorded: Audio) -> tuple[Floats, Floats, Floats]:
    """Each frequency that has one loud moment, that moment, and how much it should count."""
    length, hop = fast_size(round(_FRAME_S * recorded.rate_hz)), round(_HOP_S * recorded.rate_hz)
    padded = excerpt(recorded.samples, -length // 2 - hop, len(recorded) + length // 2 + hop)
    power = power_spectra(frames(padded, length, hop))[:, 1:-1].astype(float) + 1e-30
    bins = np.arange(power.shape[1])
    at = 1 + power[1:-1].argmax(axis=0)
    left, middle, right = (np.log(power[at + step, bins]) for step in (-1, 0, 1))
    offsets = (0.5 * (left - right) / np.minimum(left - 2 * middle + right, -1e-9)).clip(-1, 1)
    loudest = power[at, bins]
    # Noise seldom peaks 13 dB over its median, and bins 60 dB down hold the window's leakage.
    clear = (loudest > 20 * np.median(power, axis=0)) & (loudest > 1e-6 * loudest.max())
    hz = (bins + 1) * recorded.rate_hz / length
    times_s = (at + offsets - 1) * hop / recorded.rate_hz
    # Harmonics fill more bins than the fundamental does, so low and strong bins count for more.
    return hz[clear], times_s[clear], (loudest**0.2 / np.sqrt(hz))[clear]


def _support(misses_s: Floats, weights: Floats) -> Floats:
    return np.maximum(0, 1 - (misses_s / _TOLERANCE_S) ** 2) @ weights


def _consensus(scaled: Floats, times_s: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The line that most frequencies agree on, and how far each is from it.

    RANSAC (Fischler and Bolles, "Random sample consensus", 1981), then least squares reweighted by
    Tukey's biweight.
    """
    pairs = generator(0, "sweep").choice(len(scaled), (2, _CANDIDATES), p=weights / weights.sum())
    first, second = pairs[:, pairs[0] != pairs[1]]
    slopes = (times_s[second] - times_s[first]) / (scaled[second] - scaled[first])
    misses = times_s - times_s[first, None] - slopes[:, None] * (scaled - scaled[first, None])
    best = misses[np.argmax(_support(misses, weights))]
    for _ in range(4):
        trust = np.sqrt(weights) * np.maximum(1e-9, 1 - (best / _TOLERANCE_S) ** 2)
        line = np.polyfit(scaled, times_s, 1, w=trust)
        best = times_s - np.polyval(line, scaled)
    return line, best
