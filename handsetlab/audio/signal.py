"""Samples together with their rate."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handsetlab.runtime import limits
from handsetlab.runtime.errors import HandsetlabError, UsageError

Samples = NDArray[np.float32]
Band = tuple[float, float]

# The band of an analogue telephone channel (ITU-T G.712).
TELEPHONE_BAND_HZ = (300.0, 3400.0)


@dataclass(frozen=True, eq=False, init=False)
class Audio:
    """Float32 samples on a full scale of 1, shaped (frames,) or (frames, channels).

    Other floats are converted, and int16 is divided by 32768.
    """

    samples: Samples
    """The sound, as a contiguous array."""
    rate_hz: int
    """The frames in each second."""

    def __init__(self, samples: ArrayLike, rate_hz: int) -> None:
        array = _as_array(samples)
        channels = 1 if array.ndim == 1 else array.shape[1] if array.ndim == 2 else 0
        if not 1 <= channels <= limits.MAX_CHANNELS:
            raise HandsetlabError(
                f"samples shaped {array.shape} are not (frames,) or (frames, channels) with up to "
                f"{limits.MAX_CHANNELS} channels. If channels come first, transpose them."
            )
        require_size(len(array), channels, rate_hz)
        if array.dtype.kind != "f":
            if array.dtype != np.int16:
                raise HandsetlabError(
                    f"samples of type {array.dtype} have no known full scale. Give floats from -1 "
                    "to 1."
                )
            array = array * np.float32(1 / 32768)
        object.__setattr__(self, "samples", np.ascontiguousarray(array, dtype=np.float32))
        object.__setattr__(self, "rate_hz", int(rate_hz))

    @staticmethod
    def unchecked(samples: Samples, rate_hz: int) -> "Audio":
        """For inner loops, from contiguous float32 whose size and rate are known to be right."""
        audio = object.__new__(Audio)
        audio.__dict__.update(samples=samples, rate_hz=rate_hz)
        return audio

    def __len__(self) -> int:
        return len(self.samples)

    def _repr_html_(self) -> str | None:
        from handsetlab.report.notebook import audio_html

        return audio_html(self)

    @property
    def duration_s(self) -> float:
        """The length in seconds. `len(audio)` is the length in frames."""
        return len(self) / self.rate_hz

    @property
    def channel_count(self) -> int:
        """The number of columns, or 1 for samples shaped (frames,)."""
        return 1 if self.samples.ndim == 1 else self.samples.shape[1]

    def with_samples(self, samples: ArrayLike) -> "Audio":
        """Other samples, at this rate."""
        array = _as_array(samples)
        if array.shape != self.samples.shape or array.dtype.kind != "f":
            return Audio(array, self.rate_hz)
        return Audio.unchecked(np.ascontiguousarray(array, np.float32), self.rate_hz)

    def scaled(self, gain_db: float) -> "Audio":
        """The samples times 10^(gain_db / 20), with no clipping."""
        if not isinstance(gain_db, float | Real):
            raise UsageError(f"a gain is a number of dB, not {gain_db!r}.")
        return self.with_samples(self.samples * np.float32(10 ** (gain_db / 20)))

    def channels(self) -> list["Audio"]:
        """Each channel by itself, shaped (frames,)."""
        if self.samples.ndim == 1:
            return [self]
        return [self.with_samples(column) for column in self.samples.T]

    def mono(self, channel: int | None = None) -> "Audio":
        """The given channel, counted from 1, or the only one that has anything of its own to say.

        Different channels are never mixed, since they may be different people.
        """
        (samples,) = mono_blocks([self.samples], channel)
        return self if samples is self.samples else Audio.unchecked(samples, self.rate_hz)


def mono_blocks(blocks: Iterable[Samples], channel: int | None) -> Iterator[Samples]:
    """`Audio.mono` for a recording that comes in blocks."""
    speaking: list[int] = []
    for block in blocks:
        if block.ndim == 1:
            yield block
            continue
        count = block.shape[1]
        if channel is not None and count > 1:
            if not (isinstance(channel, Integral) and 1 <= channel <= count):
                raise HandsetlabError(f"has {count} channels, so there is no channel {channel!r}.")
            yield np.ascontiguousarray(block[:, channel - 1])
            continue
        sides = np.ascontiguousarray(block.T)
        live = [at for at, side in enumerate(sides) if side.any()] or [0]
        first = sides[live[0]]
        differ = any(_is_sound(sides[at] - first) for at in live[1:])
        if _is_sound(first):
            # People may take turns, each on a channel that is silent in between.
            speaking = speaking or live
            differ |= live != speaking
        if differ:
            raise UsageError(
                f"has {count} different channels. Say which to use, as in --channel 1."
            )
        yield first.copy()


def _is_sound(samples: Samples) -> bool:
    """Whether there is more than dither, by which one signal on several channels may differ."""
    return bool(np.abs(samples).max(initial=0) > 3 / 32768)


def _as_array(samples: ArrayLike) -> NDArray[Any]:
    if isinstance(samples, str | os.PathLike):
        raise UsageError("samples are an array. Read a file with handsetlab.read(path).")
    try:
        return np.asarray(samples)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"the samples cannot be made into an array: {error}") from None


Channel = Callable[[Audio], Audio]
"""Anything that audio can be sent through: a chain, or a sound card with a handset on it."""


def require_audio(audio: object) -> Audio:
    """`audio` itself, or advice for a caller who gave something else."""
    if isinstance(audio, Audio):
        return audio
    advice = (
        "Read a file with handsetlab.read(path)"
        if isinstance(audio, str | os.PathLike)
        else "Wrap an array as Audio(samples, rate_hz=...)"
    )
    raise UsageError(f"Audio is needed, not {type(audio).__name__}. {advice}.")


def join_channels(sides: Sequence[Audio]) -> Audio:
    return sides[0].with_samples(np.stack([side.samples for side in sides], axis=1))


def require_size(frames: int, channels: int, rate_hz: float) -> None:
    """Refuse a rate or a length past the limits; call it before allocating."""
    if (
        not isinstance(rate_hz, int | Real)
        or not limits.MIN_RATE_HZ <= rate_hz <= limits.MAX_RATE_HZ
        or rate_hz % 1
    ):
        raise HandsetlabError(
            f"a sample rate of {rate_hz!r} Hz is outside the limits: a whole number from "
            f"{limits.MIN_RATE_HZ:,} to {limits.MAX_RATE_HZ:,}."
        )
    limits.require_at_most(channels, limits.MAX_CHANNELS, "channels")
    limits.require_at_most(frames / rate_hz, limits.MAX_DURATION_S, "seconds of audio")
    limits.require_at_most(frames * channels, limits.MAX_SAMPLES, "samples")


def is_finite(audio: Audio) -> bool:
    # Any NaN or infinity shows in the energy, which needs no array of flags as long as the audio.
    return math.isfinite(np.vdot(audio.samples, audio.samples))


def require_finite(audio: Audio) -> None:
    if not is_finite(audio):
        raise HandsetlabError("some samples are NaN or infinite.")


def common_band(bands: Sequence[Band | None]) -> Band | None:
    """The band that all of `bands` share. None stands for no limit."""
    limited = [band for band in bands if band]
    if not limited:
        return None
    return max(low for low, _ in limited), min(high for _, high in limited)
