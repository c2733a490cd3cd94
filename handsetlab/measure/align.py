"""The delay, polarity and clock drift between a signal that was sent and its recording."""

import math
from dataclasses import dataclass, replace

import numpy as np
import soxr
from numpy.typing import NDArray

from handsetlab.audio.filter_design import WIDE_SHARE, resample
from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import fast_size, frames, irfft, rfft, vertex
from handsetlab.runtime.arguments import checked

# Ten times what a poor crystal is off by.
MAX_DRIFT_PPM = 1000.0
# The telephone band is enough to time a signal, and every channel has it.
_WORK_RATE_HZ = 8000
# Over a minute, drift can move a signal by half a block. Longer audio is timed at its ends.
_LONGEST_S = 60.0
# 128 ms, which holds a telephone filter's ringing.
_BLOCK = 1024
# Whitening lifts no band by more than 30 dB, since little was sent in weaker ones.
_WHITENING_RANGE = 1e-3
# Samples at each end that take the ringing of a fractional delay and of the resampler.
_MARGIN = 256

Spectra = NDArray[np.complex64]


@dataclass(frozen=True)
class Alignment:
    """What was sent at time t stands in the recording at `delay_s + t * (1 + drift_ppm / 1e6)`.

    The delay is that of the main peak of the channel's impulse response, and `polarity` is the
    sign of that peak. `match` is the coherence of the two over the band that was sent, each
    frequency counting about equally: 1 for a clean linear channel, near 0 for unrelated sounds.
    A sweep cannot show drift and gets 0. A steady tone's delay is good to a few periods only.
    """

    delay_s: float
    """How late the recording is. It is negative if the recording began after the sound."""
    polarity: int = 1
    drift_ppm: float = 0.0
    """How much longer the sound lasts in the recording, in parts per million."""
    match: float = 1.0

    def recorded_s(self, sent_s: float) -> float:
        """The time in the recording of what was sent at `sent_s`."""
        return self.delay_s + sent_s * (1 + self.drift_ppm / 1e6)

    def undo(self, recorded: Audio, duration_s: float, start_s: float = 0.0) -> Audio:
        """The recording of what was sent from `start_s` on, on the sender's clock and polarity.

        It keeps the recording's rate. What was not recorded is filled with zeros.
        """
        rate_hz, stretch = recorded.rate_hz, 1 + self.drift_ppm / 1e6
        length = math.floor(duration_s * rate_hz + 0.5)
        start = self.recorded_s(start_s) * rate_hz - _MARGIN * stretch
        samples = _from(recorded.samples, start, math.ceil((length + 2 * _MARGIN) * stretch))
        if self.drift_ppm:
            samples = soxr.resample(samples, rate_hz * stretch, rate_hz, quality="VHQ")
        return recorded.with_samples(self.polarity * samples[_MARGIN : _MARGIN + length])

    def restore(self, recorded: Audio, rate_hz: int, length: int, start_s: float = 0.0) -> Audio:
        """Like `undo`, but giving `length` samples at `rate_hz`."""
        # Drift is undone at the higher rate, where the resampler's roll-off costs nothing.
        high = resample(recorded, max(rate_hz, recorded.rate_hz), WIDE_SHARE)
        margin = rate_hz // 25
        part = self.undo(high, (length + 2 * margin) / rate_hz, start_s - margin / rate_hz)
        samples = resample(part, rate_hz, WIDE_SHARE).samples
        return Audio(excerpt(samples, margin, margin + length), rate_hz)


