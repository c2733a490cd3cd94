"""Compressed audio, and the sound of videos, decoded by FFmpeg through PyAV.

Everything is decoded to its end. A stated length serves only to tell that a file is cut short.
"""

import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np

from handsetlab.audio.encodings import Encoding, Storage
from handsetlab.audio.headerless import CODECS, Raw, whole_frames
from handsetlab.audio.reader import (
    READ_SAMPLES,
    STARTS,
    AudioReader,
    after_id3,
    block_spans,
    damaged,
    require_no_other,
    require_whole,
    shaped,
    unsupported,
)
from handsetlab.audio.sequential import Blocks, seeking
from handsetlab.audio.signal import Samples
from handsetlab.runtime import limits
from handsetlab.runtime.errors import HandsetlabError

# Playlists lead to other files, and these bare codecs have no mark that other bytes could not have.
_NOT_TAKEN = {"concat", "hls", "dash", "imf", "amrnb", "amrwb"}
# The names of containers that hold several, such as "mov,mp4", are matched by any one part.
_TAKEN = ",".join(av.formats_available - _NOT_TAKEN)
# For other formats, FFmpeg's duration is a guess from the bit rate, or what it finds at the end.
_STATE_THEIR_LENGTH = {"mov", "matroska", "aiff", "flac", "wv", "ape", "tta", "flv"}
# These give each packet's time, and never start their clock again.
_TIMED = {"matroska", "mov", "flv", "asf", "flac", "ogg"}
# Time stamps from a wall clock jitter by a few frames, so a smaller jump is no pause.
_SHORTEST_PAUSE_S = 0.1
# More than a container puts between one packet and the next.
_FRAMING_BYTES = 512
# A stated length may count a codec's delay and padding, which are a few frames.
_LENGTH_SLACK_S = 0.25
# Padding is less than a frame, and no frame of AAC or Vorbis adds more samples than this.
_LONGEST_FRAME = 4096
_PACKET_BYTES = 1 << 15
_OPUS_RATES_HZ = (8000, 12_000, 16_000, 24_000, 48_000)
_ENCODINGS: dict[str, Encoding] = {"pcm_mulaw": "ulaw", "pcm_alaw": "alaw", "pcm_f32le": "float"}
_MP3_TAG = re.compile(rb"ID3|TAG|LYRICS")
_MP3_LENGTH_FRAME = re.compile(rb"(Xing|Info)\0\0\0|VBRI\0\1")


def reader(
    path: Path, links: Sequence[tuple[int, int]], *, wav: bool, to_the_end: bool, marked: bool
) -> AudioReader:
    """The one sound track of a file. `links` are ranges of bytes that are files in themselves.

    A `wav` file may have audio `to_the_end`, whatever size it states. A `marked` file begins as a
    known format does, so it is damaged if it cannot be opened.
    """
    opened = partial(_opened, to_the_end=to_the_end, marked=marked)
    whole = f"file:{path.absolute()}"
    urls = [f"subfile,,start,{start},end,{end},,:{whole}" for start, end in links] or [whole]
    with opened(urls[0]) as (container, stream):
        codec = stream.codec_context
        rate_hz, channels = _rate_hz(codec), codec.channels
        wide = codec.format.name.startswith("s32")
        storage = Storage(
            "wav" if wav else "flac" if container.format.name == "flac" else None,
            _ENCODINGS.get(codec.name, "pcm24" if wide else "pcm16"),
        )
        name = codec.codec.canonical_name

    def blocks() -> Blocks:
        for url in urls:
            with opened(url) as (container, stream):
                codec = stream.codec_context
                if (_rate_hz(codec), codec.channels) != (rate_hz, channels):
                    raise _changes_form()
                frames = _gathered(_decoded(path, container, stream), codec)
                if rate_hz != codec.sample_rate:
                    frames = _resampled(frames, rate_hz)
                yield from _without_padding(map(_samples, frames), container, stream)

    decoder = seeking(path, None, channels, blocks)
    return AudioReader(storage, rate_hz, channels, None, decoder, name)


