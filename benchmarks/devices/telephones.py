"""Simulated telephones against which the twin is scored. None is a measurement.

They use numpy and scipy only and share no code with handsetlab. Each takes 16 kHz samples and a
random generator, and returns 8 kHz samples.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import signal

Samples = NDArray[np.float64]
Device = Callable[[Samples, np.random.Generator], Samples]
RATE_HZ = 16000


def butter(x: Samples, order: int, hz: float | list[float], kind: str) -> Samples:
    return np.asarray(signal.sosfilt(signal.butter(order, hz, kind, fs=RATE_HZ, output="sos"), x))


def resonance(x: Samples, hz: float, q: float) -> Samples:
    """Displacement of a mass on a spring, 1 at 0 Hz."""
    w = 2 * RATE_HZ * np.tan(np.pi * hz / RATE_HZ)
    return np.asarray(signal.lfilter(*signal.bilinear([w * w], [1, w / q, w * w], RATE_HZ), x))


def smooth(x: Samples, ms: float) -> Samples:
    pole = np.exp(-1000 / (ms * RATE_HZ))
    return np.asarray(signal.lfilter([1 - pole], [1, -pole], x))


def peak_follower(x: Samples, attack_ms: float, release_ms: float) -> Samples:
    up, down = (float(1 - np.exp(-1000 / (ms * RATE_HZ))) for ms in (attack_ms, release_ms))
    held, out = 0.0, []
    for value in np.abs(x).tolist():
        held += (up if value > held else down) * (value - held)
        out.append(held)
    return np.array(out)


def analogue(curve: Callable[[Samples], Samples], x: Samples) -> Samples:
    return np.asarray(signal.resample_poly(curve(signal.resample_poly(x, 4, 1)), 1, 4))


def exchange(x: Samples, rng: np.random.Generator, noise_dbov: float) -> Samples:
    """The telephone band, the step to 8 kHz and the line's hiss."""
    y = signal.resample_poly(butter(x, 4, [260, 3500], "bandpass"), 1, 2)
    hiss = signal.lfilter([0.87], [1, -0.5], rng.standard_normal(y.size))
    return np.asarray(y + 10 ** (noise_dbov / 20) * hiss)


def linear(x: Samples, rng: np.random.Generator) -> Samples:
    """A resonant capsule and an echo off the cheek."""
    y = resonance(butter(x, 1, 600, "highpass"), 2600, 2.5)
    y[19:] += 0.25 * y[:-19]
    return exchange(y, rng, -62)


def carbon(x: Samples, rng: np.random.Generator) -> Samples:
    """A two-mode diaphragm presses on granules whose resistance sets the loop current."""

    def current(travel: Samples) -> Samples:
        moved = travel - 0.6 * 0.02 * np.tanh(travel / 0.02)
        resistance = 0.25 + 0.75 * np.exp(-2.2 * np.tanh(moved))
        return np.asarray(1 / (0.6 + resistance) - 1 / 1.6)

    pressure = butter(x, 1, 250, "highpass")
    travel = 2.2 * resonance(pressure, 1500, 2.2) + 0.7 * resonance(pressure, 2900, 5)
    agitation = np.sqrt(smooth(travel**2, 12))
    loose = agitation / (agitation + 0.1)
    y = analogue(current, travel)
    y = y + 0.9 * loose * (butter(y, 1, 1400, "highpass") - 0.5 * y)
    granules = butter(rng.standard_normal(x.size), 1, 900, "lowpass") * 0.05 * agitation**0.8
    return exchange(0.6 * (y + granules), rng, -64)


def worn(x: Samples, rng: np.random.Generator) -> Samples:
    """Packed granules: backlash, a resonance that slides with level, a hard stop and crackle."""
    pressure = butter(x, 2, 220, "highpass")
    shaken = peak_follower(pressure, 8, 90)
    freed = 1 / (1 + (0.04 / (shaken + 1e-6)) ** 1.5)
    travel = (1 - freed) * resonance(pressure, 2300, 4) + freed * resonance(pressure, 1300, 2.5)
    position, stuck = 0.0, []
    for value in (travel * (1.2 + 3 * freed)).tolist():
        position = min(max(position, value - 0.012), value + 0.012)
        stuck.append(position)
    y = analogue(
        lambda d: np.where(d > 0, 0.5 * np.tanh(d / 0.5), np.maximum(d / (1 - 2 * d), -0.16)),
        0.8 * np.array(stuck) + 0.2 * travel,
    )
    clicks = (rng.random(x.size) < 0.02) * rng.standard_normal(x.size) * 7
    y = y + 0.025 * np.sqrt(smooth(y**2, 5)) * (clicks + rng.standard_normal(x.size))
    return exchange(0.6 * resonance(y, 3000, 1.5), rng, -60)


