"""Manifests: NeMo's JSON lines, lhotse's, Common Voice's TSV, and plain tables."""

import json
import math
import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from handsetlab.audio.files import rate_of
from handsetlab.corpus import lhotse
from handsetlab.corpus.decoders import Recording
from handsetlab.corpus.list_files import (
    JSON_SUFFIXES,
    OPENING_LINES,
    TABLE_SUFFIXES,
    Locator,
    TableForm,
    chunks_of,
    heading,
    joined,
    names_audio,
    plain_suffix,
    read_lines,
    table_form,
)
from handsetlab.corpus.model import Listed, Utterance, key_of, parts_of, sex_named, speaker_named
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.inheriting import DEGRADE_LOGS
from handsetlab.runtime.lookup import Lookup

# What each field is called by NeMo, Common Voice, SpeechBrain, Hugging Face and people; best first.
_HEADINGS = {
    "file": "audio_filepath audio_path wav_path wav_filename file_name filename file_path filepath "
    "path file fname audio_file wav_file audio wav recording clip",
    "id": "id utt_id utterance_id utt uid",
    "speaker": "speaker speaker_id speakerid speaker_name spk spk_id spkid spkr client_id "
    "talker reader",
    "label": "label",
    "text": "text sentence transcript transcription words wrd normalized_text",
    "sex": "sex gender",
    "subset": "subset split",
    "group": "group session session_id chapter_id video_id",
    "channel": "channel channel_selector side",
    "start": "start start_s start_sec start_seconds start_time starttime begin begin_time onset",
    "end": "end end_s end_sec end_seconds end_time endtime stop_time",
    "offset": "offset",
    "start_ms": "start_ms start_time_ms begin_ms onset_ms offset_ms",
    "end_ms": "end_ms end_time_ms stop_ms",
    "start_sample": "start_sample",
    "end_sample": "end_sample",
    "stop": "stop",
    "duration": "duration duration_s duration_sec duration_seconds dur seconds",
    "duration_ms": "duration_ms",
    "rate": "sampling_rate sample_rate samplerate sample_rate_hz rate_hz rate sr fs",
    "samples": "num_samples n_samples samples sample_count num_frames n_frames frames",
    "bytes": "wav_filesize filesize file_size size_bytes bytes",
}
FIELD_OF_HEADING = {name: field for field, names in _HEADINGS.items() for name in names.split()}
_RANKS = {name: rank for rank, name in enumerate(FIELD_OF_HEADING)}
_TIMES = {"start", "end", "offset", "start_ms", "end_ms", "start_sample", "end_sample"}
# A key of JSON in lower case, whatever the marks between its words.
_TIME_NAMES = (name.replace("_", "[ _-]?") for name in _RANKS if FIELD_OF_HEADING[name] in _TIMES)
_TIME_KEY = re.compile(f'"(?:{"|".join(_TIME_NAMES)})"'.encode())
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
# In a log of calls, `start_time` is when the call was made: a date, or seconds since 1970.
_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d|\d{10}")
_SIDES = {"a": 1, "b": 2, "left": 1, "right": 2}
_NOT_JSON = "this is not a row like the others."
_TOO_WIDE = "it has more cells than the table. Put quotes round a cell that holds the separator."

Row = Mapping[str, Any]
Parsed = tuple[str, list[Listed]]
"""What no other row of the manifest may share, and what the row lists."""


@lru_cache(maxsize=64)
def fields_of(titles: tuple[str, ...]) -> dict[str, str]:
    """For each field that a row with these keys has, the key that holds it."""
    known = [title for title in titles if heading(title) in _RANKS]
    best_last = sorted(known, key=lambda title: -_RANKS[heading(title)])
    fields = {FIELD_OF_HEADING[heading(title)]: title for title in best_last}
    # NeMo's speaker recipes call the speaker `label`. In other tables that is a class or a word.
    label = fields.pop("label", None)
    if label and "audio_filepath" in titles:
        fields.setdefault("speaker", label)
    # NeMo's `offset` is the start. Beside an `onset`, it is the end.
    if offset := fields.pop("offset", None):
        is_end = heading(fields.get("start", "")) == "onset"
        fields["end" if is_end else "start"] = offset
    # SpeechBrain's `start` and `stop`, beside its `wav`, count samples. Other people's are seconds.
    if (stop := fields.pop("stop", None)) and "end" not in fields:
        fields["end_sample" if heading(fields.get("file", "")) == "wav" else "end"] = stop
    if "end_sample" in fields and "start" in fields:
        fields["start_sample"] = fields.pop("start")
    return fields


class BadRow(NamedTuple):
    """A row that is passed over. `number` is its line, or its place in a JSON list."""

    path: Path
    number: int
    cause: str

    def __str__(self) -> str:
        return f"{self.path}, line {self.number}: {self.cause}"


