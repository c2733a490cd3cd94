"""The `noise` step, and Gaussian noise of a named colour."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from handsetlab.audio.filter_design import from_gains, gain_grid_hz
from handsetlab.audio.filters import Filter
from handsetlab.audio.gaussian import GaussianNoise, Sound
from handsetlab.audio.signal import Samples
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.parts import matching
from handsetlab.degrade.parts.adding import AddedSound
from handsetlab.degrade.parts.babble import babble, talkers_in
from handsetlab.degrade.parts.recorded_noise import recorded_noise
from handsetlab.degrade.parts.sources import audio_files
from handsetlab.degrade.step import Draw
from handsetlab.degrade.steps.response import (
    Modes,
    Points,
    curve_db,
    draw_modes,
    ordered_points,
    require_modes_fit,
    with_modes,
)
from handsetlab.degrade.strength import Within
from handsetlab.runtime.errors import UsageError

Colour = Literal["white", "pink", "brown", "telephone"]

# Without a floor, most of the power of pink or brown noise would lie below hearing.
_LOWEST_HZ = 50.0


@dataclass(frozen=True, kw_only=True)
class Noise(AddedSound):
    """Add Gaussian noise, recorded noise, or a babble of other talkers.

    Give its strength by one of `snr_db`, `level_dbov` and `match`. Gaussian noise is brought to its
    level in each half second, so a file of a few seconds is within 0.1 dB of its SNR. Recorded
    noise and babble are brought to theirs over the stretch that is heard, without any DC offset.
    The log has `achieved_snr_db`.

    The colour `telephone` is level from 200 Hz, falls by 6 dB an octave above 1 kHz, and ends near
    3.6 kHz. Recorded noise of up to 64 MB is read once and kept. Of more, each utterance reads only
    its own stretch.

    For `match`, an SNR is measured as the loudest frame's power over the mean of the quietest tenth
    of the frames. The step solves for that on its output, so it allows for the noise that the clean
    file already has. Where the counterpart is the cleaner of the two, nothing is added and the log
    says so. Unless `colour` or `file` is given, the noise takes the mean spectrum of the pauses in
    up to 64 files of that corpus.

    Babblers talk at equal levels, and if there are too few, some are heard twice. The log names the
    `speakers`. The utterance's own speaker is never among them, so a corpus can babble behind
    itself. A speaker is left out if their name is a folder of the utterance's path or begins its
    file name, or if they have a file at the same path. In a folder with no subfolders, the speaker
    is the first word of a file's name, as in `p225_001.wav`. An array or a pipe has no path, so
    name its speaker in the key, as in `chain(audio, key="anna/001")`.
    """

    kind = "noise"
    match: Path | None = None
    """A paired corpus. Each output takes the measured SNR of its counterpart there."""
    colour: Colour | None = None
    """The spectrum of Gaussian noise, which is white by default."""
    points: Points | None = None
    """Any other spectrum, as frequencies in Hz and power densities in dB. Only its shape counts.
    The points are joined as a `response` joins them."""
    modes: Modes | None = None
    """Ways in which `points` vary from one utterance to the next, as in `response`."""
    file: Path | None = None
    """A recording, or a folder of them. A stretch is drawn, and looped if it is short."""
    talkers: Annotated[int, Within(1, 100)] | None = None
    """With a corpus as `file`, how many of its speakers talk at once."""

    def validate(self) -> None:
        if sum(level is not None for level in (self.snr_db, self.level_dbov, self.match)) != 1:
            raise UsageError("give one of snr_db, level_dbov and match.")
        if self.colour and self.file:
            raise UsageError("give colour or file, not both.")
        if self.points is not None:
            if self.colour or self.file:
                raise UsageError("points takes the place of colour and file. Give one of them.")
            ordered_points(self.points)
        require_modes_fit(self.points, self.modes)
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

    def draw(self, draw: Draw) -> None:
        super().draw(draw)
        draw_modes(self.modes, draw)

    def sound(self, incoming: Incoming, draw: Draw) -> tuple[Sound, float]:
        if self.file and self.talkers:
            return babble(self.file, self.talkers, incoming, draw)
        if self.file:
            return recorded_noise(self.file, incoming, draw)
        colour = named_colour(self.colour or "white", incoming.rate_hz)
        if self.points:
            points = with_modes(ordered_points(self.points), self.modes, draw)
            colour = _colour_of(points, incoming.rate_hz)
        elif self.match and self.colour is None:
            colour = matching.pause_colour(self.match, incoming.rate_hz)
        return SteadyNoise(draw.rng, colour, incoming.rate_hz), 1.0

    def added_power(self, incoming: Incoming, draw: Draw) -> float:
        if not self.match:
            return super().added_power(incoming, draw)
        # Measuring uses the sound up, so it is made again from an equal draw.
        sound, power = self.sound(incoming, Draw(*draw.identity))
        return power * matching.matched_gain(incoming, sound, self.match, draw) ** 2


@lru_cache(maxsize=32)
def named_colour(colour: Colour, rate_hz: int) -> Filter | None:
    """Pink and brown fall by 3 and 6 dB an octave from 50 Hz. Telephone noise is level from 200 Hz,
    falls by 6 dB an octave above 1 kHz, and ends with the channel, at about 3.6 kHz."""
    if colour == "white":
        return None
    if colour == "telephone":
        hz = gain_grid_hz(rate_hz, 62.5)
        power = hz**4 / (hz**4 + 150**4) / (1 + (hz / 1000) ** 2) / (1 + (hz / 3600) ** 16)
    else:
        hz = gain_grid_hz(rate_hz)
        power = np.maximum(hz, _LOWEST_HZ) ** (-1.0 if colour == "pink" else -2.0)
    return from_gains(np.sqrt(power / power.mean()), rate_hz)


@lru_cache(maxsize=32)
def _colour_of(points: Points, rate_hz: int) -> Filter:
    densities_db = curve_db(points, gain_grid_hz(rate_hz))
    power = 10 ** ((densities_db - densities_db.max()) / 10)
    return from_gains(np.sqrt(power / power.mean()), rate_hz)


class SteadyNoise(Sound):
    """Gaussian noise whose mean square is exactly 1 in each half second.

    So a short file gets its SNR as closely as a long one, though a stream cannot know its length.
    """

    def __init__(self, rng: np.random.Generator, colour: Filter | None, rate_hz: int) -> None:
        super().__init__()
        self._noise, self._span = GaussianNoise(rng, colour), rate_hz // 2

    def make(self, count: int) -> Samples:
        spans = self._noise.take(count + -count % self._span).reshape(-1, self._span)
        spans *= np.sqrt(np.float32(self._span) / np.vecdot(spans, spans))[:, None]
        return spans.reshape(-1)