def electret(x: Samples, rng: np.random.Generator) -> Samples:
    """A capsule's own hiss, automatic gain, an amplifier that clips, and a mu-law trunk."""
    y = butter(x, 2, 180, "highpass")
    y = y + 0.8 * butter(y, 1, 2000, "highpass") + 2e-4 * rng.standard_normal(x.size)
    gain = np.minimum(6.0, (0.2 / (peak_follower(y, 4, 250) + 1e-6)) ** 0.8)
    y = exchange(analogue(lambda v: np.clip(v, -0.22, 0.26), y * gain), rng, -66)
    code = np.round(127 * np.log1p(255 * np.abs(y)) / np.log(256))
    return np.asarray(np.sign(y) * np.expm1(code / 127 * np.log(256)) / 255)


def lines(x: Samples, rng: np.random.Generator) -> Samples:
    """One handset whose two bands overload apart, over a new line for every call."""
    low, high = butter(x, 2, [200, 1000], "bandpass"), butter(x, 2, [1000, 4000], "bandpass")
    y = analogue(lambda v: np.tanh(9 * v + 0.4) - np.tanh(0.4), low) / 9
    y = y - analogue(lambda v: np.arctan(25 * v - 0.3) + np.arctan(0.3), high) / 12
    size = 1 << (x.size + 2048).bit_length()
    hz = np.fft.rfftfreq(size, 1 / RATE_HZ)
    gain_db = (
        rng.normal(0, 3)
        + rng.normal(0, 1.0) * np.log2(np.maximum(hz, 100) / 1000)
        - rng.uniform(0, 5) * np.exp(-hz / 300)
        - rng.uniform(0, 4) * (np.minimum(hz, 4000) / 3400) ** 4
    )
    delay_s = rng.uniform(0, 1.5e-3) * ((np.minimum(hz, 4000) - 1800) / 1500) ** 2
    line = 10 ** (gain_db / 20) * np.exp(-2j * np.pi * np.cumsum(delay_s) * hz[1])
    y = np.fft.irfft(np.fft.rfft(y, size) * line, size)[: x.size]
    return exchange(y, rng, rng.normal(-64, 4))


def carrier(x: Samples, rng: np.random.Generator) -> Samples:
    """The carbon button over a carrier system that shifts and jitters the waveform's phase."""
    y = carbon(x, rng)
    seconds = np.arange(y.size) / 8000
    phase = 2 * np.pi * (rng.uniform(1, 4) * seconds + rng.random())
    phase += 0.08 * np.sin(2 * np.pi * 20 * seconds)
    return np.asarray((signal.hilbert(y, 2 * y.size)[: y.size] * np.exp(1j * phase)).real)


def compander(x: Samples, rng: np.random.Generator) -> Samples:
    """A stiffening diaphragm with feedback, a slew limit, then a syllabic compressor."""
    drive = signal.resample_poly(butter(x, 1, 350, "highpass"), 2, 1)
    w = 2 * np.pi * 1900 / (2 * RATE_HZ)
    position = speed = output = 0.0
    out = []
    for force in drive.tolist():
        spring = position * (1 + 1.5 * position + 12 * position * position)
        speed += w * w * (force - spring) - w / 2 * speed
        position += speed
        output += min(max(position - output, -0.03), 0.03)
        out.append(output)
    y = signal.resample_poly(np.array(out), 1, 2)
    level = np.sqrt(smooth(butter(y, 1, 500, "highpass") ** 2, 30))
    y = y * (0.04 / (level + 0.004)) ** 0.4
    return exchange(y * (1 + 0.02 * rng.standard_normal(y.size)), rng, -63)


DEVICES: dict[str, Device] = {
    device.__name__: device for device in (carbon, worn, electret, lines, linear, carrier)
}
# Not run until the twin's design was settled.
KEPT_ASIDE: dict[str, Device] = {"compander": compander}
