"""A channel's magnitude spectrum from a recorded sweep, and the FIR filter that best matches it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filters import excerpt
from handsetlab.audio.levels import decibels
from handsetlab.audio.signal import Audio
from handsetlab.audio.spectra import fast_size, frames, power_spectra
from handsetlab.measure.sweeps import (
    Floats,
    ImpulseResponse,
    deconvolve,
    require_whole,
    swept_range_hz,
)
from handsetlab.runtime.errors import HandsetlabError

# A tenth of what a listener can notice.
GOOD_FIT_DB = 0.1
# Resolves about a hertz, which is finer than any resonance that is kept.
_LONGEST_FILTER_S = 1.0
# Deeper notches, and hum's range, would decide the length and add nothing to speech.
_JUDGED_RANGE_DB = 40.0
_LOWEST_JUDGED_HZ = 100.0
# Holds the part of a linear-phase response that comes before its peak.
_BEFORE_S = 0.05
# Each part of the response is twice as long as the last, up to a small room's.
_TAILS_S = (0.008, 0.016, 0.032, 0.064, 0.128, 0.256, 0.512)
# Twice the longest filter, so that it does not wrap round.
_GRID_S = 2


@dataclass(frozen=True)
class Magnitude:
    """Gain, and the gain that noise alone would show, every half hertz from 0 to Nyquist."""

    gain: Floats
    noise: Floats
    rate_hz: int
    range_hz: tuple[float, float]

    @property
    def hz(self) -> Floats:
        return np.arange(len(self.gain)) / _GRID_S

    def scaled(self, gain_db: float | Floats) -> "Magnitude":
        factor = 10 ** (gain_db / 20)
        return replace(self, gain=self.gain * factor, noise=self.noise * factor)


def smoothed_db(gain: Floats, centres_hz: Floats) -> Floats:
    """Gains on the grid of a `Magnitude`, averaged in power over a twelfth of an octave."""
    low, high = (np.rint(centres_hz * 2 ** (side / 24) * _GRID_S).astype(int) for side in (-1, 1))
    edges = np.stack([low, high + 1], axis=1).clip(0, len(gain))
    sums = np.add.reduceat(np.append(gain**2, 0), edges.ravel())[::2]
    return decibels(sums / np.maximum(1, edges[:, 1] - edges[:, 0]))


def measure_magnitude(sent: Audio, recorded: Audio, clear_s: float = 0.0) -> Magnitude:
    """Deconvolve, and keep each later part of the impulse response where it stands over the noise.

    So a short response takes in little noise, and a resonance still rings as long as it did.
    Each part gets the Wiener gain 1 - 1.3 N / S, from its own smoothed power S and its noise N.
    Beyond the range that was sent, the gain stays at that of the nearer end. `clear_s` is how
    far ahead of the response the harmonics are known to lie; with room there, a stimulus that is
    only estimated may be some way off.
    """
    before_s = min(max(_BEFORE_S, clear_s / 2), 0.2)
    # Silence around the stimulus, 40 dB down, is no part of the sweep.
    sounding = np.flatnonzero(np.abs(sent.samples) > 0.01 * np.abs(sent.samples).max())
    sent = sent.with_samples(sent.samples[sounding[0] : sounding[-1] + 1])
    impulse = deconvolve(sent, recorded)
    delay_s = impulse.delay_s(recorded)
    require_whole(delay_s, sent, recorded, slack_s=0.1 + sent.duration_s / 5)
    first, last = (round((s - delay_s) * sent.rate_hz) for s in (0, recorded.duration_s))
    low_hz, high_hz = swept_range_hz(sent.with_samples(sent.samples[max(0, first) : last]))
    # The very ends of a sweep are weak.
    low_hz, high_hz = low_hz * 1.1 + 10, min(high_hz - 40, 0.49 * recorded.rate_hz)
    # Under half an octave or so is a tone or a warble.
    if high_hz < 1.5 * low_hz:
        raise HandsetlabError("the stimulus covers too few frequencies. It should be a sweep.")

    size = _GRID_S * recorded.rate_hz
    hz = np.arange(size // 2 + 1) / _GRID_S
    noise_per_s = _noise_per_s(impulse, sent, recorded, hz)
    spectrum, noise = np.zeros(len(hz), complex), np.zeros(len(hz))
    part = impulse.span(-before_s, _TAILS_S[-1])
    times_s = np.arange(len(part)) / recorded.rate_hz - before_s
    inner = np.zeros(len(part))
    # A falling sweep's harmonics come after the response, where a long window would take them in.
    for tail_s in _TAILS_S[: 4 if _falls(sent) else None]:
        window = ImpulseResponse.window(times_s, min(tail_s, before_s), tail_s)
        ring = np.fft.rfft(part * (window - inner), size)
        ring_noise = noise_per_s * np.sum((window - inner) ** 2) / recorded.rate_hz
        heard = _averaged(np.abs(ring) ** 2, round(8 / tail_s * _GRID_S))
        share = (
            (1 - 1.3 * ring_noise / (np.maximum(heard, ring_noise) + 1e-300)).clip(0, 1)
            if inner.any()
            else 1.0
        )
        spectrum += share * ring
        noise += share**2 * ring_noise
        inner = window

    held = np.rint(hz.clip(low_hz, high_hz) * _GRID_S).astype(int)
    return Magnitude(
        np.abs(spectrum)[held], np.sqrt(noise)[held], recorded.rate_hz, (low_hz, high_hz)
    )


def design_filter(target: Magnitude, taps: int | None = None) -> tuple[Floats, Floats, float]:
    """The linear-phase FIR filter of least squared error: its taps, its gains and its error.

    Over an even grid, that filter is the middle of the target's own impulse response. Unless the
    length is given it doubles until the fit is good. The error is the RMS in dB, after smoothing,
    from 100 Hz up, where the target is clear of the noise and within 40 dB of its peak.
    """
    ideal = np.fft.irfft(target.gain)
    octaves = math.log2(target.range_hz[1] / target.range_hz[0])
    centres_hz = np.geomspace(*target.range_hz, max(2, round(24 * octaves)))
    wanted_db = smoothed_db(target.gain, centres_hz)
    clear_db = wanted_db - smoothed_db(target.noise, centres_hz)
    judged = (wanted_db > wanted_db.max() - _JUDGED_RANGE_DB) & (clear_db > 10)
    judged &= centres_hz >= _LOWEST_JUDGED_HZ
    judged[np.argmax(wanted_db)] = True
    longest = round(_LONGEST_FILTER_S * target.rate_hz / 2)
    half = min(taps // 2, longest) if taps else max(1, longest // 256)
    while True:
        coefficients = np.concatenate([ideal[len(ideal) - half :], ideal[: half + 1]])
        gain = np.abs(np.fft.rfft(coefficients, len(ideal)))
        error_db = math.sqrt(np.mean((smoothed_db(gain, centres_hz) - wanted_db)[judged] ** 2))
        if taps or error_db <= GOOD_FIT_DB or 2 * half > longest:
            return coefficients, gain, error_db
        half *= 2


def _averaged(values: Floats, width: int) -> NDArray[np.float64]:
    sums = np.cumsum(np.pad(values, (width // 2 + 1, width // 2), "reflect"))
    return np.abs(sums[-len(values) :] - sums[: len(values)]) / (2 * (width // 2) + 1)


def _falls(sent: Audio) -> bool:
    first, second = (
        np.count_nonzero(np.diff(half > 0)) for half in np.array_split(sent.samples, 2)
    )
    # Noise crosses zero about as often in both halves, and a sweep far more often in one.
    return bool(first > 1.2 * second)


def _noise_per_s(impulse: ImpulseResponse, sent: Audio, recorded: Audio, hz: Floats) -> Floats:
    """The squared gain that each second of the impulse response's noise adds, at each frequency.

    A sweep is brief at any one frequency, so the median over the recording is its noise. For other
    stimuli that is too high, and the impulse response's own far sides are the better guide.
    """
    length = fast_size(round(0.064 * recorded.rate_hz))
    framed = frames(excerpt(recorded.samples, 0, max(length, len(recorded))), length, length // 2)
    usual = np.median(power_spectra(framed[framed.any(axis=1)]), axis=0) / math.log(2)
    density = np.interp(hz, np.fft.rfftfreq(length, 1 / recorded.rate_hz), usual) / recorded.rate_hz
    size = _GRID_S * sent.rate_hz * math.ceil(sent.duration_s / _GRID_S)
    energy = np.abs(np.fft.rfft(sent.samples.astype(float), size) / sent.rate_hz) ** 2
    energy = np.interp(hz, np.fft.rfftfreq(size, 1 / sent.rate_hz), energy)
    from_recording = _averaged(density, 100 * _GRID_S) / (_averaged(energy, 20 * _GRID_S) + 1e-30)
    sides = [impulse.span(*span) for span in ((-0.45, -0.2), (0.55, 0.8))]
    from_sides = [np.abs(np.fft.rfft(side, 2 * len(hz) - 2)) ** 2 / 0.25 for side in sides]
    return np.minimum(from_recording, _averaged(np.maximum(*from_sides), 100 * _GRID_S))
