"""From a clean file, as a list spells its path and states its size, to the degraded file."""

import math
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from handsetlab.audio.encodings import Storage
from handsetlab.audio.files import AUDIO_SUFFIXES, open_audio, rate_of
from handsetlab.audio.filters import resampled_length
from handsetlab.corpus.decoders import Recording, command_for
from handsetlab.corpus.list_files import Locator, joined, names_audio, plain_path
from handsetlab.corpus.manifests import fields_of, file_in, parse_number
from handsetlab.degrade.files.planning import Plan
from handsetlab.runtime.limits import MIN_RATE_HZ
from handsetlab.runtime.lookup import Lookup

T = TypeVar("T")

_SUFFIXES = "|".join(suffix[1:] for suffix in sorted(AUDIO_SUFFIXES))
_NAME_END = re.compile(rf"(?i)\.({_SUFFIXES})(?!\.?\w)")
_NAME_START = re.compile(r"""^|(?<=[\s"'=,;|<>(\[:])(?=\S)""")
_URL = re.compile(r"(?i)(?<!file)://\S*$")
# What stands between two names, and so is no part of a folder that has been left behind.
_BETWEEN_NAMES = re.compile(rf"""(?i)["<>|=;\t]|[\s,]\.*[/\\]|\.({_SUFFIXES})[\s,']""")
_LABEL_SUFFIXES = (".rttm", ".uem", ".ctm", ".stm", ".txt", ".lab", ".textgrid", ".srt", ".vtt")
_LONGEST_PATH = 4096
# No hash or name is this long, and a tenth of a second of telephone audio is. Audio need have no
# header, so all such text counts, but for PNG, JPEG, GIF and PDF.
_LEAST_BASE64 = 1000
_BASE64 = re.compile(
    rf"(?<![\w+/])(?!iVBOR|/9j/|R0lGO|JVBER)(?=[\w+/]{{0,200}}[A-Z])[\w+/]{{{_LEAST_BASE64},}}+=*",
    re.ASCII,
)
EMBEDDED = "it has audio or other data written into it, which would stay clean. List files instead."
# A name may have spaces in it, so this many places at which it could start are tried.
_MOST_STARTS = 12

_COUNTS = {"samples", "start_sample", "end_sample"}
_FIGURES = {"rate", "bytes", "duration", "duration_ms", "start", *_COUNTS}
# Lists round their times to milliseconds, which their readers allow for.
_ROUNDING = 6e-4


class Made(NamedTuple):
    """A file of the output, as it is on disk."""

    rate_hz: int
    frames: int
    channels: int
    storage: Storage
    size: int

    @property
    def duration_s(self) -> float:
        return self.frames / self.rate_hz


@dataclass
class Outputs:
    """What a run made of a plan. `converts` says that a format or an encoding was asked for.

    `gone` and `durations` pass on what one list has left out or changed to those that depend on it.
    """

    plan: Plan
    failed: Lookup
    converts: bool
    gone: Lookup = field(default_factory=Lookup)
    durations: Lookup = field(default_factory=Lookup)

    def __post_init__(self) -> None:
        self.made = lru_cache(256)(self._made)
        homes = "|".join(map(re.escape, {str(self.plan.home), str(self.plan.home.resolve())}))
        self._home = re.compile(rf"(?<![\w.])({homes})(?![\w.-])")

    def path(self, output: str) -> str:
        return joined(str(self.plan.out), output)

    def rehomed(self, text: str) -> str:
        """With the output for the corpus's own folder, as at the head of a list or in a recipe."""
        return text if self.plan.manifest else self._home.sub(lambda _: str(self.plan.out), text)

    def _made(self, output: str) -> Made:
        path = Path(self.path(output))
        with open_audio(path) as file:
            frames = sum(map(len, file.blocks())) if file.frames is None else file.frames
            return Made(file.rate_hz, frames, file.channels, file.storage, path.stat().st_size)


