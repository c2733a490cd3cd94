"""The parts from which every report is put together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from handsetlab.audio.signal import Audio

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Cell = str | int | float | None


@dataclass(frozen=True)
class Table:
    """Shown on the page, saved as `<name>.csv`, and printed unless `printed` is off."""

    name: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    decimals: int = 1
    printed: bool = True

    def text(self, cell: Cell) -> str:
        if cell is None or cell != cell:
            return "\N{EN DASH}"
        if isinstance(cell, float):
            return f"{round(cell, self.decimals) + 0:.{self.decimals}f}"
        return str(cell)

    def is_numeric(self, column: int) -> bool:
        return not any(isinstance(row[column], str) for row in self.rows)


@dataclass(frozen=True)
class Chart:
    """Shown on the page, and saved as `<name>.png` and `<name>.svg`."""

    name: str
    figure: "Figure"
    caption: str = ""


@dataclass(frozen=True)
class Clips:
    """Spectrograms on one scale, each with a player. The audio is saved under `<name>/`."""

    name: str
    clips: Sequence[tuple[str, Audio]]
    caption: str = "All share one colour scale and one playback gain."
    notes: Sequence[str] = ()
    """A line to stand under each clip."""
    longest_s: float = 8


Block = str | Table | Chart | Clips
"""A string is a paragraph of plain text."""


@dataclass(frozen=True)
class Section:
    heading: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    """`finding` says the outcome in plain words. `notice` says what is simulated or nominal.

    `data` are tables too long for the page, such as every trial's score; they are only saved,
    and so are `files`.
    """

    title: str
    finding: str
    sections: Sequence[Section]
    notice: str = ""
    data: Sequence[Table] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def blocks(self) -> list[Block]:
        return [block for section in self.sections for block in section.blocks]
