"""An output folder's record: which command owns it, and what each file held when we wrote it."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from handsetlab.runtime.results import require_known_format

RECORD_FILE = ".handsetlab"
FORMAT_VERSION = 1
_MAGIC = b"SQLite format 3\0"
# Names are bytes, since a file's name need not be text.
_TABLES = """
    CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS files (
        name BLOB PRIMARY KEY, hash TEXT, together INTEGER, inherited INTEGER, note BLOB
    );
    CREATE TABLE IF NOT EXISTS replacing (name BLOB, earlier_hash TEXT);
"""


class Entry(NamedTuple):
    """A file of ours, by its path in the folder."""

    name: str
    hash: str
    together: bool = False
    """Whether it is one of a set, such as a report, that is replaced as a whole."""
    inherited: bool = False
    """Whether it came from a release that kept no hashes, so that it may hold a user's edits."""
    note: bytes | None = None
    """What the command needs in order to tell whether the file is still good."""


def is_record(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


class Record:
    """A SQLite database, so that a million files need no memory. Open it only under the lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = sqlite3.connect(path, check_same_thread=False)
        self._run = self.database.execute
        try:
            self._run("PRAGMA trusted_schema = OFF")
            version = self._run("PRAGMA user_version").fetchone()[0]
            require_known_format(path, version or FORMAT_VERSION, FORMAT_VERSION)
            # A write-ahead log survives a power cut with no wait for the disk at each commit. In
            # exclusive mode it needs no shared memory, which network file systems lack.
            self._run("PRAGMA locking_mode = EXCLUSIVE")
            self._run("PRAGMA synchronous = OFF")
            self._run("PRAGMA journal_mode = WAL")
            self._run("PRAGMA synchronous = NORMAL")
            self.database.executescript(
                f"BEGIN; {_TABLES} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            )
        except BaseException:
            self.database.close()
            raise

    def fact(self, name: str) -> str | None:
        """What is known of the folder as a whole, such as its `command`."""
        found = self._run("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return os.fsdecode(found[0]) if found else None

    def set_fact(self, name: str, value: str) -> None:
        self._run("REPLACE INTO facts VALUES (?, ?)", [name, os.fsencode(value)])

    def get(self, name: str) -> Entry | None:
        return next(self._select("WHERE name = ?", os.fsencode(name)), None)

    def entries(self) -> Iterator[Entry]:
        return self._select("ORDER BY name")

    def together(self) -> list[Entry]:
        return list(self._select("WHERE together ORDER BY name"))

    def is_empty(self) -> bool:
        return not self._run("SELECT 1 FROM files").fetchone()

    def _select(self, clause: str, *values: bytes) -> Iterator[Entry]:
        for name, *rest in self._run(f"SELECT * FROM files {clause}", values):
            yield Entry(os.fsdecode(name), *rest)

    def put(self, entries: Iterable[Entry]) -> None:
        rows = ((os.fsencode(name), *rest) for name, *rest in entries)
        self.database.executemany("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", rows)

    def forget(self, name: str) -> None:
        self._run("DELETE FROM files WHERE name = ?", [os.fsencode(name)])

    def replacing(self) -> list[tuple[str, str]]:
        """The files whose entries were written ahead of them, with the hashes that they had."""
        rows = self._run("SELECT * FROM replacing").fetchall()
        return [(os.fsdecode(name), earlier_hash) for name, earlier_hash in rows]

    def set_replacing(self, files: Iterable[tuple[str, str]]) -> None:
        self._run("DELETE FROM replacing")
        rows = ((os.fsencode(name), earlier_hash) for name, earlier_hash in files)
        self.database.executemany("INSERT INTO replacing VALUES (?, ?)", rows)

    def commit(self) -> None:
        self.database.commit()

    def copy_to(self, path: Path) -> None:
        """A compact copy, whose bytes depend on the content alone and not on its history."""
        self.commit()
        self._run("ATTACH ? AS copy", [os.fsencode(path)])
        self._run("PRAGMA copy.journal_mode = OFF")
        self.database.executescript(
            f"""BEGIN; {_TABLES.replace("EXISTS ", "EXISTS copy.")}
            INSERT INTO copy.facts SELECT * FROM main.facts;
            INSERT INTO copy.files SELECT * FROM main.files ORDER BY name;
            PRAGMA copy.user_version = {FORMAT_VERSION}; COMMIT; DETACH copy;"""
        )

    def close(self) -> None:
        self.database.close()
