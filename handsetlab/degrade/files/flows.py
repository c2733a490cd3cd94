"""A recording on its way through a chain: from a file that can be measured, or from a live pipe."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain as chained
from typing import Any, BinaryIO, NamedTuple

from handsetlab.audio.encodings import Storage, count_clipped
from handsetlab.audio.filters import resampled_length
from handsetlab.audio.levels import active_level_dbov
from handsetlab.audio.processors import Fifo, joined
from handsetlab.audio.reader import AudioReader, join_blocks
from handsetlab.audio.signal import Audio, Samples, mono_blocks
from handsetlab.audio.writer import AudioWriter, encoder_into, plain_bytes
from handsetlab.degrade.chain import Chain, key_of_blocks, key_of_samples
from handsetlab.degrade.incoming import USUAL_SPEECH_DBOV
from handsetlab.degrade.running import Degraded, saturating
from handsetlab.degrade.step import LinearStep
from handsetlab.degrade.stream import Stream
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.hashing import content_hash, file_hash
from handsetlab.runtime.progress import Say

# Up to here a recording is held whole, in 16 MB, which spares a pass for each level that a step
# needs. The result is the same either way.
HELD_SAMPLES = 1 << 22

# The draws are keyed by this much, so that files sent through one command line get their own.
_KEYED_S = 0.02
# Sentences of one talker differ by about this much, so a smaller error is not worth a word.
_LEVEL_TOLERANCE_DB = 3.0


class Segment(NamedTuple):
    """An utterance within a recording. `channel` is its side, from 1; None is every side."""

    key: str
    start_s: float
    end_s: float | None
    channel: int | None = None


class Stretch:
    """A file between two times, with every channel or one `side` of it, counted from 1.

    It is read now, into `held`, unless it is too long for that.
    """

    def __init__(
        self,
        reader: AudioReader,
        start_s: float = 0.0,
        end_s: float | None = None,
        side: int | None = None,
    ) -> None:
        self.reader, self.side = reader, side
        self.channels = 1 if side else reader.channels
        self._start, self._stop = reader.frames_between(start_s, end_s)
        self.held: Samples | None = None
        # Where the file states no length, only reading can tell that it is short.
        stated = 0 if reader.frames is None or self._stop is None else self._stop - self._start
        if stated * self.channels <= HELD_SAMPLES:
            opening = _leading(self.blocks(), HELD_SAMPLES + 1)
            if sum(block.size for block in opening) <= HELD_SAMPLES:
                self.held = joined(opening)

    def blocks(self) -> Iterator[Samples]:
        every_side = self.reader.blocks_between(self._start, self._stop)
        return mono_blocks(every_side, self.side) if self.side else every_side

    @property
    def is_empty(self) -> bool:
        return self.held is not None and not len(self.held)


@dataclass
class Flow:
    """A chain's output for `source`. `log` is whole once `blocks` has run out."""

    source: AudioReader
    rate_hz: int
    channels: int
    blocks: Iterator[Samples]
    log: Callable[[], dict[str, Any]]
    whole: Samples | None = None
    """All of the output, if it is in memory already."""

    @staticmethod
    def through(stream: Stream, source: AudioReader, blocks: Iterable[Samples]) -> "Flow":
        def outputs() -> Iterator[Samples]:
            yield from map(stream.process, blocks)
            yield stream.flush()

        return Flow(source, stream.out_rate_hz, stream.channels, outputs(), lambda: _log(stream))

    def send(self, writer: AudioWriter) -> dict[str, Any]:
        """Give all the blocks to `writer`, and return the log."""
        for block in self.blocks:
            writer.write(block)
        return self._entry(writer.frames, writer.clipped)

    def save(self, file: BinaryIO, storage: Storage) -> dict[str, Any]:
        """Write the output into a new file, and return the log with the file's hash."""
        if self.whole is not None and storage.container != "flac":
            content = plain_bytes(self.whole, self.rate_hz, storage)
            file.write(content)
            entry = self._entry(len(self.whole), count_clipped(self.whole, storage.encoding))
            entry["output_hash"] = content_hash(content)
            return entry
        with encoder_into(file, self.rate_hz, self.channels, storage) as encoder:
            entry = self.send(AudioWriter(storage, encoder))
        # The header is written last, so the hash cannot be made along the way.
        file.flush()
        return entry | {"output_hash": file_hash(file.name)}

    def _entry(self, frames: int, clipped: int) -> dict[str, Any]:
        return {
            "source_rate_hz": self.source.rate_hz,
            "rate_hz": self.rate_hz,
            "channels": self.channels,
            "samples": frames,
            "clipped_samples": clipped,
            **self.log(),
        }


