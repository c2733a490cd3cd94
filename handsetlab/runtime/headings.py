"""Finding the header of a user's table, and which of its columns is which."""

import re
from collections.abc import Mapping, Sequence
from itertools import dropwhile, takewhile

from handsetlab.runtime.errors import HandsetlabError

Line = tuple[int, list[str]]
"""A line's number and its cells."""
Columns = Mapping[str, Sequence[str]]
"""Each column's name, and the other words that may head it, best first."""

_UNITS = re.compile(r"(?i)[(\[]?(hz|db ?[a-z]{0,3}|s|-+|)[)\]]?")
_ENDS_IN_UNIT = re.compile(r"(?i)([(\[](hz|db).*|_(hz|db))$")
_FILLERS = {"id", "name", "hz", "db"}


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
