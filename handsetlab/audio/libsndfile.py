"""FLAC, and the compressed formats that we only read, through soundfile."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from handsetlab.audio.encodings import WIDTHS, Encoding, Storage, quantise
from handsetlab.audio.header import damaged, require_whole
from handsetlab.audio.signal import Audio, require_size
from handsetlab.runtime.errors import HandsetlabError

_SUBTYPES: dict[Encoding, str] = {"pcm8": "PCM_S8", "pcm16": "PCM_16", "pcm24": "PCM_24"}
_ENCODINGS = {subtype: encoding for encoding, subtype in _SUBTYPES.items()} | {"FLOAT": "float"}
_UNKNOWN_LENGTH = 2**62
_PIPED_SIZE = 0x7F000000
_MENDED_SIZE = re.compile(
    r"^ *(?:SSND|riff|data|Data Size) *: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_BLOCK = 1 << 18


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    """Reads straight on. soundfile would seek after each read, which fails at the end of a FLAC
    stream that was written to a pipe and so has no length."""

    def seekable(self) -> bool:
        return False


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as raw, _Stream(raw.fileno(), closefd=False) as file:
            require_size(_known_length(file), file.channels, file.samplerate)
            yield file
    except soundfile.LibsndfileError as error:
        if error.code == 1:
            raise HandsetlabError(
                "not audio in a format that can be read. Convert it to WAV, FLAC or SPHERE."
            ) from None
        raise damaged(f"it cannot be decoded ({error.error_string.rstrip('.')})") from None


def extent_of(path: Path) -> tuple[int, int]:
    with _opened(path) as file:
        return file.samplerate, _known_length(file)


def _known_length(file: Any) -> int:
    return file.frames if file.frames < _UNKNOWN_LENGTH else 0


def _require_untruncated(file: Any) -> None:
    """libsndfile mends the sizes of a file that is cut short, and says so only in its log."""
    for promised, found in _MENDED_SIZE.findall(file.extra_info):
        # One byte short is only a missing pad.
        if int(found) + 1 < int(promised) < _PIPED_SIZE:
            require_whole(int(promised), int(found), "bytes")
    if file.format == "OGG" and (
        not _known_length(file) or "lacks an end-of-stream" in file.extra_info
    ):
        raise damaged("it is truncated, with no last page")


def _storage(file: Any) -> Storage:
    containers: dict[str, Any] = {"FLAC": "flac", "WAV": "wav", "WAVEX": "wav"}
    encoding: Any = _ENCODINGS.get(file.subtype, "pcm16")
    return Storage(containers.get(file.format), encoding)


def read(path: Path, start_s: float, end_s: float | None) -> tuple[Audio, Storage]:
    with _opened(path) as file:
        if file.format != "FLAC":
            _require_untruncated(file)
        start = min(round(start_s * file.samplerate), file.frames)
        stop = file.frames if end_s is None else min(round(end_s * file.samplerate), file.frames)
        done = file.seek(start) if start and file.format == "FLAC" else 0
        first = done
        # numpy scales 16-bit samples faster than libsndfile does.
        kind, scale = ("int16", 1 / 32768) if file.subtype == "PCM_16" else ("float32", 1.0)
        samples = np.empty((0, file.channels), np.float32)
        while done < stop:
            block = file.read(min(_BLOCK, stop - done), dtype=kind, always_2d=True)
            if len(block) == 0:
                break
            done += len(block)
            require_size(done, file.channels, file.samplerate)
            # The length may be unknown. Growing in place never holds two copies.
            samples.resize((done - first, file.channels), refcheck=False)
            np.multiply(block, np.float32(scale), out=samples[-len(block) :])
        # An MP3's length is only an estimate, unless a Xing or Info frame gives it.
        if stop < _UNKNOWN_LENGTH and (file.format != "MP3" or _has_length_frame(path)):
            require_whole(stop, done, "samples")
        samples = samples[start - first :]
        audio = Audio(samples[:, 0] if file.channels == 1 else samples, file.samplerate)
        return audio, _storage(file)


def _has_length_frame(path: Path) -> bool:
    with path.open("rb") as file:
        return re.search(rb"(Xing|Info)\0\0\0", file.read(1 << 16)) is not None


def encode_flac(audio: Audio, encoding: Encoding) -> bytes:
    if audio.channel_count > 8 or audio.rate_hz > 655_350 or len(audio) == 0:
        raise HandsetlabError("FLAC cannot hold audio of this shape. Use --format wav.")
    bits = 8 * WIDTHS[encoding]
    # In memory, because soundfile syncs each real file to disk on closing.
    buffer = io.BytesIO()
    with soundfile.SoundFile(
        buffer, "w", audio.rate_hz, audio.channel_count, _SUBTYPES[encoding], format="FLAC"
    ) as file:
        for start in range(0, len(audio), _BLOCK):
            whole = quantise(audio.samples[start : start + _BLOCK], bits)
            file.write(whole << (8 * whole.itemsize - bits))
    return buffer.getvalue()
