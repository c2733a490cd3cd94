"""Models and features on disk: MessagePack, which holds numbers and text and never code."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from handsetlab.runtime import limits
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning, import_extra
from handsetlab.runtime.folders import hold_file
from handsetlab.runtime.results import require_known_format
from handsetlab.runtime.writing import StrPath, write_bytes

FORMAT_VERSION = 2
MAX_BYTES = 4_000_000_000
_CHECKSUM_BYTES = 8
_ARRAY, _TUPLE, _TENSOR = 1, 2, 3
_NUMERIC_KINDS = "biufc"


def is_plain(value: object) -> bool:
    """Whether it is only numbers, text, arrays and tensors, and so needs no type to come back."""
    if type(value) is dict:
        return all(map(is_plain, value.items()))
    if isinstance(value, list | tuple):
        return type(value) in (list, tuple) and all(map(is_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in _NUMERIC_KINDS
    return value is None or type(value) in (bool, int, float, str, bytes) or _is_tensor(value)


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and type(value) is sys.modules["torch"].Tensor


def numbers_in(value: Any) -> NDArray[np.float64]:
    """All the numbers of plain data, in a row."""
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return np.concatenate([np.empty(0), *map(numbers_in, parts)])
    if isinstance(value, str | bytes | None):
        return np.empty(0)
    return np.asarray(value.tolist() if _is_tensor(value) else value).real.astype(float).ravel()


def untyped(value: Any) -> Any:
    """Plain data with its tuples marked, since they would otherwise come back as lists."""
    if isinstance(value, dict):
        return {key: untyped(item) for key, item in value.items()}
    if isinstance(value, tuple):
        items = msgspec.msgpack.encode(untyped(list(value)), enc_hook=_pack)
        return msgspec.msgpack.Ext(_TUPLE, items)
    return list(map(untyped, value)) if isinstance(value, list) else value


def sealed(value: object) -> bytes:
    """Plain data or dataclasses of it, followed by a checksum."""
    packed = msgspec.msgpack.encode(value, enc_hook=_pack)
    return packed + xxhash.xxh3_64_digest(packed)


def unsealed(content: bytes | memoryview, kind: Any = Any) -> Any:
    """What `sealed` was given. It raises `ValueError` for anything else."""
    packed = memoryview(content)[:-_CHECKSUM_BYTES]
    if xxhash.xxh3_64_digest(packed) != content[-_CHECKSUM_BYTES:]:
        raise ValueError("it was cut short or changed")
    return decode(packed, kind)


def decode(packed: Any, kind: Any) -> Any:
    return msgspec.msgpack.decode(packed, type=kind, dec_hook=_finite_array, ext_hook=_unpack)


def _pack(array: Any) -> msgspec.msgpack.Ext:
    if not is_plain(array):
        raise UsageError(
            f"a {type(array).__name__} cannot be stored, since a file never holds code. Use "
            "arrays, numbers and text, or dataclasses of those."
        )
    if _is_tensor(array):
        kind = str(array.dtype).removeprefix("torch.")
        # numpy has no bfloat16.
        values = (array.float() if kind == "bfloat16" else array).numpy(force=True)
        tensor = _pack(values), kind, str(array.device)
        return msgspec.msgpack.Ext(_TENSOR, msgspec.msgpack.encode(tensor))
    parts = array.dtype.str, array.shape, array.tobytes()
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(parts))


def _unpack(code: int, packed: memoryview) -> Any:
    if code == _TUPLE:
        return tuple(decode(packed, list))
    if code == _TENSOR:
        return _tensor(*decode(packed, tuple[Any, str, str]))
    dtype, shape, content = msgspec.msgpack.decode(packed, type=tuple[str, list[int], bytearray])
    return np.frombuffer(content, dtype).reshape(shape)[()]


def _tensor(values: Any, kind: str, device: str) -> Any:
    torch = import_extra("torch", "hf", "a file of tensors")
    try:
        return torch.as_tensor(values, dtype=vars(torch)[kind], device=device)
    except (AssertionError, RuntimeError):
        raise ValueError(f"its tensors are for the device {device}, which is not here") from None


def _finite_array(_: type, array: Any) -> Any:
    if isinstance(array, list):
        # Format 1 held every array as its shape and its float32 values.
        array = np.frombuffer(array[1], "<f4").reshape(array[0])
    if not np.isfinite(array).all():
        raise ValueError("some numbers are not finite")
    return array


class Archived:
    """A dataclass with a kind of file: a line that names it, the version, the content, a checksum.

    A folder that exists stands for the file `<kind>.msgpack` in it.
    """

    kind: ClassVar[str]
    """What the file's first line calls it."""
    earlier_kinds: ClassVar[tuple[str, ...]] = ()
    """What earlier releases called it."""
    maker: ClassVar[str]
    """What makes such a file, for messages."""

    @checked
    def save(self, path: StrPath) -> Path:
        """Write the file, but never over one of another kind, and return its path."""
        content = _first_line(self.kind) + sealed((FORMAT_VERSION, self._stored()))
        with self.holding(path) as file:
            write_bytes(file, content)
        return file

    def _stored(self) -> object:
        return self

    @classmethod
    def load(cls, path: StrPath | Self) -> Self:
        """Read what `save` wrote. This never runs code."""
        if isinstance(path, cls):
            return path
        with cls._opened(path) as (_, _, content):
            return decode(content, cls)

    @classmethod
    @contextmanager
    def _opened(cls, path: object) -> Iterator[tuple[str, int, msgspec.Raw]]:
        """The file's kind, version and content. A failure to decode that counts as damage."""
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"give {cls.__name__} or their file, not {type(path).__name__}.")
        file = cls._file(path)
        if not (file.is_file() and (kind := cls._kind_of(file))):
            cause = f"not a {cls.kind} file" if file.exists() else "no such file"
            raise UsageError(f"{file}: {cause}. Make one with {cls.maker}.")
        with concerning(file):
            limits.require_at_most(file.stat().st_size, MAX_BYTES, "bytes")
        try:
            packed = memoryview(file.read_bytes())[len(_first_line(kind)) :]
            version, content = unsealed(packed, tuple[int, msgspec.Raw])
            require_known_format(file, version, FORMAT_VERSION)
            with concerning(file):
                yield kind, version, content
        except (msgspec.DecodeError, ValueError, TypeError, LookupError, RecursionError) as error:
            raise HandsetlabError(
                f"{file}: damaged ({error}). Make it again with {cls.maker}."
            ) from None

    @classmethod
    @contextmanager
    def holding(cls, path: StrPath, *inputs: StrPath) -> Iterator[Path]:
        """Take the file to write, unless it is among the inputs or of another kind."""
        file = cls._file(path)
        advice = f"this exists, and {cls.maker} did not write it. Choose another name."
        with hold_file(file, inputs, ours=cls._kind_of, refusal=advice):
            yield file

    @classmethod
    def _file(cls, path: StrPath) -> Path:
        if not Path(path).is_dir():
            return Path(path)
        files = [Path(path, f"{kind}.msgpack") for kind in (cls.kind, *cls.earlier_kinds)]
        return next(filter(Path.exists, files), files[0])

    @classmethod
    def _kind_of(cls, file: Path) -> str | None:
        with file.open("rb") as opened:
            line = opened.readline(100)
        kinds = cls.kind, *cls.earlier_kinds
        return next((kind for kind in kinds if line == _first_line(kind)), None)


def _first_line(kind: str) -> bytes:
    return f"handsetlab {kind}\n".encode()
