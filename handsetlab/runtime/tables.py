"""Users' text files and tables, read as people and spreadsheets save them."""

import csv
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from pathlib import Path

import webencodings

from handsetlab.runtime.errors import HandsetlabError, concerning

Line = tuple[int, list[str]]
"""A line's number and its cells."""
Columns = Mapping[str, Sequence[str]]
"""Each column's name, and the other words that may head it, best first."""

_UNITS = re.compile(r"(?i)[(\[]?(hz|db ?[a-z]{0,3}|s|-+|)[)\]]?")
_ENDS_IN_UNIT = re.compile(r"(?i)([(\[](hz|db).*|_(hz|db))$")
_FILLERS = {"id", "name", "hz", "db"}

_SEPARATORS = ("\t", ";", ",", "|")
_RECORD = re.compile(r'(?m)(?:(?:^|(?<=[,;\t|]))"(?:[^"]|"")*+"(?=[,;\t|]|$)|.)*\n?')
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_TWO_NUMBERS = re.compile(r'(?i)[\s|,;"]*[-+]?\.?\d[-+.\de]*k?( ?hz)?[\s|,;"]+\W?\.?\d')
_DATE = re.compile(r"\d{1,4}([-./])\d\d?\1\d{1,4}\b")
_DECIMAL_COMMAS = re.compile(r"\s*\d+(,\d+)?(\s+[-+]?\d+(,\d+)?)+\s*")
_NO_LEVEL_AT_ZERO = re.compile(r"(?i)0[.,]?0*[\s,;]+-?(inf|nan)")
_AT_1_KHZ = re.compile(r"(?i)\s*1(000| ?k) ?hz")
# A remark after a row's numbers, and a unit after one of them.
_AFTER_A_NUMBER = re.compile(r"(?i)\s(#|//).*|(?<=[\dk]) ?(hz|db)\b")
# Room EQ Wizard starts a note with a star, ARTA with any sign, and miniDSP with an open quote.
_NOTE_MARKS = "*\"';%!/ "
_SAVE_AS = "Save it as UTF-8 (in Excel, as 'CSV UTF-8')."


def is_units(cells: Sequence[str]) -> bool:
    return all(map(_UNITS.fullmatch, cells))


def names_first_column(cells: Sequence[str], columns: Columns) -> bool:
    return next(iter(columns)) in _places(cells, columns)


def find_header(
    rows: Sequence[Line], columns: Columns, required: Sequence[str]
) -> tuple[Line, dict[str, int]]:
    """The header row, or an empty one at line 0, and the place of each column."""

    def could_be(row: Line) -> bool:
        return _places(row[1], columns).keys() >= set(required)

    def doubt(row: Line) -> tuple[bool, bool, int]:
        known = _FILLERS.union(columns, *columns.values())
        strange = sum(len(_words(cell) - known) for cell in row[1])
        return len(row[1]) != len(rows[-1][1]), is_units(row[1]), strange

    # A title above the header, or a row of units below it, may use the same words.
    run = list(takewhile(could_be, dropwhile(lambda row: not could_be(row), rows[:50])))
    header = min(reversed(run), key=doubt, default=None)
    # Rows that are equally doubtful, such as speaker_a and speaker_b, are data.
    if header is None or (doubt(header)[2] and list(map(doubt, run)).count(doubt(header)) > 1):
        _require_no_partial_header(rows[:1], columns, required)
        return (0, []), {name: at for at, name in enumerate(columns)}
    places = _places(header[1], columns)
    for name, found in places.items():
        if len(found) > 1:
            rivals = " or ".join(f"'{header[1][at]}'" for at in found)
            raise HandsetlabError(f"the {name} could be {rivals}. Head one of them {name}.")
    return header, {name: found[0] for name, found in places.items()}


def _require_no_partial_header(
    rows: Sequence[Line], columns: Columns, required: Sequence[str]
) -> None:
    for _, cells in rows:
        missing = [name for name in required if name not in _places(cells, columns)]
        if missing and sum(cell.lower() in columns for cell in cells) >= 2:
            raise HandsetlabError(
                f"the header has no column {missing[0]}. It needs: {', '.join(required)}."
            )


def _places(cells: Sequence[str], columns: Columns) -> dict[str, list[int]]:
    """The cells that head each column by the best of its words; `level` beats `noise level`."""
    free = dict(enumerate(map(_words, cells)))
    places = {}
    for name, other_words in columns.items():
        for word in (name, *other_words):
            if bare := {at: own - _FILLERS for at, own in free.items() if word in own}:
                places[name] = [at for at in bare if not any(b < bare[at] for b in bare.values())]
                del free[places[name][0]]
                break
    return places


