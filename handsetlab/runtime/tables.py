"""Users' text files and tables, read as people and spreadsheets save them."""

import csv
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.headings import find_header, is_units

_SEPARATORS = ("\t", ";", ",", "|")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")


def read_text(path: Path) -> str:
    """UTF-8 text. Stray bytes, as in an old comment or a file name, pass through unchanged."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise HandsetlabError(f"{path}: cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise HandsetlabError(f"{path}: not UTF-8 text (UTF-16, or a workbook?). Save it as UTF-8.")
    return text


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
        text = text.replace(",", ".")
        if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text):
            hint = "" if self.headings else " If it is a heading, the columns should be headed: "
            raise HandsetlabError(
                f"{self.place}: {column} '{self[column]}' is not a number."
                + (hint and f"{hint}{', '.join(self.cells)}.")
            )
        return float(text)


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], optional: Sequence[str] = ()
) -> list[Row]:
    """Read a table whose `columns` map each name to other words that may head that column.

    Tabs, semicolons, commas, bars or spaces separate cells. Letter case, empty rows, `#` comments,
    further columns and a title above the header make no difference. With no header, the columns
    are taken in the order given. An `optional` column may be absent, and then reads as empty.
    """
    lines = [
        (number, line)
        for number, line in enumerate(read_text(path).splitlines(), start=1)
        if line.strip(' \t;,|"') and not line.lstrip().startswith(("#", "sep=", "```"))
    ]
    required = [name for name in columns if name not in optional]
    separator = _separator([line for _, line in lines], len(required))
    rows = [(number, _cells(line, separator, f"{path}, line {number}")) for number, line in lines]
    with concerning(path):
        header, places = find_header(rows, columns, required)
    marks = _decimal_marks([cell for _, cells in rows for cell in cells], separator)
    headings = {name: header[1][at] for name, at in places.items() if header[1]}
    table = []
    for number, cells in rows:
        if number < header[0] or cells == header[1] or is_units(cells):
            continue
        found = {name: cells[at] if at < len(cells) else "" for name, at in places.items()}
        row = Row(f"{path}, line {number}", dict.fromkeys(columns, "") | found, marks, headings)
        missing = [name for name in required if not row[name]]
        if missing or any(cells[len(header[1]) or len(columns) :]):
            cause = f"no {missing[0]} in this row" if missing else "more cells than columns"
            raise HandsetlabError(
                f"{row.place}: {cause}. Give the table a header with: {', '.join(required)}; "
                "and fill in one of each on every row."
            )
        table.append(row)
    if not table:
        raise HandsetlabError(f"{path}: no rows. It should have: {', '.join(required)}.")
    return table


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


def _cells(line: str, separator: str | None, place: str) -> list[str]:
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
        raise HandsetlabError(f"{place}: cannot be split into cells: {error}.") from None
    return [cell.strip() for cell in cells]
