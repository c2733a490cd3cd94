"""The log of a degraded corpus, which also lets a rerun go on where the last one stopped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import xxhash

from handsetlab.runtime.results import require_known_format
from handsetlab.runtime.writing import remove_partials, replacing, writing_to

LOG_FILE = "degrade.jsonl"
UNFINISHED_FILE = "degrade.unfinished.jsonl"
FORMAT_VERSION = 1


class Entry(msgspec.Struct, frozen=True):
    """What a rerun needs of a line of the log."""

    output: str
    format_version: int
    recipe: str
    source_hash: str = ""
    source_channel: int | None = None
    output_hash: str = ""
    error: str | None = None


_DECODER = msgspec.json.Decoder(Entry)


def parse_entry(line: bytes) -> Entry:
    return _DECODER.decode(line)


def has_log(out: Path) -> bool:
    return (out / LOG_FILE).is_file() or (out / UNFINISHED_FILE).is_file()


def made_by(root: Path) -> str:
    """What tells a corpus that `degrade` made from its source; empty for any other.

    It keys the draws of a further pass, which would otherwise add the very same noise again.
    """
    if not (root / LOG_FILE).is_file():
        return ""
    with (root / LOG_FILE).open("rb") as log:
        return xxhash.xxh3_64_hexdigest(log.readline())


def earlier_lines(out: Path) -> Iterator[tuple[Entry, bytes]]:
    """The lines of earlier runs, finished or not. For each output, the latest comes last."""
    for path in (out / LOG_FILE, out / UNFINISHED_FILE):
        if path.is_file():
            with path.open("rb") as file:
                for line in file:
                    try:
                        entry = parse_entry(line)
                    except (msgspec.DecodeError, UnicodeDecodeError):
                        continue  # A kill may cut a line short; that file is simply made again.
                    require_known_format(path, entry.format_version, FORMAT_VERSION)
                    yield entry, line.rstrip() + b"\n"


@contextmanager
def logging_to(out: Path, *, tidy: bool) -> Iterator[Callable[[bytes, bool], None]]:
    """A function that takes each line in order, and whether it is new.

    New lines reach the disk at once. The log takes its final name when the last line is in.
    `tidy` looks for half-written files even after a first run: a cluster may have lost a worker.
    """
    resuming = has_log(out)
    with writing_to(out / UNFINISHED_FILE):
        out.mkdir(parents=True, exist_ok=True)
        with (
            (out / UNFINISHED_FILE).open("ab", buffering=0) as unfinished,
            replacing(out / LOG_FILE) as log,
        ):
            unfinished.write(b"\n" * resuming)

            def record(line: bytes, is_new: bool) -> None:
                log.write(line)
                if is_new:
                    unfinished.write(line)

            yield record
        (out / UNFINISHED_FILE).unlink()
        if resuming or tidy:
            remove_partials(out)
