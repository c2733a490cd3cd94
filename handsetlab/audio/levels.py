"""Levels: mean power, the active speech level of ITU-T P.56, and measured SNR."""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import frame_powers, frames, speech_frames

FULL_SCALE_DB = 114.0
"""The sound pressure level of 0 dBov, which puts speech at -26 dBov at the papers' 88 dB."""

PAUSE_SHARE = 0.1
_SUMMED_AT_ONCE = 1 << 16
_TIME_CONSTANT_S = 0.03
_HANGOVER_S = 0.2
_MARGIN_DB = 15.9
_THRESHOLDS = 2.0 ** np.arange(-15, 0)


def to_db(power: float) -> float:
    return 10 * math.log10(power) if power > 0 else -math.inf


def sine_amplitude(level_db: float) -> float:
    """The peak of a sine whose RMS is `level_db` on the sound pressure scale."""
    return math.sqrt(2) * 10 ** ((level_db - FULL_SCALE_DB) / 20)


def mean_square(samples: Samples) -> float:
    # Short float32 sums added in float64 stay exact enough for hours of audio.
    total = 0.0
    for start in range(0, len(samples), _SUMMED_AT_ONCE):
        block = samples[start : start + _SUMMED_AT_ONCE]
        total += float(block.dot(block))
    return total / max(1, len(samples))


def peak_power(audio: Audio) -> float:
    """The largest mean square over 20 ms frames, 10 ms apart."""
    framed = speech_frames(audio)
    return float(np.vecdot(framed, framed).max(initial=0)) / framed.shape[1]


def active_level_dbov(audio: Audio) -> float | None:
    """The active speech level by P.56 method B, or None where nothing is active.

    The envelope is followed once a millisecond, which agrees with the standard's sample-by-sample
    version within 0.02 dB. The thresholds follow the signal's own power of two, so very faint and
    very loud files are measured as well as ordinary ones.
    """
    power = mean_square(audio.samples)
    step = max(1, audio.rate_hz // 1000)
    if power == 0 or len(audio) < step:
        return None
    rectified = np.abs(frames(audio.samples, step, step)) @ np.full(step, 1 / step, np.float32)
    step_s = step / audio.rate_hz
    envelope = np.convolve(rectified, _smoother(step_s))[: len(rectified)]
    held = np.sort(_recent_maximum(envelope, round(_HANGOVER_S / step_s) + 1))
    thresholds = _THRESHOLDS * 2.0 ** (math.ceil(math.log2(power) / 2) + 8)
    activity = 1 - np.searchsorted(held, thresholds) / len(held)
    levels_db = 10 * np.log10(power / activity[activity > 0])
    excess_db = levels_db - 20 * np.log10(thresholds[activity > 0])
    below = np.flatnonzero(excess_db <= _MARGIN_DB)
    if len(below) == 0 or below[0] == 0:
        return None
    around = [below[0], below[0] - 1]
    return float(np.interp(_MARGIN_DB, excess_db[around], levels_db[around]))


def gain_to_active_db(audio: Audio, active_dbov: float) -> float:
    """The gain that brings speech to an active level; 0 for audio with no activity."""
    level = active_level_dbov(audio)
    return 0.0 if level is None else active_dbov - level


@cache
def _smoother(step_s: float) -> Samples:
    """The impulse response of P.56's two one-pole smoothers in a row."""
    decay = math.exp(-step_s / _TIME_CONSTANT_S)
    lags = np.arange(round(14 * _TIME_CONSTANT_S / step_s))
    return ((1 - decay) ** 2 * (lags + 1) * decay**lags).astype(np.float32)


def _recent_maximum(values: Samples, span: int) -> Samples:
    held, covered = values.copy(), 1
    while covered < span:
        shift = min(covered, span - covered)
        held[shift:] = np.maximum(held[shift:], held[:-shift])
        covered += shift
    return held


def pause_frames(powers: Samples) -> NDArray[np.intp]:
    """The indices of the quietest tenth of the frames.

    A little digital silence is padding and says nothing about the noise, so it is passed over.
    """
    silent = np.count_nonzero(powers == 0)
    padding = silent if silent < len(powers) / 5 else 0
    count = max(1, round(PAUSE_SHARE * (len(powers) - padding)))
    return np.argsort(powers)[padding : padding + count]


def snr_of_frames_db(powers: Samples) -> float:
    """Peak frame power over the mean power of the pauses; infinite if they are silent."""
    floor = float(powers[pause_frames(powers)].mean()) if len(powers) else 0.0
    return to_db(float(powers.max()) / floor) if floor > 0 else math.inf


def measured_snr_db(audio: Audio) -> float:
    """The SNR of a recording, estimated from the recording alone."""
    return snr_of_frames_db(frame_powers(audio))


def decibels(power: ArrayLike) -> NDArray[np.float64]:
    """Powers in dB, with zero held at -300 so that every result is a number."""
    return 10 * np.log10(np.maximum(np.asarray(power, float), 1e-30))
