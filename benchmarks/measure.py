"""The measurement lab: tones, sweeps and `fit filter`."""

from pathlib import Path

import numpy as np
import soxr
from scipy.signal import chirp, fftconvolve

from benchmarks.harness import AN4, DATA, benchmark, costs, heading, row, scratch
from handsetlab import Audio, calibration_signals, fit_filter, load_chain, read, write
from handsetlab.measure.signals import SLOW_SWEEP
from handsetlab.measure.tones import analyse_tone

CENTRES_HZ = np.geomspace(300, 3400, 200)
# Law, first and last frequency, seconds, and the recorder's rate.
SWEEPS = [
    ("linear", 10, 4000, 2, 16_000),
    ("linear", 10, 4000, 2, 8_000),
    ("logarithmic", 20, 5500, 5, 44_100),
]
SNRS_DB = (40, 30, 20, 10)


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


@benchmark
def filter_accuracy(responses: Path = DATA / "microphones") -> None:
    """How closely `fit filter` recovers measured microphones from simulated noisy sweeps.

    Each cell is the worst RMS error in dB, with the stimulus and then without it.
    """
    microphones = [read(path).channels()[0] for path in sorted(responses.glob("*.wav"))]
    folder = scratch()
    heading("Sweep and recorder", *(f"SNR {snr_db} dB" for snr_db in SNRS_DB))
    for sweep in SWEEPS:
        cells = []
        for snr_db in SNRS_DB:
            errors = [errors_db(microphone, sweep, snr_db, folder) for microphone in microphones]
            cells.append("{:.2f}, {:.2f}".format(*np.max(errors, axis=0)))
        row("{}, {}-{} Hz in {} s; {} Hz".format(*sweep), *cells)


@benchmark
def tone_accuracy(recorders: int = 100) -> None:
    """The error of tone readings through x + 0.1 x^2 and simulated 8 kHz recorders."""
    rng = np.random.default_rng(0)
    found_db: dict[str, list[float]] = {"fundamental": [], "second harmonic": [], "floor": []}
    for _ in range(recorders):
        delay_s, drift_ppm, floor_db = rng.uniform((0, -100, 15), (1, 100, 60))
        polarity = rng.choice([-1, 1])
        for signal in calibration_signals(kinds=["tone"]):
            x = signal.audio().samples.astype(float)
            y = np.pad(polarity * (x + 0.1 * x**2), (round(16000 * delay_s), 4000))
            y = soxr.resample(y, 16000, 8000 * (1 + drift_ppm / 1e6), "VHQ")
            y += rng.normal(0, 10 ** ((floor_db - 114) / 20) * np.sqrt(4000 / 3100), len(y))
            tone = analyse_tone(Audio(y, 8000), signal)
            second_db = 2 * signal.level_db - 114 + 20 * np.log10(0.05 * np.sqrt(2))
            found_db["fundamental"].append(tone.fundamental_db - signal.level_db)
            found_db["floor"].append(tone.noise_floor_db - floor_db)
            if not tone.at_floor[0]:
                found_db["second harmonic"].append(tone.harmonics_db[0] - second_db)
    heading("Reading", "Count", "Worst error")
    for name, errors in found_db.items():
        row(name, len(errors), f"{np.abs(errors).max():.2f} dB")


@benchmark
def measure_speed(lines: int = 220) -> None:
    """Time and memory of the measurement lab's commands, small and large."""
    work, sweep, ntimit = scratch(), SLOW_SWEEP.audio(), load_chain("ntimit")
    for line in range(lines):
        heard = ntimit(sweep.with_samples(np.pad(sweep.samples, 4000)), seed=line)
        write(work / f"sweeps/{line}.wav", heard)
    playback = ["collect", "playback", AN4, work / "g"]
    commands = {
        "signals": ["signals", work / "a"],
        "measure --through carb": ["measure", "--through", "carb", "--out", work / "b"],
        "the same, 10 repeats": ["measure", "--through=carb", "--repeats=10", "--out", work / "c"],
        "analyse": ["analyse", work / "a", "--out", work / "d"],
        "fit filter, one sweep": ["fit", "filter", work / "sweeps/0.wav", "--out", work / "e"],
        f"fit filter, {lines} sweeps": ["fit", "filter", work / "sweeps", "--out", work / "f"],
        "collect playback --through carb, an4": [*playback, "--through=carb", "--handset=carb"],
    }
    costs(commands)
