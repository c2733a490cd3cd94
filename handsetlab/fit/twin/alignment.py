"""Lining a recording up with what was sent, through distortion, drift, wander and jumps of delay.

A delay is followed in two steps, both by the Viterbi algorithm: spectrograms give it to 8 ms, and
generalised cross-correlation (Knapp and Carter, 1976) to a fraction of a sample.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import fast_size, frames, vertex
from handsetlab.degrade.twin.blocks import RATE_HZ, Values, hats
from handsetlab.degrade.twin.line import mel
from handsetlab.fit.twin.frames import (
    BIN_HZ,
    FRAME,
    HOP,
    WINDOW,
    irfft,
    mels_between,
    overlap_add,
    power,
    rfft,
    smoothed,
)
from handsetlab.measure.align import phasors

# The delay is known every 32 ms, and joined by straight lines.
KNOT = 512
"""The samples between the points of a delay track."""
_PATTERN_HOP = 128
_PATTERN_BANDS = hats(mel(BIN_HZ), mels_between(200, 3800, 42))[1:-1].T
_PATTERN_REACH = 75  # Hops, or 0.6 s: more than a jitter buffer holds.
_FINE_REACH = 200  # Samples: what the spectrograms leave in doubt, with room to spare.
# The lags searched for the peak, and those beyond them that take the ringing of its interpolation.
_PEAK_REACH, _PEAK_MARGIN = 2 * _FINE_REACH, 56
_JUMP = 6  # Samples from one knot to the next. Tape wanders by two at most.
# Whitening lifts no band by more than 25 dB, since weaker ones hold mostly noise.
_WHITENING_RANGE = 3e-3
_FINE_WINDOW = np.hanning(2 * KNOT).astype(np.float32)
_RADIANS = (np.pi * np.arange(KNOT + 1) / KNOT).astype(np.float32)
# A freer track must leave no more than this share of what a simpler one leaves incoherent.
_WORTH = {"drift": 0.97, "jumps": 0.85, "wander": 0.7}
_WANDER_COHERENCE = 0.66  # A delay that wanders freely can chase a lost phase up to about here.


@dataclass(frozen=True, eq=False)
class DelayTrack:
    """Sample `i * KNOT` of the clean side stands `delays[i]` samples later in the recording."""

    delays: Values
    polarity: int = 1

    @staticmethod
    def steady(delay: float, length: int) -> "DelayTrack":
        return DelayTrack(np.full(length // KNOT + 2, float(delay)))

    @property
    def jumps(self) -> int:
        return int(np.sum(np.abs(np.diff(self.delays)) > _JUMP))

    def _without_jumps(self) -> Values:
        steps = np.diff(self.delays, prepend=self.delays[0])
        return np.cumsum(steps * (np.abs(steps) <= _JUMP))

    @property
    def drift_ppm(self) -> float:
        times = KNOT * np.arange(len(self.delays))
        return float(1e6 * np.polyfit(times, self._without_jumps(), 1)[0])

    @property
    def wander_ms(self) -> float:
        """The RMS of the delay about its drift."""
        drifted = KNOT * np.arange(len(self.delays)) * self.drift_ppm / 1e6
        return float(np.std(self._without_jumps() - drifted) * 1000 / RATE_HZ)

    def undo(self, recorded: Samples, length: int) -> Samples:
        """The recording on the clean side's clock. What was not recorded is zeros."""
        first, margin = int(np.floor(self.delays.min())), 64
        stop = length + int(np.ceil(self.delays.max())) + margin
        span = excerpt(recorded, first - margin, stop) * np.float32(self.polarity)
        size, delays = fast_size(len(span)), self.delays - first
        spectrum = rfft(span, size)
        if np.ptp(delays) < 1e-3:
            spectrum *= phasors(2 * np.pi * delays[0] * np.fft.rfftfreq(size))
            return irfft(spectrum, size)[margin : margin + length]
        doubled = irfft(spectrum, 2 * size) * np.float32(np.sqrt(2))
        times = np.arange(length)
        places = times + margin + np.interp(times, KNOT * np.arange(len(delays)), delays)
        return ndimage.map_coordinates(doubled, [2 * places], order=3, mode="nearest")


