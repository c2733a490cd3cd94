"""The lists of a corpus, rewritten so that they lead to the degraded audio."""

import csv
import io
import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from handsetlab.audio.encodings import Storage
from handsetlab.audio.files import AUDIO_SUFFIXES, open_audio, rate_of
from handsetlab.audio.filters import resampled_length
from handsetlab.corpus import kaldi, lhotse
from handsetlab.corpus.decoders import Recording, command_for, parse_command
from handsetlab.corpus.list_files import (
    JSON_SUFFIXES,
    OPENING_LINES,
    TABLE_SUFFIXES,
    Locator,
    TableForm,
    joined,
    names_audio,
    plain_suffix,
    table_form,
)
from handsetlab.corpus.manifests import (
    FIELD_OF_HEADING,
    fields_of,
    file_in,
    holds_json_lines,
    parse_json,
    parse_number,
)
from handsetlab.degrade.files.one_file import output_name
from handsetlab.degrade.files.planning import Plan
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.lookup import Lookup

T = TypeVar("T")

_NAME_END = re.compile(rf"(?i)\.({'|'.join(s[1:] for s in sorted(AUDIO_SUFFIXES))})(?!\.?\w)")
_NAME_START = re.compile(r"""^|(?<=[\s"'=,;|<>(\[:])(?=\S)""")
_URL = re.compile(r"(?i)(?<!file)://\S*$")
# A name may have spaces in it, so this many places at which it could start are tried.
_MOST_STARTS = 12
# A line of more words is prose, and stays even if it speaks of a file that is not in the output.
_LIST_WORDS = 4
_KALDI_LISTS = re.compile(r"segments|text|(utt|reco|spk)2\w+")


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
    """What a run made of a plan. `converts` says that a format or an encoding was asked for."""

    plan: Plan
    failed: Lookup
    converts: bool
    # What one list leaves out or changes, the lists that depend on it must too.
    gone: Lookup = field(default_factory=Lookup)
    durations: Lookup = field(default_factory=Lookup)

    def __post_init__(self) -> None:
        self.made = lru_cache(256)(self._made)
        homes = "|".join(map(re.escape, {str(self.plan.home), str(self.plan.home.resolve())}))
        # A folder's own path, as at the head of a list or in a recipe's settings.
        self.home = None if self.plan.manifest else re.compile(rf"(?<![\w.])({homes})(?![\w.-])")

    def path(self, output: str) -> str:
        return joined(str(self.plan.out), output)

    def _made(self, output: str) -> Made:
        path = Path(self.path(output))
        with open_audio(path) as file:
            frames = sum(map(len, file.blocks())) if file.frames is None else file.frames
            return Made(file.rate_hz, frames, file.channels, file.storage, path.stat().st_size)


