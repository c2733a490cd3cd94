"""A recording on its way through a chain, as blocks that are made when they are asked for."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from handsetlab.audio.filters import resampled_length
from handsetlab.audio.processors import Fifo, joined
from handsetlab.audio.reader import AudioReader
from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.chain import KEYED_SAMPLES, Chain, key_of_samples
from handsetlab.degrade.running import Degraded
from handsetlab.degrade.stream import Stream
from handsetlab.runtime.errors import HandsetlabError, concerning

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Up to here a recording is held whole, in 16 MB, which spares a pass for each level that a step
# needs. The result is the same either way.
HELD_SAMPLES = 1 << 22
_BLOCKS_AHEAD = 4


class Segment(NamedTuple):
    """An utterance within a recording. `channel` is its side, from 1; None is every side."""

    key: str
    start_s: float
    end_s: float | None
    channel: int | None = None


@dataclass(frozen=True)
class Flow:
    """A chain's output for `source`. `log` is whole once `blocks` has run out."""

    source: AudioReader
    rate_hz: int
    channels: int
    blocks: Iterator[Samples]
    log: Callable[[], dict[str, Any]]
    frames: int | None = None
    """The length, if it is known before the end."""

    @staticmethod
    def through(stream: Stream, source: AudioReader, blocks: Iterable[Samples]) -> "Flow":
        def outputs() -> Iterator[Samples]:
            yield from map(stream.process, blocks)
            yield stream.flush()

        return Flow(source, stream.out_rate_hz, stream.channels, outputs(), lambda: _log(stream))


def _log(run: Stream | Degraded) -> dict[str, Any]:
    return {"speech_gain_db": run.speech_gain_db, "steps": run.steps}


def no_samples() -> HandsetlabError:
    return HandsetlabError("it has a header but no samples.")


@contextmanager
def measured_flow(
    reader: AudioReader,
    chain: Chain,
    seed: int,
    key: str | None,
    channel: int | None = None,
    segments: Sequence[Segment] = (),
    threads: int = 1,
) -> Iterator[Flow]:
    """What `chain` makes of a file, with the levels that the file has. `channel` keeps one side.

    Each of `segments` is degraded as if it were a file by itself, and put back in its place.
    """
    recording = _Recording(reader, chain, seed, threads)
    try:
        whole = recording.flow(Segment(key or "", 0, None, channel), by_samples=key is None)
        if whole is None:
            raise no_samples()
        yield _spliced(recording, whole, segments, channel) if segments else whole
    finally:
        recording.close()


class _Recording:
    """An open file, and the chain for it."""

    def __init__(self, reader: AudioReader, chain: Chain, seed: int, threads: int) -> None:
        self.reader, self._chain, self._seed, self._threads = reader, chain, seed, threads
        self._reading: Executor | None = None

    def flow(self, stretch: Segment, by_samples: bool = False) -> Flow | None:
        """What the chain makes of a stretch, taken by itself; None if that has no samples."""
        reader, side = self.reader, stretch.channel
        if side and 1 < reader.channels < side:
            raise HandsetlabError(f"has {reader.channels} channels, so there is no channel {side}.")
        channels, first = (1, side - 1) if side else (reader.channels, 0)
        start, stop = reader.frames_between(stretch.start_s, stretch.end_s)

        def blocks() -> Iterator[Samples]:
            for block in reader.blocks_between(start, stop):
                is_picked = channels < reader.channels
                yield np.ascontiguousarray(block[:, first]) if is_picked else block

        opening = self._now(lambda: leading(blocks(), max(HELD_SAMPLES, KEYED_SAMPLES) + 1))
        if not opening.size:
            return None
        key = key_of_samples(opening) if by_samples else stretch.key
        if opening.size <= HELD_SAMPLES:
            run = self._chain.run(Audio(opening, reader.rate_hz), self._seed, key, channel=first)
            out = run.audio
            return Flow(
                reader, out.rate_hz, channels, iter([out.samples]), lambda: _log(run), len(out)
            )
        del opening
        stream = self._chain.stream_over(
            lambda: self._ahead(blocks()),
            reader.rate_hz,
            self._seed,
            key,
            channels=channels,
            channel=first,
            threads=self._threads,
        )
        return Flow.through(stream, reader, self._ahead(blocks()))

    def _now(self, read: Callable[[], Samples]) -> Samples:
        """Once there is a thread for reading, it does all of it, so that passes cannot collide."""
        return self._reading.submit(read).result() if self._reading else read()

    def _ahead(self, blocks: Iterator[Samples]) -> Iterator[Samples]:
        """The same blocks, read a few ahead if there is a core to spare."""
        if self._threads == 1:
            yield from blocks
            return
        from concurrent.futures import ThreadPoolExecutor

        reading = self._reading = self._reading or ThreadPoolExecutor(1)

        def following() -> Samples | None:
            return next(blocks, None)

        pending = deque(reading.submit(following) for _ in range(_BLOCKS_AHEAD))
        while (block := pending.popleft().result()) is not None:
            pending.append(reading.submit(following))
            yield block

    def close(self) -> None:
        if self._reading:
            self._reading.shutdown(cancel_futures=True)


