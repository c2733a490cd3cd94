import re
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.gaussian import Sound
from handsetlab.audio.processors import Processor, Series, Timed
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.parts.adding import AddedSound
from handsetlab.degrade.parts.modulation import angle
from handsetlab.degrade.parts.tones import TimedSound, Times, burst, require_below_nyquist
from handsetlab.degrade.step import Draw
from handsetlab.degrade.strength import Strength, Within
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.limits import MAX_DURATION_S

# The keypad of ITU-T Q.23, row by row.
_KEYS = "123A456B789C*0#D"
_ROWS_HZ = np.array([697, 770, 852, 941])
_COLUMNS_HZ = np.array([1209, 1336, 1477, 1633])
_PUNCTUATION = re.compile(r"[-\s().]")
_USUAL_DBOV = -16.0  # -10 dBm0 on a G.711 line


@dataclass(frozen=True, kw_only=True)
class Dtmf(AddedSound):
    """Add the touch tones of ITU-T Q.23.

    The level, by default -16 dBov, is that of a pair of tones while it sounds. The audio is never
    made longer, so the log's `digits` has only the keys that fit in it.

    Decoders refuse a pair that is far from level, so the default twist allows for the send curve of
    a handset that follows, which favours the higher tone. A real keypad bypasses the microphone.
    For that, put this step after the handset, with `twist_db = 2`.
    """

    kind = "dtmf"
    digits: str
    """The keys to dial, such as `"0800 123#"`."""
    start_s: Annotated[Strength, Within(0, MAX_DURATION_S)] = 0.0
    """When the first key is pressed."""
    duration_s: Annotated[Strength, Within(0.01, 60)] = 0.1
    """How long each key sounds."""
    gap_s: Annotated[Strength, Within(0, 60)] = 0.1
    """The silence between two keys."""
    twist_db: Annotated[Strength, Within(-20, 20)] = -3.0
    """The level of a key's higher tone over its lower one."""

    def __post_init__(self) -> None:
        if self.snr_db is None and self.level_dbov is None:
            object.__setattr__(self, "level_dbov", _USUAL_DBOV)
        super().__post_init__()

    @property
    def _dialled(self) -> str:
        return _PUNCTUATION.sub("", self.digits).upper()

    def validate(self) -> None:
        super().validate()
        if not self._dialled or not set(self._dialled) <= set(_KEYS):
            raise UsageError(f"digits: a keypad has 0 to 9, *, # and A to D, not '{self.digits}'.")

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        starts_s = np.arange(len(self._dialled)) * (draw["duration_s"] + draw["gap_s"])
        ends = np.rint((draw["start_s"] + starts_s + draw["duration_s"]) * incoming.rate_hz)
        draw["digits"] = ""

        def log_keys(block: Samples, start: int) -> Samples:
            """The log is a label, so it has only the keys that end before the audio does."""
            draw["digits"] = self._dialled[: np.searchsorted(ends, start + len(block), "right")]
            return block

        return Series(super().open(incoming, draw), Timed(log_keys))

    def sound(self, incoming: Incoming, draw: Draw) -> tuple[Sound, float]:
        rows, columns = np.divmod([_KEYS.index(key) for key in self._dialled], 4)
        low_hz, high_hz = _ROWS_HZ[rows], _COLUMNS_HZ[columns]
        require_below_nyquist(high_hz.max(), incoming.rate_hz, "Resample it to 8 kHz first.")
        period_s, twist = draw["duration_s"] + draw["gap_s"], 10 ** (draw["twist_db"] / 20)

        def dialling(times_s: Times) -> Times:
            elapsed_s = times_s - draw["start_s"]
            key = np.clip(elapsed_s // period_s, 0, len(rows) - 1).astype(np.intp)
            since_s = elapsed_s - key * period_s
            low, high = (np.sin(angle(hz[key] * since_s)) for hz in (low_hz, high_hz))
            return (low + twist * high) * burst(since_s, draw["duration_s"])

        return TimedSound(dialling, incoming.rate_hz), (1 + twist**2) / 2