def _words(cell: str) -> set[str]:
    # With a digit or a file suffix it is data ("line_07", "file.wav"), unless it ends in a unit.
    is_data = re.search(r"\d|\.\w{3,4}$", cell) and not _ENDS_IN_UNIT.search(cell)
    return set() if is_data else set(re.findall(r"[a-z]+", cell.lower()))


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise HandsetlabError(f"{path}: cannot be read: {error.strerror}.") from None
    with concerning(path):
        return decode_text(content)


def decode_text(content: bytes) -> str:
    """UTF-8, or the UTF-16 that a byte order mark announces, as Windows PowerShell writes it.

    Nothing is guessed: a wrong guess at a code page would change names and words unnoticed.
    """
    try:
        text, _ = webencodings.decode(content, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise HandsetlabError(
            f"line {line}: the byte 0x{error.object[error.start]:02X} is not "
            f"{error.encoding.upper()} text. The file has another encoding, such as Windows-1252, "
            f"or is not a text file. {_SAVE_AS}"
        ) from None
    if "\0" in text:
        raise HandsetlabError(
            "it holds zero bytes, so it is a workbook or another binary file, UTF-32, or UTF-16 "
            f"with no byte order mark. {_SAVE_AS}"
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


@dataclass(frozen=True)
class Row:
    """One row of a table: its cells by column name, and its place for messages.

    `decimal_marks` are those that the table shows beyond doubt; they settle a number such as 1,000.
    """

    place: str
    cells: Mapping[str, str]
    decimal_marks: str
    headings: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells[column]

    def number(self, column: str) -> float:
        text = re.sub(r"(?i)\s|hz$|db$", "", self[column]).replace("\N{MINUS SIGN}", "-")
        grouped = _GROUPED.fullmatch(text)
        if grouped and grouped[1] not in self.decimal_marks:
            raise HandsetlabError(
                f"{self.place}: the mark in '{self[column]}' could be for thousands or for "
                "decimals. Save the table with no thousands separator."
            )
        text = re.sub(r"(?<=\d)k$", "e3", text.replace(",", "."))
        if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text):
            hint = "" if self.headings else " If it is a heading, the columns should be headed: "
            raise HandsetlabError(
                f"{self.place}: {column} '{self[column]}' is not a number."
                + (hint and f"{hint}{', '.join(self.cells)}.")
            )
        return float(text)


def read_table(
    path: Path,
    columns: Columns,
    optional: Sequence[str] = (),
    *,
    numeric: bool = False,
) -> list[Row]:
    """Read a table whose `columns` map each name to other words that may head that column.

    Tabs, semicolons, commas, bars or spaces separate cells. Letter case, empty rows, `#` comments,
    further columns and a title above the header make no difference. With no header, the columns
    are taken in the order given. An `optional` column may be absent, and then reads as empty.

    A `numeric` table is a curve, as measuring tools and microphone makers export them: any notes
    may stand around the numbers, and with no header further columns such as phase are ignored.
    """
    text = read_text(path)
    lines = [
        (number, line)
        for number, line in (enumerate(text.splitlines(), start=1) if numeric else _records(text))
        if line.strip(' \t;,|"') and not line.lstrip().startswith(("#", "sep=", "```"))
    ]
    required = [name for name in columns if name not in optional]
    with concerning(path):
        separator, rows = _curve_rows(lines, columns) if numeric else _rows(lines, len(required))
        header, places = find_header(rows, columns, required)
    marks = _decimal_marks([cell for _, cells in rows for cell in cells], separator)
    headings = {name: header[1][at] for name, at in places.items() if header[1]}
    width = len(header[1]) or len(columns)
    if numeric and not header[1] and _has_further_columns(rows, width, separator):
        width = len(rows[0][1])
    table = []
    for number, cells in rows:
        if number < header[0] or cells == header[1] or is_units(cells):
            continue
        found = {name: cells[at] if at < len(cells) else "" for name, at in places.items()}
        row = Row(f"{path}, line {number}", dict.fromkeys(columns, "") | found, marks, headings)
        missing = [name for name in required if not row[name]]
        if missing or any(cells[width:]):
            cause = f"no {missing[0]} in this row" if missing else "more cells than columns"
            raise HandsetlabError(
                f"{row.place}: {cause}. Give the table a header with: {', '.join(required)}; "
                "and fill in one of each on every row."
            )
        table.append(row)
    if not table:
        raise HandsetlabError(f"{path}: no rows. It should have: {', '.join(required)}.")
    return table


def _records(text: str) -> Iterator[tuple[int, str]]:
    """Numbered lines, but a quoted cell that holds a line break stays on the line that it began."""
    number = 1
    for found in _RECORD.finditer(text):
        yield number, found[0].removesuffix("\n").replace("\n", " ")
        number += found[0].count("\n")


def _rows(lines: Sequence[tuple[int, str]], width: int) -> tuple[str | None, list[Line]]:
    separator = _separator([line for _, line in lines], width)
    return separator, [(number, _cells(line, separator, number)) for number, line in lines]


def _curve_rows(
    lines: Sequence[tuple[int, str]], columns: Columns
) -> tuple[str | None, list[Line]]:
    """The rows of numbers, below whichever of the notes above them could be their header."""
    places = [
        at
        for at, (_, line) in enumerate(lines)
        if _TWO_NUMBERS.match(line) and not _DATE.match(line)
    ]
    if not places:
        return _rows(lines, len(columns))
    # A microphone's sensitivity, as in "1000Hz -38.1", is the one line that spells out its unit.
    with_unit = [at for at in places if "hz" in lines[at][1].lower()]
    is_sensitivity = (
        with_unit == places[:1] and len(places) > 2 and _AT_1_KHZ.match(lines[places[0]][1])
    )
    first = places[1] if is_sensitivity else places[0]
    # A footer is passed over, unless it has a digit and so may be a row with a slip in it.
    numbers = [
        (number, _AFTER_A_NUMBER.sub("", line))
        for at, (number, line) in enumerate(lines[first:], start=first)
        if line[0] not in "*%!/'" and (at <= places[-1] or re.search(r"\d", line))
    ]
    if all(_DECIMAL_COMMAS.fullmatch(line) and "\t" not in line for _, line in numbers):
        separator, rows = None, [(number, line.split()) for number, line in numbers]
    else:
        separator, rows = _rows(numbers, len(columns))
    above = []
    for number, line in lines[:first]:
        bare = line.lstrip(_NOTE_MARKS.replace(separator or "", "")).replace('"', "")
        is_divided = separator is not None and separator in bare
        cells = _cells(bare, separator if is_divided else None, number)
        as_wide = len(cells) == len(rows[0][1])
        is_note = (line[0] in _NOTE_MARKS and bare[:1].isdigit()) or _AT_1_KHZ.match(bare)
        if is_note or re.search("[=:]", bare) or _DATE.match(bare) or _NO_LEVEL_AT_ZERO.match(bare):
            continue
        has_units = re.search(r"(?i)\bhz\b.*\bdb", bare)
        is_heading = names_first_column(cells, columns) and (as_wide or is_divided or has_units)
        # Unknown headings and a first row with a slip in it are kept, to be refused and not lost.
        is_row = as_wide and (line[0].isdigit() or (is_divided and not re.search(r"\d", bare)))
        if is_heading or (is_row and number == lines[first - 1][0]):
            above.append((number, cells))
    return separator, above + rows


def _has_further_columns(rows: Sequence[Line], width: int, separator: str | None) -> bool:
    """Whether all rows have the same extra cells, and not from decimal commas that were split."""
    has_points = any("." in cell for _, cells in rows for cell in cells)
    is_even = all(width < len(cells) == len(rows[0][1]) for _, cells in rows)
    return bool(rows) and is_even and (separator != "," or has_points)


def _decimal_marks(cells: Sequence[str], separator: str | None) -> str:
    clear = (cell for cell in cells if not _GROUPED.fullmatch(cell))
    marks = {found[1] for cell in clear if (found := re.fullmatch(r"\W?\d*([.,])\d+", cell))}
    # Spreadsheets separate by semicolons where the decimal mark is a comma.
    return "".join(marks) or ("" if separator == ";" else ".")


def _separator(lines: Sequence[str], width: int) -> str | None:
    for separator in _SEPARATORS:
        if 2 * sum(line.count(separator) >= max(1, width - 1) for line in lines) > len(lines):
            return separator
    return None


def _cells(line: str, separator: str | None, number: int) -> list[str]:
    try:
        if separator is None:
            # A unit in brackets belongs to the heading before it, and a leading star to none.
            line = re.sub(r"^\* +| +(?=[(\[])", "", line)
            words = shlex.split(line, posix=False) if '"' in line else line.split()
            return [word.strip('"') for word in words]
        cells = next(
            csv.reader([line.removeprefix("* ")], delimiter=separator, skipinitialspace=True)
        )
    except (csv.Error, ValueError) as error:
        raise HandsetlabError(f"line {number}: cannot be split into cells: {error}.") from None
    return [cell.strip() for cell in cells]