def _viterbi(scores: Values, step_cost: float, jump_cost: float) -> NDArray[np.intp]:
    """The best path through (times, lags), which may move one lag at a time, or jump."""
    totals = np.empty_like(scores)
    totals[0] = scores[0]
    for time in range(1, len(scores)):
        before = totals[time - 1]
        best = np.maximum(before, before.max() - jump_cost)
        np.maximum(best[1:], before[:-1] - step_cost, out=best[1:])
        np.maximum(best[:-1], before[1:] - step_cost, out=best[:-1])
        totals[time] = best + scores[time]
    path, lags = [int(np.argmax(totals[-1]))], np.arange(scores.shape[1])
    for before in totals[-2::-1]:
        apart = np.abs(lags - path[-1])
        path.append(int(np.argmax(before - np.where(apart > 1, jump_cost, apart * step_cost))))
    return np.array(path[::-1])


def pattern(samples: Samples) -> Samples:
    """The log spectrogram less each band's trend and half of each frame's level, in unit frames.

    Filters, compression and distortion leave more of this as it was than of the spectrogram.
    """
    padded = excerpt(samples, -HOP, len(samples) + HOP)
    powers = power(rfft(frames(padded, FRAME, _PATTERN_HOP) * WINDOW)) @ _PATTERN_BANDS
    levels = np.log(powers / (powers.mean(axis=0) + 1e-20) + 0.01)
    levels -= ndimage.uniform_filter1d(levels, 33, axis=0)
    levels -= 0.5 * levels.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(levels, axis=1, keepdims=True)
    return (levels / (sizes + 0.5 * sizes.mean() + 1e-20)).astype(np.float32)


def likeness(first: Samples, second: Samples) -> float:
    """The correlation of two aligned signals' patterns."""
    one, other = pattern(first), pattern(second)
    return float(np.vdot(one, other) / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-20))


class _Correlator:
    """Cross-correlations with one signal, both sides whitened, over lags of up to `reach`."""

    def __init__(self, sent: Samples, reach: int) -> None:
        self._size = fast_size(len(sent) + reach)
        self._conjugate = rfft(_whitened(sent), self._size).conj()

    def __call__(self, heard: Samples) -> Samples:
        """Negative lags wrap round."""
        return irfft(rfft(_whitened(heard), self._size) * self._conjugate, self._size)


