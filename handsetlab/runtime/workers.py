"""One ordered parallel map, on any `concurrent.futures.Executor`."""

import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from typing import Any, TypeVar

from handsetlab.runtime.cluster import Cluster, Opaque
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.memory import keep_freed_memory
from handsetlab.runtime.progress import show_progress, tracked
from handsetlab.runtime.sequences import Counted, tapering

T = TypeVar("T")
R = TypeVar("R")

Jobs = int | Executor | Cluster | None
"""How to spread work: a number of local processes, None for one on every core, a Dask cluster, or
your own `concurrent.futures.Executor`, which is left running."""

# Short items go in batches, since a round trip to a worker costs as much as a short file does.
MAX_BATCH = 64
# The first keeps the bar moving and loses little to an interruption; the second keeps workers busy.
_BATCHES_A_WORKER, _BATCHES_IN_HAND = 16, 4
# Windows waits on at most 63 handles at once, and the pool keeps two for itself.
MAX_WINDOWS_WORKERS = 61
_wanted_later: list[str] = []
_inherited_task: Callable[[Any], Any]


def parallel_map(
    task: Callable[[T], R], items: Counted[T], *, jobs: Jobs, label: str, batch: int = MAX_BATCH
) -> Generator[R, None, None]:
    """Yield `task(item)` for each item, in order, with progress under `label`.

    `task` is a module-level function or a `partial` of one. It reaches each of our own workers
    once, so what all items share belongs in the partial. Only a few results wait in memory at any
    time: a few batches for each worker, each of up to `batch` items.
    """
    with closing(_results(partial(_each, task), items, jobs, batch, 1)) as results:
        yield from tracked(results, label, len(items))


def parallel_batches(
    task: Callable[[Sequence[T]], list[R]], items: Counted[T], *, jobs: Jobs, label: str
) -> Generator[R, None, None]:
    """Like `parallel_map`, for a task that takes several items and returns a result for each."""
    with closing(_results(task, items, jobs, MAX_BATCH, MAX_BATCH)) as results:
        yield from tracked(results, label, len(items))


def _each(task: Callable[[T], R], batch: Sequence[T]) -> list[R]:
    return [task(item) for item in batch]


def import_meanwhile(*modules: str) -> None:
    """Import these while this process next waits for workers, and not later on one core alone.

    numba and matplotlib take a second. Two cores then save half of that, a twentieth of a study.
    """
    _wanted_later.extend(name for name in modules if name not in _wanted_later)


def worker_count(jobs: Jobs) -> int:
    """How many local processes `jobs` stands for. An executor does not say, and counts as None."""
    if isinstance(jobs, int):
        if jobs < 1:
            raise UsageError(f"--jobs must be 1 or more, not {jobs}.")
        count = jobs
    elif hasattr(os, "sched_getaffinity"):
        count = len(os.sched_getaffinity(0))
    else:
        count = os.cpu_count() or 1
    return min(count, MAX_WINDOWS_WORKERS) if sys.platform == "win32" else count


def _results(
    task: Callable[[Sequence[T]], list[R]],
    items: Counted[T],
    jobs: Jobs,
    most_sent: int,
    most_here: int,
) -> Generator[R, None, None]:
    workers = min(worker_count(jobs), len(items))
    may_have_children = not multiprocessing.current_process().daemon
    if not len(items) or (isinstance(jobs, int | None) and (workers == 1 or not may_have_children)):
        for batch in tapering(items, min(most_here, len(items) // _BATCHES_A_WORKER), 1):
            yield from _run_batch(task, Opaque(batch))
        return
    waiting: deque[Future[list[R]]] = deque()
    with ExitStack() as stack:
        sent: Callable[[Sequence[T]], list[R]] | None
        if isinstance(jobs, Cluster):
            executor, sent, workers = stack.enter_context(jobs.executor(task))
        elif isinstance(jobs, Executor):
            executor, sent = jobs, task
            stack.callback(lambda: [future.cancel() for future in waiting])
        else:
            executor, sent = _local_executor(task, workers), None
            stack.callback(executor.shutdown, cancel_futures=True)
        # The importing thread starts after the fork and ends with the map, so it meets no fork.
        importer = stack.enter_context(ThreadPoolExecutor(1))
        try:
            size = min(most_sent, len(items) // (_BATCHES_A_WORKER * workers))
            for batch in tapering(items, size, 2 * workers):
                waiting.append(executor.submit(_run_batch, sent, Opaque(batch)))
                if len(waiting) > _BATCHES_IN_HAND * workers:
                    while _wanted_later:
                        importer.submit(importlib.import_module, _wanted_later.pop())
                    yield from waiting.popleft().result()
            while waiting:
                yield from waiting.popleft().result()
        except BrokenExecutor:
            raise HandsetlabError(
                "a worker process was killed, perhaps for lack of memory. Finished files are "
                "intact: run again, with fewer --jobs if memory is short. (On macOS and Windows, a "
                'script must call handsetlab from under `if __name__ == "__main__":`.)'
            ) from None


def _run_batch(task: Callable[[Sequence[T]], list[R]] | None, batch: Opaque) -> list[R]:
    run = _inherited_task if task is None else task
    with one_blas_thread():
        return run(batch.get())


@cache
def _thread_pools() -> Any:
    import numpy  # noqa: F401 (the controller sees only libraries that are already loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _BlasLimit:
    """The limit is the whole process's, so the first thread in sets it and the last lifts it."""

    lock = threading.Lock()
    holders = 0
    limiter: Any = None


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS threads would compete with workers and change the order of sums."""
    with _BlasLimit.lock:
        if not _BlasLimit.holders:
            _BlasLimit.limiter = _thread_pools().limit(limits=1)
        _BlasLimit.holders += 1
    try:
        yield
    finally:
        with _BlasLimit.lock:
            _BlasLimit.holders -= 1
            if not _BlasLimit.holders:
                _BlasLimit.limiter.restore_original_limits()


def _local_executor(task: Callable[[T], R], workers: int) -> Executor:
    method = multiprocessing.get_start_method(allow_none=True)
    context = multiprocessing.get_context(
        method or ("fork" if sys.platform == "linux" else "spawn")
    )
    _thread_pools()
    return ProcessPoolExecutor(workers, context, _start_worker, (task,))


def _start_worker(task: Callable[[Any], Any]) -> None:
    global _inherited_task
    _inherited_task = task
    # Another thread of the parent may have held the lock at the fork.
    _BlasLimit.lock = threading.Lock()
    # A model's runtime would start a thread for every core in every worker.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    keep_freed_memory()
    show_progress(False)
    # Ctrl-C ends a worker silently; the parent does the explaining.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)
