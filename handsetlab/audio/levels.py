"""Levels: mean power, the active speech level of ITU-T P.56, and measured SNR."""

import math
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handsetlab.audio.envelopes import recent_maximum
from handsetlab.audio.filters import Filter, Filtering
from handsetlab.audio.processors import BLOCK_SAMPLES, NO_SAMPLES, blocks_of
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import FRAME_S, HOP_S, frame_powers, frames

FULL_SCALE_DB = 114.0
"""The sound pressure level of 0 dBov, which puts speech at -26 dBov at the papers' 88 dB."""

# Even a closely trimmed sentence has this share of frames with no speech in them.
PAUSE_SHARE = 0.1
_SUMMED_AT_ONCE = 1 << 16
# The time constant, the hangover and the margin are those of ITU-T P.56.
_TIME_CONSTANT_S = 0.03
_ENVELOPE_HZ = 1000
_HANGOVER_S = 0.2
_MARGIN_DB = 15.9
# P.56 has fifteen thresholds, each twice the last. Ours are the powers of two that float32 has.
_THRESHOLDS = 2.0 ** np.arange(-126, 128)
_MANTISSA_BITS = 23
# What rounding leaves of a constant, once its mean is taken out, is under this share of it.
_ROUNDING = 1e-6


def to_db(power: float) -> float:
    return 10 * math.log10(power) if power > 0 else -math.inf


def sine_amplitude(level_db: float) -> float:
    """The peak of a sine whose RMS is `level_db` in dB SPL: sqrt(2) 10^((level_db - 114) / 20)."""
    return math.sqrt(2) * 10 ** ((level_db - FULL_SCALE_DB) / 20)


def mean_square(samples: Samples) -> float:
    # Short float32 sums added in float64 stay exact enough for hours of audio.
    total = 0.0
    for start in range(0, len(samples), _SUMMED_AT_ONCE):
        block = samples[start : start + _SUMMED_AT_ONCE]
        total += float(block.dot(block))
    return total / max(1, len(samples))


def without_offset(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """The blocks less their DC offset, which is no sound and so counts in no level.

    The offset is the mean over about the last `BLOCK_SAMPLES`: of all of a shorter signal.
    """
    offset, weight = 0.0, 0
    for block in blocks:
        weight = min(weight + len(block), max(BLOCK_SAMPLES, len(block)))
        offset += (float(block.sum()) - offset * len(block)) / max(1, weight)
        rest = block - np.float32(offset)
        faint = _ROUNDING * abs(offset)
        constant = len(block) and abs(rest[0]) < faint and np.abs(rest).max() < faint
        yield np.zeros_like(block) if constant else rest


def mean_power_of(blocks: Iterable[Samples]) -> float:
    """The mean square of a signal that comes in blocks, without its offset."""
    energy, length = 0.0, 0
    for block in without_offset(blocks):
        energy += mean_square(block) * len(block)
        length += len(block)
    return energy / max(1, length)


def peak_power(audio: Audio) -> float:
    return peak_power_of(blocks_of(audio.samples), audio.rate_hz)


def peak_power_of(blocks: Iterable[Samples], rate_hz: int) -> float:
    """The largest mean square over 20 ms frames, 10 ms apart. A shorter signal is one frame."""
    size, hop = round(FRAME_S * rate_hz), round(HOP_S * rate_hz)
    peaks, rest = [], NO_SAMPLES
    for block in without_offset(blocks):
        held = np.concatenate([rest, block]) if len(rest) else block
        framed = frames(held, size, hop)
        if len(framed):
            peaks.append(float(np.vecdot(framed, framed).max()))
        rest = held[len(framed) * hop :]
    return max(peaks) / size if peaks else mean_square(rest)


def active_level_dbov(audio: Audio) -> float | None:
    return active_level_of(blocks_of(audio.samples), audio.rate_hz)


def active_level_of(blocks: Iterable[Samples], rate_hz: int) -> float | None:
    """The active speech level by ITU-T P.56 method B, or None where nothing is active.

    The envelope is |x| through two one-pole smoothers of 30 ms. At a threshold c, speech is active
    while the envelope has reached c within the last 200 ms, and its level A(c) is the energy over
    the active time. The result is the A(c) that lies 15.9 dB above its own threshold.

    The envelope is followed once a millisecond, which agrees with the standard's sample-by-sample
    version within 0.02 dB. The thresholds go on beyond the standard's range, so very faint and
    very loud files are measured as well as ordinary ones.
    """
    step = max(1, rate_hz // _ENVELOPE_HZ)
    smoothing = Filtering(_ENVELOPE_HZ, (_smoother(step / rate_hz),))
    hangover = round(_HANGOVER_S * rate_hz / step)
    rest, recent = NO_SAMPLES, np.zeros(0, np.uint8)
    energy, length, counts = 0.0, 0, np.zeros(len(_THRESHOLDS) + 2, np.intp)
    for block in without_offset(blocks):
        energy += mean_square(block) * len(block)
        length += len(block)
        waiting = np.concatenate([rest, block]) if len(rest) else block
        rectified = np.abs(frames(waiting, step, step)) @ np.full(step, 1 / step, np.float32)
        rest = waiting[len(rectified) * step :]
        if len(rectified):
            # A float's exponent says which powers of two it reaches.
            exponents = (smoothing.process(rectified).view(np.int32) >> _MANTISSA_BITS).astype("u1")
            known = np.concatenate([recent, exponents])
            held = recent_maximum(known, hangover + 1)[len(recent) :]
            counts += np.bincount(held, minlength=len(counts))
            recent = known[-hangover:]
    if not 0 < energy < math.inf or length < step:
        return None
    activity = np.cumsum(counts[-2:0:-1])[::-1] / counts.sum()
    levels_db = 10 * np.log10(energy / length / activity[activity > 0])
    excess_db = levels_db - 20 * np.log10(_THRESHOLDS[activity > 0])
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
def _smoother(step_s: float) -> Filter:
    """The impulse response of P.56's two one-pole smoothers in a row: (1 - g)^2 (n + 1) g^n.

    scipy's `lfilter` would do, but importing it takes longer than a whole one-file command.
    """
    decay = math.exp(-step_s / _TIME_CONSTANT_S)
    lags = np.arange(round(14 * _TIME_CONSTANT_S / step_s))
    return Filter((1 - decay) ** 2 * (lags + 1) * decay**lags, 0, _ENVELOPE_HZ)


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
    """The SNR of a recording, estimated from the recording alone.

    It is 10 log10 of the power of the loudest 20 ms frame over the mean power of the quietest tenth
    of the frames.
    """
    return snr_of_frames_db(frame_powers(centred(audio)))


def centred(audio: Audio) -> Audio:
    """Mono audio less its DC offset. Digital silence is padding, with no offset, and stays."""
    sounding = audio.samples != 0
    offset = audio.samples.sum() / max(1, int(np.count_nonzero(sounding)))
    return audio.with_samples(np.where(sounding, audio.samples - offset, 0))


def decibels(power: ArrayLike) -> NDArray[np.float64]:
    """Powers in dB, with zero held at -300 so that every result is a number."""
    return 10 * np.log10(np.maximum(np.asarray(power, float), 1e-30))