@dataclass(frozen=True)
class Manifest:
    """A file that lists utterances. `kind` is `table`, `json`, or one of lhotse's three."""

    path: Path
    kind: str
    form: TableForm | None = None

    @cached_property
    def parts(self) -> tuple["Manifest", ...]:
        """Itself; or lhotse's recordings and their supervisions, if it is one of such a pair."""
        other = lhotse.companion(self.path, self.kind)
        if other is None:
            return (self,)
        if self.kind == "recordings":
            return self, Manifest(other, "supervisions")
        return Manifest(other, "recordings"), self

    @cached_property
    def has_segments(self) -> bool:
        """Whether any row may be just a stretch of its file. It is told without parsing them."""
        if self.form:
            return not _TIMES.isdisjoint(fields_of(tuple(self.form.headings)))
        found = (
            _TIME_KEY.search(chunk.replace(b"\0", b"").lower()) for chunk in chunks_of(self.path)
        )
        return len(self.parts) > 1 or any(found)

    def grouped_files(self) -> int:
        """The number of files, if the rows of each stand together; else 0. It is quick."""
        if len(self.parts) > 1:
            return 0
        locate, runs = Locator(self.path.parent), array("q")
        file_of = lhotse.only_file if self.kind in ("cuts", "recordings") else file_in
        for spelt, _ in groupby(file_of(row) for _, row in self.rows() if row):
            if not spelt:
                return 0
            runs.append(hash(locate(spelt)))
        hashes = np.frombuffer(runs, np.int64)
        hashes.sort()
        return 0 if (hashes[1:] == hashes[:-1]).any() else len(hashes)

    def rows(self) -> Iterator[tuple[int, Row | None]]:
        """Each row with its line, or None in place of one that cannot be parsed."""
        return _table_rows(self.path, self.form) if self.form else _json_rows(self.path)

    def read(self) -> Iterator[Listed | BadRow]:
        """Its recordings and utterances. One that has no speaker listed has an empty one."""
        locate, recordings = Locator(self.path.parent), Lookup()
        for part in self.parts:
            parse, seen = self._parser(part.kind, recordings), Lookup()
            for number, row in part.rows():
                try:
                    if row is None:
                        raise HandsetlabError(_TOO_WIDE if part.form else _NOT_JSON)
                    identity, listed = parse(row, locate)
                    if not seen.add(identity):
                        raise HandsetlabError(f"'{identity}' is listed twice.")
                except HandsetlabError as error:
                    yield BadRow(part.path, number, str(error))
                except (ValueError, LookupError, TypeError, msgspec.ValidationError) as error:
                    yield BadRow(part.path, number, f"a field is wrong or missing: {error}.")
                else:
                    yield from listed

    def _parser(self, kind: str, recordings: Lookup) -> Callable[[Row, Locator], Parsed]:
        if kind == "cuts":
            return lambda row, locate: (str(row["id"]), list(lhotse.read_cut(row, locate)))
        if kind == "recordings":
            return partial(_recording, recordings if len(self.parts) > 1 else None)
        if kind != "supervisions":
            return partial(_utterance, self.has_segments, self._first_channel())
        if len(self.parts) == 1:
            raise UsageError(
                f"{self.path}: these supervisions name no files. Put their recordings beside them, "
                "under the same name but with 'recordings' for 'supervisions'."
            )
        return partial(_supervision, recordings)

    def _first_channel(self) -> int:
        """NeMo counts channels from 0, and so does any other list that has a channel 0."""
        rows = (row for _, row in self.rows() if row)
        first = next(rows, {})
        title = fields_of(tuple(first)).get("channel")
        if title and any(str(row.get(title)) == "0" for row in chain([first], rows)):
            return 0
        return 1


def open_manifest(path: Path) -> Manifest | None:
    """The manifest in a file, told by its first rows; None if the file is something else."""
    suffix = plain_suffix(path.name)
    if suffix in TABLE_SUFFIXES:
        form = table_form(read_lines(path), FIELD_OF_HEADING)
        return Manifest(path, "table", form) if form else None
    if suffix not in JSON_SUFFIXES:
        return None
    for _, row in islice(_json_rows(path), 10):
        if row and (kind := lhotse.kind_of(row) or ("json" if file_in(row) else None)):
            return Manifest(path, kind)
    return None


def manifests_among(paths: Iterable[Path]) -> Iterator[Manifest]:
    """The manifests among a corpus's other files, with each pair of lhotse's once."""
    for path in paths:
        manifest = None
        with suppress(HandsetlabError):
            try:
                manifest = None if path.name in DEGRADE_LOGS else open_manifest(path)
            except HandsetlabError:
                manifest = _undecodable_table(path)
        if manifest and manifest.kind != "supervisions":
            yield manifest


