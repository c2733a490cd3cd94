"""Writing that loses nothing: whole files, or none."""

import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from handsetlab.runtime.errors import HandsetlabError

StrPath = str | os.PathLike[str]

PARTIAL_SUFFIX = ".handsetlab-partial"
_LISTING_FILE = ".handsetlab-files"
# Workers on different machines may share a process number.
_PROCESS = os.urandom(4).hex()
_BUFFER_BYTES = 1 << 17
_serial = itertools.count()


class WriteError(HandsetlabError):
    """The output cannot be written, so there is no point in going on to the next file."""


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a failure of the disk into a message."""
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"{path}: cannot be written: {error.strerror or error}. Earlier files are intact; make "
            "room or choose another place, and run again."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path`, folders included, only once it is whole."""
    # Plain strings, since pathlib would double the cost of writing a short file.
    folder = os.fspath(path).removesuffix(path.name)
    partial = f"{folder}.{_PROCESS}-{os.getpid()}-{next(_serial)}{PARTIAL_SUFFIX}"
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


def written_together(folder: Path) -> set[str]:
    listing = folder / _LISTING_FILE
    return set(listing.read_text("utf-8").splitlines()) if listing.is_file() else set()


def write_together(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace the set of files last written this way, and touch none until all are on disk."""
    earlier = written_together(folder)
    with ExitStack() as renames:
        for name, content in {_LISTING_FILE: "\n".join(files).encode(), **files}.items():
            file = renames.enter_context(replacing(folder / name))
            file.write(content)
            file.flush()
    for name in earlier.difference(files):
        if (folder / name).resolve().is_relative_to(folder.resolve()):
            (folder / name).unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Clear away what a killed run left half written."""
    for path in folder.rglob(f".*{PARTIAL_SUFFIX}"):
        path.unlink(missing_ok=True)
