"""Test signals, and readings of them that owe nothing to the product."""

import shutil

import numpy as np
import pytest

from handsetlab import Audio, write


def tone(frequency_hz, amplitude=0.1, rate_hz=16000, seconds=2.0):
    times = np.arange(round(seconds * rate_hz)) / rate_hz
    return Audio(amplitude * np.sin(2 * np.pi * frequency_hz * times), rate_hz)


def amplitudes(audio):
    """The amplitude at each whole hertz, over the middle second."""
    start = (len(audio) - audio.rate_hz) // 2
    second = audio.samples[start : start + audio.rate_hz].astype(float)
    return np.abs(np.fft.rfft(second)) / (audio.rate_hz / 2)


def db(amplitude):
    return 20 * np.log10(np.maximum(amplitude, 1e-30))


def gains_db(channel, rate_hz=16000):
    """A linear channel's gain at each whole hertz, from an impulse."""
    impulse = np.zeros(rate_hz)
    impulse[rate_hz // 2] = 1
    return db(np.abs(np.fft.rfft(channel(Audio(impulse, rate_hz)).samples.astype(float))))


def frame_powers(audio):
    length, hop = audio.rate_hz // 50, audio.rate_hz // 100
    samples = audio.samples.astype(float)
    starts = range(0, len(samples) - length + 1, hop)
    return np.array([np.mean(samples[at : at + length] ** 2) for at in starts])


def put(root, *names, audio=None, **options):
    """Write a short sound under each name."""
    for name in names:
        write(
            root / name,
            tone(500, seconds=0.25) if audio is None else audio,
            **{"format": "wav", **options},
        )


def tree(root):
    """Every visible file's content, by its path."""
    files = {path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if "/." not in f"/{name}"}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")