@checked
def align(sent: Audio, recorded: Audio, *, drift_ppm: float | None = None) -> Alignment:
    """Find `sent` in `recorded`. Both are mono, at any rates; the delay may be negative.

    The delay is the peak of the inverse transform of Y X* / |X|^2, for the spectra X that was sent
    and Y that was recorded, with |X|^2 smoothed and floored. That is Roth's weighting in Knapp and
    Carter, "The generalized correlation method for estimation of time delay" (1976). The drift is
    the one that makes short-time cross-spectra add up most coherently. It is estimated unless it is
    given, and is 0 unless it explains the recording better.
    """
    sent, recorded = sent.mono(), recorded.mono()
    rate_hz = min(sent.rate_hz, recorded.rate_hz, _WORK_RATE_HZ)
    sent, recorded = _prepared(sent, rate_hz), _prepared(recorded, rate_hz)
    if not (sent.samples.any() and recorded.samples.any()):
        return Alignment(0.0, 1, drift_ppm or 0.0, 0.0)
    if sent.duration_s > 2 * _LONGEST_S:
        return _align_ends(sent, recorded, drift_ppm)
    found = _main_peak(sent, recorded, drift_ppm or 0.0)
    blocks = _Blocks(sent, found.undo(recorded, sent.duration_s))
    if drift_ppm is None and (estimate := blocks.drift_ppm()):
        found = _main_peak(sent, recorded, estimate)
        blocks = _Blocks(sent, found.undo(recorded, sent.duration_s))
    return replace(found, match=blocks.coherence(0.0))


def aligned(
    sent: Audio, recorded: Audio, *, drift_ppm: float | None = None
) -> tuple[Audio, Alignment]:
    """The recording at the rate, length, timing and polarity of `sent`, and what was undone."""
    found = align(sent, recorded, drift_ppm=drift_ppm)
    return found.restore(recorded, sent.rate_hz, len(sent)), found


def _prepared(audio: Audio, rate_hz: int) -> Audio:
    if len(audio) == 0:
        return Audio(audio.samples, rate_hz)
    return resample(audio.with_samples(audio.samples - audio.samples.mean()), rate_hz)


def _from(samples: Samples, start: float, length: int) -> Samples:
    """`length` samples from a place that may lie between two."""
    whole = round(start)
    if abs(start - whole) < 0.01:
        return excerpt(samples, whole, whole + length)
    size = fast_size(length)
    spectrum = rfft(excerpt(samples, whole, whole + length), size)
    spectrum *= phasors(np.arange(len(spectrum)) * (2 * np.pi * (start - whole) / size))
    return irfft(spectrum, size)[:length]


def phasors(radians: NDArray[np.floating]) -> Spectra:
    """exp(i radians), several times faster than numpy's complex exponential."""
    angles = np.ascontiguousarray(radians, np.float32)
    turned = np.empty(angles.shape, np.complex64)
    turned.real, turned.imag = np.cos(angles), np.sin(angles)
    return turned


def _main_peak(sent: Audio, recorded: Audio, drift_ppm: float) -> Alignment:
    """Deconvolve, over the band that was sent, and take the largest peak."""
    rate_hz, samples = sent.rate_hz, sent.samples
    if drift_ppm:
        samples = soxr.resample(samples, rate_hz, rate_hz * (1 + drift_ppm / 1e6), quality="VHQ")
    size = fast_size(len(samples) + len(recorded) + 64)
    spectrum = rfft(samples, size)
    edges = np.linspace(0, len(spectrum), min(129, len(spectrum))).astype(int)
    power = np.add.reduceat(np.abs(spectrum) ** 2, edges[:-1]) / np.diff(edges)
    weights = 1 / (power / power.max() + _WHITENING_RANGE)
    whitening = np.interp(np.arange(len(spectrum)), (edges[:-1] + edges[1:]) / 2, weights)
    cross = rfft(recorded.samples, size) * spectrum.conj() * whitening.astype(np.float32)
    response = irfft(cross, size)
    coarse = int(np.argmax(np.abs(response)))
    # The true peak lies between samples, and may belong to a neighbouring lobe.
    lags = np.arange(-40, 41)
    offsets = np.arange(-6 * 16, 6 * 16 + 1) / 16
    distances = offsets[:, None] - lags
    kernel = np.sinc(distances) * np.cos(np.pi / 2 * np.clip(distances / 32, -1, 1)) ** 2
    fine = kernel @ response[(coarse + lags) % size]
    best = 1 + int(np.argmax(np.abs(fine[1:-1])))
    lag = coarse + offsets[best] + vertex(*np.abs(fine[best - 1 : best + 2])) / 16
    lag -= size * (coarse > len(recorded))
    return Alignment(float(lag) / rate_hz, 1 if fine[best] >= 0 else -1, drift_ppm, 0.0)


