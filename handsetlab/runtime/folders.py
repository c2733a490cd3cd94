"""Whose folder is this? Every command writes its output through `hold`.

A folder belongs to the command that first wrote it, and to one run at a time. Its record has the
hash of each file that we wrote, so any other file is the user's, and is replaced or deleted only
with `overwrite`. A new file is written in a scratch folder, entered in the record, and then
renamed: however a run ends, every file under its own name is whole and known to be ours.
"""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from handsetlab.runtime.errors import HandsetlabError, UsageError, WriteError
from handsetlab.runtime.hashing import content_hash, file_hash
from handsetlab.runtime.inheriting import LISTING_FILE, earlier_owner, inherit
from handsetlab.runtime.record import RECORD_FILE, Entry, Record, is_record
from handsetlab.runtime.writing import StrPath, unique_name, write_bytes, writing_to

INHERITED_FOLDER = "from-0.1.0"
HOW_TO_REPLACE = "Move it away, choose another place, or give --overwrite (overwrite=True)."
_LOCK_FILE = ".handsetlab-lock"
_SCRATCH_FOLDER = ".handsetlab-scratch"
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "lost+found"}
_SECTOR_BYTES = 512
_BLOCK_BYTES = 1 << 18

# What this thread holds, so that a command and the functions that it calls share one lock.
_folders: ContextVar[Mapping[Path, "Folder"]] = ContextVar("folders", default=MappingProxyType({}))
_files: ContextVar[frozenset[Path]] = ContextVar("files", default=frozenset())


def is_litter(name: str) -> bool:
    """Whether a name is hidden, or left behind by a file manager or an archiver."""
    return name.startswith(".") or name.lower() in _LITTER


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


class Staged(NamedTuple):
    """A whole file in the scratch folder, and the entry under which `Folder.place` is to put it."""

    path: str
    entry: Entry


def scratch_path(out: StrPath) -> str:
    """A new path at which any process may write a file for the held folder `out`."""
    return f"{os.fspath(out)}/{_SCRATCH_FOLDER}/.{unique_name()}"


def stage(out: StrPath, name: str, content: bytes, note: bytes | None = None) -> Staged:
    """Write a file, perhaps in a worker, for the holder of `out` to place as `name`."""
    path = scratch_path(out)
    with writing_to(Path(out, name)), open(path, "wb") as file:  # noqa: PTH123
        file.write(content)
    return Staged(path, Entry(name, content_hash(content), note=note))


