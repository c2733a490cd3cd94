"""A folder of recorded calibration signals: which file is which, and how they were made."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from handsetlab.audio.files import read
from handsetlab.audio.signal import Audio
from handsetlab.corpus.walk import walk
from handsetlab.measure.align import Alignment, aligned
from handsetlab.measure.signals import KINDS, SWEEPS, Signal, signal_named
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.results import Result, load_result
from handsetlab.runtime.writing import StrPath

RECORDINGS_FOLDER = "recordings"
SESSION_FILE = "session.json"
# Four times the longest signal. A longer file holds more than one.
MAX_TAKE_S = 120


@dataclass(frozen=True)
class Take:
    """One playing of a signal. A `recheck` is played after all the others."""

    signal: Signal
    repeat: int = 1
    recheck: bool = False

    @property
    def name(self) -> str:
        if self.recheck:
            return f"{self.signal.name}_recheck"
        return self.signal.name if self.repeat == 1 else f"{self.signal.name}_take{self.repeat}"


@dataclass(frozen=True)
class TakeFile:
    take: Take
    path: Path

    def read(self, channel: int | None = None) -> Audio:
        return read_take(self.path, channel)


@dataclass(frozen=True, kw_only=True)
class Session(Result):
    """How a folder of recordings was made. `source` holds what must not change between takes."""

    name: str
    source: dict[str, Any]
    simulated: bool
    lead_s: float = 0.0
    calibrated: bool = False
    notes: str = ""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class AlignedRecording:
    """A signal, and its recording at the same rate, length and timing."""

    signal: Signal
    path: Path
    sent: Audio
    recorded: Audio
    alignment: Alignment


def read_take(path: Path, channel: int | None = None) -> Audio:
    """One channel of one signal's recording."""
    audio = read(path, end_s=MAX_TAKE_S + 1)
    with concerning(path):
        if audio.duration_s > MAX_TAKE_S:
            raise HandsetlabError(f"longer than {MAX_TAKE_S} s. Cut it down to the one signal.")
        return audio.mono(channel)


def recordings_folder(folder: StrPath) -> Path:
    """The folder itself, or the recordings inside it if `measure` wrote it."""
    path = Path(folder)
    if not path.is_dir():
        cause = "this is a file" if path.exists() else "no such folder"
        raise HandsetlabError(f"{path}: {cause}. Give the folder that holds the recordings.")
    return path / RECORDINGS_FOLDER if (path / RECORDINGS_FOLDER).is_dir() else path


def find_recordings(folder: StrPath) -> list[TakeFile]:
    """The files that have a signal's name in theirs, from quiet to loud.

    Several files of one signal are its repeats.
    """
    home = recordings_folder(folder)
    recordings: list[TakeFile] = []
    _, names, _ = next(walk(home))
    for path in (home / name for name in names):
        if signal := signal_named(path.name):
            earlier = sum(r.take.signal == signal and not r.take.recheck for r in recordings)
            take = Take(signal, earlier + 1, bool(re.search("(?i)db_recheck", path.name)))
            recordings.append(TakeFile(take, path))
    if not recordings:
        raise HandsetlabError(
            f"{home}: no recordings of calibration signals here. Name each as `handsetlab signals` "
            "named what was played, such as tone_1000hz_088db.wav."
        )
    return sorted(recordings, key=lambda recording: recording.take.signal.level_db)


def load_session(folder: Path) -> Session | None:
    path = folder / SESSION_FILE
    return load_result(path, Session) if path.is_file() else None


def aligned_recordings(
    folder: StrPath, kinds: Sequence[str] = KINDS, *, channel: int | None = None
) -> Iterator[AlignedRecording]:
    """Each recording of the given kinds beside what was sent, with its own delay and drift undone.

    A file that holds something else has an `alignment.match` near 0. Sweeps cannot show drift, so
    they come last and take the median of the others.
    """
    chosen = [r for r in find_recordings(folder) if r.take.signal.kind in kinds]
    drifts_ppm: list[float] = []
    for recording in sorted(chosen, key=lambda r: r.take.signal.kind in SWEEPS):
        if recording.take.recheck:
            continue
        signal, sent = recording.take.signal, recording.take.signal.audio()
        known_ppm = median(drifts_ppm or [0.0]) if signal.kind in SWEEPS else None
        recorded, found = aligned(sent, recording.read(channel), drift_ppm=known_ppm)
        # A poorer match may be another sound, whose drift means nothing.
        if known_ppm is None and found.match > 0.3:
            drifts_ppm.append(found.drift_ppm)
        yield AlignedRecording(signal, recording.path, sent, recorded, found)
