"""Spectrograms and playable audio for the page."""

import io
from dataclasses import dataclass

import numpy as np
from matplotlib.image import imsave

from handsetlab.audio.files import wav_bytes
from handsetlab.audio.filter_design import resample
from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import frames, power_spectra
from handsetlab.report.page import Clips

MAX_CLIP_S = 8
RANGE_DB = 75
_RATE_HZ = 16_000
_COLUMNS = 600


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
        resample(audio.with_samples(audio.samples[: MAX_CLIP_S * audio.rate_hz]), rate_hz)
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
    rows = levels_db.T[::-1]
    imsave(jpeg, rows, top_db - RANGE_DB, top_db, "magma", "jpeg", pil_kwargs={"quality": 88})
    return jpeg.getvalue()
