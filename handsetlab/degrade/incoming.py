"""What a step is about to hear: its rate, and its levels if the step asks for them.

A signal in memory is `Held`, and each step is run on it in turn. A long recording is `Reread`: a
level costs one pass through the steps so far. Live speech is not there yet, so stand-in speech is
`Reread` in its place. Steps see no difference.
"""

import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from numbers import Real
from typing import IO, NamedTuple

import numpy as np

from handsetlab.audio.background import BlockThreads, InBackground
from handsetlab.audio.filter_design import from_gains, gain_grid_hz, resample
from handsetlab.audio.gaussian import GaussianNoise
from handsetlab.audio.levels import (
    active_level_of,
    gain_to_active_db,
    mean_power_of,
    peak_power_of,
    to_db,
)
from handsetlab.audio.processors import (
    BLOCK_SAMPLES,
    Divisible,
    Gain,
    InBlocks,
    Processor,
    Series,
    blocks_of,
    joined,
    outputs_of,
    recut,
)
from handsetlab.audio.signal import Audio, Samples, require_finite
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.randomness import generator

USUAL_SPEECH_DBOV = -26.0
"""The nominal level of speech in a digital network (ITU-T P.830)."""

# Speech has a small mean of its own. One this near to its level is a fault of the recording.
_OFFSET_WITHIN_DB = 20

# The levels of the stand-in's syllables. With them, its loudest 20 ms is as far above its active
# level as in a read sentence.
_SYLLABLES_DB = (0, -9, -3, -12, -6, -2, -10, -4, -14, -7)
_SYLLABLE_S = 0.2
# Four and a half hours of one step's output at 16 kHz.
_SPOOLED_BYTES = 1 << 30


class Reopening(NamedTuple):
    """How to run a step again. `adopt` makes the latest such run the one that the log tells of."""

    open: Callable[[], Processor]
    adopt: Callable[[], None] = lambda: None


class Incoming(ABC):
    """One channel. Its levels are without any DC offset, and are measured when first asked for."""

    rate_hz: int
    live = False
    is_stated = False
    """Whether only its level is known, so that its length is that of the stand-in."""
    _offset = 0.0
    """The mean, which is found in the same pass as the active level."""

    @abstractmethod
    def blocks(self) -> Iterator[Samples]:
        """The signal from its start."""

    @abstractmethod
    def after(self, processor: Processor, again: "Reopening") -> "Incoming":
        """What comes out of `processor`. A further pass gets another like it from `again`."""

    @abstractmethod
    def processor_from(self, earlier: "Incoming") -> Processor:
        """The one processor that turns `earlier`, from which this came, into this."""

    def whole(self) -> Audio:
        return Audio(joined(list(self.blocks())), self.rate_hz)

    @cached_property
    def length(self) -> int:
        return sum(map(len, self.blocks()))

    @cached_property
    def active_dbov(self) -> float | None:
        """The active speech level of ITU-T P.56, or None if nothing is active."""
        total, length = 0.0, 0

        def summed(block: Samples) -> Samples:
            nonlocal total, length
            total, length = total + float(block.sum()), length + len(block)
            return block

        level = active_level_of(map(summed, self.blocks()), self.rate_hz)
        self._offset = total / max(1, length)
        return level

    @cached_property
    def peak_power(self) -> float:
        """The mean square of the loudest 20 ms."""
        return peak_power_of(self.blocks(), self.rate_hz)

    @cached_property
    def mean_power(self) -> float:
        return mean_power_of(self.blocks())

    def gain_to(self, active_dbov: float) -> Gain:
        """What brings the signal to an active level. With no activity it stays as it is.

        A DC offset is taken out, since the gain could make it overload every later step.
        """
        if self.active_dbov is None:
            return Gain(0.0)
        is_fault = to_db(self._offset**2) > self.active_dbov - _OFFSET_WITHIN_DB
        return Gain(active_dbov - self.active_dbov, self._offset if is_fault else 0.0)

    def levelled(self, active_dbov: float) -> tuple["Incoming", float]:
        """The signal at an active level, and the gain that took."""
        gain = self.gain_to(active_dbov)
        out = self.after(gain, Reopening(lambda: gain))
        out.active_dbov = None if self.active_dbov is None else active_dbov
        return out, gain.gain_db


