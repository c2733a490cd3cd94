"""The page of a study of several recognisers: their paired differences, and then each one's own."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from handsetlab.report.figures import COLOURS, GREY, drawing
from handsetlab.report.page import Block, Chart, Clips, Page, Section, Table
from handsetlab.report.study import span
from handsetlab.study.core.scores import Difference, StudyResult

_FIGURES = {"share": "Share of the loss", "loss": "Loss", "error": "Error"}
_MEANING = (
    "Every recogniser heard the very same audio, so differences are paired by speaker, and are "
    "surer than the recognisers' own intervals suggest. Below zero, the first named does better."
)


def side_by_side_page(result: StudyResult, page_of_one: Callable[[Any], Page]) -> Page:
    """The first recogniser's files keep their usual names, and each other's get a folder."""
    results: list[StudyResult] = [replace(result, others=(), differences=()), *result.others]
    names = [one.settings["recognizer"]["name"] for one in results]
    pages = list(map(page_of_one, results))
    sections = _differences(result.differences)
    data: list[Table] = []
    files: dict[str, bytes] = {}
    for number, (name, page) in enumerate(zip(names, pages, strict=True), start=1):
        word = re.sub(r"\W+", "-", name)[-40:].strip("-")
        folder = f"{number}-{word}/" if number > 1 else ""
        for section in page.sections:
            blocks = [
                _as_own(block, name, folder)
                for block in section.blocks
                if not (folder and isinstance(block, Clips))
            ]
            sections += [Section(f"{name}: {section.heading}", blocks)] if blocks else []
        data += [replace(table, name=folder + table.name) for table in page.data]
        files |= {folder + file: content for file, content in page.files.items()}
    findings = [f"With {name}: {page.finding}" for name, page in zip(names, pages, strict=True)]
    sentences = (text for page in pages for text in re.split(r"(?<=\.) (?=[A-Z])", page.notice))
    return Page(
        pages[0].title,
        " ".join([*_verdicts(result.differences), *findings]),
        sections,
        " ".join(dict.fromkeys(sentences)),
        data,
        files,
    )


def _as_own(block: Block, recognizer: str, folder: str) -> Block:
    if isinstance(block, Table):
        # The terminal shows no headings, so a printed table says itself whose it is.
        first = f"{block.columns[0]} ({recognizer})" if block.printed else block.columns[0]
        block = replace(block, columns=[first, *block.columns[1:]])
    return block if isinstance(block, str) else replace(block, name=folder + block.name)


def _leading(differences: Sequence[Difference]) -> list[Difference]:
    """Those of the kind that answers the study's own question."""
    kind = next(kind for kind in _FIGURES if any(gap.figure == kind for gap in differences))
    return [gap for gap in differences if gap.figure == kind]


def _by_pair(differences: Sequence[Difference]) -> dict[tuple[str, str], list[Difference]]:
    pairs: dict[tuple[str, str], list[Difference]] = {}
    for gap in differences:
        pairs.setdefault((gap.recognizer, gap.than), []).append(gap)
    return pairs


def _is_clear(gap: Difference) -> bool:
    return gap.interval_pts[0] * gap.interval_pts[1] > 0


def _verdicts(differences: Sequence[Difference]) -> list[str]:
    sentences = []
    for (name, than), gaps in _by_pair(_leading(differences) if differences else ()).items():
        verb, where = ("errs", "on") if gaps[0].figure == "error" else ("loses", "to")
        clear = sorted(filter(_is_clear, gaps), key=lambda gap: -abs(gap.difference_pts))
        parts = [
            f"{abs(gap.difference_pts):.1f} points {'less' if gap.difference_pts < 0 else 'more'} "
            + ("in total" if gap.name == "total" else f"{where} {gap.name}")
            for gap in clear[:3]
        ]
        sentences.append(
            f"Beside {than}, {name} {verb} {', and '.join(parts)}."
            if parts
            else f"With this much speech, it is not certain that {name} {verb} more or less than "
            f"{than}."
        )
    return sentences


def _differences(differences: Sequence[Difference]) -> list[Section]:
    if not differences:
        return []
    leading = _leading(differences)
    rest = [gap for gap in differences if gap not in leading]
    blocks: list[Block] = [_MEANING, _chart(leading), _table("differences", leading, True)]
    blocks += [_table("error-differences", rest, False)] if rest else []
    return [Section("Side by side", blocks)]


def _table(name: str, differences: Sequence[Difference], printed: bool) -> Table:
    figure = _FIGURES[differences[0].figure]
    columns = [figure, "Recogniser", "Points", "Beside", "Its points", "Difference", "95% interval"]
    rows = [
        (
            *(gap.name, gap.recognizer, gap.value, gap.than, gap.other_value),
            *(gap.difference_pts, span(gap.interval_pts)),
        )
        for gap in differences
    ]
    return Table(name, columns, rows, printed=printed)


def _chart(differences: Sequence[Difference]) -> Chart:
    names, pairs = list(dict.fromkeys(gap.name for gap in differences)), _by_pair(differences)
    with drawing(8, 1.4 + len(names) * (0.25 + 0.15 * len(pairs))) as figure:
        axes = figure.subplots()
        for at, ((name, than), gaps) in enumerate(pairs.items()):
            rows = [names.index(gap.name) + 0.7 * ((at + 0.5) / len(pairs) - 0.5) for gap in gaps]
            colour = COLOURS[at % len(COLOURS)]
            axes.hlines(rows, *zip(*(gap.interval_pts for gap in gaps), strict=True), color=colour)
            points = [gap.difference_pts for gap in gaps]
            axes.plot(points, rows, "o", color=colour, label=f"{name} less {than}")
        axes.axvline(0, color=GREY, linewidth=1)
        axes.set_yticks(range(len(names)), names)
        label = f"Difference in {_FIGURES[differences[0].figure].lower()}, points"
        axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
        axes.grid(axis="y", visible=False)
        figure.legend(loc="outside lower center")
    return Chart("differences", figure, "Whiskers are 95% intervals, paired by speaker.")
