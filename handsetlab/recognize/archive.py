"""Trained models on disk: versioned MessagePack, which holds numbers and text and never code."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
import xxhash

from handsetlab.runtime import limits
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning
from handsetlab.runtime.folders import hold_file
from handsetlab.runtime.results import require_known_format
from handsetlab.runtime.writing import StrPath, write_bytes

FORMAT_VERSION = 1
MAX_BYTES = 4_000_000_000


class Archived:
    """A dataclass with a kind of file: a line that names it, the version, the content, a checksum.

    A folder that exists stands for the file `<kind>.msgpack` in it.
    """

    kind: ClassVar[str]
    maker: ClassVar[str]
    """What makes such a file, for messages."""

    @checked
    def save(self, path: StrPath) -> Path:
        """Write the file, but never over one of another kind, and return its path."""
        packed = msgspec.msgpack.encode((FORMAT_VERSION, self), enc_hook=_pack)
        content = b"".join([self._first_line(), packed, xxhash.xxh3_64_digest(packed)])
        with self.holding(path) as file:
            write_bytes(file, content)
        return file

    @classmethod
    def load(cls, path: StrPath | Self) -> Self:
        if isinstance(path, cls):
            return path
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"give {cls.__name__} or their file, not {type(path).__name__}.")
        file = cls._file(path)
        if not (file.is_file() and cls._holds(file)):
            cause = f"not a {cls.kind} file" if file.exists() else "no such file"
            raise UsageError(f"{file}: {cause}. Make one with {cls.maker}.")
        with concerning(file):
            limits.require_at_most(file.stat().st_size, MAX_BYTES, "bytes")
        try:
            packed = memoryview(file.read_bytes())[len(cls._first_line()) :]
            packed, checksum = packed[:-8], packed[-8:]
            if xxhash.xxh3_64_digest(packed) != checksum:
                raise ValueError("it was cut short or changed")
            version, rest = msgspec.msgpack.decode(packed, type=tuple[int, msgspec.Raw])
            require_known_format(file, version, FORMAT_VERSION)
            with concerning(file):
                return msgspec.msgpack.decode(rest, type=cls, dec_hook=_unpack)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise HandsetlabError(
                f"{file}: damaged ({error}). Make it again with {cls.maker}."
            ) from None

    @classmethod
    @contextmanager
    def holding(cls, path: StrPath, *inputs: StrPath) -> Iterator[Path]:
        """Take the file to write, unless it is among the inputs or of another kind."""
        file = cls._file(path)
        advice = f"this exists, and {cls.maker} did not write it. Choose another name."
        with hold_file(file, inputs, ours=cls._holds, refusal=advice):
            yield file

    @classmethod
    def _first_line(cls) -> bytes:
        return f"handsetlab {cls.kind}\n".encode()

    @classmethod
    def _file(cls, path: StrPath) -> Path:
        return Path(path) / f"{cls.kind}.msgpack" if Path(path).is_dir() else Path(path)

    @classmethod
    def _holds(cls, file: Path) -> bool:
        with file.open("rb") as opened:
            return opened.read(len(cls._first_line())) == cls._first_line()


def _pack(array: Any) -> Any:
    return array.shape, array.astype("<f4").tobytes()


def _unpack(_: type, packed: Any) -> Any:
    shape, content = packed
    array = np.frombuffer(content, "<f4").reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("some numbers are not finite")
    return array
