"""A processor's work spread over threads, with the same output to the last bit.

Each part of a `Series` or a `Parallel` gets the same blocks in the same order as it would on one
thread. But while one part has a block, the part before it can already have the next.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import count

from handsetlab.audio.processors import (
    NO_SAMPLES,
    Divisible,
    Parallel,
    Processor,
    Series,
    joined,
)
from handsetlab.audio.signal import Samples
from handsetlab.runtime.threads import MOST_THREADS


class BlockThreads:
    """The threads that all the processors of one recording share."""

    def __init__(self, threads: int) -> None:
        self.size = min(threads, MOST_THREADS)
        self._pool = ThreadPoolExecutor(self.size)
        self._thread = threading.local()
        self.spare_blocks = self.size + 1
        """Each processor may have one block in hand, and all of them together this many more."""

    @property
    def includes_this_thread(self) -> bool:
        return hasattr(self._thread, "following")

    def after(self, task: Callable[..., Samples], *needs: Future[Samples]) -> Future[Samples]:
        """`task` on the results of `needs`. It takes a thread only once they are all there."""
        out: Future[Samples] = Future()
        # The context carries numpy's settings for overflow.
        waiting, done, context = [*needs], count(1), copy_context()
        total = len(needs)

        def run() -> None:
            try:
                out.set_result(context.run(task, *(need.result() for need in waiting)))
            except BaseException as error:
                out.set_exception(error)
            # Each of them refers to this function, so they would be freed only by the collector.
            waiting.clear()

        def count_one(_: object) -> None:
            if next(done) == total:
                self._start(run)

        for need in needs:
            need.add_done_callback(count_one)
        return out

    def _start(self, run: Callable[[], None]) -> None:
        """A thread goes on to the first task that its last one freed: the block is in its cache."""
        if getattr(self._thread, "following", True) is None:
            self._thread.following = run
            return
        # The pool refuses work when the program is ending.
        with suppress(RuntimeError):
            self._pool.submit(self._work, run)

    def _work(self, run: Callable[[], None] | None) -> None:
        while run:
            self._thread.following = None
            run()
            run = self._thread.following


class InBackground(Processor):
    """Runs `inner` a few blocks behind, while the caller goes on."""

    def __init__(self, inner: Processor, threads: BlockThreads) -> None:
        self._inner, self._threads, self.out_rate_hz = inner, threads, inner.out_rate_hz
        self._running: deque[Future[Samples]] = deque()
        self._latest: dict[int, Future[Samples]] = {}

    def process(self, block: Samples, last: bool = False) -> Samples:
        # The steps inside a choice come here on one of the threads, which must never wait.
        if self._threads.includes_this_thread:
            return self._inner.process(block, last)
        if isinstance(self._inner, Divisible):
            self._running.append(self._divided(self._inner.work_for(block, last)))
        else:
            self._running.append(self._through(self._inner, _ready(block), last))
        self._threads.spare_blocks -= len(self._running) > 1
        outputs = []
        while len(self._running) > 1 and (last or self._threads.spare_blocks < 0):
            outputs.append(self._running.popleft().result())
            self._threads.spare_blocks += 1
        if last:
            outputs.append(self._running.popleft().result())
        return joined(outputs)

    def _divided(self, work: Callable[[], Samples]) -> Future[Samples]:
        """The caller is one of the threads, since moving a block to another core's cache costs
        half as much as filtering it. Each of the others has a block, and one more waits."""
        busy = [future for future in self._running if not future.done()]
        if len(busy) >= self._threads.size:
            return _ready(work())
        is_free = len(busy) < self._threads.size - 1
        return self._threads.after(lambda _: work(), _ready(NO_SAMPLES) if is_free else busy[0])

    def _through(self, part: Processor, block: Future[Samples], last: bool) -> Future[Samples]:
        if isinstance(part, Series):
            for member in part.members:
                block = self._through(member, block, last)
            return block
        if isinstance(part, Parallel):
            outputs = [self._through(branch, block, last) for branch in part.branches]
            return self._in_turn(part, part.combined, *outputs)
        return self._in_turn(part, partial(_processed, part, last), block)

    def _in_turn(
        self, part: Processor, task: Callable[..., Samples], *needs: Future[Samples]
    ) -> Future[Samples]:
        """`task`, once `part` has done with the block before."""
        earlier = self._latest.get(id(part)) or _ready(NO_SAMPLES)
        out = self._latest[id(part)] = self._threads.after(
            lambda _, *blocks: task(*blocks), earlier, *needs
        )
        return out


def _processed(part: Processor, last: bool, block: Samples) -> Samples:
    """As in a `Series`, no empty block is handed on but the last."""
    return part.process(block, last) if len(block) or last else block


def _ready(block: Samples) -> Future[Samples]:
    future: Future[Samples] = Future()
    future.set_result(block)
    return future