def leading(blocks: Iterator[Samples], count: int) -> Samples:
    """The next blocks joined: enough to hold `count` samples, or all that there are."""
    taken = []
    while count > 0 and (block := next(blocks, None)) is not None:
        taken.append(block)
        count -= block.size
    return joined(taken)


def _spliced(
    recording: _Recording, whole: Flow, segments: Sequence[Segment], channel: int | None
) -> Flow:
    """`whole`, whose one side may be `channel`, with each segment's own output written over it.

    Where segments overlap, the later start wins.
    """
    reader = recording.reader
    wanted = [part for part in segments if not channel or part.channel in (None, channel)]
    waiting = deque(sorted(wanted, key=lambda segment: segment.start_s))
    entries: list[dict[str, Any]] = []

    def place(segment: Segment) -> int:
        start = reader.frames_between(segment.start_s, None)[0]
        return resampled_length(start, reader.rate_hz, whole.rate_hz)

    def opened(segment: Segment) -> Iterator[_Overlay]:
        side = channel or segment.channel
        with concerning(f"segment {segment.key}"):
            flow = recording.flow(segment._replace(channel=side))
        if flow is None:
            return
        if flow.rate_hz != whole.rate_hz:
            raise HandsetlabError(
                "its segments came out at different rates. Give resample a probability of 1."
            )
        entries.append({"key": segment.key})
        column = side - 1 if side and whole.channels > 1 else None
        yield _Overlay(flow, place(segment), column, entries[-1])

    def blocks() -> Iterator[Samples]:
        position, overlays = 0, list[_Overlay]()
        for degraded in whole.blocks:
            block, end = degraded.copy(), position + len(degraded)
            overlays = [overlay for overlay in overlays if overlay.write_into(block, position)]
            while waiting and place(waiting[0]) < end:
                new = opened(waiting.popleft())
                overlays += [overlay for overlay in new if overlay.write_into(block, position)]
            position = end
            yield block
        for overlay in overlays:
            overlay.finish()

    return replace(whole, blocks=blocks(), log=lambda: whole.log() | {"segments": entries})


class _Overlay:
    """A segment's output, which is written over the recording's as that goes by."""

    def __init__(self, flow: Flow, start: int, column: int | None, entry: dict[str, Any]) -> None:
        self._flow, self._position, self._column, self._entry = flow, start, column, entry
        self._ready = Fifo()

    def write_into(self, block: Samples, position: int) -> bool:
        """Write into the block that starts at `position`, and say whether more may follow."""
        rows = (block if self._column is None else block[:, self._column])[
            self._position - position :
        ]
        while len(self._ready) < len(rows) and (more := next(self._flow.blocks, None)) is not None:
            self._ready.push(more)
        if count := min(len(rows), len(self._ready)):
            rows[:count] = self._ready.pop(count)
        self._position += count
        if count < len(rows):
            self.finish()
        return count == len(rows)

    def finish(self) -> None:
        """Complete the segment's entry in the log."""
        deque(self._flow.blocks, maxlen=0)
        self._entry.update(self._flow.log())
