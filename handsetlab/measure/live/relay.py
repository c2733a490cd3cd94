"""The sound card's callback: each block from the microphone, through a stream, to the output."""

import math
from collections import deque
from typing import Any

import numpy as np

from handsetlab.audio.processors import Fifo
from handsetlab.audio.signal import Samples
from handsetlab.degrade.stream import Stream
from handsetlab.measure.card.soundcard import SETTLING_S
from handsetlab.measure.live.volume import Volume


class Relay:
    """It runs on PortAudio's thread, so it touches no file and no terminal.

    Another thread takes each block as heard and as degraded from `passed`, and raises `error`.
    The output lags by just the stream's latency, so that it never has to wait for a block.
    """

    def __init__(self, stream: Stream, volume: Volume, source: int, sinks: slice) -> None:
        self._stream, self._volume, self._source, self._sinks = stream, volume, source, sinks
        self._waiting = Fifo()
        self._waiting.push(np.zeros(math.ceil(stream.latency_s * stream.rate_hz), np.float32))
        self.passed: deque[tuple[Samples, Samples]] = deque()
        self.frames = self.dropouts = self.block_frames = 0
        self.error: Exception | None = None

    def __call__(self, heard: Samples, to_play: Samples, count: int, _: Any, status: Any) -> None:
        to_play.fill(0)
        if self.error or not count:
            return
        try:
            # PortAudio reuses the buffer once this returns.
            block = heard[:, self._source].copy()
            degraded = self._stream.process(block)
            self.passed.append((block, degraded))
            self._waiting.push(degraded)
            ready = min(count, len(self._waiting))
            # Limited before the volume too, so that the volume bounds the loudest sound.
            out = np.clip(self._waiting.pop(ready), -1, 1)
            out *= self._volume.gains(block)[count - ready :]
            to_play[count - ready :, self._sinks] = np.clip(out, -1, 1)[:, None]
            settled = self.frames > SETTLING_S * self._stream.rate_hz
            self.dropouts += (settled and bool(status)) or ready < count
            self.frames, self.block_frames = self.frames + count, count
        except Exception as error:
            self.error = error
