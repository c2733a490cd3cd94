"""What steps that add a sound have in common: how its level is set and logged."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from handsetlab.audio.gaussian import Sound
from handsetlab.audio.levels import mean_square, to_db
from handsetlab.audio.processors import Processor, Series
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within
from handsetlab.runtime.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class AddedSound(Step):
    """Adds what `sound` makes, at a fixed `level_dbov` or at `snr_db`: the `reference` power of the
    input over the mean power of what is added."""

    snr_db: Annotated[Strength, Within(-60, 200)] | None = None
    """The reference power of the step's input, over the mean power of what is added."""
    level_dbov: Annotated[Strength, Within(-200, 20)] | None = None
    """A fixed level, in place of an SNR."""
    reference: Literal["peak", "active", "mean"] = "peak"
    """The power that `snr_db` refers to: the loudest frame of 20 ms (as in the 1995 paper), the
    active level of ITU-T P.56, or the mean over the file."""

    def validate(self) -> None:
        if (self.snr_db is None) == (self.level_dbov is None):
            raise UsageError("give one of snr_db and level_dbov.")

    def depends_on_level(self) -> bool:
        return self.level_dbov is not None or self.reference == "active"

    def sound(self, incoming: Incoming, draw: Draw) -> tuple[Sound, float]:
        """What to add, at any level, and its mean square while it sounds."""
        raise NotImplementedError

    def added_power(self, incoming: Incoming, draw: Draw) -> float:
        """The mean square that the sound should have."""
        if self.snr_db is None:
            return float(10 ** (draw["level_dbov"] / 10))
        reference_dbov = incoming.active_dbov if self.reference == "active" else None
        if reference_dbov is None:
            peak = self.reference == "peak"
            reference_dbov = to_db(incoming.peak_power if peak else incoming.mean_power)
        draw["reference_dbov"] = reference_dbov
        return float(10 ** ((reference_dbov - draw["snr_db"]) / 10))

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        sound, power = self.sound(incoming, draw)
        wanted = self.added_power(incoming, draw)
        if not wanted:
            draw.values.setdefault("note", "nothing added: there is no signal to set it by")
            return Series()
        if self.snr_db is None and self.reference != "peak":
            draw.values.setdefault("note", "reference is not used: it goes with snr_db")
        return _Adding(sound, math.sqrt(wanted / power), draw, incoming.live)


class _Adding(Processor):
    """Adds a sound, and logs its mean square over all the audio.

    Live speech is never measured, so the SNR that it got is not known, and is not logged.
    """

    def __init__(self, sound: Sound, gain: float, draw: Draw, live: bool) -> None:
        self._sound, self._gain, self._log, self._live = sound, gain, draw.values, live
        self._energy, self._length = 0.0, 0

    def process(self, block: Samples, last: bool = False) -> Samples:
        added = self._sound.take(len(block)) if len(block) else block.copy()
        self._energy += mean_square(added) * len(added)
        self._length += len(added)
        if last and self._energy:
            achieved_dbov = to_db(self._gain**2 * self._energy / self._length)
            self._log["achieved_dbov"] = round(achieved_dbov, 3)
            if "reference_dbov" in self._log and not self._live:
                self._log["achieved_snr_db"] = round(self._log["reference_dbov"] - achieved_dbov, 3)
        elif last and self._length:
            self._log["note"] = "nothing added: the audio ends before the sound starts"
        added *= np.float32(self._gain)
        added += block
        return added
