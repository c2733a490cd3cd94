"""Taking items evenly, and in batches."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def spread(items: Sequence[T], count: int) -> list[T]:
    """Up to `count` of the items, evenly spaced."""
    count = min(max(1, count), len(items))
    return [items[(2 * at + 1) * len(items) // (2 * count)] for at in range(count)]


def tapering(items: Sequence[T], size: int, parts: int) -> Iterator[Sequence[T]]:
    """Batches of `size`, or one of `parts` of what is left, so that the workers end together."""
    start = 0
    while start < len(items):
        stop = start + max(1, min(size, (len(items) - start) // parts))
        yield items[start:stop]
        start = stop
