"""Finding a signal in its recording, and what can go wrong on the way: clipping and dropouts."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from handsetlab.audio.filter_design import resampler, windowed_band
from handsetlab.audio.filters import Filter, apply_filters, excerpt
from handsetlab.audio.levels import decibels
from handsetlab.audio.signal import TELEPHONE_BAND_HZ, Audio
from handsetlab.audio.spectra import frames
from handsetlab.measure.align import Alignment, align, aligned
from handsetlab.measure.signals import SWEEPS, Signal
from handsetlab.measure.sweeps import deconvolve, require_whole
from handsetlab.measure.tones import (
    CutShortError,
    Envelope,
    LineSpectrum,
    NotFoundError,
    find_offset_hz,
)

# Unrelated sounds have a coherence near 0, and a distorting handset keeps well above this.
LEAST_MATCH = 0.12
# The time in which a small room's echoes build up.
_BUILD_UP_S = 0.3
# Two frames: the same fault is timed to within one on each take.
_SAME_PLACE_S = 0.011
# A converter's top code lies a little under 1.
_FULL_SCALE = 0.9995
# Shorter than any sound card's buffer, so that one lost buffer empties a frame.
_FRAME_S = 0.005
_RATE_HZ = 8000
# A fall within 10 ms that no handset makes in a sound that goes on.
_HOLE_DB = 20.0
# Noise under one step of 16 bits can round to silence by itself.
_FAINTEST_NOISE = 1.5 / 32768


def locate(sent: Audio, recorded: Audio, signal: Signal | None = None) -> Alignment:
    """Where a signal, or else speech, lies in its recording. It must be there from end to end."""
    if signal and signal.frequencies_hz:
        lines = LineSpectrum(recorded, signal)
        if lines.end_s > recorded.duration_s - 0.03:
            raise CutShortError("the tone was still sounding when the recording ended.")
        return Alignment(lines.start_s)
    if signal and signal.kind in SWEEPS:
        found = Alignment(deconvolve(sent, recorded).delay_s(recorded))
    elif (found := align(sent, recorded)).match < LEAST_MATCH:
        raise NotFoundError("what was played cannot be heard in the recording.")
    require_whole(found.delay_s, sent, recorded)
    return found


def reaches_full_scale(recorded: Audio) -> bool:
    return bool(np.count_nonzero(np.abs(recorded.samples) >= _FULL_SCALE) > 2)


def is_clipped(recorded: Audio) -> bool:
    """Whether a file has flat tops at full scale. Floats may go beyond it unharmed."""
    height = np.abs(recorded.samples)
    flat = (height >= _FULL_SCALE) & (height <= 1)
    return bool((flat[2:] & (np.diff(recorded.samples, 2) == 0)).any())


@dataclass(frozen=True)
class Dropout:
    """The first hole or jump in `heard`, a recording on the clock of what was sent."""

    time_s: float
    heard: Audio

    def recurs(self, earlier: "Dropout", signal: Signal | None) -> bool:
        """Accidents do not strike twice alike, as a device's notch, gate or echo does."""
        if abs(self.time_s - earlier.time_s) > _SAME_PLACE_S:
            return False
        if signal and signal.frequencies_hz:
            # None of those can break a steady tone once it has settled.
            return self.time_s < _BUILD_UP_S
        again, _ = aligned(earlier.heard, self.heard, drift_ppm=0.0)
        return _slip_s(earlier.heard, again, signal) is None


def find_dropout(
    sent: Audio, recorded: Audio, found: Alignment, signal: Signal | None = None
) -> Dropout | None:
    heard = found.undo(recorded, sent.duration_s)
    times_s = [_hole_s(sent, heard), _frozen_s(sent, recorded, found)]
    if signal and signal.frequencies_hz:
        offset_hz = find_offset_hz(recorded, signal)
        times_s += [_phase_jump_s(heard, hz + offset_hz) for hz in signal.frequencies_hz]
    else:
        times_s.append(_slip_s(sent, heard, signal))
    found_s = [time_s for time_s in times_s if time_s is not None]
    return Dropout(min(found_s), heard) if found_s else None


@cache
def _telephone_band() -> Filter:
    return windowed_band(350, 3300, 400, 40, _RATE_HZ)


def _frame_levels_db(audio: Audio, *filters: Filter) -> NDArray[np.float64]:
    band = apply_filters(audio, (resampler(audio.rate_hz, _RATE_HZ), *filters))
    framed = frames(band.samples, round(_FRAME_S * _RATE_HZ), round(_FRAME_S * _RATE_HZ))
    return decibels(np.vecdot(framed, framed))


