"""A recording on its way through a chain, as blocks that are made when they are asked for."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from handsetlab.audio.filters import resampled_length
from handsetlab.audio.processors import Fifo, joined
from handsetlab.audio.reader import AudioReader
from handsetlab.audio.signal import Audio, Samples, mono_blocks
from handsetlab.degrade.chain import Chain, key_of_blocks
from handsetlab.degrade.running import Degraded
from handsetlab.degrade.stream import Stream
from handsetlab.runtime.errors import HandsetlabError, concerning

# Up to here a recording is held whole, in 16 MB, which spares a pass for each level that a step
# needs. The result is the same either way.
HELD_SAMPLES = 1 << 22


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


def measured_flow(
    reader: AudioReader,
    chain: Chain,
    seed: int,
    key: str | None,
    channel: int | None = None,
    segments: Sequence[Segment] = (),
    threads: int = 1,
) -> Flow:
    """What `chain` makes of a file, with the levels that the file has. `channel` keeps one side.

    Each of `segments` is degraded as if it were a file by itself, and put back in its place.
    """
    flow_of = partial(_flow_of_stretch, reader, chain, seed, threads)
    whole = flow_of(key, 0, None, channel)
    if whole is None:
        raise no_samples()
    return _spliced(whole, segments, channel, flow_of) if segments else whole


def _flow_of_stretch(
    reader: AudioReader,
    chain: Chain,
    seed: int,
    threads: int,
    key: str | None,
    start_s: float,
    end_s: float | None,
    side: int | None,
) -> Flow | None:
    """What the chain makes of a stretch, taken by itself; None if that has no samples."""
    channels, first = (1, side - 1) if side else (reader.channels, 0)

    def blocks() -> Iterator[Samples]:
        every_side = reader.blocks(start_s, end_s)
        return mono_blocks(every_side, side) if side else every_side

    start, stop = reader.frames_between(start_s, end_s)
    # Where the file states no length, only reading can tell that it is short.
    if reader.frames is None or stop is None or (stop - start) * channels <= HELD_SAMPLES:
        opening = leading(blocks(), HELD_SAMPLES + 1)
        if not opening:
            return None
        if sum(block.size for block in opening) <= HELD_SAMPLES:
            run = chain.run(Audio(joined(opening), reader.rate_hz), seed, key, channel=first)
            out = run.audio.samples
            return Flow(
                reader, run.audio.rate_hz, channels, iter([out]), lambda: _log(run), len(out)
            )
        del opening
    key = key_of_blocks(blocks()) if key is None else key
    stream = chain.stream_over(
        blocks, reader.rate_hz, seed, key, channels=channels, channel=first, threads=threads
    )
    return Flow.through(stream, reader, blocks())


def leading(blocks: Iterator[Samples], count: int) -> list[Samples]:
    """The next blocks: enough to hold `count` samples, or all that there are."""
    taken = []
    while count > 0 and (block := next(blocks, None)) is not None:
        taken.append(block)
        count -= block.size
    return taken


def _spliced(
    whole: Flow,
    segments: Sequence[Segment],
    channel: int | None,
    flow_of: Callable[[str, float, float | None, int | None], Flow | None],
) -> Flow:
    """`whole`, whose one side may be `channel`, with each segment's own output written over it.

    Where segments overlap, the later start wins.
    """
    reader = whole.source
    wanted = [part for part in segments if not channel or part.channel in (None, channel)]
    waiting = deque(sorted(wanted, key=lambda segment: segment.start_s))
    entries: list[dict[str, Any]] = []

    def place(segment: Segment) -> int:
        start = reader.frames_between(segment.start_s, None)[0]
        return resampled_length(start, reader.rate_hz, whole.rate_hz)

    def opened(segment: Segment) -> Iterator[_Overlay]:
        side = channel or segment.channel
        with concerning(f"segment {segment.key}"):
            flow = flow_of(segment.key, segment.start_s, segment.end_s, side)
        if flow is None:
            return
        if flow.rate_hz != whole.rate_hz:
            raise HandsetlabError(
                "its segments came out at different rates. End the chain with a resample step that "
                "has one rate_hz and no probability."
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
