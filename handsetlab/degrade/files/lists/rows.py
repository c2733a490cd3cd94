"""Tables, JSON and any other text, a row at a time. What does not change keeps its bytes."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any

from handsetlab.corpus.lhotse import kind_of
from handsetlab.corpus.list_files import (
    JSON_SUFFIXES,
    OPENING_LINES,
    TABLE_SUFFIXES,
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
)
from handsetlab.degrade.files.lists import kaldi, lhotse
from handsetlab.degrade.files.lists.paths import EMBEDDED, Paths, true_figures

# A line of more words is prose, and stays even if it speaks of a file that is not in the output.
_LIST_WORDS = 4
_SAMPLE_KEYS = {"array", "samples", "waveform", "audio", "wav", "speech"}
# A tenth of a second of telephone audio.
_LEAST_SAMPLES = 800


def relisted(paths: Paths, lines: Iterator[str]) -> Iterable[str]:
    """The new text of a file, from its old lines with their own endings."""
    suffix, opening = plain_suffix(paths.list.name), list(islice(lines, OPENING_LINES))
    lines = chain(opening, lines)
    if kaldi.lists_recordings(paths.list):
        return kaldi.recordings(paths, lines)
    if kaldi.depends_on_recordings(paths.list):
        return kaldi.dependent(paths, lines)
    if suffix in JSON_SUFFIXES:
        return _json_lines(paths, lines) if holds_json_lines(opening) else _json(paths, lines)
    if suffix in TABLE_SUFFIXES and (form := table_form(opening, FIELD_OF_HEADING)):
        return _table(paths, lines, form)
    return map(partial(_line, paths), lines)


def _line(paths: Paths, line: str) -> str:
    if len(line.split(maxsplit=_LIST_WORDS)) > _LIST_WORDS:
        return paths.in_text(line)
    return paths.row(paths.in_text, line) or ""


def _id_key(row: Iterable[str]) -> str | None:
    """An id may look like its file's name, and must stay as it is all the same."""
    fields: Mapping[str, str] = fields_of(tuple(row))
    return fields.get("id") if "file" in fields else None


def _table(paths: Paths, lines: Iterator[str], form: TableForm) -> Iterator[str]:
    kept = [at for at, title in enumerate(form.headings) if title == _id_key(form.headings)]

    def rewrite(cells: list[str]) -> list[str]:
        if form.root:
            cells = [joined(form.root, cells[0]), *cells[1:]]
        new = [cell if at in kept else paths.in_cell(cell) for at, cell in enumerate(cells)]
        if paths.named and form.headings:
            row = dict(zip(form.headings, (cell.strip(' "') for cell in cells), strict=False))
            for title, value in true_figures(paths, row, paths.named[0]).items():
                mark = "," if "," in row[title] else "."
                new[form.headings.index(title)] = str(value).replace(".", mark)
        if form.root:
            new[0] = new[0].removeprefix(f"{paths.plan.out}{os.sep}")
        return new

    for line in islice(lines, form.first):
        yield f"{paths.plan.out}{_ending(line)}" if form.root else paths.in_text(line)
    number = form.first + 1
    for written, cells in form.records(lines):
        if not (paths.plan.manifest or any(names_audio(cell.strip(' "')) for cell in cells)):
            yield _line(paths, written)
        elif (new := paths.row(rewrite, cells, number)) is not None:
            yield written if new == cells else _joined(new, form.separator) + _ending(written)
        number += written.count("\n") or 1


def _joined(cells: list[str], separator: str) -> str:
    if separator in "\t|":
        return separator.join(cells)
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def _ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _json_lines(paths: Paths, lines: Iterator[str]) -> Iterator[str]:
    rewrite = partial(_value, paths)
    for number, line in enumerate(lines, start=1):
        if (row := parse_json(line)) is None:
            yield paths.row(paths.in_text, line, number) or ""
        elif (new := paths.row(rewrite, row, number)) is not None:
            yield (
                line if new == row else json.dumps(new, ensure_ascii=line.isascii()) + _ending(line)
            )


def _json(paths: Paths, lines: Iterator[str]) -> Iterable[str]:
    text = "".join(lines)
    if (document := parse_json(text)) is None:
        return map(partial(_line, paths), text.splitlines(keepends=True))
    if (new := _rows(paths, document, is_top=True)) == document:
        return [text]
    return [json.dumps({} if new is None else new, ensure_ascii=text.isascii(), indent=1), "\n"]


def _rows(paths: Paths, value: Any, is_top: bool = False) -> Any:
    """A JSON document, whose rows may be at any depth, in lists or under their ids or files."""
    is_row = isinstance(value, dict) and (file_in(value) or kind_of(value) or _has_samples(value))
    if is_row or not isinstance(value, list | dict):
        return paths.row(partial(_value, paths), value)
    kept = {}
    named = value.items() if isinstance(value, dict) else enumerate(value)
    for number, (name, old) in enumerate(named, start=1):
        is_id = isinstance(old, dict) and file_in(old)
        rewrite = str if is_id else partial(_value, paths)
        new_name = paths.row(rewrite, name, number if is_top else 0)
        if new_name is not None and ((new := _rows(paths, old)) is not None or old is None):
            kept[new_name] = new
    return kept if isinstance(value, dict) else list(kept.values())


def _has_samples(row: Mapping[str, Any]) -> bool:
    """Whether a row holds a waveform as a list of numbers, as `datasets` exports one."""
    lists = (row[key] for key in _SAMPLE_KEYS & row.keys() if isinstance(row[key], list))
    return any(
        len(items) >= _LEAST_SAMPLES and isinstance(items[0], int | float) for items in lists
    )


def _value(paths: Paths, value: Any) -> Any:
    if isinstance(value, str):
        return paths.in_cell(value)
    if isinstance(value, list):
        return [_value(paths, item) for item in value]
    if not isinstance(value, dict):
        return value
    if _has_samples(value):
        paths.lose(EMBEDDED)
        return value
    kind = kind_of(value)
    if kind == "recordings":
        return lhotse.recording(paths, value)
    if kind == "supervisions":
        return lhotse.supervision(paths, value)
    spelt, kept = file_in(value), "id" if kind else _id_key(value)
    output = paths.named[-1] if spelt and paths.respelt(spelt) else None
    new = {key: item if key == kept else _value(paths, item) for key, item in value.items()}
    if kind == "cuts":
        return lhotse.cut(new)
    return new | true_figures(paths, value, output) if output else new
