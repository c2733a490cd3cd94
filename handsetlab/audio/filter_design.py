"""Designing filters: bands, given responses and changes of rate."""

import math
from dataclasses import replace
from functools import lru_cache
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filters import Filter
from handsetlab.audio.signal import Audio, join_channels, require_audio, require_size
from handsetlab.audio.spectra import fade
from handsetlab.runtime.errors import UsageError

# At 8 kHz this keeps the telephone band flat up to its edge at 3400 Hz.
FLAT_SHARE = 0.85
WIDE_SHARE = 0.95
"""For a change of rate that is only a means to an end, and should take as little as it can."""
# Kaiser's formula is approximate, so 6 dB are added to the 80 that resampling promises.
STOP_DB = 86.0
# Beyond this ratio of rates, going down in two stages takes fewer multiplications.
_ONE_STAGE_RATIO = 3
# The first stage's ripple is then a tenth of a 16-bit step at full scale.
_EXACT_DB = 110.0


def windowed_band(
    low_hz: float, high_hz: float, edge_hz: float, stop_db: float, rate_hz: int
) -> Filter:
    """A Kaiser band-pass, 6 dB down at `low_hz` and `high_hz`, with slopes `edge_hz` wide.

    The ideal response is cut by a Kaiser window. For a stop band A dB down, Kaiser (1974) gives the
    length as (A - 7.95) / (14.36 edge_hz / rate_hz), and the shape as 0.1102 (A - 8.7).
    """
    half = math.ceil((stop_db - 7.95) / 14.36 * rate_hz / edge_hz / 2)
    lags = np.arange(-half, half + 1)
    low, high = 2 * max(0, low_hz) / rate_hz, min(1, 2 * high_hz / rate_hz)
    ideal = high * np.sinc(high * lags) - low * np.sinc(low * lags)
    return Filter(ideal * np.kaiser(len(lags), 0.1102 * (stop_db - 8.7)), half, rate_hz)


def from_gains(gains: NDArray[np.inexact], rate_hz: int) -> Filter:
    """The filter with these gains, real or complex, on an even grid up to the Nyquist frequency.

    This is design by frequency sampling: the inverse transform, centred, under a Tukey window.
    """
    half = len(gains) - 1
    centred = np.fft.fftshift(np.fft.irfft(gains))
    return Filter(centred * _taper(len(centred)), half, rate_hz)


def gain_grid_hz(rate_hz: int, spacing_hz: float = 15.625) -> NDArray[np.float64]:
    """Frequencies for `from_gains`. The default spacing makes a filter 64 ms long."""
    return np.linspace(0, rate_hz / 2, math.ceil(rate_hz / 2 / spacing_hz) + 1)


@lru_cache(maxsize=16)
def _taper(length: int) -> NDArray[np.float64]:
    """Flat over the middle half, so that only the filter's far tails are touched."""
    distance = np.abs(np.arange(length) - length // 2) / (length // 2)
    return fade(2 * (1 - distance))


@lru_cache(maxsize=64)
def resampler(from_hz: int, to_hz: int, flat_share: float = FLAT_SHARE) -> Filter:
    """Flat to `flat_share` of the lower Nyquist frequency, and 80 dB down from that frequency."""
    if from_hz == to_hz:
        return Filter(np.ones(1), 0, from_hz)
    nyquist_hz = min(from_hz, to_hz) / 2
    edge_hz = (1 - flat_share) * nyquist_hz
    low_pass = windowed_band(0, nyquist_hz - edge_hz / 2, edge_hz, STOP_DB, max(from_hz, to_hz))
    if from_hz <= _ONE_STAGE_RATIO * to_hz:
        return replace(low_pass, out_rate_hz=to_hz)
    # On the way to twice the new rate, only what would fold into the new band must be stopped.
    gentle = replace(windowed_band(0, to_hz, to_hz, _EXACT_DB, from_hz), out_rate_hz=2 * to_hz)
    return replace(low_pass, out_rate_hz=to_hz, first_stage=gentle)


def resample(audio: Audio, rate_hz: int, flat_share: float = FLAT_SHARE) -> Audio:
    """Audio at another rate, with its timing kept.

    The filter is a Kaiser-windowed sinc of linear phase. It is flat up to `flat_share` of the lower
    of the two Nyquist frequencies, and at least 80 dB down from that frequency on. The length is
    the nearest whole number of samples to the same duration.
    """
    require_size(0, require_audio(audio).channel_count, rate_hz)
    if not (isinstance(flat_share, Real) and 0 < flat_share <= 0.999):
        raise UsageError(f"flat_share must lie between 0 and 1, not {flat_share!r}.")
    if rate_hz == audio.rate_hz:
        return audio
    design = resampler(audio.rate_hz, int(rate_hz), flat_share)
    if audio.samples.ndim == 1:
        return design(audio)
    return join_channels([design(side) for side in audio.channels()])


def minimum_phase(gains: NDArray[np.floating]) -> NDArray[np.complex128]:
    """The causal response of least delay with these gains, on an even grid up to Nyquist.

    The real cepstrum of the gains is folded onto positive time (Oppenheim and Schafer,
    Discrete-Time Signal Processing, chapter 13).
    """
    cepstrum = np.fft.irfft(np.log(gains))
    cepstrum[1 : len(gains) - 1] *= 2
    cepstrum[len(gains) :] = 0
    return np.exp(np.fft.rfft(cepstrum))
