import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.files import read
from handsetlab.audio.filters import Filter
from handsetlab.audio.signal import Band
from handsetlab.audio.spectra import fade
from handsetlab.corpus.model import key_of, whole_key
from handsetlab.degrade.parts.passband import PROBE_HZ, passband
from handsetlab.degrade.parts.sources import audio_files, read_once
from handsetlab.degrade.step import Draw, LinearStep
from handsetlab.runtime import limits
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.tables import read_table

_COLUMNS = {
    "utterance": ("sentence", "utt", "key", "path", "file", "filename"),
    "line": ("filter", "channel", "fir", "response", "ir"),
}
_GUARD_S = 0.01
_SAMPLED_FILES = 16


@dataclass(frozen=True, kw_only=True)
class Fir(LinearStep):
    """An impulse response at any rate, with the delay of its main peak removed.

    `file` may be a folder to draw from, and then `table` may say which utterance gets which.
    `normalise` makes the gain 0 dB at 1 kHz.
    """

    kind = "fir"
    file: Path
    table: Path | None = None
    normalise: bool = True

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
    audio = read(path)
    with concerning(path):
        limits.require_at_most(audio.duration_s, limits.MAX_FILTER_S, "seconds of impulse response")
        taps = audio.channels()[0].samples.astype(np.float64)
        if not taps.any():
            raise HandsetlabError("the impulse response is silent.")
        design = Filter(taps, int(np.abs(taps).argmax()), audio.rate_hz)
        gain = abs(design.response([1000])[0]) if normalise else 1.0
        if gain < 1e-4 * np.abs(taps).max() and normalise:
            raise HandsetlabError("it passes nothing at 1 kHz. Set normalise = false.")
    return Filter(taps / gain, design.delay, audio.rate_hz)


@read_once
def _band_powers(path: Path, normalise: bool) -> NDArray[np.float64]:
    stored = _stored(path, normalise)
    size = max(len(stored.taps), stored.rate_hz // 10)
    power = np.abs(np.fft.rfft(stored.taps, size)) ** 2
    return np.interp(PROBE_HZ, np.fft.rfftfreq(size, 1 / stored.rate_hz), power, right=0)


@read_once
def _at_rate(path: Path, normalise: bool, rate_hz: int) -> Filter:
    """The same response sampled at another rate, right up to the lower Nyquist frequency."""
    stored = _stored(path, normalise)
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
    return Filter(np.fft.irfft(spectrum, ticks * tick_out), before * tick_out, rate_hz)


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
