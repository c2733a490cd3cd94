"""Tables as CSV and as terminal text."""

import csv
import io
import textwrap

from handsetlab.report.page import Cell, Page, Table

_CSV_DECIMALS = 6
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_csv(table: Table) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    decimals, rows = max(_CSV_DECIMALS, table.decimals), (table.columns, *table.rows)
    writer.writerows([_inert(cell, decimals) for cell in row] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _inert(cell: Cell, decimals: int) -> Cell:
    """A cell that a spreadsheet cannot take for a formula."""
    if isinstance(cell, float):
        return round(float(cell), decimals) if cell == cell else None
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def to_text(table: Table) -> str:
    lines = [list(table.columns), *([table.text(cell) for cell in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = [str.rjust if table.is_numeric(at) else str.ljust for at in range(len(widths))]
    return "\n".join(
        "  ".join(
            pad(cell, width) for pad, cell, width in zip(aligned, line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def summary(page: Page) -> str:
    """The page for the terminal: its printed tables, its finding and its notice."""
    tables = [to_text(block) for block in page.blocks if isinstance(block, Table) and block.printed]
    words = [textwrap.fill(text, 100) for text in (page.finding, page.notice) if text]
    return "\n\n".join([*tables, *words])
