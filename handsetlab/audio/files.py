"""Reading and writing audio files. A header always counts for more than a file's name."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from handsetlab.audio import flac, ogg, sphere, wav
from handsetlab.audio.encodings import HELD_BY, WIDTHS, Container, Encoding, Storage
from handsetlab.audio.headerless import RAW_OF_SUFFIX, UNTOLD_SUFFIXES, Raw, untold
from handsetlab.audio.reader import AudioReader, block_spans, plain_reader, unreadable, unsupported
from handsetlab.audio.sequential import Blocks, seeking, version_of
from handsetlab.audio.signal import Audio, require_audio, require_finite
from handsetlab.audio.writer import AudioWriter, encoder_into, plain_bytes
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning, unknown
from handsetlab.runtime.writing import StrPath, replacing

CONTAINER_OF_SUFFIX: dict[str, Container] = {".wav": "wav", ".flac": "flac", ".sph": "sph"}
# A few of these cannot be read either. They count as audio so that they fail by name, and are never
# copied, still clean, into a degraded corpus.
_MEDIA_SUFFIXES = frozenset(
    {".w64", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".voc", ".ircam", ".ogg", ".oga"}
    | {".opus", ".spx", ".mp3", ".mp2", ".mpga", ".m4a", ".m4b", ".m4r", ".aac", ".adts", ".ac3"}
    | {".eac3", ".dts", ".wma", ".amr", ".awb", ".shn", ".wv", ".ape", ".tta", ".tak", ".mpc"}
    | {".alac", ".mka", ".weba", ".ra", ".qcp", ".dss", ".ds2", ".dsf", ".dff", ".silk", ".ilbc"}
    | {".lbc", ".g723", ".g719", ".siren7", ".siren14", ".wav49", ".cvs", ".gsm610", ".8svx"}
    | {".avr", ".paf", ".nsp", ".mp1", ".f4a", ".oma", ".aax", ".dvf", ".msv"}
    | {".ogx", ".m4p", ".f4v", ".codec2", ".evrc", ".sbc", ".g728", ".cvsd"}
    | {".webm", ".mp4", ".m4v", ".mkv", ".mov", ".avi", ".3gp", ".3g2", ".3ga", ".flv", ".wmv"}
    | {".asf", ".mpg", ".mpeg", ".m2ts", ".mts", ".vob", ".ogv", ".mxf", ".rm"}
)
# This is also TypeScript's, so only a file's first bytes can say that it is audio.
_TRANSPORT_STREAM = frozenset({".ts"})
READ_ONLY_SUFFIXES = _MEDIA_SUFFIXES.union(RAW_OF_SUFFIX, UNTOLD_SUFFIXES, _TRANSPORT_STREAM)
AUDIO_SUFFIXES = (READ_ONLY_SUFFIXES - _TRANSPORT_STREAM).union(
    CONTAINER_OF_SUFFIX, {".nist", ".wv1", ".wv2", ".wave", ".bwf", ".rf64"}
)
_PACKED = re.compile(r"\.(gz|bz2|xz|zst|z)$")
_LIBSNDFILE_MARK = re.compile(rb"fLaC|FORM....AIF|\.snd|dns\.|caff\0|riff\x2e\x91", re.DOTALL)
# Marks too long for headerless audio to have by chance. MP4's is also that of some pictures.
_MARK = re.compile(
    _LIBSNDFILE_MARK.pattern + rb"|NIST_1A|(RIF[FX]|RF64|BW64)....(WAVE|AVI )|OggS|ID3[\2-\4]"
    rb"|....ftyp(?!hei|mif|avi)|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75|#!AMR|ajkg|wvpk|MAC \x96|TTA1"
    rb"|\x64\xa3[\1-\4]\0|FLV\x01|\0\0\x01\xba|Creative Voice",
    re.DOTALL,
)
# The first bytes of MP3 and AAC frames, and of three MPEG transport packets.
_SYNC = re.compile(rb"\xff[\xe2\xe3\xf0-\xf5\xf8-\xfd]|(G.{187}){2}G", re.DOTALL)
# Two transport packets of 188 bytes, and the first byte of a third.
_OPENING_BYTES = 377
# A larger compressed file may have many segments, so what opening it finds out is kept.
_QUICK_TO_OPEN_BYTES = 1 << 18


def is_audio(path: Path) -> bool:
    """Whether a file is audio, or other media that may have sound, by its name or first bytes."""
    if _PACKED.sub("", path.name.lower()).endswith(tuple(AUDIO_SUFFIXES)):
        return True
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(_OPENING_BYTES)
    except OSError:
        return False
    # Text, which might start with the same letters, has no zero bytes.
    return has_header(start) or bool(_SYNC.match(start) and b"\0" in start)


def has_header(start: bytes) -> bool:
    """Whether a file's first 14 bytes are those of a format that describes itself."""
    return _MARK.match(start) is not None


