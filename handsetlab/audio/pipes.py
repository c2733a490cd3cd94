"""Audio that comes from a pipe or goes to one, a block as soon as there is one."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, cast

from handsetlab.audio import wav
from handsetlab.audio.encodings import Storage, decode, encode
from handsetlab.audio.files import has_header, may_be_frames, open_audio
from handsetlab.audio.headerless import Raw, untold, whole_frames
from handsetlab.audio.reader import AudioReader, require_whole, shaped, unreadable
from handsetlab.audio.signal import Samples
from handsetlab.audio.writer import AudioWriter
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning, refuse_unused
from handsetlab.runtime.writing import writing_to

_STANDARD_NAMES = ("-", "/dev/stdin", "/dev/stdout")
_STDIN, _STDOUT = 0, 1
# Windows reports a closed pipe as an invalid argument. Some shells make their pipes of sockets.
_CLOSED = (errno.EPIPE, errno.EINVAL if sys.platform == "win32" else errno.ECONNRESET)
_MOST_BYTES = 1 << 18
# A chunk that follows the audio holds tags, or at most a picture.
_LONGEST_TAG_BYTES = 1 << 24


class ClosedPipe(Exception):
    """Whatever reads the output wants no more of it."""


def is_pipe(path: Path) -> bool:
    """Whether a name stands for standard input or output, a named pipe, or a device."""
    return str(path) in _STANDARD_NAMES or path.is_fifo() or path.is_char_device()


def is_same_file(source: Path, target: Path) -> bool:
    """Whether the two are one plain file, as the shell's `<` and `>` can make them."""
    ends = [
        number if str(path) in _STANDARD_NAMES else path
        for path, number in ((source, _STDIN), (target, _STDOUT))
    ]
    return all(map(os.path.isfile, ends)) and os.path.samestat(*map(os.stat, ends))


def _open(path: Path, number: int) -> BinaryIO:
    standard, mode = str(path) in _STANDARD_NAMES, "rb" if number == _STDIN else "wb"
    if standard and os.isatty(number):
        raise UsageError("- stands for a pipe, and this is a terminal. Name a file, or add a pipe.")
    return cast(BinaryIO, open(number if standard else path, mode, closefd=not standard))


@contextmanager
def open_pipe(path: Path, raw: str | None, *, one_pass: bool) -> Iterator[AudioReader]:
    """Like `open_audio`. With `one_pass`, WAV and headerless audio are given as they come.

    Otherwise, and for any other format, all that the pipe holds goes to a temporary file first.
    """
    name, form = "standard input" if str(path) == "-" else path, raw and Raw.parse(raw)
    with ExitStack() as stack:
        with concerning(name):
            try:
                pipe = _PipeIn(cast(BufferedReader, stack.enter_context(_open(path, _STDIN))))
                reader = pipe.reader(form or None)
            except OSError as error:
                raise unreadable(error) from None
            if reader and one_pass:
                yield reader
                return
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "piped")
        with writing_to(copy), copy.open("wb") as file:
            file.write(pipe.opening)
            shutil.copyfileobj(pipe.pipe, file)
        with open_audio(copy, raw, name=name) as reader:
            yield reader


class _PipeIn:
    """A pipe that is being read. What `read` takes stays in `opening`, in case it is needed."""

    def __init__(self, pipe: BufferedReader) -> None:
        self.opening = bytearray()
        self.pipe = pipe

    def read(self, count: int) -> bytes:
        content = self.pipe.read(count)
        self.opening += content
        return content

    def reader(self, raw: Raw | None) -> AudioReader | None:
        """A reader good for one pass; None for a format that can be read only from a file."""
        start = self.read(12)
        if not start:
            raise HandsetlabError("nothing came through the pipe.")
        refuse_unused("the audio has a header", raw=raw and has_header(start))
        if raw:
            header = raw.header(0)
        elif wav.is_wav(start):
            header = wav.read_stated_header(cast(BinaryIO, self), start)
            if header.compressed:
                return None
        elif has_header(start) or may_be_frames(start):
            return None
        else:
            raise untold()
        unread = [start] if raw else []
        chunks = self._chunks(0 if wav.is_unknown_size(header.data_bytes) else header.data_bytes)

        def read(_: int) -> bytes:
            return unread.pop() if unread else next(chunks, b"")

        def decoder(start: int, stop: int | None) -> Iterator[Samples]:
            if raw and header.compressed:
                from handsetlab.audio import ffmpeg

                yield from ffmpeg.decode_raw(raw, read)
                return
            for content in whole_frames(read, header.frame_bytes, _MOST_BYTES):
                yield shaped(decode(memoryview(content), header.storage), header.channels)

        return AudioReader(header.storage, header.rate_hz, header.channels, None, decoder)

    def _chunks(self, promised: int) -> Iterator[bytes]:
        """The bytes of the audio. A promise of 0 is none."""
        received = 0
        while received < promised and (
            content := self.pipe.read1(min(_MOST_BYTES, promised - received))
        ):
            received += len(content)
            yield content
        require_whole(promised, received, "bytes")
        if promised:
            following = self.pipe.read(wav.FOLLOWING_BYTES)
            if len(following) < wav.FOLLOWING_BYTES:
                return
            if not wav.audio_goes_on(following, promised, _LONGEST_TAG_BYTES):
                # Whatever writes the tags would fail if nothing took them.
                self.pipe.read(_LONGEST_TAG_BYTES)
                return
            yield following
        while content := self.pipe.read1(_MOST_BYTES):
            yield content


@contextmanager
def create_pipe(
    path: Path, rate_hz: int, channels: int, storage: Storage, frames: int | None
) -> Iterator[AudioWriter]:
    """Like `create_audio`, for WAV. Each block is sent at once; `ClosedPipe` says that none can be.

    With no `frames` the header gives no length, unless the shell has put a new file in place of the
    pipe: there it is filled in, however the run ends.
    """
    with writing_to(Path("standard output") if str(path) == "-" else path):
        pipe = _open(path, _STDOUT)
        is_new_file = pipe.seekable() and os.fstat(pipe.fileno()).st_size == 0

        def send(content: bytes) -> None:
            try:
                pipe.write(content)
                pipe.flush()
            except OSError as error:
                if error.errno in _CLOSED:
                    raise ClosedPipe from None
                raise

        header = wav.make_header(storage, rate_hz, channels, frames)
        writer = AudioWriter(storage, lambda block: send(encode(block, storage)))
        try:
            send(header)
            yield writer
        finally:
            with suppress(OSError), pipe:
                final = wav.make_header(storage, rate_hz, channels, writer.frames)
                if is_new_file and len(final) == len(header):
                    _write_at_start(pipe, final)


def _write_at_start(file: BinaryIO, header: bytes) -> None:
    end = file.tell()
    file.seek(0)
    file.write(header)
    # A file opened by `>>` takes every write at its end.
    file.truncate(end)
    file.seek(end)
