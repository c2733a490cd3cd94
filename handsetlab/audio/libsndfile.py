"""FLAC, plain samples in AIFF, AU, CAF and Wave64, most MP3 and a few old codecs."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import soundfile

from handsetlab.audio.encodings import WIDTHS, Encoding, Storage, quantise
from handsetlab.audio.reader import (
    AudioReader,
    after_id3,
    block_spans,
    damaged,
    require_no_other,
    require_whole,
)
from handsetlab.audio.sequential import Blocks, seeking
from handsetlab.audio.signal import Samples
from handsetlab.runtime.errors import HandsetlabError

_FLAC_SUBTYPES: dict[Encoding, str] = {"pcm8": "PCM_S8", "pcm16": "PCM_16", "pcm24": "PCM_24"}
_ENCODINGS: dict[str, Encoding] = {
    **{subtype: encoding for encoding, subtype in _FLAC_SUBTYPES.items()},
    "PCM_U8": "pcm8",
    "PCM_32": "pcm32",
    "FLOAT": "float",
    "DOUBLE": "double",
    "ULAW": "ulaw",
    "ALAW": "alaw",
}
_OWN_CODECS = re.compile(r"\w+ (G72|NMS_|DWVW|ALAC)|AIFF GSM")
_UNKNOWN_LENGTH = 2**62
# Programs that write to a pipe leave a size from here up in place of the true one.
_PIPED_SIZE = 0x7F000000
_MENDED_SIZE = re.compile(
    r"^ *(?:SSND|riff|data|Data Size) *: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_TAG = re.compile(rb"ID3[\2-\4]\0|APETAGEX")
# Taggers and editors leave a little after the last frame. More than this is lost audio.
_PADDING_BYTES = 1024
# A first frame with all four fields of Xing's tag (frames, bytes, a table of 100 and the quality),
# and then the name of an encoder that states its delay and padding.
_MP3_LENGTH_FRAME = re.compile(
    rb"(?s)\xff.{12,37}(?:Xing|Info)\0\0\0\x0f.{4}(.{4}).{104}(?:LAME|Lav)"
)
_ID3V1_BYTES = 128
# More than libFLAC reads ahead of the frame that it is decoding.
_READ_AHEAD_BYTES = 1 << 15


class _SoundFile(soundfile.SoundFile):  # type: ignore[misc]
    """Without the seek after each read, and the sync to disk on closing, that soundfile adds."""

    def seekable(self) -> bool:
        return False

    def flush(self) -> None:
        pass


def reader(file: BinaryIO, stack: ExitStack) -> AudioReader | None:
    """None for a file that libsndfile cannot open, or cannot seek in. `file` is not buffered."""
    file.seek(0)
    try:
        sound = stack.enter_context(_SoundFile(file.fileno(), closefd=False))
    except soundfile.LibsndfileError:
        return None
    is_flac, encoding, length = sound.format == "FLAC", _ENCODINGS.get(sound.subtype), sound.frames
    if not is_flac:
        _require_untruncated(sound)
    if encoding is None or length >= _UNKNOWN_LENGTH:
        return None
    position = 0

    def decoder(start: int, stop: int | None) -> Iterator[Samples]:
        nonlocal position
        for first, frames in block_spans(start, length if stop is None else stop, sound.channels):
            try:
                if first != position:
                    sound.seek(first)
                block = sound.read(frames, dtype="float32")
            except soundfile.LibsndfileError as error:
                raise _undecodable(error) from None
            position = first + len(block)
            if len(block) < frames:
                require_whole(length, position, "samples")
            if position == length:
                _require_one_stream(file, sound.format.lower())
            yield block

    storage = Storage("flac" if is_flac else None, encoding)
    return AudioReader(storage, sound.samplerate, sound.channels, length, decoder)


def codec_reader(path: Path) -> AudioReader | None:
    """For the codecs that FFmpeg decodes wrongly or cuts short; None for any other file."""
    with suppress(soundfile.LibsndfileError), _opened(path) as sound:
        if _OWN_CODECS.match(f"{sound.format} {sound.subtype}"):
            storage = Storage("wav" if sound.format == "WAV" else None, _width_of(sound.subtype))
            decoder, codec = (
                seeking(path, None, sound.channels, partial(_blocks, path)),
                sound.subtype.lower(),
            )
            return AudioReader(storage, sound.samplerate, sound.channels, None, decoder, codec)
    return None


def mp3_reader(path: Path) -> AudioReader | None:
    """For an MP3 file that is as long as its first frame says; None for any other file.

    mpg123 gives FFmpeg's samples in about half the time, since it needs no Python for each frame.
    But it passes over what FFmpeg reports, so it gets only files whose length can be checked.
    """
    with path.open("rb") as file:
        start = file.seek(after_id3(file.read(10)))
        found = _MP3_LENGTH_FRAME.match(file.read(256))
        following = (
            os.fstat(file.fileno()).st_size - start - int.from_bytes(found[1]) if found else -1
        )
    if following not in (0, _ID3V1_BYTES):
        return None
    try:
        with _opened(path) as sound:
            rate_hz, channels, length = sound.samplerate, sound.channels, sound.frames
    except soundfile.LibsndfileError:
        return None

    def blocks() -> Blocks:
        decoded = 0
        try:
            for block in _blocks(path):
                decoded += len(block)
                yield block
        except soundfile.LibsndfileError as error:
            raise _undecodable(error) from None
        if decoded < length:
            raise damaged(f"only {decoded:,} of its {length:,} samples can be decoded")

    return AudioReader(
        Storage(None), rate_hz, channels, length, seeking(path, None, channels, blocks), "mp3"
    )


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb", buffering=0) as file, _SoundFile(file.fileno(), closefd=False) as sound:
        yield sound


def _blocks(path: Path) -> Blocks:
    with _opened(path) as sound:
        # libsndfile clears whatever it is asked for beyond the end, so it is asked for no more.
        for _, frames in block_spans(0, sound.frames, sound.channels):
            if not len(block := sound.read(frames, dtype="float32")):
                break
            yield block


def _undecodable(error: Any) -> HandsetlabError:
    return damaged(f"it cannot be decoded ({error.error_string.rstrip('.')})")


def _width_of(subtype: str) -> Encoding:
    return "pcm24" if subtype in ("ALAC_20", "ALAC_24", "ALAC_32", "DWVW_24") else "pcm16"


def _require_untruncated(sound: Any) -> None:
    """libsndfile mends the sizes of a file that is cut short, and says so only in its log."""
    for promised, found in _MENDED_SIZE.findall(sound.extra_info):
        # One byte short is only a missing pad.
        if int(found) + 1 < int(promised) < _PIPED_SIZE:
            require_whole(int(promised), int(found), "bytes")


def _require_one_stream(file: BinaryIO, kind: str) -> None:
    """libsndfile stops at the length in the header, whatever follows."""
    position = file.tell()
    file.seek(max(1, position - _READ_AHEAD_BYTES))
    around_the_end = file.read(2 * _READ_AHEAD_BYTES)
    file.seek(position)
    require_no_other(kind, around_the_end)
    # The other formats may have chunks of any kind after their audio.
    following = around_the_end[min(position - 1, _READ_AHEAD_BYTES) :].strip(b"\0")
    is_more = kind in ("flac", "au") and len(following) > _PADDING_BYTES
    if is_more and _TAG.search(around_the_end) is None:
        raise damaged("its audio goes on past the length in its header")


@contextmanager
def flac_encoder(
    file: BinaryIO, rate_hz: int, channels: int, encoding: Encoding
) -> Iterator[Callable[[Samples], None]]:
    """A function that adds a block to `file`, which is new and has a name."""
    if channels > 8 or rate_hz > 655_350:
        raise HandsetlabError("FLAC holds up to 8 channels and 655,350 Hz. Use --format wav.")
    bits, frames = 8 * WIDTHS[encoding], 0
    unfinished = OSError(errno.EIO, "the disk is full, or took only part of it")

    def write(block: Samples) -> None:
        nonlocal frames
        whole = quantise(block, bits)
        try:
            sound.write(whole << (8 * whole.itemsize - bits))
        except (soundfile.LibsndfileError, AssertionError):
            raise unfinished from None
        frames += len(block)

    sound = _SoundFile(
        file.fileno(), "w", rate_hz, channels, _FLAC_SUBTYPES[encoding], None, "FLAC", False
    )
    try:
        yield write
    finally:
        with suppress(soundfile.LibsndfileError):
            sound.close()
    if frames == 0:
        raise HandsetlabError("FLAC cannot hold audio with no samples. Use --format wav.")
    # libsndfile does not report a failure of its last write. The length, in the 36 bits that end at
    # byte 26, is filled in only after that has succeeded.
    with open(file.name, "rb", buffering=0) as written:  # noqa: PTH123
        if int.from_bytes(written.read(26)) % 2**36 != frames:
            raise unfinished