def _undecodable_table(path: Path) -> Manifest | None:
    """A table in another encoding still shows its headings. Reading it then names the cause."""
    opening = next(chunks_of(path), b"").decode("ascii", "ignore").splitlines()
    form = (
        table_form(opening, FIELD_OF_HEADING) if plain_suffix(path.name) in TABLE_SUFFIXES else None
    )
    return Manifest(path, "table", form) if form and form.headings else None


def require_manifest(path: Path) -> Manifest:
    if manifest := open_manifest(path):
        return manifest
    raise UsageError(
        f"{path}: this file lists no audio. A corpus is a folder or a manifest: JSON lines from "
        "NeMo or lhotse, or a CSV or TSV table with the columns file, speaker and text."
    )


def listed_files(path: Path, problems: list[str]) -> list[Path]:
    """The files of a manifest that lists them whole. Its wrong rows are put in `problems`."""
    files = []
    for row in require_manifest(path).read():
        if isinstance(row, BadRow):
            problems.append(str(row))
        elif (spoken := row.utterance) and (spoken.is_segment or spoken.channel):
            raise UsageError(
                f"{path}: it lists segments or sides of files, and this command takes whole "
                "files. Name the files or their folder."
            )
        elif spoken:
            files.append(spoken.path)
    return files


def holds_json_lines(lines: Iterable[str]) -> bool:
    """Whether JSON has a row on each line. NeMo calls such a file .json too."""
    opening = list(islice(filter(str.strip, lines), 10))
    rows = [line for line in opening if line[0] == "{" and line.rstrip().endswith("}")]
    return len(rows) > 1 or (len(rows) == 1 and opening[0][0] != "[" and len(opening[0]) > 2)


def _json_rows(path: Path) -> Iterator[tuple[int, Row | None]]:
    if not holds_json_lines(read_lines(path)):
        yield from enumerate(_rows_in(parse_json("".join(read_lines(path)))), start=1)
        return
    for number, line in enumerate(read_lines(path), start=1):
        if line.strip():
            yield from ((number, row) for row in _rows_in(parse_json(line)))


def parse_json(text: str) -> Any:
    """None if it is not JSON."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        # Python's own writer puts NaN where the standard has none.
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


def _rows_in(value: Any) -> Iterator[Row | None]:
    """One row, a list of rows, or SpeechBrain's rows by their ids."""
    if isinstance(value, list):
        yield from (row if isinstance(row, dict) else None for row in value)
    elif not isinstance(value, dict):
        yield None
    elif all(isinstance(row, dict) for row in value.values()) and not file_in(value):
        yield from ({"id": name} | row for name, row in value.items())
    else:
        yield value


def _table_rows(path: Path, form: TableForm) -> Iterator[tuple[int, Row | None]]:
    rows = _table_cells(path, form)
    opening = list(islice(rows, 0 if form.headings else OPENING_LINES))
    titles = form.headings or _unheaded([cells for _, cells in opening])
    for number, cells in chain(opening, rows):
        row = dict(zip(titles, cells, strict=False))
        if form.root:
            row["file"] = joined(form.root, row["file"])
        yield number, None if any(cells[len(titles) :]) else row


def _table_cells(path: Path, form: TableForm) -> Iterator[tuple[int, list[str]]]:
    number = form.first + 1
    for written, cells in form.records(islice(read_lines(path), form.first, None)):
        cells = [cell.strip() for cell in cells]
        cells = list(map(_unquoted, cells)) if form.separator in "\t|" else cells
        if any(cells) and not written.startswith("#"):
            yield number, cells
        number += written.count("\n")


def _unquoted(cell: str) -> str:
    """Between tabs, a spreadsheet quotes a whole cell, and Common Voice leaves quotes as text."""
    is_quoted = cell.startswith('"') and re.fullmatch(r'"([^"]|"")*"', cell)
    return cell[1:-1].replace('""', '"') if is_quoted else cell


def _unheaded(rows: list[list[str]]) -> list[str]:
    """Only the documented order, file, speaker and text, tells more than which cell is the file."""
    cells = rows[0]
    # Words, a length in seconds and a second file are no speaker's name.
    seconds = (cell for row in rows for cell in row[1:2])
    if names_audio(cells[0]) and len(cells) <= 3 and not any(map(_is_no_name, seconds)):
        return ["file", "speaker", "text"]
    first = next((at for at, cell in enumerate(cells) if names_audio(cell)), None)
    return ["file" if at == first else f"column {at}" for at in range(len(cells))]


def _is_no_name(cell: str) -> bool:
    return names_audio(cell) or bool(re.search(r"\s|^\d+[.,]\d+$|[.?!\u3002]$", cell))


def file_in(row: Row) -> str | None:
    named = row.get(fields_of(tuple(row)).get("file", ""))
    if isinstance(named, dict):
        named = named.get("path")
    if isinstance(named, str) and ("audio_filepath" in row or names_audio(named)):
        return named
    return next(filter(names_audio, row.values()), None)


