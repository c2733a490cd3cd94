"""What steps that add a sound have in common: how its level is set and logged."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from handsetlab.audio.levels import active_level_dbov, mean_square, peak_power, to_db
from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within
from handsetlab.runtime.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class AddedSound(Step):
    """Adds what `sound` makes, at a fixed `level_dbov` or at `snr_db`: the `reference` power of the
    input over the mean power of what is added."""

    snr_db: Annotated[Strength, Within(-60, 200)] | None = None
    level_dbov: Annotated[Strength, Within(-200, 20)] | None = None
    reference: Literal["peak", "active", "mean"] = "peak"

    def validate(self) -> None:
        if (self.snr_db is None) == (self.level_dbov is None):
            raise UsageError("give one of snr_db and level_dbov.")

    def depends_on_level(self) -> bool:
        return self.level_dbov is not None or self.reference == "active"

    def sound(self, audio: Audio, draw: Draw) -> Samples:
        """A new array as long as `audio`, at any level."""
        raise NotImplementedError

    def gain(self, audio: Audio, sound: Samples, power: float, draw: Draw) -> float:
        """The factor that brings `sound`, whose mean square is `power`, to its level."""
        if self.level_dbov is not None:
            return math.sqrt(10 ** (draw["level_dbov"] / 10) / power)
        reference_dbov = active_level_dbov(audio) if self.reference == "active" else None
        if reference_dbov is None:
            peak = self.reference == "peak"
            reference_dbov = to_db(peak_power(audio) if peak else mean_square(audio.samples))
        draw["reference_dbov"] = reference_dbov
        return math.sqrt(10 ** ((reference_dbov - draw["snr_db"]) / 10) / power)

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        sound = self.sound(audio, draw)
        power = mean_square(sound)
        gain = self.gain(audio, sound, power, draw) if power else 0.0
        if gain == 0:
            draw.values.setdefault("note", "nothing added: there is no signal to set it by")
            return audio
        values = draw.values
        values["achieved_dbov"] = to_db(gain**2 * power)
        if "reference_dbov" in values:
            values["achieved_snr_db"] = values["reference_dbov"] - values["achieved_dbov"]
        sound *= gain
        sound += audio.samples
        return audio.with_samples(sound)
