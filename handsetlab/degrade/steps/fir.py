"""Impulse responses from files: reading them, changing their rate, and setting their gain."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.files import read
from handsetlab.audio.filters import Filter
from handsetlab.audio.signal import Band
from handsetlab.audio.spectra import fade, fast_size
from handsetlab.corpus.model import key_of, whole_key
from handsetlab.degrade.parts.sources import audio_files, read_once
from handsetlab.degrade.step import Draw, LinearStep
from handsetlab.degrade.steps.response import PROBE_HZ, passband
from handsetlab.runtime import limits
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.tables import read_table

_COLUMNS = {
    "utterance": ("sentence", "utt", "key", "path", "file", "filename"),
    "line": ("filter", "channel", "fir", "response", "ir"),
}
# A line or a microphone has died away long before this, and a room has not.
_LATE_S, _LATE_SHARE = 0.015, 0.005
# A bank's lines share a band, which a few of them show.
_SAMPLED_FILES = 16

# Room for the ringing of a change of rate, which would otherwise wrap around.
_GUARD_S = 0.01


@dataclass(frozen=True, kw_only=True)
class Fir(LinearStep):
    """Filter by a stored impulse response, with the delay of its main peak removed.

    The response may have any rate, and of a stereo one the first channel is used.

    A line or a microphone is normalised to 0 dB at 1 kHz. A room's gain at one frequency says
    little, so a reverberant response is normalised to keep the level of speech instead. It counts
    as reverberant if over 0.5% of its energy from 500 to 2000 Hz comes more than 15 ms after its
    peak, or if its gain at 1 kHz is over 3 dB from the mean of that third of an octave.
    """

    kind = "fir"
    file: Path
    """An audio file of the response, or a folder of them to draw from."""
    table: Path | None = None
    """A table with the columns `utterance` and `line`, which picks from the folder."""
    normalise: bool = True
    """Without it, the response is used with the gain that it was stored with."""

    def check(self) -> None:
        for path in audio_files(self.file):
            _stored(path, self.normalise)
        if self.table:
            _assignments(self.table, audio_files(self.file))

    def passband_hz(self) -> Band | None:
        """That of the mean response, which for a bank is judged by a sample of it."""
        files = audio_files(self.file)
        sample = files[:: math.ceil(len(files) / _SAMPLED_FILES)]
        power = np.mean([_band_powers(path, self.normalise) for path in sample], axis=0)
        return passband(10 * np.log10(power + 1e-30))

    def needs_key(self) -> bool:
        return self.table is not None

    def draw(self, draw: Draw) -> None:
        files = audio_files(self.file)
        chosen = (
            self._listed(self.table, draw.key)
            if self.table
            else files[draw.rng.integers(len(files))]
        )
        draw["file"] = (
            chosen.relative_to(self.file).as_posix() if chosen != self.file else chosen.name
        )

    def _listed(self, table: Path, key: str) -> Path:
        assignments = _assignments(table, audio_files(self.file))
        parts = whole_key(key).lower().split("/")
        for start in range(len(parts)):
            lines = assignments.get("/".join(parts[start:]), {})
            exact = {line for line, whole in lines.items() if whole}
            # A bare name such as sa1 says too little, unless the table itself has it bare.
            found = exact or (set(lines) if start == 0 or start < len(parts) - 1 else set())
            if len(found) == 1:
                return found.pop()
        raise HandsetlabError(f"{table} does not give one line for {key}. Add a row for it.")

    def design(self, rate_hz: int, draw: Draw) -> Filter:
        path = self.file / draw["file"] if self.file.is_dir() else self.file
        return _at_rate(path, self.normalise, rate_hz)


@read_once
def _stored(path: Path, normalise: bool) -> Filter:
    response = read_response(path)
    # Silence before the response would be latency.
    first = int(np.flatnonzero(response.taps)[0])
    with concerning(path):
        gain = _reference_gain(response) if normalise else 1.0
    return Filter(response.taps[first:] / gain, response.delay - first, response.rate_hz)


def _reference_gain(response: Filter) -> float:
    """The gain at 1 kHz, or for speech as a whole where that one frequency says little about it.

    A room's gain swings by 30 dB within a few hertz.
    """
    size = fast_size(max(len(response.taps), response.rate_hz // 5))
    octaves = np.log2(np.maximum(np.fft.rfftfreq(size, 1 / response.rate_hz), 1) / 1000)
    tail = response.taps * (
        np.arange(len(response.taps)) > response.delay + _LATE_S * response.rate_hz
    )
    whole, late = np.abs(np.fft.rfft([response.taps, tail], size)) ** 2
    wide, near = np.abs(octaves) <= 1, np.abs(octaves) <= 1 / 6
    gain = float(abs(response.response([1000])[0]))
    if not near.any() or whole[near].mean() < 1e-8 * np.abs(response.taps).max() ** 2:
        raise HandsetlabError("it passes nothing at 1 kHz. Set normalise = false.")
    is_room = late[wide].sum() > _LATE_SHARE * whole[wide].sum()
    is_typical = 0.5 < gain**2 / whole[near].mean() < 2
    return gain if is_typical and not is_room else speech_gain(response)


@read_once
def _band_powers(path: Path, normalise: bool) -> NDArray[np.float64]:
    stored = _stored(path, normalise)
    size = max(len(stored.taps), stored.rate_hz // 10)
    power = np.abs(np.fft.rfft(stored.taps, size)) ** 2
    return np.interp(PROBE_HZ, np.fft.rfftfreq(size, 1 / stored.rate_hz), power, right=0)


@read_once
def _at_rate(path: Path, normalise: bool, rate_hz: int) -> Filter:
    return at_rate(_stored(path, normalise), rate_hz)


@read_once
def _assignments(table: Path, files: tuple[Path, ...]) -> dict[str, dict[Path, bool]]:
    """For each ending of a listed utterance: its lines, and whether the ending is a whole entry."""
    # Spreadsheets drop the leading zeros of a line's number.
    by_name = {_tidy(path.name).lstrip("0"): path for path in files}
    by_name |= {_tidy(path.name): path for path in files}
    assignments: dict[str, dict[Path, bool]] = {}
    for row in read_table(table, _COLUMNS):
        line = by_name.get(_tidy(row["line"]).rpartition("/")[2])
        if line is None:
            raise HandsetlabError(
                f"{row.place}: no impulse response is named '{row['line']}'. The folder has names "
                f"such as '{files[0].stem}'."
            )
        parts = _tidy(row["utterance"]).split("/")
        for start in range(len(parts)):
            lines = assignments.setdefault("/".join(parts[start:]), {})
            lines[line] = lines.get(line, False) or start == 0
    return assignments


def _tidy(name: str) -> str:
    return key_of(name.replace("\\", "/").lower())


def read_response(path: Path) -> Filter:
    """The file's first channel as it is stored, with time zero at its main peak."""
    audio = read(path)
    with concerning(path):
        limits.require_at_most(audio.duration_s, limits.MAX_FILTER_S, "seconds of impulse response")
        taps = audio.channels()[0].samples.astype(np.float64)
        if not taps.any():
            raise HandsetlabError("the impulse response is silent.")
    return Filter(taps, int(np.abs(taps).argmax()), audio.rate_hz)


