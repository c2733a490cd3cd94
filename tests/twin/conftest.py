import numpy as np
import pytest
import soxr
from scipy import signal

from handsetlab.audio.files import write
from handsetlab.audio.signal import Audio
from handsetlab.corpus.layouts import open_corpus

BAND = signal.butter(4, [200, 3600], "bandpass", fs=16000, output="sos")


@pytest.fixture(scope="session")
def telephone():
    """A band filter, a recorder at 8 kHz, and white noise at -70 dBov."""

    def send(samples, rng, drift_ppm=0.0, noise_dbov=-70):
        narrow = soxr.resample(signal.sosfilt(BAND, samples), 16000, 8000 * (1 + drift_ppm / 1e6))
        return Audio(narrow + 10 ** (noise_dbov / 20) * rng.standard_normal(len(narrow)), 8000)

    return send


@pytest.fixture(scope="session")
def make_pairs(voices, tmp_path_factory):
    """Write `count` sentences and `device(samples, index, rng)` of each; return the two folders."""

    def make(device, count):
        folder = tmp_path_factory.mktemp("pairs")
        turns = zip(*open_corpus(voices).speakers.values(), strict=True)
        for index, utterance in enumerate([each for turn in turns for each in turn][:count]):
            clean, name = utterance.read(), f"{utterance.speaker}/s{index:02}.wav"
            heard = device(clean.samples.astype(float), index, np.random.default_rng(index))
            write(folder / "clean" / name, clean)
            write(folder / "real" / name, heard, encoding="float")
        return folder / "clean", folder / "real"

    return make
