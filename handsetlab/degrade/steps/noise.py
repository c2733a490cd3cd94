from dataclasses import dataclass
from pathlib import Path

from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.parts import matching
from handsetlab.degrade.parts.adding import AddedSound
from handsetlab.degrade.parts.coloured_noise import Colour, drawn_noise, named_colour
from handsetlab.degrade.parts.recorded_noise import recorded_noise
from handsetlab.degrade.parts.sources import audio_files
from handsetlab.degrade.step import Draw
from handsetlab.runtime.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Noise(AddedSound):
    """Add Gaussian noise of a `colour`, or recorded noise from a `file` or folder.

    In place of `snr_db` or `level_dbov`, `match` names a paired corpus: the output takes its
    counterpart's measured SNR and, by default, the colour of that corpus's pauses.
    """

    kind = "noise"
    match: Path | None = None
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

    def gain(self, audio: Audio, sound: Samples, power: float, draw: Draw) -> float:
        if self.match:
            return matching.matched_gain(audio, sound, self.match, draw)
        return super().gain(audio, sound, power, draw)

    def sound(self, audio: Audio, draw: Draw) -> Samples:
        if self.file:
            return recorded_noise(self.file, len(audio), audio.rate_hz, draw)
        colour = named_colour(self.colour or "white", audio.rate_hz)
        if self.match and self.colour is None:
            colour = matching.pause_colour(self.match, audio.rate_hz)
        return drawn_noise(draw, len(audio), colour)
