"""A made-up talker, so that a handset can be fitted on the bench as if from speech.

Tones and sweeps hold one frequency at a steady level. What a handset does to speech depends on
sharp pitch pulses, several formants at once, and levels that jump and die away, so the probe has
all of those, over more voices and levels than any one talker would give.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filter_design import resample
from handsetlab.audio.signal import Audio
from handsetlab.audio.spectra import fade
from handsetlab.runtime.randomness import generator

PROBE_S = 30
_RATE_HZ = 16_000
# Leaves room for the peaks between samples.
_PEAK = 0.9
# Each phrase's loudest syllables, in dBov. Those of speech at 88 dB lie near -20.
_PHRASES_DBOV = (-27, -20, -36, -16, -23, -44, -13, -30, -18, -25)
_PHRASE_S = 1.5

_Wave = NDArray[np.float64]


def speech_probe(rate_hz: int) -> Audio:
    """Thirty seconds of synthetic syllables, from a whisper to a raised voice; always the same."""
    return resample(_probe(), rate_hz)


@cache
def _probe() -> Audio:
    rng = generator(0, "speech probe")
    size = round(_PHRASE_S * _RATE_HZ)
    phrases = [
        _phrase(rng, size, _PHRASES_DBOV[index % len(_PHRASES_DBOV)])
        for index in range(round(PROBE_S / _PHRASE_S))
    ]
    return Audio(np.concatenate(phrases), _RATE_HZ)


def _phrase(rng: np.random.Generator, size: int, level_dbov: float) -> _Wave:
    """Syllables of one voice, then a pause in which only a faint room is heard."""
    pitch_hz = 80 * 3.3 ** rng.random()
    out = _shaped(rng.standard_normal(size), [], 150, 6) * 10 ** (rng.uniform(-76, -58) / 20)
    start, end = 800, size - round(rng.uniform(0.1, 0.4) * _RATE_HZ)
    while end - start > 1000:
        length = min(end - start, round(rng.uniform(0.07, 0.26) * _RATE_HZ))
        if rng.random() < 0.75:
            sound, under_db = _vowel(rng, length, pitch_hz), rng.exponential(4)
        else:
            sound, under_db = _fricative(rng, length), rng.uniform(5, 25)
        sound *= _envelope(rng, length) * 10 ** ((level_dbov - under_db) / 20)
        out[start : start + length] += sound * min(1, _PEAK / np.abs(sound).max())
        start += length + round(rng.uniform(-0.02, 0.04) * _RATE_HZ)
    return np.clip(out, -_PEAK, _PEAK)


def _vowel(rng: np.random.Generator, length: int, pitch_hz: float) -> _Wave:
    first_hz, last_hz = pitch_hz * rng.uniform(0.85, 1.18, 2)
    glide = np.geomspace(first_hz, last_hz, length)
    phase = 2 * np.pi * (np.cumsum(glide) / _RATE_HZ + rng.random())
    harmonics = np.arange(1, int(7600 / glide.max()))
    pulses = np.cos(np.outer(phase, harmonics)).sum(axis=1) * rng.choice([-1, 1])
    source = pulses / pulses.std() + rng.uniform(0.03, 0.3) * rng.standard_normal(length)
    centres_hz = rng.uniform(
        [260, 900, 2300, 3300, 4300, 5500], [850, 2300, 3100, 4100, 5200, 7000]
    )
    formants = [(hz, rng.uniform(60, 130) + hz / 25) for hz in centres_hz]
    return _shaped(source, formants, 150 * 6 ** rng.random(), rng.uniform(5, 13))


def _fricative(rng: np.random.Generator, length: int) -> _Wave:
    formants = [(hz, hz / 4) for hz in rng.uniform([1500, 3500], [4500, 7000])]
    return _shaped(rng.standard_normal(length), formants, 1000, rng.uniform(-9, 3))


def _shaped(
    source: _Wave, formants: list[tuple[float, float]], corner_hz: float, fall_db_octave: float
) -> _Wave:
    """`source` through resonances (centre and width) and a slope, at unit power."""
    size = 2 * len(source)
    hz = np.fft.rfftfreq(size, 1 / _RATE_HZ)
    delay = np.exp(-2j * np.pi * hz / _RATE_HZ)
    gains = (1 + 1j * hz / corner_hz) ** (-fall_db_octave / 6) * 1j * hz / (50 + 1j * hz)
    for centre_hz, width_hz in formants:
        pole = np.exp((2j * centre_hz - width_hz) * np.pi / _RATE_HZ)
        gains /= (1 - pole * delay) * (1 - pole.conjugate() * delay)
    shaped = np.fft.irfft(np.fft.rfft(source, size) * gains, size)[: len(source)]
    return shaped / shaped.std()


def _envelope(rng: np.random.Generator, length: int) -> _Wave:
    rise, fall = rng.uniform([0.004, 0.015], [0.05, 0.09]) * _RATE_HZ
    ramps = np.minimum(np.arange(length) / rise, np.arange(length)[::-1] / fall)
    return fade(ramps)