class Held(Incoming):
    def __init__(self, audio: Audio) -> None:
        self._audio, self.rate_hz = audio, audio.rate_hz

    def blocks(self) -> Iterator[Samples]:
        return blocks_of(self._audio.samples)

    def whole(self) -> Audio:
        return self._audio

    def after(self, processor: Processor, again: Reopening) -> "Held":
        return Held(processor.run(self._audio))

    def processor_from(self, earlier: Incoming) -> Processor:
        return Replay(self._audio, earlier.rate_hz)


@dataclass
class Resources:
    """What the channels of one long recording share: threads, and room in temporary files."""

    threads: BlockThreads | None = None
    spare_bytes: int = _SPOOLED_BYTES


class Reread(Incoming):
    """A signal that `read` gives anew at each call. `processors` lead to it, and are unused."""

    def __init__(
        self,
        read: Callable[[], Iterable[Samples]],
        rate_hz: int,
        live: bool = False,
        resources: Resources | None = None,
        processors: tuple[Processor, ...] = (),
    ) -> None:
        self._read, self.rate_hz, self.live = read, rate_hz, live
        self._resources, self.processors = resources or Resources(), processors
        self._as_long_as: Reread | None = None

    @staticmethod
    def of_channel(
        read: Callable[[], Iterable[Samples]], rate_hz: int, channel: int, resources: Resources
    ) -> "Reread":
        def column() -> Iterator[Samples]:
            for block in read():
                samples = np.ascontiguousarray(block if block.ndim == 1 else block[:, channel])
                require_finite(Audio.unchecked(samples, rate_hz))
                yield samples

        return Reread(column, rate_hz, resources=resources)

    def blocks(self) -> Iterator[Samples]:
        return recut(self._read())

    def after(self, processor: Processor, again: Reopening) -> "Reread":
        def read() -> Iterator[Samples]:
            return outputs_of(self._paced(again.open()), self._read())

        rate_hz = processor.out_rate_hz or self.rate_hz
        stage = processor if self.live else self._paced(processor)
        # A gain or a filter is run again about as quickly as its output could be read back.
        if self.live or isinstance(processor, Gain | Divisible):
            out = Reread(read, rate_hz, self.live, self._resources, (*self.processors, stage))
        else:
            spool = _Spool(stage, read, again.adopt, self.rate_hz, self._resources)
            out = Reread(spool.read, rate_hz, False, self._resources, (*self.processors, spool))
        out.is_stated = self.is_stated
        out._as_long_as = self if out.rate_hz == self.rate_hz else None
        return out

    @cached_property
    def length(self) -> int:
        return self._as_long_as.length if self._as_long_as else sum(map(len, self._read()))

    def _paced(self, processor: Processor) -> Processor:
        if isinstance(processor, Gain):
            return processor
        threads = self._resources.threads
        return InBlocks(InBackground(processor, threads) if threads else processor)

    def processor_from(self, earlier: Incoming) -> Processor:
        known = len(earlier.processors) if isinstance(earlier, Reread) else 0
        return Series(*self.processors[known:])


