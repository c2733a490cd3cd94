"""Noise cut from a recording, or from a folder of them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from handsetlab.audio.files import extent_of, open_audio, read
from handsetlab.audio.filter_design import resample, resampler
from handsetlab.audio.filters import Filtering
from handsetlab.audio.gaussian import Sound
from handsetlab.audio.levels import centred, mean_square
from handsetlab.audio.processors import BLOCK_SAMPLES
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.parts.sources import audio_files, drawn_file, read_once
from handsetlab.degrade.step import Draw
from handsetlab.runtime.errors import HandsetlabError

# Each worker holds a collection of up to this size in memory.
KEPT_BYTES = 64_000_000
_READ_AT_ONCE_S = 30
# More than the resampler holds back.
_SPARE_S = 0.1
_LIVE_S = 10


class _Measured(Sound):
    """A sound whose first samples have been taken to measure them."""

    def __init__(self, first: Samples, rest: Sound) -> None:
        super().__init__()
        self._made.push(first)
        self._rest = rest

    def make(self, count: int) -> Samples:
        return self._rest.take(count)


def heard_length(incoming: Incoming) -> int:
    """For how many samples a recording will be heard. A live call is taken to last ten seconds."""
    return _LIVE_S * incoming.rate_hz if incoming.is_stated else max(1, incoming.length)


def measured(start: Callable[[], Sound], length: int) -> tuple[Sound, float]:
    """The sound that `start` begins anew at each call, and the power of `length` samples of it."""
    sound = start()
    if length <= 8 * BLOCK_SAMPLES:
        first = sound.take(length)
        return _Measured(first, sound), mean_square(first)
    sizes = (min(BLOCK_SAMPLES, length - at) for at in range(0, length, BLOCK_SAMPLES))
    return start(), sum(size * mean_square(sound.take(size)) for size in sizes) / length


def recorded_noise(source: Path, incoming: Incoming, draw: Draw) -> tuple[Sound, float]:
    """A random stretch of a random file of `source`, looped if it is too short; and its power."""
    path, draw["file"] = drawn_file(source, draw.rng.integers)
    length, rate_hz = heard_length(incoming), incoming.rate_hz
    playing_from: Callable[[int], Sound]
    if _small_enough_to_keep(source):
        recording = _kept_recording(path, rate_hz)
        own_hz, frames = rate_hz, len(recording)
        playing_from = partial(_Kept, recording)
    else:
        own_hz, frames = _extent(path)
        playing_from = partial(_OnDisk, path, rate_hz, length / rate_hz + _SPARE_S)
    if not frames:
        raise _silent(path)
    spare = frames - length * own_hz // rate_hz
    start = int(draw.rng.integers(spare + 1 if spare >= 0 else frames))
    sound, power = measured(partial(playing_from, start), length)
    if not power:
        start = min(frames - 1, round(_first_sound_s(path) * own_hz))
        sound, power = measured(partial(playing_from, start), max(length, rate_hz // 50))
    if not power:
        raise _silent(path)
    draw["start_s"] = start / own_hz
    return sound, power


class _Kept(Sound):
    def __init__(self, recording: Samples, start: int) -> None:
        super().__init__()
        self._recording, self._at = recording, start

    def make(self, count: int) -> Samples:
        head = self._recording[self._at : self._at + count]
        self._at = (self._at + count) % len(self._recording)
        return np.concatenate([head, np.resize(self._recording, count - len(head))])


class _OnDisk(Sound):
    """A recording's first channel from frame `start` on, of which `needed_s` is likely enough."""

    def __init__(self, path: Path, rate_hz: int, needed_s: float, start: int) -> None:
        super().__init__()
        self._path, self._at = path, start
        self._own_hz, self._frames = _extent(path)
        self._step = round(min(needed_s, _READ_AT_ONCE_S) * self._own_hz)
        self._resampling = Filtering(self._own_hz, (resampler(self._own_hz, rate_hz),))

    def make(self, count: int) -> Samples:
        start, stop = self._at, min(self._at + self._step, self._frames)
        self._at = stop % self._frames
        side = read(self._path, start / self._own_hz, stop / self._own_hz).channels()[0]
        return self._resampling.process(centred(side).samples)


@read_once
def _kept_recording(path: Path, rate_hz: int) -> Samples:
    return resample(centred(read(path).channels()[0]), rate_hz).samples


_extent = read_once(extent_of)


@read_once
def _first_sound_s(path: Path) -> float:
    passed = 0
    with open_audio(path) as reader:
        for block in reader.blocks():
            side = block if block.ndim == 1 else block[:, 0]
            if side.any():
                return (passed + int(np.flatnonzero(side)[0])) / reader.rate_hz
            passed += len(block)
    raise _silent(path)


def _silent(path: Path) -> HandsetlabError:
    return HandsetlabError(f"{path}: the noise recording is silent.")


@read_once
def _small_enough_to_keep(source: Path) -> bool:
    """Small collections are read once and kept. Of large ones, each utterance reads its stretch."""
    return sum(path.stat().st_size for path in audio_files(source) if path.exists()) <= KEPT_BYTES
