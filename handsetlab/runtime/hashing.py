"""Telling whether files have changed, or are copies of each other."""

import os

import xxhash


def content_hash(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def file_hash(path: str | os.PathLike[str]) -> str:
    """A hash of the file's content; empty if it cannot be read."""
    digest = xxhash.xxh3_64()
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            while block := file.read(1 << 18):
                digest.update(block)
    except OSError:
        return ""
    return digest.hexdigest()
