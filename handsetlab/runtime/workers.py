"""One ordered parallel map: in this process, in local workers or on a cluster."""

import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache, partial
from typing import Any, TypeVar

from handsetlab.runtime.cluster import Cluster, Pool
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.progress import show_progress, tracked
from handsetlab.runtime.sequences import Counted, tapering

T = TypeVar("T")
R = TypeVar("R")

Jobs = int | Cluster | None
"""How to spread work: a number of local workers, a cluster, or None for every core."""

MAX_BATCH = 64
# Windows waits on at most 63 handles at once, and the pool keeps two for itself.
MAX_WINDOWS_WORKERS = 61
_task: Callable[[Any], Any]
_wanted_later: list[str] = []


def parallel_map(
    task: Callable[[T], R], items: Counted[T], *, jobs: Jobs, label: str
) -> Generator[R, None, None]:
    """Yield `task(item)` for each item, in order, with progress under `label`.

    `task` is a module-level function or a `partial` of one. It reaches each worker once, so what
    all items share belongs in the partial. Only a few results wait in memory at any time.
    """
    with closing(_results(task, items, jobs)) as results:
        yield from tracked(results, label, len(items))


def import_meanwhile(*modules: str) -> None:
    """Import these when this process next waits for workers, so that later they cost no time."""
    _wanted_later.extend(modules)


def worker_count(jobs: Jobs) -> int:
    """How many local processes `jobs` stands for."""
    if isinstance(jobs, int):
        if jobs < 1:
            raise UsageError(f"--jobs must be 1 or more, not {jobs}.")
        count = jobs
    elif hasattr(os, "sched_getaffinity"):
        count = len(os.sched_getaffinity(0))
    else:
        count = os.cpu_count() or 1
    return min(count, MAX_WINDOWS_WORKERS) if sys.platform == "win32" else count


def _results(task: Callable[[T], R], items: Counted[T], jobs: Jobs) -> Generator[R, None, None]:
    pool: AbstractContextManager[Pool]
    if isinstance(jobs, Cluster):
        pool = jobs.pool(partial(_run_batch, task))
    elif (workers := min(worker_count(jobs), len(items))) > 1 and _may_have_children():
        pool = _local_pool(task, workers)
    else:
        for item in items:
            yield from _run_batch(task, [item])
        return
    # The importing thread ends with the map, so that it is never running at a later fork.
    with pool as (submit, workers), ThreadPoolExecutor(1) as importer:
        waiting: deque[Callable[[], list[R]]] = deque()
        for batch in tapering(items, min(MAX_BATCH, len(items) // (16 * workers)), 2 * workers):
            waiting.append(submit(batch))
            if len(waiting) > 4 * workers:
                while _wanted_later:
                    importer.submit(importlib.import_module, _wanted_later.pop())
                yield from waiting.popleft()()
        while waiting:
            yield from waiting.popleft()()


def _may_have_children() -> bool:
    return not multiprocessing.current_process().daemon


@cache
def _blas() -> Any:
    import numpy  # noqa: F401 (the controller sees only libraries that are already loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _run_batch(task: Callable[[T], R], batch: Sequence[T]) -> list[R]:
    # One thread everywhere: threads would compete with workers and change the order of sums.
    with _blas().limit(limits=1):
        return [task(item) for item in batch]


@contextmanager
def _local_pool(task: Callable[[T], R], workers: int) -> Iterator[Pool]:
    method = multiprocessing.get_start_method(allow_none=True)
    context = multiprocessing.get_context(
        method or ("fork" if sys.platform == "linux" else "spawn")
    )
    _blas()
    executor = ProcessPoolExecutor(workers, context, _start_worker, (task,))
    try:
        yield (lambda batch: executor.submit(_run_in_worker, batch).result), workers
    except BrokenExecutor:
        raise HandsetlabError(
            "a worker process was killed, perhaps for lack of memory. Finished files are intact: "
            "run again, with fewer --jobs if memory is short. (On macOS and Windows, a script "
            'must call handsetlab from under `if __name__ == "__main__":`.)'
        ) from None
    finally:
        executor.shutdown(cancel_futures=True)


def _start_worker(task: Callable[[Any], Any]) -> None:
    global _task
    _task = task
    show_progress(False)
    # Ctrl-C ends a worker silently; the parent does the explaining.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)


def _run_in_worker(batch: Sequence[Any]) -> list[Any]:
    return _run_batch(_task, batch)