class Folder:
    """An output folder while we hold it. Names are paths from it, with forward slashes."""

    def __init__(self, path: Path, record: Record, overwrite: bool) -> None:
        self.path, self.record, self.overwrite = path, record, overwrite
        self._prefix = f"{path.absolute()}/"

    def is_users(self, name: str) -> bool:
        """Whether a file is there that the user changed or added, and has not asked to replace."""
        found = self._hash(name)
        return found is not None and not self._may_go(name, found, self.record.get(name))

    def write(self, name: str, content: bytes) -> None:
        self.refuse(self.place([stage(self._prefix, name, content)]))

    def remove(self, name: str) -> bool:
        """Delete a file unless it is the user's, and say whether it is gone."""
        inside = (self.path / name).parent.resolve().is_relative_to(self.path.resolve())
        if not inside or self.is_users(name):
            return False
        with writing_to(self.path / name):
            self._set_aside(self.record.get(name))
            Path(self._prefix + name).unlink(missing_ok=True)
        self.record.forget(name)
        self.record.commit()
        return True

    def require_replaceable(self) -> None:
        """Refuse, before the work, if the user has changed a file of the last `write_together`."""
        names = (entry.name for entry in self.record.together())
        # A file that may have been cut short can be judged only beside its replacement.
        self.refuse([name for name in names if self.is_users(name) and not self._may_be_cut(name)])

    def write_together(self, files: Mapping[str, bytes]) -> None:
        """Replace the set of files last written this way, and touch none until all are on disk."""
        self.place_together([stage(self._prefix, name, files[name]) for name in files])

    def place_together(self, files: Sequence[Staged]) -> None:
        """Like `write_together`, for staged files."""
        self.require_replaceable()
        names = {file.entry.name for file in files}
        stale = [entry.name for entry in self.record.together() if entry.name not in names]
        kept = self.place(Staged(path, entry._replace(together=True)) for path, entry in files)
        for name in stale:
            if not self.remove(name):
                self.record.forget(name)
        self.refuse(kept, " All else is written.")

    def place(self, files: Iterable[Staged]) -> list[str]:
        """Give staged files their names. Return the names at which the user's file was kept."""
        moving, replaced, kept = [], [], []
        for file in files:
            name = file.entry.name
            found = self._hash(name)
            if found not in (None, file.entry.hash):
                entry = self.record.get(name)
                if not (self._may_go(name, found, entry) or self._is_cut(name, file.path)):
                    kept.append(name)
                    Path(file.path).unlink()
                    continue
                self._set_aside(entry)
                replaced.append((name, found))
            moving.append(file)
        self.record.put(file.entry for file in moving)
        self.record.set_replacing(replaced)
        self.record.commit()
        for file in moving:
            self._move(file.path, file.entry.name)
        self.record.set_replacing(())
        return kept

    def settle(self) -> None:
        """Mend the entries of files that a run entered, but was stopped before it could replace."""
        for name, earlier_hash in self.record.replacing():
            if (entry := self.record.get(name)) and self._hash(name) == earlier_hash:
                self.record.put([entry._replace(hash=earlier_hash, note=None)])
        self.record.set_replacing(())
        self.record.commit()

    def _hash(self, name: str) -> str | None:
        """None if nothing is there. Links and folders, which we never make, match no hash."""
        path = self._prefix + name
        if not os.path.lexists(path):
            return None
        return "unknown" if os.path.islink(path) else file_hash(path) or "unknown"  # noqa: PTH114

    def _may_go(self, name: str, found: str, entry: Entry | None) -> bool:
        if self.overwrite or (entry and entry.hash == found):
            return True
        if entry is None or found == "unknown":
            return False
        # After a power cut, a file may have its name and nothing in it, or only zeros.
        with Path(self._prefix + name).open("rb") as file:
            return not any(block.strip(b"\0") for block in iter(lambda: file.read(4096), b""))

    def _may_be_cut(self, name: str) -> bool:
        """People cut text short themselves, though hardly at the end of a disk's sector."""
        path = Path(self._prefix + name)
        if path.is_symlink() or not path.is_file():
            return False
        with path.open("rb") as file:
            return b"\0" in file.read(_SECTOR_BYTES) or path.stat().st_size % _SECTOR_BYTES == 0

    def _is_cut(self, name: str, whole: str) -> bool:
        """Whether the file is just the start of `whole`, as a crash or a broken copy leaves it."""
        if not self._may_be_cut(name):
            return False
        with Path(self._prefix + name).open("rb") as found, Path(whole).open("rb") as new:
            blocks = iter(lambda: found.read(_BLOCK_BYTES), b"")
            return all(block == new.read(len(block)) for block in blocks)

    def _set_aside(self, entry: Entry | None) -> None:
        """Nothing proves that a file of release 0.1.0 is unedited, so it is moved and not lost."""
        if entry and entry.inherited and not self.overwrite and self._hash(entry.name):
            self._move(self._prefix + entry.name, f"{INHERITED_FOLDER}/{entry.name}")

    def _move(self, source: str, name: str) -> None:
        # Plain strings, since pathlib would cost more than the renaming does.
        try:
            os.replace(source, self._prefix + name)  # noqa: PTH105
        except OSError:
            with writing_to(self.path / name):
                Path(self._prefix + name).parent.mkdir(parents=True, exist_ok=True)
                Path(source).replace(self._prefix + name)

    def refuse(self, names: Sequence[str], outcome: str = "") -> None:
        """Stop the run if there are any `names`: the user's files that are in its way."""
        if names:
            others = f" So are {', '.join(names[1:])}." if names[1:] else ""
            raise UsageError(
                f"{self.path / names[0]}: this is not as handsetlab wrote it, so it is kept. "
                f"{HOW_TO_REPLACE}{others}{outcome}"
            )


