"""Copies of speech with another handset's linear response, so that a response proves nothing."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filter_design import from_gains, gain_grid_hz
from handsetlab.audio.gaussian import GaussianNoise
from handsetlab.audio.signal import Audio
from handsetlab.audio.spectra import frames, power_spectra
from handsetlab.degrade.steps.noise import Colour, named_colour
from handsetlab.recognize.filterbank import TOP_HZ
from handsetlab.runtime.sequences import spread

MAX_GAIN_DB = 30
SNR_DB = (25, 45)
_COLOURS: tuple[Colour, ...] = ("white", "pink", "telephone")
_WINDOW_S = 0.064
_FRAMES_PER_UTTERANCE = 200
_GRID_HZ = gain_grid_hz(round(2 * TOP_HZ))


def long_term_db(utterances: Sequence[Audio]) -> NDArray[np.float64]:
    """The mean log spectrum of each utterance's louder frames, on a fine grid."""
    spectra = []
    for audio in utterances:
        length = round(_WINDOW_S * audio.rate_hz)
        framed = frames(np.pad(audio.samples, length // 2), length, length // 2)
        powers = power_spectra(framed[spread(range(len(framed)), _FRAMES_PER_UTTERANCE)])
        totals = powers.sum(axis=1)
        levels_db = 10 * np.log10(powers[totals >= np.median(totals)] + 1e-20).mean(axis=0)
        spectra.append(np.interp(_GRID_HZ, np.fft.rfftfreq(length, 1 / audio.rate_hz), levels_db))
    return np.mean(spectra, axis=0)


def recoloured(audio: Audio, change_db: NDArray[np.float64], rng: np.random.Generator) -> Audio:
    """The audio filtered by a difference of long-term spectra, with some new steady noise."""
    gains_db = np.interp(gain_grid_hz(audio.rate_hz), _GRID_HZ, change_db)
    gains_db = np.clip(gains_db - np.median(gains_db), -MAX_GAIN_DB, MAX_GAIN_DB)
    samples = from_gains(10 ** (gains_db / 20), audio.rate_hz)(audio).samples
    colour = named_colour(_COLOURS[rng.integers(len(_COLOURS))], audio.rate_hz)
    level = np.float32(samples.std() * 10 ** (-rng.uniform(*SNR_DB) / 20))
    return audio.with_samples(samples + level * GaussianNoise(rng, colour).take(len(audio)))
