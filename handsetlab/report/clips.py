"""Spectrograms and playable audio for the page."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from handsetlab.audio.files import wav_bytes
from handsetlab.audio.filter_design import resample
from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import frames, power_spectra
from handsetlab.report.page import Clips

RANGE_DB = 75
_RATE_HZ = 16_000
_COLUMNS = 600
# Stops along the magma scale. matplotlib has it, but takes as long to import as a preview to make.
_STOPS = bytes.fromhex("000004 1c1044 4f127b 812581 b5367a e55064 fb8761 fec287 fcfdbf")


@dataclass(frozen=True)
class Clip:
    label: str
    wav: bytes
    image: bytes
    duration_s: float
    top_khz: float


def render_clips(block: Clips) -> list[Clip]:
    """All clips share one frequency axis, one colour scale and one playback gain."""
    if not block.clips:
        return []
    rate_hz = min(_RATE_HZ, max(audio.rate_hz for _, audio in block.clips))
    sounds = [
        resample(
            audio.with_samples(audio.samples[: round(block.longest_s * audio.rate_hz)]), rate_hz
        )
        for _, audio in block.clips
    ]
    peak = max(float(np.abs(sound.samples).max(initial=1e-6)) for sound in sounds)
    sounds = [sound.with_samples(sound.samples * (0.7 / peak)) for sound in sounds]
    spectrograms = [_spectrogram_db(sound) for sound in sounds]
    top_db = max(float(levels.max()) for levels in spectrograms)
    return [
        Clip(
            label,
            wav_bytes(sound),
            _image(levels, top_db),
            sound.duration_s,
            rate_hz / 2000,
        )
        for (label, _), sound, levels in zip(block.clips, sounds, spectrograms, strict=True)
    ]


def _spectrogram_db(audio: Audio) -> Samples:
    length = round(0.024 * audio.rate_hz)
    padded = excerpt(audio.samples, -length // 2, len(audio) + length // 2)
    return 10 * np.log10(power_spectra(frames(padded, length, len(audio) // _COLUMNS + 1)) + 1e-20)


def _image(levels_db: Samples, top_db: float) -> bytes:
    jpeg = io.BytesIO()
    stops = np.frombuffer(_STOPS, np.uint8).reshape(-1, 3)
    stops_db = np.linspace(top_db - RANGE_DB, top_db, len(stops))
    colours = [np.interp(levels_db.T[::-1], stops_db, primary) for primary in stops.T]
    Image.fromarray(np.dstack(colours).astype(np.uint8)).save(jpeg, "jpeg", quality=88)
    return jpeg.getvalue()
