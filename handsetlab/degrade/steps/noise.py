from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from handsetlab.audio.gaussian import Sound
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.parts import matching
from handsetlab.degrade.parts.adding import AddedSound
from handsetlab.degrade.parts.babble import babble, talkers_in
from handsetlab.degrade.parts.coloured_noise import Colour, SteadyNoise, named_colour
from handsetlab.degrade.parts.recorded_noise import recorded_noise
from handsetlab.degrade.parts.sources import audio_files
from handsetlab.degrade.step import Draw
from handsetlab.degrade.strength import Within
from handsetlab.runtime.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Noise(AddedSound):
    """Add Gaussian noise of a `colour`, or recorded noise from a `file` or folder. With `talkers`,
    the folder holds speech, and that many of its speakers babble, never the utterance's own.

    In place of `snr_db` or `level_dbov`, `match` names a paired corpus: the output takes its
    counterpart's measured SNR and, by default, the colour of that corpus's pauses.
    """

    kind = "noise"
    match: Path | None = None
    colour: Colour | None = None
    file: Path | None = None
    talkers: Annotated[int, Within(1, 100)] | None = None

    def validate(self) -> None:
        if sum(level is not None for level in (self.snr_db, self.level_dbov, self.match)) != 1:
            raise UsageError("give one of snr_db, level_dbov and match.")
        if self.colour and self.file:
            raise UsageError("give colour or file, not both.")
        if self.talkers and not self.file:
            raise UsageError('talkers needs a folder of speech, as in file = "speech".')

    def check(self) -> None:
        if self.file:
            (talkers_in if self.talkers else audio_files)(self.file)
        if self.match:
            matching.paired_corpus(self.match)

    def needs_key(self) -> bool:
        return bool(self.match or self.talkers)

    def require_live(self) -> None:
        if self.match:
            raise UsageError(
                "match needs the whole utterance and its counterpart, so it cannot run live. Give "
                "snr_db or level_dbov."
            )

    def sound(self, incoming: Incoming, draw: Draw) -> tuple[Sound, float]:
        if self.file and self.talkers:
            return babble(self.file, self.talkers, incoming, draw)
        if self.file:
            return recorded_noise(self.file, incoming, draw)
        colour = named_colour(self.colour or "white", incoming.rate_hz)
        if self.match and self.colour is None:
            colour = matching.pause_colour(self.match, incoming.rate_hz)
        return SteadyNoise(draw.rng, colour, incoming.rate_hz), 1.0

    def added_power(self, incoming: Incoming, draw: Draw) -> float:
        if not self.match:
            return super().added_power(incoming, draw)
        # Measuring uses the sound up, so it is made again from an equal draw.
        sound, power = self.sound(incoming, Draw(*draw.identity))
        return power * matching.matched_gain(incoming, sound, self.match, draw) ** 2
