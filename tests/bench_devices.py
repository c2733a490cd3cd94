"""Simulated devices and recorders for the measurement tests, built without the product's own."""

import numpy as np
import soxr
from scipy.signal import butter, sosfilt, sosfreqz

from handsetlab import Audio, write

BAND = butter(2, [250, 3600], "band", fs=16000, output="sos")


def amplitude(level_db):
    return np.sqrt(2) * 10 ** ((level_db - 114) / 20)


def quadratic(audio):
    return audio.with_samples(audio.samples + 0.1 * audio.samples.astype(float) ** 2)


def second_harmonic_db(level_db):
    """sin^2 = (1 - cos 2t) / 2, so 0.1 x^2 gives a second harmonic of 0.05 A^2."""
    return level_db + 20 * np.log10(0.05 * amplitude(level_db))


def band(audio):
    return audio.with_samples(sosfilt(BAND, audio.samples))


def band_db(frequencies_hz):
    return 20 * np.log10(np.abs(sosfreqz(BAND, np.atleast_1d(frequencies_hz) * 1.0, fs=16000)[1]))


def recorded(audio, *, rate_hz=8000, delay_s=0.3, drift_ppm=0, polarity=1, floor_db=None, seed=0):
    """As a separate recorder would have it. `floor_db` is white noise's power in 300-3400 Hz."""
    samples = np.pad(audio.samples.astype(float), (round(delay_s * audio.rate_hz), 4000))
    samples = soxr.resample(
        polarity * samples, audio.rate_hz, rate_hz * (1 + drift_ppm / 1e6), "VHQ"
    )
    if floor_db is not None:
        rms = 10 ** ((floor_db - 114) / 20) * np.sqrt(rate_hz / 2 / 3100)
        samples += rms * np.random.default_rng(seed).standard_normal(len(samples))
    return Audio(samples, rate_hz)


def record_all(folder, signals, device, **recorder):
    for seed, signal in enumerate(signals):
        heard = recorded(device(signal.audio()), seed=seed, **recorder)
        write(folder / f"{signal.name}.wav", heard, encoding="float")
    return folder
