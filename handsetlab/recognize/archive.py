"""Trained models on disk: versioned MessagePack, which holds numbers and text and never code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import xxhash

from handsetlab.runtime import limits
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning
from handsetlab.runtime.folders import require_apart
from handsetlab.runtime.results import require_known_format
from handsetlab.runtime.writing import StrPath, write_bytes

T = TypeVar("T")

FORMAT_VERSION = 1
MAX_BYTES = 4_000_000_000


@dataclass(frozen=True)
class Archive(Generic[T]):
    """One kind of file: a line that names the kind, then the version, the `content` and a checksum.

    A folder that exists stands for the file `<kind>.msgpack` in it.
    """

    kind: str
    content: type[T]
    maker: str

    @property
    def _first_line(self) -> bytes:
        return f"handsetlab {self.kind}\n".encode()

    def _file(self, path: StrPath) -> Path:
        return Path(path) / f"{self.kind}.msgpack" if Path(path).is_dir() else Path(path)

    def _holds(self, file: Path) -> bool:
        with file.open("rb") as opened:
            return opened.read(len(self._first_line)) == self._first_line

    def check_out(self, path: StrPath, *inputs: StrPath) -> Path:
        """The file to write, unless that would be among the inputs or over another kind of file."""
        file = self._file(path)
        require_apart(file, inputs)
        if file.exists() and not (
            file.is_file() and (self._holds(file) or not file.stat().st_size)
        ):
            raise UsageError(
                f"{file}: this exists, and {self.maker} did not write it. Choose another name."
            )
        return file

    def save(self, path: StrPath, content: T) -> Path:
        file = self.check_out(path)
        packed = msgspec.msgpack.encode((FORMAT_VERSION, content), enc_hook=_pack)
        write_bytes(file, b"".join([self._first_line, packed, xxhash.xxh3_64_digest(packed)]))
        return file

    def load(self, path: StrPath | T) -> T:
        if isinstance(path, self.content):
            return path
        file = self._file(str(path))
        if not (file.is_file() and self._holds(file)):
            cause = f"not a {self.kind} file" if file.exists() else "no such file"
            raise UsageError(f"{file}: {cause}. Make one with {self.maker}.")
        with concerning(file):
            limits.require_at_most(file.stat().st_size, MAX_BYTES, "bytes")
        try:
            packed = memoryview(file.read_bytes())[len(self._first_line) :]
            packed, checksum = packed[:-8], packed[-8:]
            if xxhash.xxh3_64_digest(packed) != checksum:
                raise ValueError("it was cut short or changed")
            version, rest = msgspec.msgpack.decode(packed, type=tuple[int, msgspec.Raw])
            require_known_format(file, version, FORMAT_VERSION)
            with concerning(file):
                return msgspec.msgpack.decode(rest, type=self.content, dec_hook=_unpack)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise HandsetlabError(
                f"{file}: damaged ({error}). Make it again with {self.maker}."
            ) from None


def _pack(array: Any) -> Any:
    return array.shape, array.astype("<f4").tobytes()


def _unpack(_: type, packed: Any) -> Any:
    shape, content = packed
    array = np.frombuffer(content, "<f4").reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("some numbers are not finite")
    return array
