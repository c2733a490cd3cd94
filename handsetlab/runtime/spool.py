"""A list that costs no memory, for what grows with a corpus."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")

_IN_MEMORY_BYTES = 1 << 20
_BATCH = 256


class Spool(Generic[T]):
    """It is added to at the end and read from the start. Past a megabyte, it moves to disk."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._count = self._end = 0
        self.extend(items)

    def extend(self, items: Iterable[T]) -> None:
        remaining = iter(items)
        while batch := list(islice(remaining, _BATCH)):
            self._file.seek(0, os.SEEK_END)
            pickle.dump(batch, self._file)
            self._count, self._end = self._count + len(batch), self._file.tell()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        position = 0
        while position < self._end:
            self._file.seek(position)
            batch = pickle.load(self._file)
            position = self._file.tell()
            yield from batch
