"""Noise to add: Gaussian of some colour, or cut from a recording."""

from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from handsetlab.audio.files import extent_of, read
from handsetlab.audio.filters import Filter, from_gains, gain_grid_hz, resample
from handsetlab.audio.gaussian import gaussian_noise
from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.sources import audio_files, read_once
from handsetlab.degrade.step import Draw
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.randomness import generator

Colour = Literal["white", "pink", "brown", "telephone"]

KEPT_BYTES = 64_000_000
_SPARE_S = 0.1
_LOWEST_HZ = 50.0
_BLOCK = 1 << 20


@lru_cache(maxsize=32)
def named_colour(colour: Colour, rate_hz: int) -> Filter | None:
    """Pink and brown fall by 3 and 6 dB an octave from 50 Hz. Telephone noise is level from 200 Hz,
    falls by 6 dB an octave above 1 kHz, and ends with the channel, at about 3.6 kHz."""
    if colour == "white":
        return None
    if colour == "telephone":
        hz = gain_grid_hz(rate_hz, 62.5)
        power = hz**4 / (hz**4 + 150**4) / (1 + (hz / 1000) ** 2) / (1 + (hz / 3600) ** 16)
    else:
        hz = gain_grid_hz(rate_hz)
        power = np.maximum(hz, _LOWEST_HZ) ** (-1.0 if colour == "pink" else -2.0)
    return from_gains(np.sqrt(power / power.mean()), rate_hz)


def coloured_noise(rng: np.random.Generator, length: int, colour: Filter | None) -> Samples:
    if colour is None:
        return gaussian_noise(rng, length)
    # Filtered with a run-in and a run-out, so that it is as steady at the ends as in the middle.
    noise = gaussian_noise(rng, length + len(colour.taps))
    # In place: a block's output overwrites only input that no later block needs.
    for start in range(0, length, _BLOCK):
        size = min(_BLOCK, length - start)
        white = Audio(noise[start : start + size + len(colour.taps)], colour.rate_hz)
        ahead = len(colour.taps) - 1 - colour.delay
        noise[start : start + size] = colour(white).samples[ahead : ahead + size]
    return noise[:length]


def drawn_noise(draw: Draw, length: int, colour: Filter | None) -> Samples:
    """The draw's own noise. A study asks for the same in each condition, so the last is kept."""
    if colour is None or length > _BLOCK:
        return coloured_noise(draw.rng, length, colour)
    return _last_noise(draw.identity, length, colour).copy()


@lru_cache(maxsize=4)
def _last_noise(identity: tuple[int, str, int, str, int], length: int, colour: Filter) -> Samples:
    return coloured_noise(generator(*identity), length, colour)


def recorded_noise(source: Path, length: int, rate_hz: int, draw: Draw) -> Samples:
    """A random stretch of a random file of `source`, looped if the file is too short."""
    files = audio_files(source)
    path = files[draw.rng.integers(len(files))]
    offset_s = 0.0
    if _small_enough_to_keep(source):
        recording = _kept_recording(path, rate_hz)
    else:
        own_hz, frames = extent_of(path)
        needed_s = length / rate_hz + _SPARE_S
        offset_s = draw.rng.uniform(0, max(0, frames / own_hz - needed_s))
        recording = _recording(path, rate_hz, offset_s, offset_s + needed_s)
        if not recording.any():
            offset_s, recording = 0.0, _recording(path, rate_hz)
    if not recording.any():
        raise HandsetlabError(f"{path}: the noise recording is silent.")
    spare = len(recording) - length
    start = int(draw.rng.integers(spare + 1 if spare >= 0 else len(recording)))
    noise = _looped(recording, start, length)
    if not noise.any():
        start = int(np.flatnonzero(recording)[0])
        noise = _looped(recording, start, length)
    draw["file"], draw["start_s"] = path.name, offset_s + start / rate_hz
    return noise


def _looped(recording: Samples, start: int, length: int) -> Samples:
    head = recording[start : start + length]
    return np.concatenate([head, np.resize(recording, length - len(head))])


def _recording(path: Path, rate_hz: int, start_s: float = 0, end_s: float | None = None) -> Samples:
    return resample(read(path, start_s, end_s).channels()[0], rate_hz).samples


_kept_recording = read_once(_recording)


@read_once
def _small_enough_to_keep(source: Path) -> bool:
    """Small collections are read once and kept. Of large ones, each utterance reads its stretch."""
    return sum(path.stat().st_size for path in audio_files(source) if path.exists()) <= KEPT_BYTES
