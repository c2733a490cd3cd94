"""How closely `fit filter` recovers measured microphone responses from simulated noisy sweeps.

Usage: python benchmarks/filter_accuracy.py FOLDER_OF_IMPULSE_RESPONSES
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import soxr
from scipy.signal import chirp, fftconvolve

from handsetlab.audio.files import read, write
from handsetlab.audio.signal import Audio
from handsetlab.fit.filter.fit import fit_filter

CENTRES_HZ = np.geomspace(300, 3400, 200)
# Law, first and last frequency, seconds, and the recorder's rate.
SWEEPS = [
    ("linear", 10, 4000, 2, 16_000),
    ("linear", 10, 4000, 2, 8_000),
    ("logarithmic", 20, 5500, 5, 44_100),
]


def smoothed_db(taps: Audio) -> np.ndarray:
    power = np.abs(np.fft.rfft(taps.samples.astype(float), 4 * taps.rate_hz)) ** 2
    hz = np.arange(len(power)) / 4
    bands = [(hz >= f * 2 ** (-1 / 24)) & (hz <= f * 2 ** (1 / 24)) for f in CENTRES_HZ]
    return 10 * np.log10([power[band].mean() for band in bands])


def errors_db(microphone: Audio, sweep: tuple, snr_db: float, folder: Path) -> list[float]:
    """The RMS error with the stimulus, and without it (overall gain aside)."""
    law, first_hz, last_hz, seconds, rate_hz = sweep
    high_hz = microphone.rate_hz
    sent = 0.1 * chirp(np.arange(seconds * high_hz) / high_hz, first_hz, seconds, last_hz, law, -90)
    heard = fftconvolve(sent, microphone.samples)
    noise_rms = np.sqrt(np.sum(heard**2) / len(sent)) * 10 ** (-snr_db / 20)
    heard = soxr.resample(np.pad(heard, (high_hz // 3, 0)), high_hz, rate_hz, "VHQ")
    heard += noise_rms * np.random.default_rng(0).standard_normal(len(heard))
    write(folder / "sent.wav", Audio(sent, high_hz), encoding="float")
    write(folder / "heard.wav", Audio(heard, rate_hz), encoding="float")
    known, blind = (
        smoothed_db(fit_filter(folder / "heard.wav", stimulus=given).impulse_responses["heard"])
        - smoothed_db(microphone)
        for given in (folder / "sent.wav", None)
    )
    return [float(np.sqrt(np.mean(known**2))), float(np.std(blind))]


def main(responses: Path) -> None:
    microphones = [read(path).channels()[0] for path in sorted(responses.glob("*.wav"))]
    print(f"Worst RMS error over {len(microphones)} responses, with and without the stimulus")
    with tempfile.TemporaryDirectory() as folder:
        for sweep in SWEEPS:
            for snr_db in (40, 30, 20, 10):
                errors = [errors_db(each, sweep, snr_db, Path(folder)) for each in microphones]
                known, blind = np.max(errors, axis=0)
                print(f"{sweep}, SNR {snr_db} dB: {known:.2f} dB, {blind:.2f} dB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
