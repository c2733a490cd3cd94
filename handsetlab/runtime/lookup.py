"""Tables on disk, for what grows with a corpus."""

import sqlite3
import weakref


def temporary_database(owner: object, tables: str) -> sqlite3.Connection:
    """A database that lasts as long as `owner`. Past two megabytes, SQLite moves it to disk."""
    database = sqlite3.connect("", check_same_thread=False)
    weakref.finalize(owner, database.close)
    database.executescript(f"PRAGMA journal_mode = OFF; {tables}")
    return database


def blob(text: str) -> bytes:
    """A name as SQLite can hold it, even if it is a file's and has bytes that are not text."""
    return text.encode(errors="surrogateescape")


def unblob(stored: bytes) -> str:
    return stored.decode(errors="surrogateescape")


class Lookup:
    """Like a dict of strings, in level memory."""

    def __init__(self) -> None:
        tables = "CREATE TABLE pairs (name BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID"
        self._run = temporary_database(self, tables).execute
        self._count = 0

    def add(self, name: str, value: str = "") -> bool:
        """Enter a name unless it is there, and say whether it is new."""
        added = self._run("INSERT OR IGNORE INTO pairs VALUES (?, ?)", (blob(name), blob(value)))
        self._count += added.rowcount
        return added.rowcount > 0

    def has(self, name: str) -> bool:
        return self._count > 0 and self.get(name) is not None

    def get(self, name: str) -> str | None:
        found = self._run("SELECT value FROM pairs WHERE name = ?", (blob(name),)).fetchone()
        return unblob(found[0]) if found else None
