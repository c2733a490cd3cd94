"""Taking items once each, evenly, and in batches."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Protocol, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Counted(Protocol[T_co]):
    """Items whose number is known, though they may be on disk."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[T_co]: ...


def distinct(values: Iterable[T]) -> tuple[list[T], list[int]]:
    """The different values, and the position of each given one among them."""
    places: dict[T, int] = {}
    positions = [places.setdefault(value, len(places)) for value in values]
    return list(places), positions


def spread(items: Sequence[T], count: int) -> list[T]:
    """Up to `count` of the items, evenly spaced."""
    count = min(max(1, count), len(items))
    return [items[(2 * at + 1) * len(items) // (2 * count)] for at in range(count)]


def tapering(items: Counted[T], size: int, parts: int) -> Iterator[list[T]]:
    """Batches of `size`, or one of `parts` of what is left, so that the workers end together."""
    remaining, left = iter(items), len(items)
    while batch := list(islice(remaining, max(1, min(size, left // parts)))):
        left -= len(batch)
        yield batch
