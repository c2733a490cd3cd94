"""The distance between two sounds as a cepstral recogniser would see it, and a fit to that."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from handsetlab.audio.signal import TELEPHONE_BAND_HZ, Band, Samples
from handsetlab.degrade.twin.handset import Handset
from handsetlab.degrade.twin.parts import RATE_HZ, Fir, Values, hats, mel
from handsetlab.measure.twin.frames import BIN_HZ, FRAME, power, spectra
from handsetlab.measure.twin.noise import FittedNoise, steady_levels_db
from handsetlab.measure.twin.solver import State
from handsetlab.measure.twin.takes import Take
from handsetlab.runtime.randomness import generator

_BAND_MEL = 0.07


@lru_cache(maxsize=8)
def _centres(band_hz: Band) -> Values:
    low, high = mel(np.array(band_hz))
    return np.linspace(low, high, max(3, round((high - low) / _BAND_MEL)))


def _filters(band_hz: Band) -> Samples:
    return (
        hats(mel(BIN_HZ), _centres(band_hz)).T
        * ((band_hz[0] <= BIN_HZ) & (band_hz[1] >= BIN_HZ))[:, None]
    )


def shapes_db(take: Take, samples: Samples, band_hz: Band) -> Samples:
    """Mel band levels of the take's frames, less each frame's mean: cepstra without c0, rotated."""
    low, high = band_hz
    telephone = max(low, TELEPHONE_BAND_HZ[0]), min(high, TELEPHONE_BAND_HZ[1])
    filters = _filters(telephone if high < 4600 and telephone[0] < telephone[1] - 500 else band_hz)
    powers = power(spectra(samples, FRAME // 2)[take.rows(FRAME // 2)]) @ filters
    levels = 10 * np.log10(powers + 1e-14)
    return levels - levels.mean(axis=1, keepdims=True)


def match_spectra(state: State, noise: FittedNoise, seed: int) -> tuple[Handset, FittedNoise]:
    """The output filter and steady noise that bring the log spectra nearest to the real ones.

    Least squares on waveforms finds only the part of the output that is in step with the input.
    A model that cannot make the rest does better to stand in for it with more gain or more noise.
    """
    bins, band_hz = state.setting.bins, state.setting.band_hz
    filters = _filters(band_hz)[bins]
    real = np.log(np.concatenate([power(each.real) for each in state.targets]) @ filters + 1e-14)
    speech = np.concatenate(state.predicted)
    levels_db = steady_levels_db(state, noise) * (not state.setting.one_line)
    levels = np.repeat(10 ** (levels_db / 10), [len(each) for each in state.predicted])
    white = generator(seed, "matching").standard_normal(len(speech) * FRAME, np.float32)
    hiss = spectra(white)[:, bins] * np.sqrt(np.outer(levels, noise.steady[bins]), dtype="f")
    parts = [each @ filters for each in (power(speech), (speech * hiss.conj()).real, power(hiss))]
    logs = np.zeros((2, filters.shape[1]))
    for _ in range(6):
        gain, level = np.exp(logs)
        shared = gain * level * parts[1]
        shares = np.array([gain**2 * parts[0] + shared, level**2 * parts[2] + shared])
        total = np.maximum(shares.sum(axis=0), 1e-14)
        # With the cross term in the slopes, the fit would gain by making too little noise.
        slopes = np.array([gain**2 * parts[0], level**2 * parts[2]]) + 1e-20
        slopes *= 2 / slopes.sum(axis=0)
        normal = np.einsum("itb,jtb->bij", slopes, slopes) + 0.02 * len(real) * np.eye(2)
        pull = np.einsum("itb,tb->bi", slopes, real - np.log(total))
        logs += np.linalg.solve(normal, pull[..., None])[..., 0].T
    output = state.handset.output
    hz = np.fft.rfftfreq(len(output.taps), 1 / RATE_HZ)
    gains = np.exp(np.interp(mel(hz), _centres(band_hz), logs[0]))
    steady = noise.steady * np.exp(2 * np.interp(mel(BIN_HZ), _centres(band_hz), logs[1]))
    handset = replace(state.handset, output=Fir.from_response(output.response() * gains))
    return handset, replace(noise, steady=steady.astype(np.float32))