def _around(levels_db: NDArray[np.float64], reach: int) -> NDArray[np.float64]:
    return sliding_window_view(np.pad(levels_db, reach, constant_values=-300), 2 * reach + 1)


def _amid_sound(levels_db: NDArray[np.float64], range_db: float) -> NDArray[np.bool_]:
    """Frames with loud neighbours too, which can be judged when the alignment is a little off."""
    return _around(levels_db, 5).min(axis=1) > levels_db.max() - range_db


def _first_s(marked: NDArray[np.bool_], hop_s: float) -> float | None:
    return float(np.argmax(marked) * hop_s) if marked.any() else None


def _hole_s(sent: Audio, heard: Audio) -> float | None:
    """A sudden fall in what was heard, with none in what was sent."""
    sent_db, heard_db = (_frame_levels_db(audio, _telephone_band()) for audio in (sent, heard))
    count = min(len(sent_db), len(heard_db))
    fall_db = heard_db[: count - 2] - heard_db[2:count]
    fall_db -= np.ptp(_around(sent_db, 2), axis=1)[2:count]
    return _first_s((fall_db > _HOLE_DB) & _amid_sound(sent_db, 25)[2:count], _FRAME_S)


def _frozen_s(sent: Audio, recorded: Audio, found: Alignment) -> float | None:
    """A millisecond of digital silence straight after sound: a buffer that was never filled."""
    run = max(4, recorded.rate_hz // 2000)
    peaks = np.abs(frames(recorded.samples, run, run)).max(axis=1)
    # Over steady noise any such silence is a fault. A noiseless loop has them in every pause.
    noisy = np.percentile(peaks, 5) > _FAINTEST_NOISE
    sudden = peaks[:-3] > (_FAINTEST_NOISE if noisy else 0.02 * peaks.max())
    silent = sudden & (peaks[2:-1] == 0) & (peaks[3:] == 0)
    times_s = (np.flatnonzero(silent) + 2) * run / recorded.rate_hz - found.delay_s
    sounding = np.flatnonzero(_amid_sound(_frame_levels_db(sent), 200 if noisy else 45))
    times_s = times_s[np.isin(times_s // _FRAME_S, sounding)]
    return float(times_s[0]) if len(times_s) else None


def _phase_jump_s(heard: Audio, frequency_hz: float) -> float | None:
    """Lost or repeated samples break a tone's phase, while drift only turns it steadily."""
    envelope = Envelope.of(heard, frequency_hz)
    values = envelope.values[: -round(0.06 / envelope.hop_s)]
    turns = values[2:] * values[:-2].conj()
    jumps = np.abs(np.angle(turns * turns.sum().conj()))
    # The phase also wanders at first, while the room's echoes build up.
    wander = 4 * np.exp(-np.arange(len(jumps)) * envelope.hop_s / (_BUILD_UP_S / 4))
    # A tenth of a radian is about one lost sample of a 675 Hz tone at 48 kHz. In noise, a jump must
    # also be ten times the usual one.
    return _first_s(jumps > max(0.1, 10 * float(np.median(jumps))) + wander, envelope.hop_s)


def _slip_s(sent: Audio, heard: Audio, signal: Signal | None) -> float | None:
    """The first piece that is out of step with the whole.

    A sweep's pieces each have their own frequencies, which the channel may delay a little.
    """
    sweep = signal is not None and signal.kind in SWEEPS
    piece_s, allowed_s, share = (sent.duration_s / 8, 0.008, 0.25) if sweep else (0.75, 0.002, 0.03)
    for start_s in np.arange(0, sent.duration_s - piece_s / 2, piece_s).tolist():
        played, back = (_piece(audio, start_s, piece_s) for audio in (sent, heard))
        found = align(played, back, drift_ppm=0.0)
        # Only a piece that is clearly found, and is no mere tone, has a delay to trust.
        if found.match > 0.5 and abs(found.delay_s) > allowed_s and _timed_share(played) > share:
            return start_s
    return None


def _piece(audio: Audio, start_s: float, duration_s: float) -> Audio:
    start, length = round(start_s * audio.rate_hz), round(duration_s * audio.rate_hz)
    return audio.with_samples(excerpt(audio.samples, start, start + length))


def _timed_share(audio: Audio) -> float:
    """How much of a sound lies in the telephone band, apart from any one tone there."""
    power = np.abs(np.fft.rfft(audio.samples)) ** 2
    band = power[slice(*(round(hz * audio.duration_s) for hz in TELEPHONE_BAND_HZ))]
    return float(np.sort(band)[: -round(60 * audio.duration_s)].sum() / power.sum())