class Relister:
    """It rewrites one text file. A row whose audio is not in the output is left out.

    `problems` has the first such row whose file has not been named already, and `lost` counts them.
    """

    def __init__(self, outputs: Outputs, name: str) -> None:
        self.outputs, self.plan, self.path = outputs, outputs.plan, outputs.plan.home / name
        self.problems: list[str] = []
        self.lost = 0
        self._locate = Locator(self.path.parent)
        # What the row in hand has been found to name.
        self._named: list[str] = []
        self._foreign: list[str] = []
        self._is_gone = False

    def lines(self, lines: Iterator[str]) -> Iterable[str]:
        """The new text, from the old lines with their own endings."""
        name, opening = self.path.name, list(islice(lines, OPENING_LINES))
        lines = chain(opening, lines)
        if name.endswith(".scp") and "wav" in name:
            return self._recordings(lines)
        if _KALDI_LISTS.fullmatch(name) and kaldi.is_kaldi(self.path.parent):
            return self._kaldi_list(lines)
        if plain_suffix(name) in JSON_SUFFIXES:
            return self._json_lines(lines) if holds_json_lines(opening) else self._json(lines)
        if plain_suffix(name) in TABLE_SUFFIXES and (form := table_form(opening, FIELD_OF_HEADING)):
            return self._table(lines, form)
        return map(self._line, lines)

    def _row(self, rewrite: Callable[[T], T], row: T, number: int = 0) -> T | None:
        """The new row, or None to leave it out."""
        if number and self.plan.manifest and self.plan.bad_rows.has(f"{number}:{self.path.name}"):
            return None
        self._named, self._foreign, self._is_gone = [], [], False
        new = rewrite(row)
        if self._foreign and not self._named:
            self._lose(f"{self._foreign[0]} is not part of the corpus, so it would stay clean.")
            return None
        return None if self._is_gone else new

    def _lose(self, cause: str) -> None:
        self.lost += 1
        self.problems = self.problems or [cause]

    def _found(self, output: str) -> str:
        self._named.append(output)
        self._is_gone |= self.outputs.failed.has(output)
        return self.outputs.path(output)

    def _respelt(self, spelt: str) -> str | None:
        """The path of the degraded file, relative if the old one was and still can be."""
        if "\0" in spelt or _URL.search(spelt):
            return None
        path, is_relative = self._locate(spelt), not re.match(r"[/\\]|\w:", spelt)
        if output := self.plan.output_of(path):
            target, new = self._found(output), _renamed(spelt, output)
            base = self._locate.base or self._locate.folder
            mirrored = str(self.plan.out) + base.removeprefix(str(self.plan.home))
            return new if is_relative and joined(mirrored, new) == target else target
        exists = os.path.isfile(path)  # noqa: PTH113
        parts = posixpath.normpath(spelt.replace("\\", "/")).split("/")
        if is_relative and not self.plan.manifest:
            # It starts in a folder that only the list's own reader knows.
            if outputs := self.plan.outputs_ending(os.sep.join(parts)):  # noqa: PTH118
                self._found(outputs[0])
                return _renamed(spelt, outputs[0])
        elif not (exists or self.plan.manifest):
            # The corpus has been moved since the list was made.
            tails = (
                joined(str(self.plan.home), "/".join(parts[at:])) for at in range(1, len(parts))
            )
            if output := next(filter(None, map(self.plan.output_of, tails)), None):
                return self._found(output)
        if exists:
            self._foreign.append(path)
        return None

    def _text(self, text: str) -> str:
        """Text of any form, with each name of a file of the corpus respelt."""
        pieces, done = [], 0
        for end in _NAME_END.finditer(text):
            first = max(done, end.start() - 4096)
            starts = [start.start() for start in _NAME_START.finditer(text, first, end.start())]
            for start in [] if _URL.search(text, first, end.end()) else starts[-_MOST_STARTS:]:
                if (new := self._respelt(text[start : end.end()])) is not None:
                    pieces += [self._rehomed(text[done:start]), new]
                    done = end.end()
                    break
        return "".join([*pieces, self._rehomed(text[done:])])

    def _rehomed(self, text: str) -> str:
        home = self.outputs.home
        return home.sub(lambda _: str(self.plan.out), text) if home else text

    def _line(self, line: str) -> str:
        if len(line.split(maxsplit=_LIST_WORDS)) > _LIST_WORDS:
            return self._text(line)
        return self._row(self._text, line) or ""

    def _cell(self, text: str) -> str:
        name = text.strip(' "')
        if names_audio(name) and (new := self._respelt(name)) is not None:
            return text.replace(name, new)
        return self._text(text)

    def _true_figures(self, row: Mapping[str, Any], output: str) -> dict[str, float]:
        """The row's rate, length and size as they are now, where it has them and they differ."""
        titles = fields_of(tuple(row))
        given = {
            name: value
            for name in _FIGURES & titles.keys()
            if (value := _figure(row[titles[name]])) is not None
        }
        if not given or self._is_gone:
            return {}
        made = self.outputs.made(output)
        true: dict[str, float] = {"rate": made.rate_hz, "bytes": made.size}
        if self.plan.is_segmented(output):
            for name in given.keys() & {"samples", "start_sample", "end_sample"}:
                old_hz = int(given.get("rate", 0)) or rate_of(
                    Path(self._locate(file_in(row) or ""))
                )
                true[name] = resampled_length(int(given[name]), old_hz, made.rate_hz)
            if (left_s := made.duration_s - given.get("start", 0)) < given.get("duration", 0):
                true["duration"] = max(0, left_s)
        else:
            true |= {"samples": made.frames, "duration": made.duration_s}
            true["duration_ms"] = round(1000 * made.duration_s)
        # Lists round their times to milliseconds, which readers allow for.
        changed = (
            name for name in given.keys() & true.keys() if abs(true[name] - given[name]) > 6e-4
        )
        return {titles[name]: round(true[name], 7) for name in changed}

    def _table(self, lines: Iterator[str], form: TableForm) -> Iterator[str]:
        def rewrite(cells: list[str]) -> list[str]:
            new = list(map(self._cell, cells))
            if self._named and form.headings:
                row = dict(zip(form.headings, (cell.strip(' "') for cell in cells), strict=False))
                for title, value in self._true_figures(row, self._named[0]).items():
                    mark = "," if "," in row[title] else "."
                    new[form.headings.index(title)] = str(value).replace(".", mark)
            return new

        yield from map(self._text, islice(lines, form.first))
        number = form.first + 1
        for written, cells in form.records(lines):
            is_prose = not any(names_audio(cell.strip(' "')) for cell in cells)
            if is_prose and not self.plan.manifest:
                yield self._line(written)
            elif (new := self._row(rewrite, cells, number)) is not None:
                yield written if new == cells else _table_line(new, form.separator, written)
            number += written.count("\n") or 1

    def _json_lines(self, lines: Iterator[str]) -> Iterator[str]:
        for number, line in enumerate(lines, start=1):
            row = parse_json(line)
            if row is None:
                yield self._row(self._text, line, number) or ""
            elif (new := self._row(self._value, row, number)) is not None:
                ending = line[len(line.rstrip("\r\n")) :]
                yield line if new == row else json.dumps(new, ensure_ascii=line.isascii()) + ending

    def _json(self, lines: Iterator[str]) -> Iterable[str]:
        text = "".join(lines)
        if (document := parse_json(text)) is None:
            return map(self._line, text.splitlines(keepends=True))
        if (new := self._rows(document, is_top=True)) == document:
            return [text]
        return [json.dumps({} if new is None else new, ensure_ascii=text.isascii(), indent=1), "\n"]

    def _rows(self, value: Any, is_top: bool = False) -> Any:
        """A JSON document, whose rows may be at any depth, in lists or by their ids."""
        if isinstance(value, dict) and (file_in(value) or lhotse.kind_of(value)):
            return self._row(self._value, value)
        if not isinstance(value, list | dict):
            return self._row(self._value, value)
        kept = {}
        named = value.items() if isinstance(value, dict) else enumerate(value)
        for number, (name, old) in enumerate(named, start=1):
            new_name = self._row(self._value, name, number * is_top)
            if new_name is not None and ((new := self._rows(old)) is not None or old is None):
                kept[new_name] = new
        return kept if isinstance(value, dict) else list(kept.values())

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._cell(value)
        if isinstance(value, list):
            return list(map(self._value, value))
        if not isinstance(value, dict):
            return value
        kind = lhotse.kind_of(value)
        if kind == "recordings":
            return self._lhotse_recording(value)
        if kind == "supervisions":
            name = f"{self.path.parent}\0{value['recording_id']}"
            self._is_gone |= self.outputs.gone.has(name)
            return _within(value, float(self.outputs.durations.get(name) or "inf"))
        count = len(self._named)
        if kind != "cuts" and (spelt := file_in(value)):
            self._respelt(spelt)
        own = self._named[count:]
        new = {name: self._value(item) for name, item in value.items()}
        if kind == "cuts" and isinstance(new.get("recording"), dict):
            # Stored features are of the clean audio.
            new.pop("features", None)
            new = _within(new, new["recording"].get("duration"))
            parts = new.get("supervisions", [])
            if (left_s := new.get("duration")) != value.get("duration"):
                new["supervisions"] = [_within(part, left_s) for part in parts]
        elif own:
            new |= self._true_figures(value, own[0])
        return new

    def _lhotse_recording(self, old: dict[str, Any]) -> dict[str, Any]:
        new, made, rate_hz = {**old, "sources": []}, None, None
        for source in old["sources"]:
            try:
                is_command = source["type"] == "command"
                listed = (
                    parse_command(source["source"]) if is_command else Recording(source["source"])
                )
                listed = listed._replace(path=self._locate(listed.path))
            except (HandsetlabError, LookupError, TypeError, AttributeError) as error:
                self._lose(str(error))
                self._is_gone = True
                break
            if (found := self._entry(listed, is_command)) and not self._is_gone:
                entry, is_command = found
                source = source | {"type": "command" if is_command else "file", "source": entry}
                made = self.outputs.made(self._named[-1])
                rate_hz = (is_command and listed.rate_hz) or made.rate_hz
            new["sources"].append(source)
        name = f"{self.path.parent}\0{old.get('id')}"
        if made is None or rate_hz is None or self._is_gone:
            self.outputs.gone.add(name)
            return old
        transforms = old.get("transforms") or []
        steps = [at for at, step in enumerate(transforms) if step.get("name") == "Resample"]
        if steps:
            step = transforms[steps[0]]
            changed = step | {"kwargs": step["kwargs"] | {"source_sampling_rate": rate_hz}}
            new["transforms"] = [changed if other is step else other for other in transforms]
        else:
            samples = round((old["duration"] if transforms else made.duration_s) * rate_hz)
            new |= {"sampling_rate": rate_hz, "num_samples": samples, "duration": samples / rate_hz}
        self.outputs.durations.add(name, str(new.get("duration", "inf")))
        return new

    def _entry(self, listed: Recording, decoded: bool) -> tuple[str, bool] | None:
        """A file for Kaldi or lhotse, whose paths must be absolute; and whether it is a command.

        One that is `decoded` must come as WAV of 16-bit PCM.
        """
        if output := self.plan.converted_output_of(listed):
            listed = Recording(listed.path, decoder=listed.decoder)
        elif not (output := self.plan.output_of(listed.path)):
            named = len(self._named)
            self._respelt(listed.path)
            if len(self._named) == named:
                self._foreign.append(listed.path)
                return None
            output = self._named[-1]
        target = self._found(output)
        if decoded and not self._is_gone:
            made, wanted = self.outputs.made(output), listed._replace(path=target)
            if command := command_for(wanted, made.storage, made.rate_hz, made.channels):
                return command, True
        return target, False

    def _recordings(self, lines: Iterable[str]) -> Iterator[str]:
        """wav.scp. A file that was listed plainly stays so, if it keeps its form."""

        def rewrite(line: str) -> str:
            name, *rest = line.split(maxsplit=1)
            try:
                listed = kaldi.parse_entry("".join(rest).strip(), self._locate)._replace(name=name)
            except HandsetlabError as error:
                self._lose(f"recording {name}: {error}")
                return ""
            renamed = output_name(listed.path, None) != listed.path
            found = self._entry(listed, bool(listed.decoder) or self.outputs.converts or renamed)
            return f"{name} {found[0]}{' |' if found[1] else ''}\n" if found else ""

        gone, seen = set(), Lookup()
        for line in filter(str.strip, lines):
            if not seen.add(name := line.split()[0]):
                continue
            if new := self._row(rewrite, line):
                yield new
            else:
                gone.add(name)
        for kind, name in kaldi.dependents(self.path.parent, gone) if gone else ():
            self.outputs.gone.add(f"{self.path.parent}\0{kind}\0{name}")

    def _kaldi_list(self, lines: Iterable[str]) -> Iterator[str]:
        def is_gone(kind: str, name: str) -> bool:
            return self.outputs.gone.has(f"{self.path.parent}\0{kind}\0{name}")

        kind = self.path.name.partition("2")[0] if "2" in self.path.name else "utt"
        for line in lines:
            words = line.split()
            if words and is_gone(kind, words[0]):
                continue
            kept = [
                word
                for word in words[1:]
                if self.path.name != "spk2utt" or not is_gone("utt", word)
            ]
            yield line if kept == words[1:] else " ".join([words[0], *kept]) + "\n"


_FIGURES = {
    "rate",
    "bytes",
    "samples",
    "duration",
    "duration_ms",
    "start",
    "start_sample",
    "end_sample",
}


def _figure(value: object) -> float | None:
    try:
        figure = parse_number(value)
    except (ValueError, TypeError):
        return None
    return figure if abs(figure) < float("inf") else None


def _renamed(spelt: str, output: str) -> str:
    folders = re.match(r"(?s).*[/\\]|", spelt)
    return (folders[0] if folders else "") + output.rpartition("/")[2]


def _within(stretch: dict[str, Any], length_s: float | None) -> dict[str, Any]:
    """One of lhotse's stretches, cut back if its recording has turned out shorter than listed."""
    start_s, duration_s = _figure(stretch.get("start")), _figure(stretch.get("duration"))
    if start_s is None or duration_s is None or length_s is None:
        return stretch
    is_past = start_s < length_s < start_s + duration_s - 1e-6
    return stretch | {"duration": length_s - start_s} if is_past else stretch


def _table_line(cells: list[str], separator: str, old: str) -> str:
    ending = old[len(old.rstrip("\r\n")) :]
    if separator in "\t|":
        return separator.join(cells) + ending
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerow(cells)
    return text.getvalue().removesuffix("\r\n") + ending
