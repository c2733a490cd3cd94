"""Steady tones: the fundamental, its harmonics, sum and difference tones, and the noise floor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handsetlab.audio.filter_design import FLAT_SHARE
from handsetlab.audio.levels import FULL_SCALE_DB, decibels
from handsetlab.audio.signal import TELEPHONE_BAND_HZ, Audio
from handsetlab.audio.spectra import fade, fast_size, frames, vertex
from handsetlab.measure.align import MAX_DRIFT_PPM
from handsetlab.measure.results import Product, ToneReading, TwoTone, rounded
from handsetlab.measure.signals import Signal
from handsetlab.runtime.errors import HandsetlabError

# The tenth of the lowest usual tone is at the top of what a telephone passes.
HIGHEST_HARMONIC = 10
# Noise alone passes its mean by this much in one bin of seven million.
CLEAR_OF_NOISE_DB = 12.0
PRODUCTS = {
    "f2-f1": (-1, 1),
    "f1+f2": (1, 1),
    "2f1-f2": (2, -1),
    "2f2-f1": (-1, 2),
    "2f1+f2": (2, 1),
    "f1+2f2": (1, 2),
}
# Left out at a tone's start, while filters and gains settle.
_SETTLING_S = 0.1
# Gives lines 4 Hz wide, about as wide as they are looked for.
_SHORTEST_S = 0.25
# How far from its expected place a line is looked for, and how far a channel may have moved it.
_REACH_HZ, _MAX_SHIFT_HZ = 3.0, 510.0
# Above its surroundings: no peak of noise comes near it.
_LINE_DB = 25.0
# A wavering tone spreads over this share of its frequency, and its peak then falls this far short.
_SPREAD, _SHORTFALL_DB = 0.04, 0.3
# Below this, a line is the rounding of float32 samples.
_RANGE_DB = 125.0


class NotFoundError(HandsetlabError):
    """A recording in which the signal cannot be heard."""


class CutShortError(HandsetlabError):
    """A recording that holds only a part of its signal."""


@dataclass(frozen=True)
class Envelope:
    """The complex amplitude of one frequency in a recording, every `hop_s`."""

    values: NDArray[np.complex128]
    hop_s: float

    @classmethod
    def of(cls, audio: Audio, frequency_hz: float) -> "Envelope":
        hop = round(max(0.01, 2 / frequency_hz) * audio.rate_hz)
        step = -2j * np.pi * frequency_hz / audio.rate_hz
        kernel = np.hanning(2 * hop) * np.exp(step * np.arange(2 * hop)) / hop
        framed = frames(audio.samples, 2 * hop, hop)
        values = framed @ kernel.real + 1j * (framed @ kernel.imag)
        return cls(values * np.exp(step * hop * np.arange(len(values))), hop / audio.rate_hz)


def find_offset_hz(recorded: Audio, signal: Signal) -> float:
    """How far the channel has moved a steady signal, if that is further than lines are looked for.

    The signal is the strongest line that is no harmonic and that, unlike hum, starts and stops.
    """
    size = fast_size(max(len(recorded), recorded.rate_hz))
    powers = np.abs(np.fft.rfft(recorded.samples - recorded.samples.mean(), size)) ** 2
    hz = np.fft.rfftfreq(size, 1 / recorded.rate_hz)
    sent_hz = np.array(signal.frequencies_hz)[:, None]
    near = (np.abs(hz - sent_hz) < _MAX_SHIFT_HZ).any(axis=0) & (hz > 20)
    orders = np.rint(hz / sent_hz)
    near &= ~((orders > 1) & (np.abs(hz / np.maximum(orders, 1) - sent_hz) < _REACH_HZ)).any(axis=0)
    found_hz = float(hz[np.argmax(powers * near)])
    offset_hz = min((found_hz - sent for sent in signal.frequencies_hz), key=abs)
    around = np.median(powers[np.abs(hz - found_hz) < 100])
    if abs(offset_hz) < _REACH_HZ - 1 or (powers * near).max() <= around * 10 ** (_LINE_DB / 10):
        return 0.0
    envelope = Envelope.of(recorded, found_hz)
    heights = np.sort(np.abs(envelope.values))
    silent = len(heights) - round((signal.duration_s + 0.04) / envelope.hop_s)
    # Hum is still within 6 dB of its level outside the time for which the signal lasts.
    goes_on = silent > 0 and heights[silent // 2] > np.percentile(heights, 85) / 2
    return 0.0 if goes_on else offset_hz


def find_tone(recorded: Audio, signal: Signal, offset_hz: float) -> tuple[float, float]:
    """When a steady signal begins and ends in its recording, in seconds."""
    envelopes = [Envelope.of(recorded, hz + offset_hz) for hz in signal.frequencies_hz]
    envelope = max(envelopes, key=lambda found: float(np.abs(found.values).sum()))
    if len(envelope.values) * envelope.hop_s < _SHORTEST_S + 2 * _SETTLING_S - 0.05:
        raise CutShortError(f"only {recorded.duration_s:.2f} s long. Record the whole signal.")
    height = np.abs(envelope.values)
    span = min(len(height), round(signal.duration_s / envelope.hop_s))
    first = int(np.argmax(np.convolve(height, np.ones(span), "valid")))
    inside = height[first : first + span]
    # A recording that starts late or stops early holds less than the tone's full length.
    sounding = np.flatnonzero(inside >= np.percentile(inside, 85) / 2)
    start, stop = first + sounding[0] + 1, first + sounding[-1] + 1
    return float(start * envelope.hop_s), float(stop * envelope.hop_s)


class LineSpectrum:
    """The spectrum of the settled part of a steady signal's recording."""

    def __init__(self, recorded: Audio, signal: Signal) -> None:
        # A recorder's own filter cuts off the last 5%.
        if max(signal.frequencies_hz) > 0.95 * recorded.rate_hz / 2:
            raise NotFoundError(f"a recording at {recorded.rate_hz} Hz cannot hold this frequency.")
        offset_hz = find_offset_hz(recorded, signal) if len(recorded) else 0.0
        if min(signal.frequencies_hz) + offset_hz < 20:
            raise NotFoundError(f"a shift of {offset_hz:.0f} Hz takes it out of hearing.")
        self.start_s, self.end_s = find_tone(recorded, signal, offset_hz)
        rate_hz = recorded.rate_hz
        start, stop = self.start_s + _SETTLING_S, self.end_s - _SETTLING_S / 2
        if not recorded.samples.any():
            raise NotFoundError("the recording is silent.")
        if stop - start < _SHORTEST_S:
            raise CutShortError("too little of the tone is in the recording. Record all of it.")
        samples = recorded.samples[round(start * rate_hz) : round(stop * rate_hz)].astype(float)
        samples -= samples.mean()
        self.top_hz = FLAT_SHARE * rate_hz / 2
        self._rate_hz, self._duration_s = rate_hz, stop - start

        # A nearly flat window averages the most noise away, and a steep one keeps the tones out
        # of the noise between them.
        ends = np.minimum(np.arange(len(samples)), np.arange(len(samples))[::-1])
        flat = fade(ends / (0.15 * len(samples)))
        self._size = fast_size(4 * len(samples))
        lines = 2 * np.abs(np.fft.rfft(samples * flat, self._size) / flat.sum()) ** 2
        self._lines_db = decibels(lines) + FULL_SCALE_DB
        self._line_width_hz = rate_hz * np.sum(flat**2) / flat.sum() ** 2
        steep = np.kaiser(len(samples), 18)
        size = fast_size(len(samples))
        self._density = 2 * np.abs(np.fft.rfft(samples * steep, size)) ** 2
        self._density /= rate_hz * np.sum(steep**2)
        self._density_hz = np.fft.rfftfreq(size, 1 / rate_hz)

        # A fast clock moves the higher of two tones further than the lower.
        reach_hz = _REACH_HZ + min(2 * abs(offset_hz), 30) * (len(signal.frequencies_hz) - 1)
        peaks = [
            self.peak(frequency + offset_hz, reach_hz + frequency * MAX_DRIFT_PPM / 1e6)
            for frequency in signal.frequencies_hz
        ]
        for frequency_hz, level_db in peaks:
            if level_db < self.noise_near_db(frequency_hz) + CLEAR_OF_NOISE_DB + 3:
                raise NotFoundError(f"no tone at {frequency_hz:.0f} Hz stands out of the noise.")
        gathered = [self._gathered(*peak) for peak in peaks]
        self.is_steady = all(
            whole[1] - peak[1] < _SHORTFALL_DB for whole, peak in zip(gathered, peaks, strict=True)
        )
        self.fundamentals = peaks if self.is_steady else gathered
        self._sent_hz = signal.frequencies_hz

    @property
    def heard_hz(self) -> tuple[tuple[float, float], ...]:
        """Each tone's frequency as sent and as heard; none if it only wavers about its own."""
        pairs = tuple(zip(self._sent_hz, (hz for hz, _ in self.fundamentals), strict=True))
        moved = all(abs(heard - sent) > _REACH_HZ for sent, heard in pairs)
        return pairs if self.is_steady or moved else ()

    def peak(self, frequency_hz: float, reach_hz: float = _REACH_HZ) -> tuple[float, float]:
        """The frequency and level of the highest line near a frequency."""
        per_hz = self._size / self._rate_hz
        first, last = (
            min(max(1, round((frequency_hz + side * reach_hz) * per_hz)), len(self._lines_db) - 2)
            for side in (-1, 1)
        )
        at = first + int(np.argmax(self._lines_db[first : last + 1]))
        left, middle, right = self._lines_db[at - 1 : at + 2]
        offset = vertex(left, middle, right) if middle >= max(left, right) else 0.0
        return (at + offset) / per_hz, float(middle - (left - right) * offset / 4)

    def _gathered(self, frequency_hz: float, level_db: float) -> tuple[float, float]:
        """The centre and the power of a line with its sidebands, if they stand out of the noise."""
        hz = np.arange(len(self._lines_db)) * (self._rate_hz / self._size)
        near = np.abs(hz - frequency_hz) < max(_REACH_HZ, _SPREAD * frequency_hz)
        powers = 10 ** (self._lines_db[near] / 10)
        if decibels(powers.mean()) < self.noise_near_db(frequency_hz) + CLEAR_OF_NOISE_DB + 3:
            return frequency_hz, level_db
        total_db = float(decibels(powers.sum() * hz[1] / self._line_width_hz))
        return float(powers @ hz[near] / powers.sum()), max(level_db, total_db)

    def places_hz(self, multiples: ArrayLike) -> NDArray[np.float64]:
        """Where products stand, from their multiples of each tone; shaped (2, products).

        Distortion after a frequency shift multiplies the shift, and distortion before it does not.
        """
        heard_hz, counts = [frequency for frequency, _ in self.fundamentals], np.asarray(multiples)
        shift_hz = np.mean(np.subtract(heard_hz, self._sent_hz))
        return np.abs([counts @ heard_hz, np.abs(counts @ self._sent_hz) + shift_hz])

    def product(self, multiples: Sequence[int]) -> tuple[float, float]:
        """The frequency and level of a harmonic, or of a sum or difference tone."""
        found = max(map(self.peak, self.places_hz(multiples).tolist()), key=lambda peak: peak[1])
        return found if self.is_steady else self._gathered(*found)

    def noise_near_db(self, frequency_hz: float) -> float:
        """The level that noise alone would show as a line at this frequency."""
        # Wide enough that the line itself is a small part, and the median is of the noise.
        near = self._density[np.abs(self._density_hz - frequency_hz) < 100]
        power = np.median(near) / math.log(2) * self._line_width_hz
        rounding_db = self._lines_db.max() - _RANGE_DB - CLEAR_OF_NOISE_DB
        return max(float(decibels(power)) + FULL_SCALE_DB, rounding_db)

    def noise_floor_db(self, lines_hz: ArrayLike) -> float:
        """The noise power over the telephone band, bridging the gaps where the lines stand."""
        low_hz, high_hz = TELEPHONE_BAND_HZ[0], min(TELEPHONE_BAND_HZ[1], self.top_hz)
        band = (self._density_hz >= low_hz) & (self._density_hz <= high_hz)
        band_hz = self._density_hz[band]
        distance_hz = np.abs(band_hz[:, None] - np.ravel(lines_hz)).min(axis=1)
        width_hz = _REACH_HZ + 8 / self._duration_s if self.is_steady else _SPREAD * high_hz
        between = distance_hz > min(width_hz, distance_hz.max() / 2)
        power = self._density[band][between].mean() * (high_hz - low_hz)
        return float(decibels(power)) + FULL_SCALE_DB

    def resolved(self, frequency_hz: float, level_db: float) -> bool:
        return level_db > self.noise_near_db(frequency_hz) + CLEAR_OF_NOISE_DB