def _align_ends(sent: Audio, recorded: Audio, drift_ppm: float | None) -> Alignment:
    """For long audio: find its first and last minutes, and join them by a straight line."""
    span = round(_LONGEST_S * sent.rate_hz)
    head = align(sent.with_samples(sent.samples[:span]), recorded, drift_ppm=drift_ppm)
    if drift_ppm is not None:
        return head
    last_s = sent.duration_s - _LONGEST_S
    rest = head.undo(recorded, _LONGEST_S + 2, last_s - 1)
    tail = align(sent.with_samples(sent.samples[-span:]), rest, drift_ppm=0.0)
    slip_s = tail.delay_s - 1
    # An end that was not found, or a slip of under a tenth of a sample, shows no drift.
    if tail.match < head.match / 2 or abs(slip_s) * sent.rate_hz < 0.1:
        return head
    delay_s = head.delay_s - slip_s / last_s * _LONGEST_S / 2
    return replace(head, delay_s=delay_s, drift_ppm=head.drift_ppm + 1e6 * slip_s / last_s)


class _Blocks:
    """Short cross-spectra of two roughly aligned signals.

    Under drift the phase at each frequency turns steadily from block to block. The drift is the
    rate of turning that lets them add up best, whatever the channel's own phase may be.
    """

    def __init__(self, sent: Audio, recorded: Audio) -> None:
        self.hop = _BLOCK // 2
        x, y = (self._spectra(audio.samples) for audio in (sent, recorded))
        x_power, y_power = ((np.abs(z) ** 2).sum(axis=0, dtype=np.float64) for z in (x, y))
        weights = x_power / (x_power + _WHITENING_RANGE * x_power.max())
        used = np.flatnonzero((weights > 0.05) & (y_power > 0))
        scale = np.sqrt(weights[used] / weights.sum() / (x_power[used] * y_power[used]))
        self.cross: Spectra = y[:, used] * x[:, used].conj() * scale.astype(np.float32)
        self.cycles_per_ppm = used / _BLOCK * self.hop / 1e6

    def _spectra(self, samples: Samples) -> Spectra:
        padded = excerpt(samples, -self.hop, len(samples) + _BLOCK)
        return rfft(frames(padded, _BLOCK, self.hop) * np.hanning(_BLOCK).astype(np.float32))

    def coherence(self, drift_ppm: float) -> float:
        cycles = np.outer(np.arange(len(self.cross)), self.cycles_per_ppm * drift_ppm)
        return float(np.sum(np.abs((self.cross * phasors(2 * np.pi * cycles)).sum(axis=0)) ** 2))

    def drift_ppm(self) -> float:
        count, bins = self.cross.shape
        # Half a second is too short for any clock to slip.
        if count < 8 or bins == 0:
            return 0.0
        size = fast_size(4 * count)
        turning = np.abs(np.fft.fft(self.cross, size, axis=0, norm="ortho")) ** 2
        step = min(50.0, 1 / (size * self.cycles_per_ppm[-1]))
        grid = np.arange(-MAX_DRIFT_PPM, MAX_DRIFT_PPM, step)
        rows = np.rint(-np.outer(grid, self.cycles_per_ppm) * size).astype(int) % size
        best = float(grid[np.argmax(turning[rows, np.arange(bins)].sum(axis=1))])
        for width in (2 * step, step, step / 4):
            best += width * vertex(*(self.coherence(best + k * width) for k in (-1, 0, 1)))
        still, moving = self.coherence(0.0), self.coherence(best)
        slip = abs(best) / 1e6 * count * self.hop
        # Some drift always fits a little better. It must remove 2% of what is incoherent, in
        # signals that are related at all, and move the end by a twentieth of a sample.
        explains = moving - still > 0.02 * max(1 - still, 0.005) and moving > 0.05
        return best if explains and slip > 0.05 else 0.0
