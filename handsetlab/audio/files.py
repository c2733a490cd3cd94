"""Reading and writing audio files. The format is told from a file's content, never its name."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from handsetlab.audio import sphere, wav
from handsetlab.audio.encodings import HELD_BY, WIDTHS, Container, Encoding, Storage, decode, encode
from handsetlab.audio.header import Header, require_whole
from handsetlab.audio.signal import Audio, Samples, require_finite, require_size
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning, unknown
from handsetlab.runtime.writing import StrPath, replacing

CONTAINER_OF_SUFFIX: dict[str, Container] = {".wav": "wav", ".flac": "flac", ".sph": "sph"}
# Some of these cannot be read either. They count as audio so that they fail by name, and are never
# copied, still clean, into a degraded corpus.
READ_ONLY_SUFFIXES = frozenset(
    {".w64", ".aif", ".aiff", ".aifc", ".au", ".caf", ".ogg", ".oga", ".opus", ".mp3", ".m4a"}
    | {".aac", ".wma", ".amr", ".shn", ".raw", ".pcm", ".gsm", ".ul", ".al", ".ulaw", ".alaw"}
    | {".vox", ".snd", ".sln", ".wv", ".ape", ".webm", ".mp4", ".mka", ".3gp"}
)
AUDIO_SUFFIXES = READ_ONLY_SUFFIXES.union(
    CONTAINER_OF_SUFFIX, {".nist", ".wv1", ".wv2", ".wave", ".bwf", ".rf64"}
)
_MAGICS = (sphere.MAGIC, b"fLaC", b"OggS", b".snd", b"caff", b"ID3\3", b"ID3\4")
_BLOCK = 1 << 18


def is_audio(path: Path) -> bool:
    """Whether a file claims to be audio, by its suffix or by its first bytes."""
    if re.sub(r"\.(gz|bz2|xz|zst)$", "", path.name.lower()).endswith(tuple(AUDIO_SUFFIXES)):
        return True
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(12)
    except OSError:
        return False
    return start.startswith(_MAGICS) or _is_wav(start)


def _is_wav(start: bytes) -> bool:
    return start.startswith(wav.MAGICS) and start[8:12] == b"WAVE"


def read(path: StrPath, start_s: float = 0.0, end_s: float | None = None) -> Audio:
    """Read WAV, FLAC or NIST SPHERE, or anything else that libsndfile knows, at its own rate."""
    return read_stored(Path(path), start_s, end_s)[0]


def read_stored(
    path: Path, start_s: float = 0.0, end_s: float | None = None
) -> tuple[Audio, Storage]:
    """A file's audio, and how the file holds it."""
    if start_s < 0 or (end_s is not None and end_s < start_s):
        raise UsageError(f"{path}: {start_s} to {end_s} s is not a stretch of the file.")
    with _opened(path) as (file, header):
        if header and not header.compressed:
            audio, storage = _read_plain(file, header, start_s, end_s), header.storage
        elif header and header.storage.container == "sph":
            audio, storage = _read_shortened(file, header, start_s, end_s), header.storage
        else:
            from handsetlab.audio import libsndfile

            audio, storage = libsndfile.read(path, start_s, end_s)
        if storage.encoding in ("float", "double"):
            require_finite(audio)
        return audio, storage


def rate_of(path: Path) -> int:
    """A file's sample rate, from its header alone."""
    return extent_of(path)[0]


def extent_of(path: Path) -> tuple[int, int]:
    """A file's sample rate and length, from its header alone. A length of 0 may be unknown."""
    with _opened(path) as (_, header):
        if header and (header.storage.container == "sph" or not header.compressed):
            require_size(header.frames, header.channels, header.rate_hz)
            return header.rate_hz, header.frames
        from handsetlab.audio import libsndfile

        return libsndfile.extent_of(path)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BinaryIO, Header | None]]:
    with concerning(path):
        try:
            with path.open("rb") as file:
                if not file.seekable():
                    raise HandsetlabError("audio cannot come from a pipe. Save it to a file first.")
                start = file.read(12)
                size = os.fstat(file.fileno()).st_size
                if not start:
                    raise HandsetlabError("the file is empty (0 bytes).")
                if start.startswith(sphere.MAGIC):
                    yield file, sphere.read_header(file, size)
                else:
                    yield file, wav.read_header(file, size) if _is_wav(start) else None
        except OSError as error:
            raise HandsetlabError(f"cannot be read: {error.strerror or error}.") from None


