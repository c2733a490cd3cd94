"""Measuring a recording by itself: level, SNR, bandwidth, clipping, silence, dropouts and hum.

It is read once, in stretches of 16 s, so memory does not grow with its length.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from handsetlab.audio.envelopes import recent_maximum
from handsetlab.audio.filter_design import resample
from handsetlab.audio.levels import active_level_of, to_db
from handsetlab.audio.processors import Fifo, blocks_of
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import frames, rfft
from handsetlab.corpus.copies import FOLD_S, LOW_RATE_HZ, Fingerprint, folded_envelope, signature
from handsetlab.corpus.pauses import (
    PauseSpectrum,
    find_pauses,
    in_bands,
    mean_spectrum,
    pause_spectrum,
    variances,
)

_STRETCH_S = 4 * FOLD_S
# The shortest packet, of 10 ms, covers a whole tick wherever it falls. Four ticks make a frame.
_TICK_S, _FRAME_TICKS = 0.005, 4
# P.56's margin of 15.9 dB below the active level, and its hangover of 200 ms, in frames.
_ACTIVE_SHARE, _HANGOVER_FRAMES = 10**-1.59, 10
# A flat top holds samples within this share of the extreme. The shoulder is the fifth below it.
_TOP, _SHOULDER = 0.999, 0.8
# A sine has 0.075 as many samples at its top as on its shoulder, and speech has fewer.
_PILE_UP, _LEAST_CLIPPED = 0.15, 6
# Heights are counted in sixteenths of the peak, from a quarter up. In AN4, no count passes the
# lowest before it, plus three standard errors, by more than 1.07 times.
_HEIGHT_BINS, _COUNTED_FROM, _RISE = 16, 0.25, 1.25
_LEAST_BURSTS, _BETWEEN_BURSTS_S = 3, 0.05
# A dropout falls, within 10 ms, from within 25 dB of the speech to 35 dB under that, and comes back
# as abruptly. No stop or creak in AN4 does. Longer gaps are pauses that were gated.
_EDGE_SHARE, _DROPOUT_DEPTH, _GAP_SHARE, _LONGEST_DROPOUT_S = 10**-2.5, 10**-3.5, 10**-4.5, 0.5
_EDGE_OVER_NOISE = 4
# With this share of the speech's span in silences of 100 ms, the pauses are gone, noise and all.
_GATED_SHARE, _GATED_S = 0.08, 0.1
# Wideband speech falls by 35 to 50 dB up to 8 kHz, and a resampler's stop band by more than 60.
_BAND_RANGE, _BAND_SMOOTHING_BINS = 10**-5.5, 3
# The bottom of the band is so near the peak that a frame's own leakage allows less range there.
_BOTTOM_RANGE = 10**-2.5
# Grids keep to 1% of their nominal frequency. These harmonics lie in the flat band of LOW_RATE_HZ.
_MAINS_HZ, _DRIFTS, _HARMONICS = np.array([50, 60]), np.linspace(0.99, 1.01, 61), np.arange(1, 14)
_HUM_WINDOW, _HUM_SIZE = 2 * LOW_RATE_HZ, 8192
# Noise passes n times its median once in 2**n tries, and a file gives some hundreds of tries.
_HUM_PROMINENCE = 25


@dataclass(frozen=True, slots=True)
class Measures:
    """What one channel of one utterance measures. None stands for what cannot be told.

    `level_dbov` is the active speech level of ITU-T P.56. `snr_db` is the power of the active
    speech, less the noise, over the power of the pauses; it is unknown if they are `gated` to
    digital silence. From `low_hz` to `high_hz`, the speech is stronger than the noise and within
    55 dB of its strongest frequency, or 25 dB at the bottom.
    `clipped_pct` counts the samples on flat tops, at any level.
    `hum_db` is the power of the harmonics of `hum_hz`, up to the 13th, against the speech's.
    `fault_s` is the time of the first dropout, or else of the worst clipping.
    """

    duration_s: float
    """How long it lasts, pauses included."""
    level_dbov: float | None = None
    peak_dbov: float | None = None
    """The highest sample, where 0 is full scale."""
    snr_db: float | None = None
    low_hz: float | None = None
    high_hz: float | None = None
    clipped_pct: float = 0.0
    silence_pct: float = 0.0
    """The share of its time that is digital silence."""
    gated: bool = False
    dropouts: int = 0
    """How many gaps cut into the speech."""
    hum_hz: int | None = None
    hum_db: float | None = None
    dc_offset: float = 0.0
    """The mean of its samples, where 1 is full scale."""
    fault_s: float | None = None


class QualityMeter:
    """Reads one channel to its end, and then gives what it has found."""

    def __init__(self, blocks: Iterable[Samples], rate_hz: int) -> None:
        self._rate_hz, self._tick = rate_hz, round(_TICK_S * rate_hz)
        self._length = self._silent_ticks = self._gated_ticks = self._active_frames = 0
        self._sum = self._peak = self._speech_energy = self._hum_weight = 0.0
        self._spoken_ticks = self._dropouts = 0
        self._dropout_s: float | None = None
        self._clipped: list[tuple[int, float]] = []
        self._noises: list[float] = []
        self._pauses: list[PauseSpectrum | None] = []
        self._first = np.zeros(0, np.float32)
        self._spectra = np.zeros((2, _FRAME_TICKS * self._tick // 2 + 1))
        self._hum_spectrum = np.zeros(_HUM_SIZE // 2 + 1)
        self._envelope = folded_envelope(self._first)
        self._hash = xxh3_128(seed=rate_hz)
        self._level_dbov = active_level_of(self._measuring(blocks), rate_hz)

    def quality(self) -> Measures:
        if not self._length:
            return Measures(0.0)
        speech = self._speech_energy / max(1, self._active_frames)
        gated = self._gated_ticks > _GATED_SHARE * self._spoken_ticks
        noise = 0.0 if gated or not self._noises else sorted(self._noises)[len(self._noises) // 2]
        low_hz, high_hz = _band_hz(self._spectra, self._rate_hz) if speech > 0 else (None, None)
        hum = _hum(self._hum_spectrum / self._hum_weight) if speech > 0 else None
        clipped, clipped_s = max(self._clipped, default=(0, 0.0))
        worst_s = clipped_s if clipped else None
        return Measures(
            duration_s=self._length / self._rate_hz,
            level_dbov=_rounded(self._level_dbov),
            peak_dbov=_rounded(to_db(self._peak**2)) if self._peak else None,
            snr_db=_rounded(to_db(speech / noise)) if speech > 0 and noise else None,
            low_hz=low_hz,
            high_hz=high_hz,
            clipped_pct=100 * sum(count for count, _ in self._clipped) / self._length,
            silence_pct=round(100 * self._silent_ticks / max(1, self._length // self._tick), 2),
            gated=gated,
            dropouts=self._dropouts,
            hum_hz=hum[0] if hum else None,
            hum_db=_rounded(to_db(hum[1] / speech)) if hum else None,
            dc_offset=round(self._sum / self._length, 5),
            fault_s=_rounded(worst_s if self._dropout_s is None else self._dropout_s),
        )

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(
            self._hash.intdigest(), signature(self._envelope), self._active_frames * 4 * _TICK_S
        )

    def pause_spectra(self, pieces: int) -> list[PauseSpectrum | None]:
        """The spectrum of the pauses in each of up to `pieces` parts of the recording."""
        if pieces == 1 or len(self._pauses) > 2:
            found = [spectrum for spectrum in self._pauses if spectrum is not None]
            return [*found[:: max(1, -(-len(found) // pieces))]]
        parts = np.array_split(self._first, pieces)
        return [pause_spectrum(Audio.unchecked(part, self._rate_hz)) for part in parts]

    def _measuring(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        """The same samples, measured as they pass. No stretch is short, unless the whole is."""
        waiting, size = Fifo(), _STRETCH_S * self._rate_hz
        for block in blocks:
            waiting.push(block)
            while len(waiting) >= 2 * size:
                yield from self._measured(waiting.pop(size))
        if len(waiting):
            yield from self._measured(waiting.pop(len(waiting)))

    def _measured(self, samples: Samples) -> Iterator[Samples]:
        start_s, total = self._length / self._rate_hz, float(samples.sum())
        if not self._length:
            self._first = samples
        self._length += len(samples)
        self._sum += total
        self._hash.update(samples.data)
        extremes = float(samples.min()), float(samples.max())
        self._peak = max(self._peak, -extremes[0], extremes[1])
        count, first = _clipped(samples, extremes, self._rate_hz)
        self._clipped.append((count, start_s + first / self._rate_hz))
        centred = Audio.unchecked(samples - np.float32(total / len(samples)), self._rate_hz)
        ticks = frames(centred.samples, self._tick, self._tick)
        tick_powers = variances(ticks)
        if extremes[0] < extremes[1]:
            # A flat top is constant too, and is anything but silence.
            heights = np.square(ticks[:, 0])
            is_high = heights > ((extremes[1] - extremes[0]) / 3) ** 2
            tick_powers[is_high] = heights[is_high]
        self._silent_ticks += int(np.count_nonzero(tick_powers == 0))
        speech = self._measure_speech(centred, tick_powers)
        self._measure_gaps(tick_powers, speech, start_s)
        return blocks_of(samples)

    def _measure_speech(self, audio: Audio, tick_powers: Samples) -> float:
        """Take in the noise, the spectra and the hum. Returns the power of the active speech."""
        size = _FRAME_TICKS * self._tick
        framed = frames(audio.samples, size, size)
        is_whole = frames(tick_powers, _FRAME_TICKS, _FRAME_TICKS).all(axis=1)
        sounding = framed if is_whole.all() else framed[is_whole]
        if not len(sounding):
            return 0.0
        powers, is_pause = find_pauses(sounding)
        if not is_pause.any():
            return 0.0
        low = resample(audio, LOW_RATE_HZ).samples
        self._envelope += folded_envelope(np.diff(low))
        noise = float(powers[is_pause].mean())
        self._noises.append(noise)
        pauses = mean_spectrum(sounding, is_pause)
        self._pauses.append(in_bands(pauses, self._rate_hz, float(powers.mean()) / noise))
        excess = powers - np.float32(noise)
        if not (is_speech := excess > noise).any():
            return 0.0
        threshold = max(noise, _ACTIVE_SHARE * float(excess[is_speech].mean()))
        active = int(np.count_nonzero(recent_maximum(excess > threshold, _HANGOVER_FRAMES + 1)))
        energy = max(0.0, float(excess.sum()))
        self._active_frames += active
        self._speech_energy += energy
        self._spectra[0] += active * mean_spectrum(sounding, is_speech)
        self._spectra[1] += active * pauses
        # Weighting each frame by the inverse of its power is what suits a steady tone in it best.
        weights = np.zeros(len(framed), np.float32)
        weights[is_whole] = noise / np.maximum(powers, 2 * noise)
        self._measure_hum(low, weights, size / self._rate_hz)
        return energy / active

    def _measure_hum(self, low: Samples, weights: Samples, frame_s: float) -> None:
        middles = (np.arange(len(weights)) + 0.5) * (frame_s * LOW_RATE_HZ)
        padded = np.zeros((2, -(-len(low) // _HUM_WINDOW) * _HUM_WINDOW), np.float32)
        padded[0, : len(low)] = np.interp(np.arange(len(low)), middles, weights)
        padded[1, : len(low)] = padded[0, : len(low)] * low
        windows, weighted = padded.reshape(2, -1, _HUM_WINDOW)
        self._hum_spectrum += np.square(np.abs(rfft(weighted, _HUM_SIZE))).sum(axis=0)
        # Divided by this, the spectrum reads a sine's power at its frequency.
        self._hum_weight += float(np.square(windows.sum(axis=1)).sum()) / (2 * _HUM_SIZE)

    def _measure_gaps(self, powers: Samples, speech: float, start_s: float) -> None:
        """Count the dropouts, and the silences that stand in place of pauses."""
        if not len(sounding := np.flatnonzero(powers)):
            return
        self._spoken_ticks += int(sounding[-1] - sounding[0])
        if len(sounding) < len(powers):
            gaps = np.diff(sounding) - 1
            self._gated_ticks += int(gaps[gaps * _TICK_S >= _GATED_S].sum())
        loud = np.flatnonzero(powers > _GAP_SHARE * speech)
        breaks = np.flatnonzero(np.diff(loud) > 1)
        if not (speech and len(breaks)):
            return
        before, after = loud[breaks], loud[breaks + 1]
        # The tick at each edge is partly in the gap, so its neighbour counts too.
        falls = np.maximum(powers[before], powers[np.maximum(before - 1, 0)])
        rises = np.maximum(powers[after], powers[np.minimum(after + 1, len(powers) - 1)])
        edges = np.minimum(falls, rises)
        # Faint sound in a coarse coding flickers between its noise and digital silence.
        is_dropout = (edges > max(_EDGE_SHARE * speech, _EDGE_OVER_NOISE * self._noises[-1])) & (
            powers[(before + after) // 2] < _DROPOUT_DEPTH * edges
        )
        found = before[is_dropout & ((after - before) * _TICK_S <= _LONGEST_DROPOUT_S)]
        self._dropouts += len(found)
        if len(found) and self._dropout_s is None:
            self._dropout_s = start_s + float(found[0] + 1) * self._tick / self._rate_hz


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 2)


def _clipped(samples: Samples, extremes: tuple[float, float], rate_hz: int) -> tuple[int, int]:
    """How many samples pile up near either extreme, and the place of the first.

    Speech that has not been clipped thins out towards its peak. So a pile shows clipping even
    after the level has been lowered, or after a resampler or a codec has rippled the flat tops.
    """
    count, first = 0, len(samples)
    for extreme in filter(None, extremes):
        passes = np.greater if extreme > 0 else np.less
        places = np.flatnonzero(passes(samples, np.float32(_COUNTED_FROM * extreme)))
        heights = samples[places] / np.float32(extreme)
        if not len(piled := places[_flat_top(heights, places, abs(extreme))]):
            piled = places[_rippled_top(heights)]
            # A loud beep piles up at its peak too, but in one burst and not in many syllables.
            if np.count_nonzero(np.diff(piled) > _BETWEEN_BURSTS_S * rate_hz) + 1 < _LEAST_BURSTS:
                continue
        count, first = count + len(piled), min(first, int(piled[0]))
    return count, first


def _flat_top(heights: Samples, places: NDArray[np.intp], peak: float) -> NDArray[np.bool_]:
    is_top = heights > _TOP
    top = np.count_nonzero(is_top)
    shoulder = np.count_nonzero(heights > _SHOULDER) - top
    # With no shoulder, the signal is only a few steps of its coding high.
    is_coarse = shoulder == 0 and peak < _TOP
    is_pile = top >= _LEAST_CLIPPED and top > _PILE_UP * shoulder and not is_coarse
    return is_top & bool(is_pile and (np.diff(places[is_top]) == 1).any())


def _rippled_top(heights: Samples) -> NDArray[np.bool_]:
    """The samples above a valley in the histogram, if the rise after it is beyond chance."""
    bins = (heights * np.float32(_HEIGHT_BINS - 0.01)).astype(np.intp)
    lowest = round(_COUNTED_FROM * _HEIGHT_BINS)
    counts = np.bincount(bins, minlength=_HEIGHT_BINS)[lowest:]
    valleys = np.minimum.accumulate(counts)
    rises = counts / (valleys + 3 * np.sqrt(valleys) + 10)
    pile = int(rises.argmax())
    # A coarse coding leaves empty bins, and fills their neighbours.
    if rises[pile] < _RISE or not valleys[pile] or len(np.unique(heights)) < 8 * _HEIGHT_BINS:
        return np.zeros(len(heights), bool)
    return bins > lowest + int(counts[:pile].argmin())


def _band_hz(spectra: NDArray[np.float64], rate_hz: int) -> tuple[float | None, float | None]:
    """The lowest and the highest frequency at which there is speech."""
    speech, pauses = spectra
    own = speech - pauses
    kernel = np.ones(_BAND_SMOOTHING_BINS)
    is_above_noise = np.convolve(own - pauses, kernel, "same") > 0
    is_heard = is_above_noise & (own > _BAND_RANGE * own.max())
    # One bin by itself is a chance, or a whistle.
    heard = np.flatnonzero(np.convolve(is_heard, kernel, "valid") == len(kernel))
    if not len(heard):
        return None, None
    bin_hz = rate_hz / 2 / (len(own) - 1)
    bottom = min(heard[-1], max(heard[0], np.argmax(own > _BOTTOM_RANGE * own.max())))
    return float(round(bottom * bin_hz)), float(round((heard[-1] + len(kernel) - 1) * bin_hz))


def _bins(frequencies_hz: NDArray[np.floating]) -> NDArray[np.intp]:
    return np.rint(frequencies_hz * _HUM_SIZE / LOW_RATE_HZ).astype(np.intp)


_NOMINAL_HZ = np.multiply.outer(_MAINS_HZ, _HARMONICS).astype(float)
_LINES = _bins(_NOMINAL_HZ[:, None, :] * _DRIFTS[:, None])
_AROUND = _bins(_NOMINAL_HZ[..., None] + np.arange(-24, 25))


def _hum(spectrum: NDArray[np.float64]) -> tuple[int, float] | None:
    """The mains frequency, and the power in those of its harmonics that stand out."""
    middle = _AROUND.shape[-1] // 2
    backgrounds = np.partition(spectrum[_AROUND], middle)[:, None, :, middle]
    lines = spectrum[_LINES]
    if not (stands_out := lines > _HUM_PROMINENCE * backgrounds).any():
        return None
    # One high line by itself is some other tone.
    is_hum = stands_out[..., :3].any(axis=-1) | (stands_out.sum(axis=-1) > 1)
    powers = (lines * stands_out).sum(axis=-1) * is_hum
    mains, drift = np.unravel_index(powers.argmax(), powers.shape)
    return (int(_MAINS_HZ[mains]), float(powers[mains, drift])) if powers.any() else None