def _whitened(samples: Samples) -> Samples:
    """With every frame and bin about equally loud.

    Faint passages and the gaps between partials then count, and it is they that tell one period of
    a distorted note from the next.
    """
    # Two files that both start abruptly would otherwise match there.
    faded, ramp = samples.copy(), np.arange(min(HOP, len(samples) // 2), dtype=np.float32) / HOP
    faded[: len(ramp)] *= ramp
    faded[len(faded) - len(ramp) :] *= ramp[::-1]
    window = np.sqrt(WINDOW)
    cells = rfft(frames(excerpt(faded, -HOP, len(samples) + 2 * HOP), FRAME, HOP) * window)
    sizes = np.abs(cells)
    framed = irfft(cells * (1 / (sizes + 1e-3 * sizes.mean() + 1e-30))) * window
    return overlap_add(framed)[HOP : HOP + len(samples)]


def main_peak(sent: Samples, heard: Samples) -> tuple[int, float]:
    """The lag at which the waveforms agree best, and how many times better than 50 ms away."""
    sizes = np.abs(_Correlator(sent, len(heard))(heard))
    peak = int(np.argmax(sizes))
    rivals = np.roll(sizes, -peak)[RATE_HZ // 20 : -RATE_HZ // 20]
    lag = peak - len(sizes) if peak > len(heard) else peak
    return lag, float(sizes[peak] / (rivals.max() + 1e-30))


def coarse_track(sent: Samples, recorded: Samples, around: int | None) -> DelayTrack:
    """The delay by spectrograms, near `around` if the waveforms have shown that much."""
    one, other = pattern(sent), pattern(recorded)
    if around is None:
        size = fast_size(len(one) + len(other))
        sums = irfft((rfft(other.T, size) * rfft(one.T, size).conj()).sum(axis=0), size)
        peak = int(np.argmax(sums))
        lag = peak - size if peak > len(other) else peak
        around = round(
            _PATTERN_HOP * (lag + vertex(*sums.take([peak - 1, peak, peak + 1], mode="wrap")))
        )
    hops, track = KNOT // _PATTERN_HOP, DelayTrack.steady(around, len(sent))
    other = pattern(
        excerpt(
            recorded,
            around - _PATTERN_REACH * _PATTERN_HOP,
            around + len(sent) + _PATTERN_REACH * _PATTERN_HOP,
        )
    )
    sliding = np.lib.stride_tricks.sliding_window_view(other, 2 * _PATTERN_REACH + 1, axis=0)
    matches = (one[:, None, :] @ sliding[: len(one)])[:, 0] / np.mean(np.vecdot(one, one) + 1e-20)
    padded = np.pad(matches, ((hops // 2, len(track.delays) * hops), (0, 0)))
    scores = padded[: len(track.delays) * hops].reshape(-1, hops, matches.shape[1]).mean(axis=1)
    # Matching frames score up to 1 a knot, so a jump must be borne out for a fifth of a second.
    path = _viterbi(scores, step_cost=3, jump_cost=4)
    # Patterns that hardly match anywhere, as those of held notes, say nothing about the delay.
    if not np.ptp(path) or scores[np.arange(len(path)), path].mean() < 0.3:
        return track
    return DelayTrack(track.delays + _PATTERN_HOP * (path - _PATTERN_REACH))


class _CrossSpectra:
    """Frame by frame, of a reference and of a recording from which `track` has been undone."""

    def __init__(self, reference: Samples, heard: Samples, count: int) -> None:
        x, y = (
            rfft(frames(excerpt(side, -KNOT, count * KNOT), 2 * KNOT, KNOT) * _FINE_WINDOW)
            for side in (reference, heard)
        )
        # Each frame counts about equally, unless it is very faint.
        for side in (x, y):
            loudness = power(side).sum(axis=1, keepdims=True)
            side /= np.sqrt(loudness + 0.05 * loudness.mean() + 1e-30)
        self.cross, self.sent = y * x.conj(), power(x)
        self.sent_sum, self.heard_sum = self.sent.sum(axis=0) + 1e-20, power(y).sum(axis=0) + 1e-20
        both = np.sqrt(self.sent_sum * self.heard_sum)
        self.weights = both / (both + _WHITENING_RANGE * both.max()) / (1 + _RADIANS / 0.4)
        self.whitening = self.weights * (1 + _RADIANS / 0.4) / both

    def path(self, polarity: int) -> Values:
        """The delay that is left at each knot, to a sample."""
        whitened = self.cross * self.whitening
        sizes = np.abs(whitened)
        correlations = irfft(whitened * (1 / np.sqrt(sizes + 0.1 * sizes.mean() + 1e-30)))
        scores = polarity * correlations[:, np.arange(-_FINE_REACH, _FINE_REACH + 1)]
        scores /= np.quantile(np.abs(scores).max(axis=1), 0.75) + 1e-30
        return (_viterbi(scores, step_cost=0.15, jump_cost=4) - _FINE_REACH).astype(float)

    def examine(self, delays: Values) -> tuple[float, Values, Values]:
        """The coherence left by undoing `delays`; each knot's own best delay; and its precision."""
        turned = self.cross * phasors(np.outer(delays.astype(np.float32), _RADIANS))
        summed = turned.sum(axis=0)
        coherence = np.minimum(power(summed) / (self.sent_sum * self.heard_sum), 0.9999)
        gain, noise = summed / self.sent_sum, self.heard_sum * (1.001 - coherence)
        slope = (turned @ (gain.conj() * _RADIANS * self.weights / noise)).imag
        precision = self.sent @ (power(gain) * _RADIANS**2 * self.weights / noise) + 1e-12
        mean = float(coherence @ self.weights / self.weights.sum())
        return mean, delays - np.clip(slope / precision, -2, 2), precision


def _fitted(kind: str, delays: Values, precision: Values, segments: NDArray[np.intp]) -> Values:
    """The track of this kind that is nearest to `delays`, by weighted least squares."""
    if kind == "wander":
        levels = _fitted("jumps", delays, precision, segments)
        weights = precision / precision.mean()
        pulled = weights * (delays - levels)
        # Where little was heard, the neighbours speak for a knot.
        mix = [smoothed(values, 9) * 0.1 + values for values in (pulled, weights)]
        return levels + mix[0] / (mix[1] + 1e-4)

    def mean(values: Values) -> Values:
        return (np.bincount(segments, precision * values) / np.bincount(segments, precision))[
            segments
        ]

    times = np.arange(len(delays)) - mean(np.arange(len(delays), dtype=float))
    slope = (precision * times) @ delays / ((precision * times) @ times + 1e-20)
    return mean(delays) + np.clip(slope, -1e-3 * KNOT, 1e-3 * KNOT) * times * (kind != "steady")


def fine_track(
    reference: Samples, recorded: Samples, track: DelayTrack
) -> tuple[DelayTrack, float]:
    """The simplest track near `track` that explains the recording, and the coherence it gives.

    The `reference` is the clean side, or better, a model's prediction of the real side.
    """
    whole = DelayTrack(_stepped(track.delays), track.polarity)
    heard = whole.undo(recorded, len(reference))
    correlator = _Correlator(reference, _PEAK_REACH + _PEAK_MARGIN)
    _, polarity = _peak(correlator(heard))
    spectra = _CrossSpectra(reference, heard, len(track.delays))
    path = whole.delays + spectra.path(polarity)
    segments = np.cumsum(np.abs(np.diff(path, prepend=path[0])) > _JUMP, dtype=np.intp)
    precision = spectra.examine(path - whole.delays)[2]
    best, best_coherence = whole.delays, -1.0
    for kind in ("steady", *_WORTH):
        if kind == "jumps" and not segments.any():
            continue
        parts = segments if kind in ("jumps", "wander") else np.zeros_like(segments)
        delays = path if kind == "wander" else _fitted(kind, path, precision, parts)
        if kind == "steady":
            delays = np.full(len(path), np.median(whole.delays))
        for _ in range(0 if kind == "steady" else 3):
            _, own, precision = spectra.examine(delays - whole.delays)
            delays = _fitted(kind, whole.delays + own, precision, parts)
        coherence = spectra.examine(delays - whole.delays)[0]
        if kind == "wander" and coherence < _WANDER_COHERENCE:
            continue
        if kind == "steady" or 1 - coherence < _WORTH[kind] * (1 - best_coherence):
            best, best_coherence = delays, coherence
    found = DelayTrack(best, track.polarity)
    lag, polarity = _peak(correlator(found.undo(recorded, len(reference))))
    return DelayTrack(best + lag, track.polarity * polarity), best_coherence


def _stepped(delays: Values) -> Values:
    """Whole samples that change only where the delay has moved far, so that frames stay whole."""
    held, steps = round(float(np.median(delays[:8]))), []
    for delay in delays:
        held = round(delay) if abs(delay - held) > _FINE_REACH / 4 else held
        steps.append(held)
    return np.array(steps, float)


def _peak(correlation: Samples) -> tuple[float, int]:
    """The lag and sign of the largest correlation within reach, to a fraction of a sample."""
    near = correlation[np.arange(-_PEAK_REACH - _PEAK_MARGIN, _PEAK_REACH + _PEAK_MARGIN)]
    fine = irfft(rfft(near), 8 * len(near))[8 * _PEAK_MARGIN : -8 * _PEAK_MARGIN]
    best = 1 + int(np.argmax(np.abs(fine[1:-1])))
    lag = (best + vertex(*np.abs(fine[best - 1 : best + 2]))) / 8 - _PEAK_REACH
    return lag, 1 if fine[best] >= 0 else -1
