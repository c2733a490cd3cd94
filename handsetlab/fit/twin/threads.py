"""The threads of a fit, whose steps are too short to send to other processes."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from handsetlab.runtime.workers import Jobs, one_blas_thread, worker_count

R = TypeVar("R")

_MOST = 8  # A batch is cut into no more shards than this.
_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def threads(jobs: Jobs) -> Iterator[None]:
    """Let `threaded` use `jobs` threads. BLAS keeps to one, so that sums keep their order."""
    count = min(_MOST, worker_count(jobs if isinstance(jobs, int) else None))
    with one_blas_thread(), ThreadPoolExecutor(count) as pool:
        token = _pool.set(pool if count > 1 else None)
        try:
            yield
        finally:
            _pool.reset(token)


def threaded(task: Callable[..., R], *items: Iterable[Any]) -> list[R]:
    """Like `map`. Calls made from inside a task run on that task's own thread."""
    pool = _pool.get()
    return list(pool.map(task, *items) if pool else map(task, *items))
