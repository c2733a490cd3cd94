"""Telling whether files have changed, or are copies of each other."""

from pathlib import Path

import xxhash


def file_hash(path: Path) -> str:
    """A hash of the file's content; empty if it cannot be read."""
    digest = xxhash.xxh3_64()
    try:
        with path.open("rb", buffering=0) as file:
            while block := file.read(1 << 18):
                digest.update(block)
    except OSError:
        return ""
    return digest.hexdigest()
