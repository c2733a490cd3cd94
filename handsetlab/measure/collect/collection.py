"""A handset's folder in a collected corpus, and the record of how it was filled."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from handsetlab.audio.files import wav_bytes
from handsetlab.audio.signal import Audio
from handsetlab.corpus.layouts import COLLECTION_FILE
from handsetlab.degrade.files.journal import has_log
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.folders import is_litter
from handsetlab.runtime.results import Result, load_result
from handsetlab.runtime.writing import StrPath


@dataclass(frozen=True, kw_only=True)
class Collection(Result):
    """What a run added to a handset's folder. `collect playback` saves it as `collection.json`."""

    folder: str
    """The handset's folder."""
    made: int = 0
    """How many sentences this run recorded."""
    already_done: int = 0
    """How many were there before."""
    left: int = 0
    """How many prompts of `collect live` are still to be recorded."""
    speech_db: float | None = None
    """The level at which each sentence was played."""
    source: dict[str, Any] = field(default_factory=dict)
    """The wiring or the chain, which must not change between takes."""
    simulated: bool = False
    """Whether a chain stood in for the handset."""
    marker_db: float | None = None
    """The level at which the first take's marker tone came back. A later run refuses to go on if
    that has moved by more than 2 dB."""
    notes: str = ""
    """Your notes on the set-up."""
    problems: list[str] = field(default_factory=list)
    """The sentences that could not be recorded, with the causes."""
    warnings: list[str] = field(default_factory=list)
    """Doubts about the others."""


def load_collection(folder: StrPath) -> Collection | None:
    path = Path(folder) / COLLECTION_FILE
    return load_result(path, Collection) if path.is_file() else None


def collected_speech_db(folder: StrPath) -> float | None:
    """The level at which `collect playback` played this folder's speech, if it did."""
    collection = load_collection(folder)
    return collection.speech_db if collection else None


def plain_name(name: str, what: str) -> str:
    """`name`, if it can be one file's or folder's name on any system."""
    if not name.strip() or is_litter(name) or re.search(r'[/\\:*?"<>|\x00-\x1f]', name):
        raise UsageError(f"{what} '{name}' cannot name a file. Use letters, digits and dashes.")
    return name


def named_folder(parent: Path, name: str, what: str) -> Path:
    """The folder of that name in any letter case, since corpora ignore case."""
    wanted = plain_name(name.strip(), what)
    same = (path for path in parent.glob("*") if path.name.lower() == wanted.lower())
    return next(same, parent / wanted)


def speech_bytes(audio: Audio) -> bytes:
    """As 16-bit WAV, which every tool reads, unless that would clip it or bury it in rounding."""
    peak = float(np.abs(audio.samples).max(initial=0))
    # A peak of -50 dBov leaves only 100 steps of 16 bits.
    return wav_bytes(audio, "pcm16" if 0.003 < peak < 1 else "float")


def is_simulated(folder: Path) -> bool:
    """Whether `degrade`, or `collect playback` through a chain, wrote this folder."""
    collection = load_collection(folder)
    return has_log(folder) or bool(collection and collection.simulated)
