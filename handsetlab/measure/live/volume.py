"""The volume in the headphones: it starts low, and comes down if the microphone hears it."""

from collections import deque

import numpy as np

from handsetlab.audio.levels import to_db
from handsetlab.audio.signal import Samples

FEEDBACK_CUT_DB = 10.0
_FADE_DB, _FADE_S = 40.0, 2.0
_FRAME_S = 0.05
# A howl grows until something saturates, and then stays loud and level, as speech never does.
_HOWL_DBOV, _HOWL_RANGE_DB, _HOWL_FRAMES = -22.0, 3.0, 8
_OVERLOAD_DBOV = -14.0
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
