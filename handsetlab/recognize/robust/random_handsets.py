"""Made-up handsets, from which `robust` learns what a handset can do to a voice.

Every copy gets a handset of its own. A chain would design three filters for each and use them once,
so the gains are applied straight to the transform of the whole piece, at a third of the cost.
"""

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import fast_size, irfft, rfft
from handsetlab.runtime.randomness import generator

Curve = NDArray[np.float64]

LINEAR_SHARE = 0.4
"""The share of the handsets that only filter and add noise, as a good electret does."""

RESONANCES = 4
SNR_DB = (16.0, 42.0)
"""From a poor cordless link to a quiet line, against the mean power of the piece."""

_HZ = np.linspace(100, 3700, 49)
# Each bin takes the gain of a point on this finer grid, which is quicker than interpolating.
_FINE_HZ = np.linspace(0, 4000, 513)


def random_handset(audio: Audio, seed: int) -> Audio:
    """Speech at 8 kHz through a diaphragm and a distortion, then a response, and then noise."""
    rng, size = generator(seed, "random handset"), fast_size(len(audio))
    spectrum = rfft(audio.samples, size)
    edges_db = _band_edges_db(rng)
    response_db = _ripple_db(rng, 4, 12) + _resonances_db(rng) + edges_db
    if rng.random() > LINEAR_SHARE:
        diaphragm_db = _ripple_db(rng, 5, 6)
        response_db -= diaphragm_db * rng.uniform(0.5, 1)
        spectrum = rfft(_distorted(irfft(_filtered(spectrum, diaphragm_db), size), rng))
    colour_db = _ripple_db(rng, 3, 4) - rng.uniform(0, 8) * np.log10(_HZ / 1000)
    colour_db += edges_db * rng.random()
    # Any independent values in the bins add up to Gaussian noise in time.
    noise = _filtered(_uniform(rng, 2 * len(spectrum)).view(np.complex64), colour_db)
    noise *= 10 ** (-rng.uniform(*SNR_DB) / 20)
    return audio.with_samples(irfft(_filtered(spectrum, response_db) + noise, size)[: len(audio)])


def _filtered(spectrum: NDArray[np.complex64], gains_db: Curve) -> NDArray[np.complex64]:
    """The spectrum with these gains, scaled to a mean power of 1."""
    fine = (10 ** (np.interp(_FINE_HZ, _HZ, gains_db) / 20)).astype(np.float32)
    edges = np.rint(np.linspace(0, len(spectrum), len(fine) + 1)).astype(np.intp)
    filtered = spectrum * np.repeat(fine, np.diff(edges))
    filtered *= np.sqrt(len(filtered) / (np.vdot(filtered, filtered).real + np.float32(1e-20)))
    return filtered


def _distorted(speech: Samples, rng: np.random.Generator) -> Samples:
    """Lopsided saturation, and often grain. Aliases are just more distortion, so they stay."""
    bent = np.tanh(speech * 10 ** (rng.uniform(-14, 6) / 20))
    bent *= 1 + rng.uniform(-0.5, 0.5) * bent
    if rng.random() < 0.5:
        bent *= 1 + 12**0.5 * 10 ** (-rng.uniform(12, 30) / 20) * _uniform(rng, len(bent))
    return bent


def _uniform(rng: np.random.Generator, count: int) -> Samples:
    return rng.random(count, np.float32) - np.float32(0.5)


def _ripple_db(rng: np.random.Generator, size_db: float, terms: int) -> Curve:
    orders = np.arange(1, terms + 1)
    return rng.normal(0, size_db / orders**0.7) @ np.cos(np.pi * np.outer(orders, _HZ / 4000))


def _resonances_db(rng: np.random.Generator) -> Curve:
    centres_hz = rng.uniform(300, 3400, (RESONANCES, 1))
    widths_hz = rng.uniform(60, 250, (RESONANCES, 1))
    return rng.normal(0, 6, RESONANCES) @ (1 / (1 + ((_HZ - centres_hz) / widths_hz) ** 2))


def _band_edges_db(rng: np.random.Generator) -> Curve:
    low_db = rng.uniform(0, 60) * np.maximum(0, 1 - _HZ / rng.uniform(200, 450))
    high_db = rng.uniform(0, 40) * np.maximum(0, _HZ - rng.uniform(3000, 3600)) / 500
    return -low_db - high_db
