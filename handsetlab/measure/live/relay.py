"""The sound card's callback: from the microphone, through a stream and a volume, to the output."""

import math
from collections import deque
from typing import Any

import numpy as np

from handsetlab.audio.levels import to_db
from handsetlab.audio.processors import Fifo
from handsetlab.audio.signal import Samples
from handsetlab.degrade.stream import Stream
from handsetlab.measure.card.soundcard import SETTLING_S

# Each howl costs this much, so a few cuts end even a strong one.
FEEDBACK_CUT_DB = 10.0
# The volume starts this far down, so that a howl is caught while it is still soft.
_FADE_DB, _FADE_S = 40.0, 2.0
_FRAME_S = 0.05
# A howl grows until something saturates, and then stays loud and level, as speech never does.
_HOWL_DBOV, _HOWL_RANGE_DB, _HOWL_FRAMES = -22.0, 3.0, 8
# Speech does not stay above this for 0.4 s, level or not.
_OVERLOAD_DBOV = -14.0
# The silence outlasts the way round the loop, and feedback falls far within it.
_MUTED_FRAMES, _FALL_DB = 8, 10.0


class Volume:
    """A gain that rises slowly to `target_db`.

    A loud and level input is either feedback or some steady sound. A moment's silence tells which,
    since only feedback stops with it. Then the target is lowered, and `howls` counts one more.
    """

    def __init__(self, target_db: float, rate_hz: int) -> None:
        self.target_db, self.howls = target_db, 0
        self._now_db = target_db - _FADE_DB
        self._rise_db = _FADE_DB / (_FADE_S * rate_hz)
        self._frame = round(_FRAME_S * rate_hz)
        self._energy, self._count = 0.0, 0
        self._levels_db: deque[float] = deque(maxlen=_HOWL_FRAMES)
        self._muted_for, self._suspect_db = 0, 0.0
        self._is_harmless = False

    def gains(self, heard: Samples) -> Samples:
        """The gain for each sample that is played while `heard` comes in."""
        self._energy += float(np.var(heard)) * len(heard)
        self._count += len(heard)
        if self._count >= self._frame:
            self._judge(to_db(self._energy / self._count))
            self._energy, self._count = 0.0, 0
        if self._muted_for:
            return np.zeros_like(heard)
        ramp_db = self._now_db + self._rise_db * np.arange(1, len(heard) + 1, dtype=np.float32)
        ramp_db = np.minimum(ramp_db, self.target_db)
        self._now_db = float(ramp_db[-1])
        return (10 ** (ramp_db / 20)).astype(np.float32)

    def _judge(self, level_db: float) -> None:
        if self._muted_for:
            self._muted_for -= 1
            if level_db < self._suspect_db - _FALL_DB:
                self.howls += 1
                self.target_db = min(self.target_db, self._now_db) - FEEDBACK_CUT_DB
                self._now_db, self._muted_for = self.target_db - _FADE_DB, 0
                self._levels_db.clear()
            elif not self._muted_for:
                self._is_harmless = True
            return
        self._levels_db.append(level_db)
        lowest_db, highest_db = min(self._levels_db), max(self._levels_db)
        is_level = lowest_db > _HOWL_DBOV and highest_db - lowest_db < _HOWL_RANGE_DB
        if not (is_level or lowest_db > _OVERLOAD_DBOV):
            self._is_harmless = False
        elif len(self._levels_db) == _HOWL_FRAMES and not self._is_harmless:
            self._muted_for, self._suspect_db = _MUTED_FRAMES, level_db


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