def may_be_frames(start: bytes) -> bool:
    """Whether a file's first bytes are like those of MP3 or AAC with no tag."""
    return _SYNC.match(start) is not None


def uses_raw(path: Path) -> bool:
    """Whether the form given for headerless audio has any bearing on this file."""
    with suppress(OSError), path.open("rb") as file:
        return not (has_header(file.read(16)) or path.suffix.lower() in _MEDIA_SUFFIXES)
    return True


def as_path(path: StrPath) -> Path:
    return Path(_file_name(path))


def _file_name(path: StrPath) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in (name := os.fspath(path)):
        raise UsageError(
            f"give the name of a file, as a string or a Path, not {type(path).__name__}."
        )
    return name


@contextmanager
def open_audio(
    path: StrPath, raw: str | None = None, *, name: object = None
) -> Iterator[AudioReader]:
    """Open a file of any format, to read it in blocks. Errors raised inside get its `name`.

    `raw`, such as `ulaw:8000`, is the form of the file if it has no header.
    """
    path, form = _file_name(path), None if raw is None else Raw.parse(raw)
    with concerning(name or path), ExitStack() as stack:
        try:
            reader = _reader(path, form, stack)
        except OSError as error:
            raise unreadable(error) from None
        yield reader


def _reader(name: str, raw: Raw | None, stack: ExitStack) -> AudioReader:
    # A Path costs as much to make as a short WAV file does to read.
    file = stack.enter_context(open(name, "rb"))  # noqa: PTH123, SIM115
    if not file.seekable():
        raise HandsetlabError("this is a pipe, and a file is needed. Save the audio first.")
    start, size = file.read(16), os.fstat(file.fileno()).st_size
    if not start:
        raise HandsetlabError("the file is empty (0 bytes).")
    if wav.is_wav(start) and not (header := wav.read_header(file, size)).compressed:
        return plain_reader(file, header)
    if start.startswith(flac.MAGIC) and (reader := flac.short_reader(file, size, stack)):
        return reader
    path = Path(name)
    if start.startswith(sphere.MAGIC):
        header = sphere.read_header(file, size)
        if not header.compressed:
            return plain_reader(file, header)
        from handsetlab.audio import shorten

        return shorten.reader(path, header)
    if _LIBSNDFILE_MARK.match(start):
        from handsetlab.audio import libsndfile

        if reader := libsndfile.reader(stack.enter_context(path.open("rb", buffering=0)), stack):
            return reader
    elif not has_header(start) and (raw := _headerless_form(path, raw)):
        return _headerless_reader(path, file, raw, size)
    if size < _QUICK_TO_OPEN_BYTES:
        return _compressed_reader(path)
    return _kept_reader(path.absolute(), version_of(path))


def _compressed_reader(path: Path) -> AudioReader:
    with path.open("rb") as file:
        start, size = file.read(16), os.fstat(file.fileno()).st_size
        links = ogg.links(file) if start.startswith(ogg.MAGIC) else ()
        header = wav.read_header(file, size) if wav.is_wav(start) else None
    if header or _LIBSNDFILE_MARK.match(start):
        from handsetlab.audio import libsndfile

        if reader := libsndfile.codec_reader(path):
            return reader
    elif start.startswith((b"ID3", b"\xff")):
        from handsetlab.audio import libsndfile

        if reader := libsndfile.mp3_reader(path):
            return reader
    from handsetlab.audio import ffmpeg

    return ffmpeg.reader(
        path,
        links,
        wav=header is not None,
        to_the_end=header is not None and header.offset + header.data_bytes == size,
        marked=header is None and has_header(start),
    )


@lru_cache(maxsize=256)
def _kept_reader(path: Path, version: object) -> AudioReader:
    """Opening reads an MP4's whole index or every page of an Ogg: too much for each segment."""
    return _compressed_reader(path)