def decode_raw(raw: Raw, read: Callable[[int], bytes]) -> Iterator[Samples]:
    """A telephone codec's bare frames. `read` gives up to so many bytes, and none at the end."""
    name, frame_bytes = CODECS[raw.encoding]

    def packets() -> Iterator[bytes]:
        for content in whole_frames(read, frame_bytes, _PACKET_BYTES):
            # FFmpeg would decode any bytes as GSM, whose frames start with a signature.
            if name == "gsm" and any(byte >> 4 != 0xD for byte in content[::frame_bytes]):
                raise damaged("it is not GSM 06.10 in frames of 33 bytes")
            yield content

    return decode_packets(name, raw.rate_hz, 1, packets())


def decode_packets(
    name: str, rate_hz: int, channels: int, packets: Iterable[bytes], extradata: bytes | None = None
) -> Iterator[Samples]:
    """A bitstream that has no container, as a block for each packet."""
    codec: Any = av.CodecContext.create(name, "r")
    codec.sample_rate, codec.layout, codec.extradata = rate_hz, f"{channels}c", extradata
    with _explaining_errors():
        for packet in chain(map(av.Packet, packets), [None]):
            yield from map(_samples, _gathered(codec.decode(packet), codec))


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (av.error.PatchWelcomeError, av.error.DecoderNotFoundError):
        raise unsupported("it uses a feature that FFmpeg cannot decode") from None
    except av.FFmpegError as error:
        raise damaged(f"it is truncated, or cannot be decoded ({error.strerror})") from None


@contextmanager
def _opened(url: str, to_the_end: bool, marked: bool) -> Iterator[tuple[Any, Any]]:
    options = {"protocol_whitelist": "file,subfile", "format_whitelist": _TAKEN}
    if to_the_end:
        options["ignore_length"] = "1"
    try:
        container = av.open(url, container_options=options)
    except av.FFmpegError:
        raise _not_audio(marked) from None
    with container, _explaining_errors():
        tracks = container.streams.audio
        if not tracks:
            raise HandsetlabError("it has no sound track.")
        if len(tracks) > 1:
            raise unsupported(f"it has {len(tracks)} sound tracks, which may be different people")
        codec = tracks[0].codec_context
        if codec is None:
            raise unsupported("its sound is in a codec that FFmpeg cannot decode")
        if not (codec.sample_rate and codec.channels and codec.format):
            raise _not_audio(marked)
        yield container, tracks[0]


def _not_audio(marked: bool) -> HandsetlabError:
    if marked:
        return damaged("it is truncated, or its header cannot be read")
    return HandsetlabError(
        "unsupported: not audio in a format that can be read. If it has no header, `degrade` can "
        "convert it when given its form, as in --raw pcm16:16000."
    )


def _changes_form() -> HandsetlabError:
    return unsupported("its sample rate or its number of channels changes part of the way through")


def _rate_hz(codec: Any) -> int:
    """FFmpeg decodes Opus at 48 kHz, whatever rate its header says went in (RFC 7845, 5.1)."""
    if codec.name != "opus" or not codec.extradata:
        return codec.sample_rate
    original_hz = int.from_bytes(codec.extradata[12:16], "little")
    return next((rate for rate in _OPUS_RATES_HZ if 0 < original_hz <= rate), 48_000)


