"""The log of a degraded corpus: a line for each audio file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from handsetlab.runtime.folders import Folder, Staged
from handsetlab.runtime.hashing import content_hash, file_hash
from handsetlab.runtime.inheriting import DEGRADE_LOGS
from handsetlab.runtime.record import Entry
from handsetlab.runtime.writing import writing_to

LOG_FILE, UNFINISHED_FILE = DEGRADE_LOGS
FORMAT_VERSION = 1


class Provenance(msgspec.Struct, frozen=True):
    """The part of a line that decides the file. The folder's record keeps the line as its note."""

    recipe: str
    source_hash: str
    key: str
    source_channel: int | None = None
    listing_hash: str | None = None


provenance_of = msgspec.json.Decoder(Provenance).decode


def has_log(corpus: Path) -> bool:
    return any((_home(corpus) / name).is_file() for name in DEGRADE_LOGS)


def made_by(corpus: Path) -> str:
    """What tells a corpus that `degrade` made from its source; empty for any other.

    It keys the draws of a further pass, which would otherwise add the very same noise again.
    """
    if not (log := _home(corpus) / LOG_FILE).is_file():
        return ""
    with log.open("rb") as lines:
        return content_hash(lines.readline())


def _home(corpus: Path) -> Path:
    return corpus.parent if corpus.is_file() else corpus


@contextmanager
def logging_to(folder: Folder, kept: Callable[[str], None]) -> Iterator[Callable[[bytes], object]]:
    """A function that takes lines. The log has its final name only when the last one is in."""
    path = folder.path / UNFINISHED_FILE
    folder.record.forget(UNFINISHED_FILE)
    try:
        with writing_to(path):
            path.unlink(missing_ok=True)
            with path.open("wb", buffering=0) as log:
                yield log.write
    except BaseException:
        if folder.record.is_empty():
            path.unlink(missing_ok=True)
        raise
    for name in folder.place([Staged(str(path), Entry(LOG_FILE, file_hash(path)))]):
        kept(name)
