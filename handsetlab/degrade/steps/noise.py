import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from handsetlab.audio.levels import active_level_dbov, mean_square, peak_power, to_db
from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade import matching
from handsetlab.degrade.noises import Colour, coloured_noise, named_colour, recorded_noise
from handsetlab.degrade.sources import audio_files
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within
from handsetlab.runtime.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Noise(Step):
    """Add Gaussian noise of a `colour`, or recorded noise from a `file` or folder.

    One of three fields sets its level. `snr_db` is the `reference` power of the input over the mean
    power of the noise added. `level_dbov` is a fixed floor. `match` is a paired corpus: the output
    takes its counterpart's measured SNR and, by default, the colour of that corpus's pauses.
    """

    kind = "noise"
    snr_db: Annotated[Strength, Within(-60, 200)] | None = None
    level_dbov: Annotated[Strength, Within(-200, 20)] | None = None
    match: Path | None = None
    reference: Literal["peak", "active", "mean"] = "peak"
    colour: Colour | None = None
    file: Path | None = None

    def validate(self) -> None:
        if sum(level is not None for level in (self.snr_db, self.level_dbov, self.match)) != 1:
            raise UsageError("give one of snr_db, level_dbov and match.")
        if self.colour and self.file:
            raise UsageError("give colour or file, not both.")

    def check(self) -> None:
        if self.file:
            audio_files(self.file)
        if self.match:
            matching.paired_corpus(self.match)

    def needs_key(self) -> bool:
        return self.match is not None

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        noise = self._noise(audio, draw)
        noise_power = mean_square(noise)
        if self.match:
            gain = matching.matched_gain(audio, noise, self.match, draw)
        else:
            gain = math.sqrt(self._wanted_power(audio, draw) / noise_power) if noise_power else 0.0
        if gain == 0:
            draw.values.setdefault("note", "no noise added: there is no signal to set it by")
            return audio
        draw["achieved_dbov"] = to_db(gain**2 * noise_power)
        if "reference_dbov" in draw.values:
            draw["achieved_snr_db"] = draw["reference_dbov"] - draw["achieved_dbov"]
        noise *= np.float32(gain)
        noise += audio.samples
        return audio.with_samples(noise)

    def _noise(self, audio: Audio, draw: Draw) -> Samples:
        if self.file:
            return recorded_noise(self.file, len(audio), audio.rate_hz, draw)
        if self.match and self.colour is None:
            colour = matching.pause_colour(self.match, audio.rate_hz)
        else:
            colour = named_colour(self.colour or "white", audio.rate_hz)
        return coloured_noise(draw.rng, len(audio), colour)

    def _wanted_power(self, audio: Audio, draw: Draw) -> float:
        if self.level_dbov is not None:
            return 10 ** (draw["level_dbov"] / 10)
        reference_dbov = active_level_dbov(audio) if self.reference == "active" else None
        if reference_dbov is None:
            power = peak_power(audio) if self.reference == "peak" else mean_square(audio.samples)
            reference_dbov = to_db(power)
        draw["reference_dbov"] = reference_dbov
        return 10 ** ((reference_dbov - draw["snr_db"]) / 10)