def at_rate(stored: Filter, rate_hz: int) -> Filter:
    """The same response sampled at another rate, right up to the lower Nyquist frequency."""
    if stored.rate_hz == rate_hz:
        return stored
    ticks_per_s = math.gcd(stored.rate_hz, rate_hz)
    tick_in, tick_out = stored.rate_hz // ticks_per_s, rate_hz // ticks_per_s
    guard = math.ceil(_GUARD_S * ticks_per_s)
    before = -(-stored.delay // tick_in) + guard
    ticks = before + -(-(len(stored.taps) - stored.delay) // tick_in) + guard
    padded = np.pad(stored.taps, (before * tick_in - stored.delay, 0))
    spectrum = np.fft.rfft(padded, ticks * tick_in)
    hz = np.fft.rfftfreq(ticks * tick_in, 1 / stored.rate_hz)
    if rate_hz > stored.rate_hz:
        # A cliff at the old Nyquist frequency would ring for longer than the guard allows.
        spectrum *= fade((stored.rate_hz / 2 - hz) / 200)
    taps = np.fft.irfft(spectrum, ticks * tick_out)
    # A tick can be as long as a second, and what lies before time zero is latency.
    early = math.ceil((stored.delay / stored.rate_hz + _GUARD_S) * rate_hz)
    first = max(0, before * tick_out - early)
    return Filter(taps[first:], before * tick_out - first, rate_hz)


def speech_gain(response: Filter) -> float:
    """The factor by which the filter changes the RMS of speech with the usual mean spectrum."""
    size = fast_size(max(len(response.taps), response.rate_hz // 10))
    hz = np.fft.rfftfreq(size, 1 / response.rate_hz)
    speech = hz**4 / (hz**4 + 130**4) / (1 + (hz / 600) ** 2.5)
    return math.sqrt(np.average(np.abs(np.fft.rfft(response.taps, size)) ** 2, weights=speech))