class _Spool(Processor):
    """A step's output, kept in a temporary file if a later step needs a level of it.

    It is then replayed in the place of `inner`, so that the step runs once. With no room for it,
    the step runs again for each pass.
    """

    def __init__(
        self,
        inner: Processor,
        compute: Callable[[], Iterator[Samples]],
        adopt: Callable[[], None],
        in_rate_hz: int,
        resources: Resources,
    ) -> None:
        self._inner, self._compute, self._adopt = inner, compute, adopt
        self._in_rate_hz, self._resources = in_rate_hz, resources
        self.out_rate_hz = inner.out_rate_hz
        self._file: IO[bytes] | None = None
        self._is_tried = False
        self._length = self._received = self._given = 0

    def read(self) -> Iterator[Samples]:
        if file := self._file:
            starts = range(0, self._length, BLOCK_SAMPLES)
            return (self._kept(file, start, start + BLOCK_SAMPLES) for start in starts)
        is_first, self._is_tried = not self._is_tried, True
        return self._keeping() if is_first else self._compute()

    def _keeping(self) -> Iterator[Samples]:
        blocks, file = self._compute(), None
        with suppress(OSError):
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, file.close)
        for block in blocks:
            if file and not self._keep(block, file):
                file.close()
                file = None
            yield block
        if file:
            self._file = file
            self._adopt()

    def _keep(self, block: Samples, file: IO[bytes]) -> bool:
        self._length += len(block)
        self._resources.spare_bytes -= block.nbytes
        try:
            block.tofile(file)
        except OSError:
            return False
        return self._resources.spare_bytes >= 0

    def _kept(self, file: IO[bytes], start: int, stop: int) -> Samples:
        file.seek(4 * start)
        return np.fromfile(file, np.float32, min(stop, self._length) - start)

    def process(self, block: Samples, last: bool = False) -> Samples:
        if self._file is None:
            return self._inner.process(block, last)
        self._received += len(block)
        due = self._received * (self.out_rate_hz or self._in_rate_hz) // self._in_rate_hz
        start, self._given = self._given, self._length if last else min(due, self._length)
        return self._kept(self._file, start, self._given)


class Replay(Processor):
    """An output that is already made, given out at the pace at which its input comes in."""

    def __init__(self, made: Audio, in_rate_hz: int) -> None:
        self._made, self._in_rate_hz, self.out_rate_hz = made, in_rate_hz, made.rate_hz
        self._received = 0

    def process(self, block: Samples, last: bool = False) -> Samples:
        start = self._received * self._made.rate_hz // self._in_rate_hz
        self._received += len(block)
        stop = None if last else self._received * self._made.rate_hz // self._in_rate_hz
        return self._made.samples[start:stop]

    def run(self, audio: Audio) -> Audio:
        return self._made


def live_speech(
    rate_hz: int, channels: int, speech_dbov: float | None, like: Audio | None
) -> list[Reread]:
    """For each channel of a live stream, the speech that stands in for what is to come."""
    if like is None:
        level = USUAL_SPEECH_DBOV if speech_dbov is None else speech_dbov
        if not isinstance(level, Real) or not -120 <= float(level) <= 20:
            raise UsageError(
                f"speech_dbov must be a level from -120 to 20 dBov, such as -26, not {level!r}."
            )
        stated = Reread(lambda: [_stand_in(rate_hz).scaled(level).samples], rate_hz, live=True)
        stated.active_dbov, stated.is_stated = float(level), True
        return [stated] * channels
    if speech_dbov is not None:
        raise UsageError("give speech_dbov or like, not both.")
    if not isinstance(like, Audio) or like.channel_count not in (1, channels):
        raise UsageError("like must be Audio, with one channel or as many as the stream has.")
    require_finite(like)
    sides = [resample(side, rate_hz).samples for side in like.channels()]
    speech = [Reread(partial(blocks_of, side), rate_hz, live=True) for side in sides]
    return speech * (channels // len(speech))


@lru_cache(maxsize=8)
def _stand_in(rate_hz: int) -> Audio:
    """Noise with the mean spectrum and the syllables of speech, at an active level of 0 dBov."""
    hz = gain_grid_hz(rate_hz)
    power = hz**4 / (hz**4 + 130**4) / (1 + (hz / 600) ** 2.5) / (1 + (hz / 7000) ** 8)
    syllable = np.hanning(round(_SYLLABLE_S * rate_hz))
    envelope = np.outer(10 ** (np.array(_SYLLABLES_DB) / 20), syllable).ravel()
    noise = GaussianNoise(generator(0, "stand-in speech"), from_gains(np.sqrt(power), rate_hz))
    speech = Audio(noise.take(len(envelope)) * envelope, rate_hz)
    return speech.scaled(gain_to_active_db(speech, 0))