def _utterance(segmented: bool, first_channel: int, row: Row, locate: Locator) -> Parsed:
    spelt = file_in(row)
    if not spelt and isinstance(row.get("audio_filepath"), list):
        raise HandsetlabError("it names a file for each channel. Give each a row of its own.")
    if not spelt or "\0" in spelt:
        raise HandsetlabError("it names no audio file.")
    given = {
        field: value
        for field, title in fields_of(tuple(row)).items()
        if (value := row[title]) is not None and value != ""
    }
    path = locate(spelt)
    named = [cell for cell in row.values() if cell is not spelt and names_audio(cell)]
    # Spaces separate the cells of VoxCeleb's lists, and elsewhere belong to a file's name.
    if len(row) == 1 and " " in spelt and not os.path.lexists(path):
        first, *rest = [*filter(names_audio, spelt.split())] or [spelt]
        if os.path.lexists(locate(first)):
            path, named = locate(first), rest
    others = [other for other in map(locate, named) if other != path and os.path.lexists(other)]
    start_s, end_s = _times(given, path) if segmented else (0.0, None)
    channel = _channel(given.get("channel"), 0 if "channel_selector" in row else first_channel)
    stretch = (f":{channel}" if channel else "") + (f"@{start_s:.10g}" if start_s else "")
    key = str(given["id"]) if "id" in given else key_of(locate.name_of(path)) + stretch
    utterance = Utterance(
        Path(path),
        key,
        speaker_named(given.get("speaker")),
        parts_of(key)[-1],
        sex=sex_named(given.get("sex")),
        subset=str(given["subset"]).lower() if "subset" in given else None,
        channel=channel,
        start_s=start_s,
        end_s=end_s,
        group=str(given["group"]) if "group" in given else None,
        text=str(given["text"]) if "text" in given else None,
    )
    listed = [Listed(Recording(path), utterance), *(Listed(Recording(file)) for file in others)]
    return key if "id" in given else " and ".join([path + stretch, *others]), listed


def _times(given: Row, path: str) -> tuple[float, float | None]:
    end_s = None
    if _DATE.match(str(given.get("start", given.get("start_ms")))) and "start_sample" not in given:
        return 0.0, None
    if "start_sample" in given and "end_sample" in given:
        rate_hz = rate_of(Path(path))
        start_s, end_s = int(given["start_sample"]) / rate_hz, int(given["end_sample"]) / rate_hz
    else:
        start_s, end_s = _seconds(given, "start") or 0.0, _seconds(given, "end")
        if end_s == -1:
            end_s = None
        elif end_s is None and (duration_s := _seconds(given, "duration") or 0) > 0:
            end_s = start_s + duration_s
    if not 0 <= start_s < (math.inf if end_s is None else end_s) or end_s == math.inf:
        raise HandsetlabError("start and end are in seconds from 0, and the end comes later.")
    return start_s, end_s


def _seconds(given: Row, field: str) -> float | None:
    """A time that is given in seconds, in milliseconds or as on a clock."""
    if field not in given:
        return parse_number(given[f"{field}_ms"]) / 1000 if f"{field}_ms" in given else None
    if isinstance(given[field], str) and (clock := _CLOCK.fullmatch(given[field])):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + parse_number(clock[3])
    return parse_number(given[field])


def parse_number(value: Any) -> float:
    try:
        return float(value.replace(",", ".") if isinstance(value, str) else value)
    except (ValueError, TypeError):
        raise ValueError(f"{value!r} is not a number") from None


def _channel(value: Any, first: int) -> int | None:
    """The side, from 1. Many tables use the word for something else, such as a kind of line."""
    text = str(value).lower()
    return (int(text) + 1 - first or 1) if text.isdecimal() else _SIDES.get(text)


def _recording(kept: Lookup | None, row: Row, locate: Locator) -> Parsed:
    """It is `kept` for the supervisions that follow. With none, it is one utterance."""
    recording = msgspec.convert(row, lhotse.Sources)
    listed = recording.files(locate)
    if kept:
        kept.add(recording.id, json.dumps(row))
    else:
        channels = recording.sources[0].channels
        whole = lhotse.Supervision(recording.id, recording.id, 0.0, recording.duration, channels)
        listed.append(lhotse.utterance_of(whole, recording, locate))
    return recording.id, listed


def _supervision(recordings: Lookup, row: Row, locate: Locator) -> Parsed:
    supervision = msgspec.convert(row, lhotse.Supervision)
    recording = recordings.get(supervision.recording_id)
    if recording is None:
        raise HandsetlabError(f"the recording '{supervision.recording_id}' is not listed.")
    sources = msgspec.json.decode(recording, type=lhotse.Sources)
    return supervision.id, [lhotse.utterance_of(supervision, sources, locate)]