def saturated_samples(entry: Mapping[str, Any]) -> int:
    """From a file's entry in the log: those that saturated in any step, or on being stored."""
    inside = saturating([*entry.get("steps", ()), *entry.get("segments", ())])
    return int(entry.get("clipped_samples", 0)) + sum(samples for _, samples in inside)


def _log(run: Stream | Degraded) -> dict[str, Any]:
    return {"speech_gain_db": run.speech_gain_db, "steps": run.steps}


def _no_samples() -> HandsetlabError:
    return HandsetlabError("it has a header but no samples.")


def measured_flow(
    recording: Stretch,
    chain: Chain,
    seed: int,
    key: str | None,
    segments: Sequence[Segment] = (),
    threads: int = 1,
) -> Flow:
    """What `chain` makes of a file, with the levels that the file has.

    Each of `segments` is degraded as if it were a file by itself, and put back in its place. The
    samples do not depend on `threads`.
    """
    if recording.is_empty:
        raise _no_samples()
    flow_of = partial(_flow_of, chain, seed, threads)
    whole = flow_of(recording, key)
    return _spliced(whole, segments, recording.side, flow_of) if segments else whole


def _flow_of(chain: Chain, seed: int, threads: int, stretch: Stretch, key: str | None) -> Flow:
    reader, channels, first = stretch.reader, stretch.channels, (stretch.side or 1) - 1
    if stretch.held is not None:
        run = chain.run(Audio.unchecked(stretch.held, reader.rate_hz), seed, key, channel=first)
        out = run.audio.samples
        return Flow(reader, run.audio.rate_hz, channels, iter([out]), partial(_log, run), out)
    key = key_of_blocks(stretch.blocks()) if key is None else key
    stream = chain.stream_over(
        stretch.blocks, reader.rate_hz, seed, key, channels=channels, channel=first, threads=threads
    )
    return Flow.through(stream, reader, stretch.blocks())


def _leading(blocks: Iterator[Samples], count: int) -> list[Samples]:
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
    flow_of: Callable[[Stretch, str], Flow],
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
            stretch = Stretch(reader, segment.start_s, segment.end_s, side)
            if stretch.is_empty:
                return
            flow = flow_of(stretch, segment.key)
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

    return replace(
        whole, blocks=blocks(), whole=None, log=lambda: whole.log() | {"segments": entries}
    )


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


def live_flow(
    reader: AudioReader, chain: Chain, seed: int, speech_dbov: float | None, say: Say
) -> Flow:
    """What `chain` makes of one pass. If no level is stated, `say` tells of a wrong guess."""
    blocks, frames = reader.blocks(), round(_KEYED_S * reader.rate_hz)
    opening = joined(_leading(blocks, frames * reader.channels))
    if not opening.size:
        raise _no_samples()
    key = key_of_samples(opening[:frames])
    stream = chain.stream(
        reader.rate_hz, seed, key, speech_dbov=speech_dbov, channels=reader.channels
    )
    blocks = chained([opening], blocks)
    if speech_dbov is not None or all(isinstance(step, LinearStep) for step in chain.steps):
        return Flow.through(stream, reader, blocks)
    kept: list[Samples] = []
    flow = Flow.through(stream, reader, _keeping_first(blocks, kept))

    def outputs() -> Iterator[Samples]:
        yield from flow.blocks
        sides = join_blocks(kept, reader.channels, reader.rate_hz).channels()
        levels = [level for side in sides if (level := active_level_dbov(side)) is not None]
        if levels and abs(max(levels) - USUAL_SPEECH_DBOV) > _LEVEL_TOLERANCE_DB:
            say(
                f"The speech was at {max(levels):.0f} dBov, and its noise and distortion were set "
                f"for {USUAL_SPEECH_DBOV:.0f}. Give --speech-dbov {max(levels):.0f}, or a file in "
                "place of either pipe."
            )

    return replace(flow, blocks=outputs())


def _keeping_first(blocks: Iterator[Samples], kept: list[Samples]) -> Iterator[Samples]:
    room = HELD_SAMPLES
    for block in blocks:
        if room > 0:
            kept.append(block)
            room -= block.size
        yield block
