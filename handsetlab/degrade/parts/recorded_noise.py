"""Noise cut from a recording, or from a folder of them."""

from pathlib import Path

import numpy as np

from handsetlab.audio.files import extent_of, read
from handsetlab.audio.filter_design import resample
from handsetlab.audio.signal import Samples
from handsetlab.degrade.parts.sources import audio_files, read_once
from handsetlab.degrade.step import Draw
from handsetlab.runtime.errors import HandsetlabError

KEPT_BYTES = 64_000_000
_SPARE_S = 0.1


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