def _decoded(path: Path, container: Any, stream: Any) -> Iterator[Any]:
    codec, failure, name = stream.codec_context, None, _format_of(container)
    timeline = _Timeline(name) if name in _TIMED else None
    last_packets = {}
    for packet in container.demux():
        if timeline:
            timeline.note(packet)
        if packet.pts is not None:
            last_packets[packet.stream_index] = packet
        if packet.stream is not stream:
            continue
        if failure and packet.size:
            raise failure
        try:
            for frame in codec.decode(_untrimmed(packet) if name == "ogg" else packet):
                if timeline and (pause_s := timeline.pause_before(frame)):
                    yield from _silence(codec, pause_s)
                yield frame
        except av.FFmpegError as error:
            if codec.name in ("amrnb", "amrwb"):
                # FFmpeg does not decode the frames that stand for a pause. They keep their time.
                yield from _silence(codec, 0.02)
            elif packet.size == 1:
                # sox counts a WAV file's pad byte as audio.
                failure = error
            elif not codec.name.startswith("mp3"):
                raise
            elif not _MP3_TAG.search(bytes(packet)):
                # Bytes after an MP3's last frame are common, and lose nothing.
                failure = error
    reached_s = max(
        (
            float((last.pts + (last.duration or 0)) * last.time_base)
            for last in last_packets.values()
        ),
        default=0.0,
    )
    stated_s = _stated_length_s(path, container, stream)
    if reached_s < stated_s - _LENGTH_SLACK_S:
        raise damaged(f"it is truncated, with {reached_s:.1f} of its {stated_s:.1f} s")
    if name in ("avi", "voc"):
        with path.open("rb") as file:
            (_require_whole_avi if name == "avi" else _require_whole_voc)(file, path.stat().st_size)
    if name in STARTS and last_packets:
        _require_one_file(path, name, max(last.pos or 0 for last in last_packets.values()))


def _require_whole_avi(file: BinaryIO, size: int) -> None:
    """It is one RIFF chunk, or past a gigabyte several. A pipe leaves a size of 0 or all ones."""
    while (chunk := file.read(8)).startswith(b"RIFF"):
        if (length := int.from_bytes(chunk[4:], "little")) in (0, 0xFFFFFFFF):
            return
        require_whole(file.seek(length, os.SEEK_CUR), size, "bytes")


def _require_whole_voc(file: BinaryIO, size: int) -> None:
    """After the header come blocks, each with a type and a length of three bytes."""
    file.seek(int.from_bytes(file.read(22)[20:], "little"))
    # sox states a length that is 8 bytes short, so a few bytes at the end are no block.
    while size - file.tell() > 16 and 1 <= (block := file.read(4))[0] <= 9:
        require_whole(file.seek(int.from_bytes(block[1:], "little"), os.SEEK_CUR), size, "bytes")


def _format_of(container: Any) -> str:
    return container.format.name.partition(",")[0]


class _Timeline:
    """Finds the jumps in a sound track's time stamps, which FFmpeg would close up.

    A recording of a call has them wherever nothing was sent. A damaged file has them too, but there
    FFmpeg has passed over bytes to find its way again.
    """

    def __init__(self, container: str) -> None:
        self._may_pause = container != "flac"
        # FFmpeg cannot lose its way in MP4, which has an index, or in Ogg's checked pages.
        self._is_sure = container in ("mov", "ogg")
        self._byte = self._passed_over = 0
        self._previous_end_s: float | None = None
        self._given_s = 0.0

    def note(self, packet: Any) -> None:
        """Take in each packet of every track."""
        if packet.pos is not None and not self._is_sure:
            self._passed_over = max(self._passed_over, packet.pos - self._byte)
            self._byte = max(self._byte, packet.pos + packet.size)

    def pause_before(self, frame: Any) -> float:
        """The seconds of silence that belong before the next frame of sound."""
        length_s, start_s = frame.samples / frame.sample_rate, frame.time
        passed_over, self._passed_over = self._passed_over, 0
        if start_s is None:
            start_s = self._previous_end_s or 0.0
        if self._previous_end_s is None:
            self._previous_end_s = self._given_s = start_s
        # Stamps from a wall clock jitter and drift. A pause is both a jump and a lag.
        pause_s = min(start_s - self._previous_end_s, start_s - self._given_s)
        if pause_s < (_SHORTEST_PAUSE_S if self._may_pause else length_s / 2):
            pause_s = 0.0
        elif not self._may_pause or passed_over > _FRAMING_BYTES:
            raise damaged(f"{pause_s:.1f} s are missing from it, at {self._given_s:.1f} s")
        limits.require_at_most(pause_s, limits.MAX_DURATION_S, "seconds of pause")
        self._previous_end_s = start_s + length_s
        self._given_s += pause_s + length_s
        return pause_s


