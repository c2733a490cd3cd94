"""One run at a time in one place."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from handsetlab.runtime.errors import UsageError, WriteError


@contextmanager
def locked(file: Path, subject: Path) -> Iterator[None]:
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
