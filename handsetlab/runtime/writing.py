"""Writing that loses nothing: whole files or none, and only into folders that are ours."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from handsetlab.runtime.errors import HandsetlabError, UsageError

StrPath = str | os.PathLike[str]

PARTIAL_SUFFIX = ".handsetlab-partial"
OWNER_FILE = ".handsetlab"
_LISTING_FILE = ".handsetlab-files"
# Workers on different machines may share a process number.
_PROCESS = os.urandom(4).hex()
_BUFFER_BYTES = 1 << 17
_serial = itertools.count()
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "lost+found"}


def is_litter(name: str) -> bool:
    """Whether a name is hidden, or left behind by a file manager or an archiver."""
    return name.startswith(".") or name.lower() in _LITTER


class WriteError(HandsetlabError):
    """The output cannot be written, so there is no point in going on to the next file."""


def _cannot_write(path: Path, error: OSError) -> WriteError:
    return WriteError(
        f"{path}: cannot be written: {error.strerror or error}. Earlier files are intact; make "
        "room or choose another place, and run again."
    )


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a failure of the disk into a message."""
    try:
        yield
    except OSError as error:
        raise _cannot_write(path, error) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path`, folders included, only once it is whole."""
    # Plain strings, since pathlib would double the cost of writing a short file.
    folder = os.fspath(path).removesuffix(path.name)
    partial = f"{folder}.{_PROCESS}-{os.getpid()}-{next(_serial)}{PARTIAL_SUFFIX}"
    try:
        if not os.access(folder or ".", os.F_OK):
            path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb", buffering=_BUFFER_BYTES) as file:  # noqa: PTH123
            yield file
        os.replace(partial, path)  # noqa: PTH105
    except BaseException as error:
        with suppress(OSError):
            Path(partial).unlink()
        if isinstance(error, OSError):
            raise _cannot_write(path, error) from None
        raise


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_together(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace the set of files last written this way, and touch none until all are on disk."""
    listing = folder / _LISTING_FILE
    earlier = set(listing.read_text("utf-8").splitlines()) if listing.is_file() else set()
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


def require_apart(out: Path, inputs: Iterable[StrPath]) -> None:
    """Refuse an output that is, contains or lies inside an input."""
    target = out.resolve()
    for given in inputs:
        source = Path(given).resolve()
        if source == target or (target.exists() and source.exists() and target.samefile(source)):
            relation = "is"
        elif target.is_relative_to(source):
            relation = "lies inside"
        elif source.is_relative_to(target):
            relation = "contains"
        else:
            continue
        raise UsageError(f"{out}: the output {relation} the input {given}. Choose another place.")


def require_empty(out: Path) -> None:
    """Refuse anything but a new or empty folder."""
    if out.is_dir():
        found = next((entry.name for entry in out.iterdir() if not is_litter(entry.name)), None)
        if found:
            raise UsageError(
                f"{out}: this folder holds files that this command did not write, such as "
                f"'{found}'. Choose a new or empty folder."
            )
    elif out.exists():
        raise UsageError(f"{out}: this is a file, and a folder is needed. Choose another name.")


def check_folder(out: Path, command: str, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse `out` unless it is apart from `inputs` and new, empty or claimed by `command`.

    Call this before the work, so that a refusal costs nothing.
    """
    require_apart(out, inputs)
    owner = out / OWNER_FILE
    if not (owner.is_file() and owner.read_bytes() == command.encode()):
        require_empty(out)


def claim_folder(out: Path, command: str, inputs: Iterable[StrPath] = ()) -> None:
    """Check `out` and mark it as `command`'s, so that only that command writes there again."""
    check_folder(out, command, inputs)
    write_bytes(out / OWNER_FILE, command.encode())
