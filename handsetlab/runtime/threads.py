"""An ordered map on threads, for the parts of one long file. numpy works without Python's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Each thread holds a part, and more than this would wait for the one that reads them.
MOST_THREADS = 4


def threaded_map(task: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`task(item)` for each item, in order. Only a few items are taken ahead."""
    remaining, threads = iter(items), min(threads, MOST_THREADS)
    first = list(islice(remaining, 2))
    if threads == 1 or len(first) < 2:
        yield from map(task, chain(first, remaining))
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        pending = deque(pool.submit(task, item) for item in first)
        del first
        for item in remaining:
            pending.append(pool.submit(task, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