@contextmanager
def hold(
    out: StrPath,
    command: str,
    inputs: Iterable[StrPath] = (),
    *,
    overwrite: bool = False,
    ours: Callable[[Path], object] | None = None,
) -> Iterator[Folder]:
    """Take the folder `out` for one run of `command`. Enter it before the work begins.

    It must be apart from `inputs`, in no other run's hands, and new, empty or `command`'s own. In a
    folder with no record, `ours` may tell the command's files by their content. A function that is
    called while its folder is held shares the hold. A run that writes nothing leaves nothing.
    """
    path, held = Path(out), _folders.get()
    require_apart(path, inputs)
    real = path.resolve()
    overwrite |= any(outer.overwrite for home, outer in held.items() if real.is_relative_to(home))
    with ExitStack() as stack:
        if real in held:
            _require_owner(path, held[real].record.fact("command"), command)
            folder = Folder(path, held[real].record, overwrite)
        else:
            folder = stack.enter_context(_opened(path, command, overwrite, ours))
        stack.callback(_folders.reset, _folders.set({**held, real: folder}))
        yield folder


@contextmanager
def _opened(
    out: Path, command: str, overwrite: bool, ours: Callable[[Path], object] | None
) -> Iterator[Folder]:
    if os.path.lexists(out) and not out.is_dir():
        raise UsageError(f"{out}: this is a file, and a folder is needed. Choose another name.")
    home = out.absolute()
    file, scratch = home / RECORD_FILE, home / _SCRATCH_FOLDER
    with _made(out), _locked(home / _LOCK_FILE, out), _explaining(file), ExitStack() as stack:
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        shutil.rmtree(scratch, ignore_errors=True)
        with writing_to(out):
            scratch.mkdir(exist_ok=True)
        if not is_record(file):
            _start_record(out, command, ours)
        folder = Folder(out, Record(file), overwrite)
        stack.callback(folder.record.close)
        folder.settle()
        if folder.record.is_empty():
            folder.record.set_fact("command", command)
        _require_owner(out, folder.record.fact("command"), command)
        try:
            yield folder
        except BaseException:
            # The disk may be full, and the first error is the one to tell.
            with suppress(sqlite3.Error, OSError):
                _close(folder, compact=False)
            raise
        _close(folder, compact=True)


def _start_record(out: Path, command: str, ours: Callable[[Path], object] | None) -> None:
    """Make it aside and then rename it, since it takes the place of 0.1.0's mark."""
    owner = earlier_owner(out)
    present = [] if owner else sorted(path for path in out.iterdir() if not is_litter(path.name))
    if foreign := next((path for path in present if not (ours and ours(path))), None):
        raise UsageError(
            f"{out}: this folder holds files that this command did not write, such as "
            f"'{foreign.name}'. Choose a new or empty folder."
        )
    _require_owner(out, owner or command, command)
    new = Path(scratch_path(out))
    record = Record(new)
    try:
        record.set_fact("command", command)
        record.put(Entry(path.name, file_hash(path)) for path in present)
        if owner:
            inherit(out, record)
        record.commit()
    finally:
        record.close()
    # The log of a record that someone deleted must not be played into this one.
    (out / f"{RECORD_FILE}-wal").unlink(missing_ok=True)
    new.replace(out / RECORD_FILE)
    (out / LISTING_FILE).unlink(missing_ok=True)


def _close(folder: Folder, compact: bool) -> None:
    record = folder.record
    folder.settle()
    if record.is_empty() and all(is_litter(path.name) for path in record.path.parent.iterdir()):
        record.close()
        record.path.unlink()
    elif compact:
        # So that a resumed run ends with the same bytes as an unbroken one, the record included.
        copy = Path(scratch_path(record.path.parent))
        record.copy_to(copy)
        record.close()
        copy.replace(record.path)


