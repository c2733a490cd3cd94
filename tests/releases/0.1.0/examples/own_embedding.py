"""An embedding of your own: here the long-term spectrum, which a line's response upsets badly.

Run it with: handsetlab study steps CORPUS --recognizer examples/own_embedding.py:embed --out steps
"""

import numpy as np

import handsetlab as hl


def embed(audio):
    """One vector for one utterance. Put your own model's call here."""
    samples = hl.resample(audio, 8000).samples
    frames = np.pad(samples, (0, -len(samples) % 256)).reshape(-1, 256)
    power = np.abs(np.fft.rfft(frames * np.hanning(256))) ** 2
    spectrum_db = 10 * np.log10(power.mean(axis=0) + 1e-12)
    return np.fft.irfft(spectrum_db)[2:64]  # cepstra, without the level and the tilt