def analyse_tone(recorded: Audio, signal: Signal) -> ToneReading:
    """Read a tone from its recording, whatever the rate, delay, polarity and drift."""
    return tone_of(LineSpectrum(recorded, signal), signal)


def tone_of(lines: LineSpectrum, signal: Signal) -> ToneReading:
    """A harmonic is at the floor if it is under the whole band's noise, as in the 1995 paper.

    THD is 100 sqrt(P2 + P3 + ...) / sqrt(P1), over the harmonics that stand clear of the noise at
    their own frequency.
    """
    [(_, fundamental_db)] = lines.fundamentals
    highest = int(lines.top_hz // signal.frequencies_hz[0])
    floor_db = lines.noise_floor_db(lines.places_hz(np.arange(1, highest + 2)[:, None]))
    harmonics = [lines.product([order]) for order in range(2, min(highest, HIGHEST_HARMONIC) + 1)]
    resolved = [level for frequency, level in harmonics if lines.resolved(frequency, level)]
    return ToneReading(
        frequency_hz=signal.frequencies_hz[0],
        input_db=signal.level_db,
        fundamental_db=round(fundamental_db, 3),
        harmonics_db=rounded([level for _, level in harmonics]),
        at_floor=[level <= floor_db or level not in resolved for _, level in harmonics],
        resolved=[level in resolved for _, level in harmonics],
        noise_floor_db=round(floor_db, 3),
        thd_pct=100 * math.sqrt(sum(10 ** ((level - fundamental_db) / 10) for level in resolved)),
    )


def two_tone_of(lines: LineSpectrum, signal: Signal) -> TwoTone:
    floor_db = lines.noise_floor_db(lines.places_hz(list(product(range(-9, 10), repeat=2))))
    products = []
    for name, multiples in PRODUCTS.items():
        frequency_hz = abs(float(np.dot(multiples, signal.frequencies_hz)))
        if 50 <= frequency_hz <= lines.top_hz:
            found_hz, level_db = lines.product(multiples)
            resolved = lines.resolved(found_hz, level_db)
            products.append(
                Product(
                    name=name,
                    frequency_hz=frequency_hz,
                    level_db=round(level_db, 3),
                    at_floor=level_db <= floor_db or not resolved,
                    resolved=resolved,
                )
            )
    return TwoTone(
        frequencies_hz=list(signal.frequencies_hz),
        input_db=signal.level_db,
        fundamentals_db=rounded([level for _, level in lines.fundamentals]),
        products=products,
        noise_floor_db=round(floor_db, 3),
    )