def _require_owner(out: Path, owner: str | None, command: str) -> None:
    if owner != command:
        raise UsageError(
            f"{out}: this folder holds the output of `{owner}`, which this command did not write. "
            "Choose a new or empty folder."
        )


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """The folder exists meanwhile. Whatever we made of its path goes again if it stays empty."""
    absolute = folder.absolute()
    new = [path for path in (absolute, *absolute.parents) if not path.exists()]
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for path in new:
                path.rmdir()


@contextmanager
def _explaining(record: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise WriteError(
            f"{record}: cannot be written: {error}. Earlier files are intact; make room or choose "
            "another place, and run again."
        ) from None
    except sqlite3.DatabaseError as error:
        raise HandsetlabError(
            f"{record}: the folder's record is damaged ({error}). Choose a new folder."
        ) from None


@contextmanager
def hold_file(
    path: StrPath,
    inputs: Iterable[StrPath] = (),
    *,
    overwrite: bool = False,
    ours: Callable[[Path], object],
    refusal: str = f"this exists, and handsetlab did not write it as it is. {HOW_TO_REPLACE}",
) -> Iterator[None]:
    """Like `hold`, for a file that stands alone, and so must carry its own checksum.

    `ours` says whether a file that is already there is one that we wrote, unchanged.
    """
    file = Path(path)
    require_apart(file, inputs)
    real = file.resolve()
    if real in _files.get():
        yield
        return
    lock = file.absolute().with_name(f".{content_hash(os.fsencode(file.name))}{_LOCK_FILE}")
    with _made(file.parent), _locked(lock, file), ExitStack() as stack:
        if file.exists() and not file.is_file():
            raise UsageError(f"{file}: this is not a plain file. Choose another name.")
        if file.exists() and not (overwrite or file.stat().st_size == 0 or ours(file)):
            raise UsageError(f"{file}: {refusal}")
        stack.callback(_files.reset, _files.set(_files.get() | {real}))
        yield


def write_sealed(path: StrPath, text: str, *, overwrite: bool = False) -> None:
    """Write text that people may edit, with a checksum in a last `#` comment to show an edit."""
    content = text.encode()

    def ours(file: Path) -> bool:
        found = file.read_bytes()
        return found in (content, _sealed(found.rpartition(b"\n# ")[0]))

    with hold_file(path, overwrite=overwrite, ours=ours):
        write_bytes(Path(path), _sealed(content))


def _sealed(content: bytes) -> bytes:
    seal = f"Checksum {content_hash(content)}. An edited file is not saved over unasked."
    return b"%s\n# %s\n" % (content, seal.encode())


@contextmanager
def _locked(file: Path, subject: Path) -> Iterator[None]:
    """Hold the lock `file`, which guards `subject`, or refuse at once if another run holds it.

    The lock is an exclusive transaction on an empty SQLite database. SQLite takes it with each
    system's own calls, so it holds between threads as well as processes, is not passed on to forked
    workers, and ends with its process. A file that a killed run left is therefore no obstacle.
    """
    busy = UsageError(
        f"{subject}: another run is writing here. Wait for it to end, or choose another place."
    )
    try:
        database = sqlite3.connect(file, timeout=0, isolation_level=None)
    except sqlite3.OperationalError:
        raise WriteError(f"{subject}: cannot be written. Choose another place.") from None
    with closing(database):
        try:
            opened = file.stat()
            database.execute("PRAGMA journal_mode = OFF")
            database.execute("BEGIN EXCLUSIVE")
            # A run that was just ending may have removed the file that we opened.
            if not os.path.samestat(opened, file.stat()):
                raise busy
        except FileNotFoundError:
            raise busy from None
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise busy from None
            raise WriteError(f"{file}: cannot be locked: {error}. Choose another place.") from None
        try:
            yield
        finally:
            # Windows removes only a file that nobody has open. Elsewhere it goes while we hold it.
            if os.name == "nt":
                database.close()
            with suppress(OSError):
                file.unlink()
