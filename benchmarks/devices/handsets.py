"""Simulated handsets on which `robust` is judged, and which had no part in its design.

Each is a measured microphone response around a made-up nonlinearity. They share no code with
handsetlab, and no nonlinearity has the form of those that `robust` simulates (tanh, a square and
modulated white noise). Each takes 16 kHz speech at an active level of 1, and returns 8 kHz.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

from benchmarks.devices.telephones import RATE_HZ, Samples, butter, smooth

Distortion = Callable[[Samples, np.random.Generator], Samples]


@dataclass(frozen=True)
class Handset:
    """`noise_db` is steady noise against the speech, low-passed by one pole at `noise_pole`."""

    microphone: str
    distortion: Distortion
    band_hz: tuple[float, float]
    noise_db: float
    noise_pole: float

    def __call__(self, speech: Samples, folder: Path, rng: np.random.Generator) -> Samples:
        heard = signal.fftconvolve(speech, _response(folder / self.microphone))[: len(speech)]
        bent = self.distortion(heard * speech.std() / heard.std(), rng)
        noise = signal.lfilter([1], [1, -self.noise_pole], rng.standard_normal(len(bent)))
        line, hiss = (butter(each, 4, list(self.band_hz), "bandpass") for each in (bent, noise))
        mixed = line * speech.std() / line.std() + hiss * 10 ** (self.noise_db / 20) / hiss.std()
        return np.asarray(signal.resample_poly(mixed, 1, 2))


@cache
def _response(path: Path) -> Samples:
    """The first channel, from 2 ms before its peak to 60 ms after."""
    taps, rate_hz = soundfile.read(path, always_2d=True)
    taps = signal.resample_poly(taps[:, 0], RATE_HZ, rate_hz)
    peak = int(np.abs(taps).argmax())
    return np.asarray(taps[max(0, peak - 32) : peak + 960])


def linear(x: Samples, rng: np.random.Generator) -> Samples:
    return x


def power_law(x: Samples, rng: np.random.Generator) -> Samples:
    return np.sign(x) * np.abs(x) ** np.where(x > 0, 0.85, 0.6)


def slew_limit(x: Samples, rng: np.random.Generator) -> Samples:
    steps = np.diff(x, prepend=0).clip(-0.7, 0.5)
    return np.asarray(signal.lfilter([1], [1, -0.95], steps))


def crackle(x: Samples, rng: np.random.Generator) -> Samples:
    """A diode's curve, and clicks that come more often in loud sound."""
    clicks = rng.random(len(x)) < 0.01 * smooth(np.abs(x), 5)
    return np.logaddexp(0, x + 1) - np.logaddexp(0, 1) + clicks * rng.laplace(0, 0.7, len(x))


def band_compressor(x: Samples, rng: np.random.Generator) -> Samples:
    """The low band's level ducks the high band, and faint sound is gated."""
    low = butter(x, 2, 1000, "lowpass")
    level = smooth(np.abs(x), 8)
    return (low + (x - low) / (0.4 + smooth(np.abs(low), 3))) * (level + 0.03) / (level + 0.15)


def fold(x: Samples, rng: np.random.Generator) -> Samples:
    return np.sin(0.55 * x) + 0.15 * np.abs(x)


HANDSETS = {
    "nexus": Handset("IR_GoogleNexusOneFrontMic.wav", linear, (200, 3600), -38, 0.0),
    "gec": Handset("GEC_2373.wav", power_law, (300, 3400), -30, 0.9),
    "grampian": Handset("Grampian_GR2.wav", slew_limit, (300, 3400), -33, 0.5),
    "astatic": Handset("IR_Astatic77.wav", crackle, (300, 3200), -25, 0.8),
    "meazzi": Handset("IR_Meazzi.wav", band_compressor, (250, 3400), -35, 0.0),
    "shure": Handset("IR_Shure510C.wav", fold, (350, 3300), -22, 0.95),
}
