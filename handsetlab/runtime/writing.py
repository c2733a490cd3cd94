"""Writing that loses nothing: whole files, or none."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from handsetlab.runtime.errors import WriteError

StrPath = str | os.PathLike[str]

PARTIAL_SUFFIX = ".handsetlab-partial"
# Workers on different machines may share a process number.
_PROCESS = os.urandom(4).hex()
_BUFFER_BYTES = 1 << 17
_serial = itertools.count()


def unique_name() -> str:
    return f"{_PROCESS}-{os.getpid()}-{next(_serial)}"


class writing_to:
    """Turn a failure of the disk into a message."""

    def __init__(self, path: StrPath) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            raise WriteError(
                f"{self._path}: cannot be written: {error.strerror or error}. Earlier files are "
                "intact; make room or choose another place, and run again."
            ) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path`, folders included, only once it is whole."""
    # Plain strings, since pathlib would double the cost of writing a short file.
    folder = os.fspath(path).removesuffix(path.name)
    partial = f"{folder}.{unique_name()}{PARTIAL_SUFFIX}"
    with writing_to(path):
        try:
            if not os.access(folder or ".", os.F_OK):
                path.parent.mkdir(parents=True, exist_ok=True)
            with open(partial, "wb", buffering=_BUFFER_BYTES) as file:  # noqa: PTH123
                yield file
            os.replace(partial, path)  # noqa: PTH105
        except BaseException:
            with suppress(OSError):
                Path(partial).unlink()
            raise


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