def _headerless_form(path: Path, given: Raw | None) -> Raw | None:
    """The form of a file with no mark; None leaves it to FFmpeg, as for an MP3 with no tag."""
    suffix = path.suffix.lower()
    if _PACKED.match(suffix):
        raise unsupported(f"it is packed as {suffix}, and must be unpacked first")
    if suffix in UNTOLD_SUFFIXES and given is None:
        raise untold()
    return None if suffix in _MEDIA_SUFFIXES else given or RAW_OF_SUFFIX.get(suffix)


def _headerless_reader(path: Path, file: BinaryIO, raw: Raw, size: int) -> AudioReader:
    header = raw.header(size)
    if not header.compressed:
        return plain_reader(file, header)
    from handsetlab.audio import ffmpeg

    def blocks() -> Blocks:
        with path.open("rb") as bitstream:
            yield from ffmpeg.decode_raw(raw, bitstream.read)

    decoder = seeking(path, raw, 1, blocks)
    return AudioReader(header.storage, raw.rate_hz, 1, None, decoder, raw.encoding)


def read(
    path: StrPath, start_s: float = 0.0, end_s: float | None = None, *, raw: str | None = None
) -> Audio:
    """Read a file, or the stretch of it between two times, at its own rate.

    It may be WAV, FLAC, NIST SPHERE, a telephone system's file such as `.ul` or `.g722`, or
    anything that FFmpeg decodes. Any other file with no header needs its form, as in
    `raw="pcm16:16000"`.
    """
    with open_audio(path, raw) as reader:
        return reader.read(start_s, end_s)


def rate_of(path: Path) -> int:
    """A file's sample rate, from its header alone."""
    with open_audio(path) as reader:
        return reader.rate_hz


def extent_of(path: Path) -> tuple[int, int]:
    """A file's sample rate and its length in frames. A compressed file is decoded to count them."""
    with open_audio(path) as reader:
        if reader.frames is not None:
            return reader.rate_hz, reader.frames
        return reader.rate_hz, sum(map(len, reader.blocks()))


def choose_storage(came: Storage, container: str | None, encoding: str | None) -> Storage:
    """Storage like `came`, but for what is asked, and for what the container cannot hold."""
    if container not in (None, *HELD_BY):
        raise unknown("format", container, HELD_BY)
    if encoding not in (None, *WIDTHS):
        raise unknown("encoding", encoding, WIDTHS)
    chosen = next(name for name in HELD_BY if name == (container or came.container or "wav"))
    held = HELD_BY[chosen]
    nearest: Encoding = "pcm24" if WIDTHS[came.encoding] > 2 else "pcm16"
    wanted = encoding or (came.encoding if came.encoding in held else nearest)
    for name in held:
        if name == wanted:
            return Storage(chosen, name, came.big_endian and chosen == "sph", came.sphere_fields)
    raise UsageError(
        f"{chosen} files cannot hold {encoding} samples. Choose --format wav, or one of: "
        f"{', '.join(held)}."
    )


@contextmanager
def create_audio(
    path: Path, rate_hz: int, channels: int, storage: Storage
) -> Iterator[AudioWriter]:
    """A file to write in blocks. It takes the name `path` only once it is whole."""
    with replacing(path) as file, encoder_into(file, rate_hz, channels, storage) as encoder:
        yield AudioWriter(storage, encoder)


def wav_bytes(audio: Audio, encoding: Encoding = "pcm16") -> bytes:
    return plain_bytes(audio.samples, audio.rate_hz, Storage("wav", encoding))


def write(
    path: StrPath, audio: Audio, *, format: str | None = None, encoding: str = "pcm16"
) -> None:
    """Write WAV, FLAC or SPHERE, by `format` or the suffix. Overs saturate, except in float."""
    target = as_path(path)
    with concerning(target):
        require_finite(require_audio(audio))
        container = format or CONTAINER_OF_SUFFIX.get(target.suffix.lower())
        if container is None:
            raise UsageError("the name does not say which format. End it in .wav, .flac or .sph.")
        storage = choose_storage(Storage(None), container, encoding)
    with create_audio(target, audio.rate_hz, audio.channel_count, storage) as writer:
        for first, frames in block_spans(0, len(audio), audio.channel_count):
            writer.write(audio.samples[first : first + frames])