def _read_plain(file: BinaryIO, header: Header, start_s: float, end_s: float | None) -> Audio:
    require_size(header.frames, header.channels, header.rate_hz)
    stop = header.frames if end_s is None else min(header.frames, round(end_s * header.rate_hz))
    start = min(stop, round(start_s * header.rate_hz))
    file.seek(header.offset + start * header.frame_bytes)

    def block(frames: int) -> Samples:
        return decode(memoryview(file.read(frames * header.frame_bytes)), header.storage)

    # A long file goes by blocks, so that its bytes are never held beside its samples.
    if stop - start <= _BLOCK:
        samples = block(stop - start)
    else:
        samples = np.empty((stop - start) * header.channels, np.float32)
        for at in range(0, len(samples), _BLOCK * header.channels):
            part = samples[at : at + _BLOCK * header.channels]
            part[:] = block(len(part) // header.channels)
    return Audio(
        samples if header.channels == 1 else samples.reshape(-1, header.channels), header.rate_hz
    )


def _read_shortened(file: BinaryIO, header: Header, start_s: float, end_s: float | None) -> Audio:
    require_size(header.frames, header.channels, header.rate_hz)
    file.seek(0)
    content = sphere.unshorten(file.read())
    plain = io.BytesIO(content)
    unpacked = wav.read_header(plain, len(content))
    require_whole(header.frames, unpacked.frames, "samples")
    return _read_plain(plain, unpacked, start_s, end_s)


def choose_storage(came: Storage, container: str | None, encoding: str | None) -> Storage:
    """Storage like `came`, but for what is asked, and for what the container cannot hold."""
    if container is not None and container not in HELD_BY:
        raise unknown("format", container, HELD_BY)
    if encoding is not None and encoding not in WIDTHS:
        raise unknown("encoding", encoding, WIDTHS)
    chosen = next(name for name in HELD_BY if name == (container or came.container or "wav"))
    held = HELD_BY[chosen]
    nearest: Encoding = "pcm24" if WIDTHS[came.encoding] > 2 else "pcm16"
    wanted = encoding or (came.encoding if came.encoding in held else nearest)
    for name in held:
        if name == wanted:
            return replace(
                came,
                container=chosen,
                encoding=name,
                big_endian=came.big_endian and chosen == "sph",
            )
    raise UsageError(
        f"{chosen} files cannot hold {encoding} samples. Choose --format wav, or one of: "
        f"{', '.join(held)}."
    )


def encoded(audio: Audio, storage: Storage) -> Iterator[bytes]:
    """The bytes of a file, in pieces. The same audio always gives the same bytes."""
    if storage.container == "flac":
        from handsetlab.audio import libsndfile

        yield libsndfile.encode_flac(audio, storage.encoding)
        return
    if storage.container == "sph":
        yield sphere.make_header(storage, audio)
    else:
        yield wav.make_header(storage, audio.rate_hz, audio.channel_count, len(audio))
    for start in range(0, len(audio), _BLOCK):
        yield encode(audio.samples[start : start + _BLOCK], storage)
    if storage.container == "wav" and audio.samples.size * WIDTHS[storage.encoding] % 2:
        yield b"\0"


def wav_bytes(audio: Audio, encoding: Encoding = "pcm16") -> bytes:
    return b"".join(encoded(audio, Storage("wav", encoding)))


def write(
    path: StrPath, audio: Audio, *, format: str | None = None, encoding: str = "pcm16"
) -> None:
    """Write WAV, FLAC or SPHERE, by `format` or the suffix. Overs saturate, except in float."""
    target = Path(path)
    with concerning(target):
        if not isinstance(audio, Audio):
            raise UsageError("give Audio. Wrap an array as Audio(samples, rate_hz=...).")
        container = format or CONTAINER_OF_SUFFIX.get(target.suffix.lower())
        if container is None:
            raise UsageError("the name does not say which format. End it in .wav, .flac or .sph.")
        require_finite(audio)
        storage = choose_storage(Storage(None), container, encoding)
    with replacing(target) as file:
        file.writelines(encoded(audio, storage))
