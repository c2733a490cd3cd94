"""Key presses, ringing and beeps, which would pass for resonances of the line."""

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import frames, power_spectra
from handsetlab.degrade.steps.tone import KEYPAD_COLUMNS_HZ, KEYPAD_ROWS_HZ
from handsetlab.fit.calls.profiles import FRAME_S

# Two harmonics of a high voice may hold nine tenths of a frame's power, but hardly this much.
_PURE_SHARE = 0.98
# Receivers accept a key whose two tones differ by up to 8 dB.
_WEAKER_SHARE = 0.1
# A key press fills two frames. A voice may be one pure line for a moment, but not for 300 ms.
_KEY_FRAMES, _BEEP_FRAMES = 2, 18
# Lower lines are hum or a voice's pitch, and one this far under the peaks is the background.
_LOWEST_HZ, _LOUD_SHARE = 340, 0.01


def without_tones(audio: Audio) -> Audio:
    """The audio with those stretches cut out. If it has none, it is returned as it is."""
    size = round(FRAME_S * audio.rate_hz)
    hop = size // 2
    spectra = power_spectra(frames(audio.samples, size, hop))[:, : round(4000 * FRAME_S)]
    # The Hann window spreads an offset over two bins.
    spectra[:, :2] = 0
    totals = spectra.sum(axis=1)
    is_loud = totals > _LOUD_SHARE * np.quantile(totals, 0.95)
    shares = spectra / (totals[:, None] + np.float32(1e-30))
    is_tone = _in_runs(is_loud & _is_key(shares), _KEY_FRAMES)
    is_tone |= _in_runs(is_loud & _is_beep(shares), _BEEP_FRAMES)
    if not is_tone.any():
        return audio
    # A frame spans two hops, and its tone may reach two more on each side.
    is_cut = np.convolve(is_tone, np.ones(6))[2:] > 0
    return audio.with_samples(audio.samples[~np.repeat(is_cut, hop)[: len(audio)]])


def _is_key(shares: Samples) -> NDArray[np.bool_]:
    bins = np.arange(shares.shape[1])[:, None]
    row, column = (
        (shares @ (np.abs(bins - FRAME_S * group_hz) < 1.5)).max(axis=1)
        for group_hz in (KEYPAD_ROWS_HZ, KEYPAD_COLUMNS_HZ)
    )
    # Three bins hold 98% of a line, or more.
    return (row + column > 0.98 * _PURE_SHARE) & (np.minimum(row, column) > _WEAKER_SHARE)


def _is_beep(shares: Samples) -> NDArray[np.bool_]:
    """One line, or two as close as those of a ringing tone."""
    peaks = shares.argmax(axis=1)
    near = np.abs(np.arange(shares.shape[1]) - peaks[:, None]) <= 3
    return (np.vecdot(shares, near) > _PURE_SHARE) & (peaks >= _LOWEST_HZ * FRAME_S)


def _in_runs(flags: NDArray[np.bool_], least: int) -> NDArray[np.bool_]:
    """Those of the flags that stand in a run of at least that many."""
    runs = np.cumsum(~flags)
    return flags & (np.bincount(runs, flags)[runs] >= least)