def _untrimmed(packet: Any) -> Any:
    """FFmpeg cuts too much from the end of a Vorbis file that fits in one page."""
    is_last = packet.has_sidedata("skip_samples") and (packet.pts or 0) > 0
    is_vorbis = is_last and packet.stream.codec_context.name == "vorbis"
    return av.Packet(bytes(packet)) if is_vorbis else packet


def _require_one_file(path: Path, name: str, last_packet: int) -> None:
    """Refuse a file in which another like it begins after the last packet."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        require_no_other(name, content, last_packet + 1)


def _stated_length_s(path: Path, container: Any, stream: Any) -> float:
    """The length that the file itself gives, or 0."""
    name, codec = _format_of(container), stream.codec_context
    if name == "caf" and codec.name.startswith("pcm"):
        return stream.frames / codec.sample_rate
    is_stated = _has_length_frame(path) if name == "mp3" else name in _STATE_THEIR_LENGTH
    return (container.duration or 0) / av.time_base if is_stated else 0.0


def _has_length_frame(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(after_id3(file.read(10)))
        return _MP3_LENGTH_FRAME.search(file.read(256)) is not None


def _silence(codec: Any, seconds: float) -> Iterator[Any]:
    for _, length in block_spans(0, round(seconds * codec.sample_rate), codec.channels):
        frame = av.AudioFrame(codec.format, codec.layout, length)
        frame.sample_rate = codec.sample_rate
        for plane in frame.planes:
            plane.update((b"\x80" if codec.format.bytes == 1 else b"\0") * plane.buffer_size)
        yield frame


def _gathered(frames: Iterable[Any], codec: Any) -> Iterator[Any]:
    """A codec's short frames as long ones, since each costs as much to turn into an array."""
    fifo, rate_hz, block = av.AudioFifo(), codec.sample_rate, READ_SAMPLES // codec.channels
    for frame in frames:
        frame.pts = None
        try:
            if frame.sample_rate != rate_hz:
                raise _changes_form()
            fifo.write(frame)
        except ValueError:
            raise _changes_form() from None
        if fifo.samples >= block:
            yield fifo.read()
    if fifo.samples:
        yield fifo.read()


def _resampled(frames: Iterable[Any], rate_hz: int) -> Iterator[Any]:
    resampler = av.AudioResampler(rate=rate_hz)
    for frame in chain(frames, [None]):
        yield from resampler.resample(frame)


def _samples(frame: Any) -> Samples:
    values = frame.to_ndarray()
    samples = (values.T if frame.format.is_planar else values).astype(np.float32, order="C")
    if values.dtype.kind == "u":
        samples -= 128
    if values.dtype.kind != "f":
        samples *= np.float32(2.0 ** (1 - 8 * values.itemsize))
    elif not np.isfinite(samples).all():
        raise damaged("some samples are NaN or infinite")
    return shaped(samples, frame.layout.nb_channels)


def _without_padding(blocks: Iterator[Samples], container: Any, stream: Any) -> Iterator[Samples]:
    """MP4 and Vorbis say where in the last frame the sound ends. FFmpeg may give all of it."""
    codec, name = stream.codec_context, container.format.name
    if not (
        stream.duration and (name.startswith("mov") or (name, codec.name) == ("ogg", "vorbis"))
    ):
        yield from blocks
        return
    remaining = round(stream.duration * stream.time_base * _rate_hz(codec))
    for block, following in pairwise(chain(blocks, [None])):
        assert block is not None
        is_padded = following is None and 0 < len(block) - remaining < _LONGEST_FRAME
        yield block[: max(0, remaining)] if is_padded else block
        remaining -= len(block)
