"""A chain opened for audio that comes a block at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from handsetlab.audio.processors import Fifo, Processor
from handsetlab.audio.signal import Audio, Samples, require_finite
from handsetlab.degrade.running import Log, common_rate_hz, require_no_overflow
from handsetlab.runtime.errors import UsageError


class Stream:
    """Blocks of any length in, and what is ready out. `Chain.stream` makes one.

    A block is shaped (frames,) or (frames, channels), and comes back in the same form, as float32
    at `out_rate_hz`. All the outputs joined, with that of `flush`, last as long as the input and
    are in step with it. No more than `latency_s` of audio is ever held back.
    """

    def __init__(self, processors: Sequence[Processor], log: Log, rate_hz: int, live: bool) -> None:
        self.rate_hz, self.channels = rate_hz, len(processors)
        self.out_rate_hz = common_rate_hz(side.out_rate_hz or rate_hz for side in processors)
        self.latency_s = max(processor.latency_s for processor in processors)
        self._sides = [(processor, Fifo()) for processor in processors]
        self._log, self._live = log, live
        self._flat, self._ended = self.channels == 1, False

    @property
    def steps(self) -> list[dict[str, Any]]:
        """For each step and channel, the values drawn and, after `flush`, those achieved."""
        return self._log.steps

    @property
    def speech_gain_db(self) -> list[float]:
        """Each channel's gain, if it is levelled."""
        return self._log.speech_gain_db

    def process(self, block: ArrayLike) -> Samples:
        """The output that is ready once `block` is in. It may be shorter, longer or empty."""
        if isinstance(block, Audio | bytes | bytearray):
            raise UsageError(
                "a stream takes an array of samples. Give audio.samples for Audio, or "
                "numpy.frombuffer(data, numpy.int16) for 16-bit bytes."
            )
        audio = Audio(block, self.rate_hz)
        if audio.channel_count != self.channels:
            raise UsageError(
                f"the block is shaped {audio.samples.shape}, but the stream was opened with "
                f"channels={self.channels}. A block is (frames,) or (frames, channels)."
            )
        require_finite(audio)
        self._flat = audio.samples.ndim == 1
        # A sound card's callback, like many a source, fills the same array again.
        return self._advance(audio.samples.copy() if self._live else audio.samples, last=False)

    def flush(self) -> Samples:
        """End the stream, and give what it still holds."""
        return self._advance(np.zeros((0, self.channels), np.float32), last=True)

    def _advance(self, samples: Samples, last: bool) -> Samples:
        if self._ended and not last:
            raise UsageError("the stream has been flushed. Open another with chain.stream.")
        if not self._ended:
            columns = samples.reshape(len(samples), self.channels).T
            with np.errstate(over="ignore", invalid="ignore"):
                for (processor, waiting), column in zip(self._sides, columns, strict=True):
                    waiting.push(processor.process(np.ascontiguousarray(column), last))
        self._ended = last
        ready = min(len(waiting) for _, waiting in self._sides)
        sides = [waiting.pop(ready) for _, waiting in self._sides]
        out = sides[0] if self._flat else np.stack(sides, axis=1)
        require_no_overflow(Audio.unchecked(out, self.out_rate_hz))
        # The caller may write into what it gets, and a processor may still need its own.
        return out.copy() if self._live else out
