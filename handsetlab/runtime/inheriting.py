"""Making the record of an output folder of release 0.1.0, which had none.

That release marked a folder with the command's name in `.handsetlab`, listed a report's files in
`.handsetlab-files`, and knew the output of `degrade` by its log, which alone has hashes.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.record import RECORD_FILE, Entry, Record
from handsetlab.runtime.results import require_known_format
from handsetlab.runtime.writing import PARTIAL_SUFFIX

LISTING_FILE = ".handsetlab-files"
DEGRADE_LOGS = ("degrade.jsonl", "degrade.unfinished.jsonl")
# The file that a run renamed last has the time of the run's end as its ctime, to within a tick of
# the clock. A copy's ctime is the time of copying; then we allow the run a little after its mtime.
_TICK_S, _WRITING_S = 0.02, 2.0


class _LogLine(msgspec.Struct):
    output: str
    format_version: int
    output_hash: str = ""


def earlier_owner(folder: Path) -> str | None:
    """The command of release 0.1.0 that wrote a folder which has no record, if any did."""
    marker = folder / RECORD_FILE
    if marker.is_file() and 0 < marker.stat().st_size < 100:
        return os.fsdecode(marker.read_bytes())
    return "degrade" if any((folder / name).is_file() for name in DEGRADE_LOGS) else None


def inherit(folder: Path, record: Record) -> None:
    """Enter the folder's files, but for those that are newer than its last run: a user's."""
    for log in DEGRADE_LOGS:
        record.put(_logged(folder / log))
    listing = folder / LISTING_FILE
    together = set(listing.read_text("utf-8").splitlines()) if listing.is_file() else set()
    last = next((path for path in (listing, folder / DEGRADE_LOGS[0]) if path.is_file()), None)
    ended = math.inf
    if last and not (folder / DEGRADE_LOGS[1]).exists():
        ended = min(last.stat().st_ctime + _TICK_S, last.stat().st_mtime + _WRITING_S)
    for path in _files(folder):
        name = path.relative_to(folder).as_posix()
        if name.endswith(PARTIAL_SUFFIX):
            path.unlink()
        elif not (path.name.startswith(".") or record.get(name)):
            unchanged = path.lstat().st_mtime <= ended
            if unchanged or name in together:
                digest = file_hash(path) if unchanged else ""
                record.put(
                    [Entry(name, digest, name in together, inherited=name not in DEGRADE_LOGS)]
                )


def _logged(log: Path) -> Iterator[Entry]:
    if not log.is_file():
        return
    with log.open("rb") as lines:
        for text in lines:
            try:
                line = msgspec.json.decode(text, type=_LogLine)
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue  # A kill may cut a line short.
            require_known_format(log, line.format_version, 1)
            if line.output_hash:
                yield Entry(line.output, line.output_hash, note=text.rstrip() + b"\n")


def _files(folder: Path) -> Iterator[Path]:
    """Those below `folder`, but not in hidden folders or in the output of other commands."""
    for home, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not (name.startswith(".") or Path(home, name, RECORD_FILE).exists())
            and not earlier_owner(Path(home, name))
        ]
        yield from (Path(home, name) for name in names)
