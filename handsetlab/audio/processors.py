"""Processing one channel a block at a time: the contract, and ways to combine processors."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from handsetlab.audio.signal import Audio, Samples, require_size

BLOCK_SAMPLES = 1 << 17
"""Long enough to hide Python's cost for each call, and short enough to stay in a core's cache."""

NO_SAMPLES: Samples = np.zeros(0, np.float32)


class Processor(ABC):
    """Takes blocks of any length, and gives back what is ready.

    The outputs joined last as long as the input and are in step with it, however the input was cut.
    A processor may keep a block that it is given, and never writes into one.
    """

    latency_s: float = 0.0
    """The most audio that it ever holds back."""
    out_rate_hz: int | None = None
    """The output's rate, if it may differ from the input's."""

    @abstractmethod
    def process(self, block: Samples, last: bool = False) -> Samples:
        """What is ready now. With `last`, the input ends here and all the rest comes out."""

    def flush(self) -> Samples:
        """End the input, and give all that is still held."""
        return self.process(NO_SAMPLES, last=True)

    def run(self, audio: Audio) -> Audio:
        """A whole signal, in blocks, so that working memory does not grow with it."""
        rate_hz, length = self.out_rate_hz or audio.rate_hz, len(audio.samples)
        if rate_hz > audio.rate_hz:
            require_size(length * rate_hz // audio.rate_hz, 1, rate_hz)
        if length <= BLOCK_SAMPLES:
            return Audio.unchecked(self.process(audio.samples, last=True), rate_hz)
        # Changes of rate in a row each round the length, by at most a sample at the lowest rate.
        out, filled = np.empty(length * rate_hz // audio.rate_hz + rate_hz, np.float32), 0
        for number, block in enumerate(blocks_of(audio.samples), start=1):
            ready = self.process(block, last=number * BLOCK_SAMPLES >= length)
            out[filled : filled + len(ready)] = ready
            filled += len(ready)
        return Audio.unchecked(out[:filled], rate_hz)


class Divisible(Processor):
    """A processor whose state is only its recent input, so that blocks can be done side by side."""

    @abstractmethod
    def work_for(self, block: Samples, last: bool) -> Callable[[], Samples]:
        """Take the block in. What is returned makes its output, at any time and on any thread."""

    def process(self, block: Samples, last: bool = False) -> Samples:
        return self.work_for(block, last)()


class Pointwise(Processor):
    """A function that returns each block at once, and as long as it came."""

    def __init__(self, function: Callable[[Samples], Samples]) -> None:
        self._function = function

    def process(self, block: Samples, last: bool = False) -> Samples:
        return self._function(block).astype(np.float32, copy=False)


class Gain(Processor):
    """Takes away any `offset`, and then amplifies."""

    def __init__(self, gain_db: float, offset: float = 0.0) -> None:
        self.gain_db, self._offset = gain_db, offset

    def process(self, block: Samples, last: bool = False) -> Samples:
        if self._offset:
            block = block - np.float32(self._offset)
        return block * np.float32(10 ** (self.gain_db / 20))

    def run(self, audio: Audio) -> Audio:
        return Audio.unchecked(self.process(audio.samples), audio.rate_hz)


class Timed(Processor):
    """A function of a block and of the index of its first sample."""

    def __init__(self, function: Callable[[Samples, int], Samples]) -> None:
        self._function, self._start = function, 0

    def process(self, block: Samples, last: bool = False) -> Samples:
        start, self._start = self._start, self._start + len(block)
        return self._function(block, start).astype(np.float32, copy=False)


class Series(Processor):
    """Processors one after another. With none, audio passes unchanged."""

    def __init__(self, *processors: Processor) -> None:
        self.members = processors
        for processor in processors:
            self.latency_s += processor.latency_s
            self.out_rate_hz = processor.out_rate_hz or self.out_rate_hz

    def process(self, block: Samples, last: bool = False) -> Samples:
        for processor in self.members:
            if len(block) or last:
                block = processor.process(block, last)
        return block


class Parallel(Processor):
    """The same input through each branch, and `combine` on their outputs, brought into step."""

    def __init__(self, combine: Callable[..., Samples], *branches: Processor) -> None:
        self._combine, self.branches = combine, branches
        self._waiting = [Fifo() for _ in branches]
        self.latency_s = max(branch.latency_s for branch in branches)

    def process(self, block: Samples, last: bool = False) -> Samples:
        return self.combined(*(branch.process(block, last) for branch in self.branches))

    def combined(self, *blocks: Samples) -> Samples:
        """What is ready once each branch has given its next block."""
        for waiting, block in zip(self._waiting, blocks, strict=True):
            waiting.push(block)
        ready = min(map(len, self._waiting))
        if not ready:
            return NO_SAMPLES
        outputs = [waiting.pop(ready) for waiting in self._waiting]
        return self._combine(*outputs).astype(np.float32, copy=False)


class Framed(Processor):
    """For a `function` that takes whole frames of `size` and returns as much, `delay` samples late.

    The delay is taken out. The end is pushed through with silence, which is then cut off.
    """

    def __init__(
        self, function: Callable[[Samples], Samples], size: int, rate_hz: int, delay: int = 0
    ) -> None:
        self._function, self._size, self._delay = function, size, delay
        self._waiting = Fifo()
        self._given = 0
        self.latency_s = (size - 1 + delay) / rate_hz

    def process(self, block: Samples, last: bool = False) -> Samples:
        self._waiting.push(block)
        stop = len(self._waiting) + self._delay
        if last:
            self._waiting.push(np.zeros(self._delay + -stop % self._size, np.float32))
        count = len(self._waiting) // self._size * self._size
        if not count:
            return NO_SAMPLES
        early = max(0, self._delay - self._given)
        self._given += count
        return self._function(self._waiting.pop(count))[early:stop].astype(np.float32, copy=False)


class Windowed(Processor):
    """For a `function` with no state, whose output at a sample depends on the input from `before`
    samples earlier to `after` samples later.

    It is given spans of whole ticks, with silence outside the signal, and returns as many samples.
    """

    def __init__(
        self,
        function: Callable[[Samples], Samples],
        rate_hz: int,
        before: int,
        after: int,
        tick: int = 1,
    ) -> None:
        self._function, self._tick = function, tick
        self._before, self._after = before + -before % tick, after + -after % tick
        self._held = np.zeros(self._before, np.float32)
        self.latency_s = (self._after + tick - 1) / rate_hz

    def process(self, block: Samples, last: bool = False) -> Samples:
        count = len(self._held) + len(block) - self._before
        padding = np.zeros(-count % self._tick + self._after if last else 0, np.float32)
        held = np.concatenate([self._held, block, padding])
        whole = len(held) // self._tick * self._tick
        count = max(0, min(count, whole - self._before - self._after))
        self._held = held[count:]
        if not count:
            return NO_SAMPLES
        out = self._function(held[:whole])[self._before : self._before + count]
        return out.astype(np.float32, copy=False)


class InBlocks(Processor):
    """Hands `inner` the blocks that `run` would, so that its output is the same to the last bit.

    A codec can turn a difference in rounding into another decision. This is for files: it holds
    seconds of audio back.
    """

    def __init__(self, inner: Processor) -> None:
        self._inner, self._waiting = inner, Fifo()
        self.out_rate_hz = inner.out_rate_hz

    def process(self, block: Samples, last: bool = False) -> Samples:
        self._waiting.push(block)
        outputs = []
        while len(self._waiting) > BLOCK_SAMPLES:
            outputs.append(self._inner.process(self._waiting.pop(BLOCK_SAMPLES)))
        if last:
            outputs.append(self._inner.process(self._waiting.pop(len(self._waiting)), last))
        return joined(outputs)


class Fifo:
    """Samples that wait their turn. They are copied only where a request spans two pushes."""

    def __init__(self) -> None:
        self._pieces: deque[Samples] = deque()
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def push(self, samples: Samples) -> None:
        if len(samples):
            self._pieces.append(samples)
            self._length += len(samples)

    def pop(self, count: int) -> Samples:
        self._length -= count
        taken = []
        while count:
            piece = self._pieces.popleft()
            if len(piece) > count:
                self._pieces.appendleft(piece[count:])
                piece = piece[:count]
            taken.append(piece)
            count -= len(piece)
        return joined(taken)


def joined(pieces: Sequence[Samples]) -> Samples:
    if len(pieces) > 1:
        return np.concatenate(pieces)
    return pieces[0] if pieces else NO_SAMPLES


def blocks_of(samples: Samples) -> Iterator[Samples]:
    for start in range(0, len(samples), BLOCK_SAMPLES):
        yield samples[start : start + BLOCK_SAMPLES]


def recut(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """The same samples, cut as `blocks_of` would cut them."""
    waiting = Fifo()
    for block in blocks:
        waiting.push(block)
        while len(waiting) >= BLOCK_SAMPLES:
            yield waiting.pop(BLOCK_SAMPLES)
    if len(waiting):
        yield waiting.pop(len(waiting))


def outputs_of(processor: Processor, blocks: Iterable[Samples]) -> Iterator[Samples]:
    for block in blocks:
        yield processor.process(block)
    yield processor.flush()
