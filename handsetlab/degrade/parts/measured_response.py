"""Impulse responses from files: reading them, changing their rate, and their gain for speech."""

import math
from pathlib import Path

import numpy as np

from handsetlab.audio.files import read
from handsetlab.audio.filters import Filter
from handsetlab.audio.spectra import fade, fast_size
from handsetlab.runtime import limits
from handsetlab.runtime.errors import HandsetlabError, concerning

_GUARD_S = 0.01


def read_response(path: Path) -> Filter:
    """The file's first channel as it is stored, with time zero at its main peak."""
    audio = read(path)
    with concerning(path):
        limits.require_at_most(audio.duration_s, limits.MAX_FILTER_S, "seconds of impulse response")
        taps = audio.channels()[0].samples.astype(np.float64)
        if not taps.any():
            raise HandsetlabError("the impulse response is silent.")
    return Filter(taps, int(np.abs(taps).argmax()), audio.rate_hz)


def at_rate(stored: Filter, rate_hz: int) -> Filter:
    """The same response sampled at another rate, right up to the lower Nyquist frequency."""
    if stored.rate_hz == rate_hz:
        return stored
    ticks_per_s = math.gcd(stored.rate_hz, rate_hz)
    tick_in, tick_out = stored.rate_hz // ticks_per_s, rate_hz // ticks_per_s
    guard = math.ceil(_GUARD_S * ticks_per_s)
    before = -(-stored.delay // tick_in) + guard
    ticks = before + -(-(len(stored.taps) - stored.delay) // tick_in) + guard
    padded = np.pad(stored.taps, (before * tick_in - stored.delay, 0))
    spectrum = np.fft.rfft(padded, ticks * tick_in)
    hz = np.fft.rfftfreq(ticks * tick_in, 1 / stored.rate_hz)
    if rate_hz > stored.rate_hz:
        # A cliff at the old Nyquist frequency would ring for longer than the guard allows.
        spectrum *= fade((stored.rate_hz / 2 - hz) / 200)
    taps = np.fft.irfft(spectrum, ticks * tick_out)
    # A tick can be as long as a second, and what lies before time zero is latency.
    early = math.ceil((stored.delay / stored.rate_hz + _GUARD_S) * rate_hz)
    first = max(0, before * tick_out - early)
    return Filter(taps[first:], before * tick_out - first, rate_hz)


def speech_gain(response: Filter) -> float:
    """The factor by which the filter changes the RMS of speech with the usual mean spectrum."""
    size = fast_size(max(len(response.taps), response.rate_hz // 10))
    hz = np.fft.rfftfreq(size, 1 / response.rate_hz)
    speech = hz**4 / (hz**4 + 130**4) / (1 + (hz / 600) ** 2.5)
    return math.sqrt(np.average(np.abs(np.fft.rfft(response.taps, size)) ** 2, weights=speech))