class Paths:
    """It respells the paths of one list, a row at a time.

    A row is left out if its audio is not in the output. `lost` counts those for which no failure
    has been named already, and `first_loss` is the cause of the first.
    """

    def __init__(self, outputs: Outputs, name: str) -> None:
        self.outputs, self.plan, self.list = outputs, outputs.plan, outputs.plan.home / name
        self.locate = Locator(self.list.parent)
        self.lost, self.first_loss = 0, ""
        self.named: list[str] = []
        """The outputs that the row in hand leads to."""
        self.is_gone = False
        """Whether the row in hand is to be left out."""
        self._foreign: list[str] = []

    def row(self, rewrite: Callable[[T], T], row: T, number: int = 0) -> T | None:
        """The new row, or None to leave it out. `number` is as the manifest's reader counts."""
        if number and self.plan.bad_rows.has(f"{number}:{self.list.name}"):
            return None
        self.named, self._foreign, self.is_gone = [], [], False
        new = rewrite(row)
        if self._foreign and not self.named:
            self.lose(f"{self._foreign[0]} is not part of the corpus, so it would stay clean.")
        return None if self.is_gone else new

    def lose(self, cause: str) -> None:
        self.lost, self.first_loss, self.is_gone = self.lost + 1, self.first_loss or cause, True

    def shared(self, kind: str, name: object) -> str:
        """The name under which the lists of one folder know a recording, utterance or speaker."""
        return f"{self.list.parent}\0{kind}\0{name}"

    def in_text(self, text: str) -> str:
        """Text of any form, with each name of a file of the corpus respelt."""
        if len(text) >= _LEAST_BASE64 and (without := _BASE64.sub("", text)) != text:
            self.lose(EMBEDDED)
            text = without
        pieces, done = [], 0
        for end in _NAME_END.finditer(text):
            first = max(done, end.start() - _LONGEST_PATH)
            if _URL.search(text, first, end.end()):
                continue
            starts = [start.start() for start in _NAME_START.finditer(text, first, end.start())]
            for start in starts[-_MOST_STARTS:]:
                if (new := self.respelt(text[start : end.end()])) is not None:
                    pieces += [self.outputs.rehomed(text[done:start]), new]
                    done = end.end()
                    break
        return "".join([*pieces, self.outputs.rehomed(text[done:])])

    def in_cell(self, text: str) -> str:
        """Like `in_text`, where the whole may be one name."""
        name = text.strip(' "')
        if names_audio(name) and (new := self.respelt(name)) is not None:
            return text.replace(name, new)
        # A manifest's output holds only its audio, so its labels must be found where they are.
        is_label = self.plan.manifest and name.lower().endswith(_LABEL_SUFFIXES)
        if is_label and os.path.isfile(path := self.locate(name)):  # noqa: PTH113
            return text.replace(name, path)
        return self.in_text(text)

    def respelt(self, spelt: str) -> str | None:
        """The path of the degraded file, relative if the old one was and still can be."""
        if "\0" in spelt or _URL.search(spelt):
            return None
        if (plain := plain_path(spelt)) != spelt:
            if self.respelt(plain) is None:
                return None
            target = self.outputs.path(self.named[-1])
            return Path(target).as_uri() if spelt.startswith("file:") else target
        path, is_relative = self.locate(spelt), not re.match(r"[/\\]|\w:", spelt)
        if output := self.plan.output_of(path):
            target, new = self._found(output), _renamed(spelt, output)
            base = self.locate.base or self.locate.folder
            mirrored = str(self.plan.out) + base.removeprefix(str(self.plan.home))
            return new if is_relative and joined(mirrored, new) == target else target
        exists = os.path.isfile(path)  # noqa: PTH113
        parts = posixpath.normpath(spelt.replace("\\", "/")).split("/")
        if is_relative and not self.plan.manifest:
            # It starts in a folder that only the list's own reader knows.
            if output := self.plan.output_ending(parts):
                self._found(output)
                return _renamed(spelt, output)
        elif not (exists or self.plan.manifest or _BETWEEN_NAMES.search(spelt)):
            # The corpus has been moved since the list was made.
            tails = ("/".join(parts[at:]) for at in range(1, len(parts)))
            places = (joined(str(self.plan.home), tail) for tail in tails)
            if output := next(filter(None, map(self.plan.output_of, places)), None):
                return self._found(output)
        if exists:
            self._foreign.append(path)
        return None

    def entry(self, listed: Recording, decoded: bool) -> tuple[str, bool] | None:
        """A file for Kaldi or lhotse, whose paths must be absolute; and whether it is a command.

        One that is `decoded` must come as WAV of 16-bit PCM.
        """
        if output := self.plan.converted_output_of(listed):
            listed = Recording(listed.path, decoder=listed.decoder)
            self._found(output)
        elif self.respelt(listed.path) is None:
            self._foreign.append(listed.path)
            return None
        target = self.outputs.path(self.named[-1])
        if decoded and not self.is_gone:
            made, wanted = self.outputs.made(self.named[-1]), listed._replace(path=target)
            if command := command_for(wanted, made.storage, made.rate_hz, made.channels):
                return command, True
        return target, False

    def _found(self, output: str) -> str:
        self.named.append(output)
        self.is_gone |= self.outputs.failed.has(output)
        return self.outputs.path(output)


def _renamed(spelt: str, output: str) -> str:
    folders = spelt[: max(spelt.rfind("/"), spelt.rfind("\\")) + 1]
    return folders + output.rpartition("/")[2]


def figure(value: object) -> float | None:
    try:
        number = parse_number(value)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def true_figures(paths: Paths, row: Mapping[str, Any], output: str) -> dict[str, float]:
    """Under the row's own keys, those of its figures that are no longer right, as they are now."""
    titles = fields_of(tuple(row))
    stated = {name: figure(row[titles[name]]) for name in _FIGURES & titles.keys()}
    given = {name: value for name, value in stated.items() if value is not None}
    # A column called `rate` may be that of the speech.
    if given.get("rate", MIN_RATE_HZ) < MIN_RATE_HZ:
        del given["rate"]
    if not given or paths.is_gone:
        return {}
    made = paths.outputs.made(output)
    true: dict[str, float] = {"rate": made.rate_hz, "bytes": made.size}
    if paths.plan.is_segmented(output):
        for name in given.keys() & _COUNTS:
            old_hz = int(given.get("rate", 0)) or rate_of(Path(paths.locate(file_in(row) or "")))
            true[name] = resampled_length(int(given[name]), old_hz, made.rate_hz)
        if 0 < (left_s := made.duration_s - given.get("start", 0)) < given.get("duration", 0):
            true["duration"] = left_s
    else:
        true |= _of_whole_file(given, made)
    wrong = (
        name for name in given.keys() & true.keys() if abs(true[name] - given[name]) > _ROUNDING
    )
    return {titles[name]: round(true[name], 7) for name in wrong}


def _of_whole_file(given: Mapping[str, float], made: Made) -> dict[str, float]:
    length_ms = round(1000 * made.duration_s)
    is_in_ms = math.isclose(given.get("duration", 0), length_ms, rel_tol=0.1)
    true = {"duration": length_ms if is_in_ms else made.duration_s, "duration_ms": length_ms}
    # A column called `frames` may count those of features, at about a hundred a second.
    if given.get("samples", 0) > MIN_RATE_HZ / 2 * made.duration_s:
        true["samples"] = made.frames
    return true
