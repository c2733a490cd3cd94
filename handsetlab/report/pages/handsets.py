"""The page of `study handsets`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from handsetlab.corpus.handset_trees import PAPER_HANDSETS
from handsetlab.report.figures import COLOURS, INK, drawing
from handsetlab.report.page import Block, Cell, Chart, Page, Section, Table
from handsetlab.report.study import (
    corpus_name,
    method,
    span,
    study_page,
)
from handsetlab.study.handsets import ClosedSet, HandsetsResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Matrix = Sequence[Sequence[float]]

# Reynolds 1997, Table 2: the men of LLHDB. Rows train and columns test, in its order.
LLHDB_MEN_PCT = (
    (11, 20, 28, 57, 50, 33, 24, 28, 39, 57),
    (15, 2, 11, 43, 26, 13, 7, 13, 17, 26),
    (22, 11, 4, 41, 24, 13, 9, 9, 22, 43),
    (70, 63, 74, 13, 33, 65, 67, 67, 65, 70),
    (41, 30, 43, 15, 7, 37, 50, 39, 43, 37),
    (22, 9, 4, 49, 22, 4, 4, 4, 13, 33),
    (22, 17, 24, 54, 39, 20, 4, 13, 24, 35),
    (15, 7, 11, 39, 22, 4, 4, 7, 11, 33),
    (24, 4, 22, 54, 24, 13, 11, 9, 2, 30),
    (46, 37, 48, 50, 46, 39, 41, 39, 37, 4),
)
_PAPER_ROWS: tuple[list[Cell], ...] = (
    ["1997 paper: LLHDB men", 23, 6.0, None, 30.0, None, None],
    ["1997 paper: LLHDB women", 28, 17.0, None, 45.0, None, None],
    ["1997 paper: HTIMIT men", 23, 22.0, None, 39.0, None, 7.0],
    ["1997 paper: HTIMIT women", 28, 21.0, None, 37.0, None, 23.0],
)
_SEXES = {"m": "men", "f": "women"}


def page(result: HandsetsResult) -> Page:
    by_sex = [
        (_SEXES[group.sex], group) for group in result.by_sex if group.speakers < result.speakers
    ]
    pairs: list[Block] = [_heat_maps(result), _matrix("errors", result.handsets, result)]
    sexes: list[Block] = []
    if by_sex:
        panels = [(f"{group.speakers} {name}", group.error_pct) for name, group in by_sex]
        sexes = [
            _chart("errors-by-sex", result.handsets, panels, "Each sex as its own closed set.")
        ]
    common = study_page(
        result,
        f"Enrolling on one handset and testing on another, on {corpus_name(result)}",
        _finding(result),
        [
            Section("Every pair of handsets", pairs),
            Section("Same handset and across handsets", [_means(result), *sexes]),
            Section("One voice through each handset", [_spectra(result)]),
            Section("Method", [_method(result)]),
        ],
    )
    matrices = [_matrix(f"errors-{name}", result.handsets, group) for name, group in by_sex]
    return replace(common, data=[*matrices, *common.data])


def _finding(result: HandsetsResult) -> str:
    same, cross = result.same_error_pct, result.cross_error_pct
    text = (
        f"Among {result.speakers} speakers, {same:.1f}% of sentences are given to the wrong one "
        "when enrolment and test share a handset"
    )
    if cross is None:
        return f"{text}. With one handset there is nothing to cross."
    text += f", and {cross:.1f}% when they do not"
    text += f": {cross / same:.1f} times as many." if 0 < same < cross else "."
    if len(result.handsets) > 2 and cross > 0:
        errors = np.array(result.error_pct)
        across = (errors.sum(axis=0) + errors.sum(axis=1)) / 2 - np.diag(errors)
        worst = int(across.argmax())
        text += (
            f" The handset that mixes worst with the others is {result.handsets[worst]}, at "
            f"{across[worst] / (len(errors) - 1):.1f}%."
        )
    return text


def _matrix(name: str, handsets: Sequence[str], errors: ClosedSet) -> Table:
    rows: list[list[Cell]] = [
        [handset, *row] for handset, row in zip(handsets, errors.error_pct, strict=True)
    ]
    return Table(name, ["Enrolment \\ test", *handsets], rows, "Identification error in percent.")


def _means(result: HandsetsResult) -> Table:
    sets: list[tuple[str, int, ClosedSet]] = [("everyone", result.speakers, result)]
    sets += [(_SEXES[group.sex], group.speakers, group) for group in result.by_sex]
    rows: list[list[Cell]] = [
        [
            name,
            speakers,
            group.same_error_pct,
            span(group.same_interval_pct),
            group.cross_error_pct,
            group.cross_interval_pct and span(group.cross_interval_pct),
            group.control_error_pct,
        ]
        for name, speakers, group in sets
    ]
    return Table(
        "means",
        [
            "Closed set",
            "Speakers",
            "Same %",
            "95% interval",
            "Cross %",
            "95% interval",
            "Clean 8 kHz %",
        ],
        [*rows, *_PAPER_ROWS],
        "Mean identification error. The control enrols and tests on the clean speech at 8 kHz. The "
        "paper's rows are for its own speakers and its ten real transducers.",
    )


def _heat_maps(result: HandsetsResult) -> Chart:
    kind = ", simulated handsets" if result.settings["simulate"] else ""
    panels: list[tuple[str, Matrix]] = [(f"{result.speakers} speakers{kind}", result.error_pct)]
    if set(result.handsets) <= set(PAPER_HANDSETS):
        places = [PAPER_HANDSETS.index(name) for name in result.handsets]
        paper = [[LLHDB_MEN_PCT[row][column] for column in places] for row in places]
        panels.append(("1997 paper: 23 men of LLHDB, real handsets", paper))
    return _chart("heat-map", result.handsets, panels, "Same-handset cells are in bold.")


def _chart(
    name: str, handsets: Sequence[str], panels: Sequence[tuple[str, Matrix]], caption: str
) -> Chart:
    top = max(10.0, *(max(map(max, errors)) for _, errors in panels))
    side_in = min(12, max(3.8, 1 + 0.33 * len(handsets)))
    with drawing(max(8, side_in * len(panels) + 0.6), side_in) as figure:
        row = figure.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, errors) in zip(row, panels, strict=True):
            _draw_matrix(axes, handsets, np.array(errors), top)
            axes.set(title=title, xlabel="Test handset")
        row[0].set_ylabel("Enrolment handset")
        figure.colorbar(row[0].images[0], ax=row, label="Error, %", shrink=0.8)
    return Chart(name, figure, f"Identification error in percent. {caption}")


def _draw_matrix(axes: "Axes", handsets: Sequence[str], errors: np.ndarray, top: float) -> None:
    axes.imshow(errors, cmap="Blues", vmin=0, vmax=top)
    turn = 90 if max(map(len, handsets)) > 4 else 0
    axes.set_xticks(range(len(handsets)), handsets, fontsize=8, rotation=turn)
    axes.set_yticks(range(len(handsets)), handsets, fontsize=8)
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
    for (row, column), error in np.ndenumerate(errors):
        axes.text(
            column,
            row,
            f"{error:.0f}",
            ha="center",
            va="center",
            fontsize=8,
            color="white" if error > 0.55 * top else INK,
            fontweight="bold" if row == column else "normal",
            in_layout=False,
        )


def _spectra(result: HandsetsResult) -> Chart:
    spectra = result.spectra
    with drawing(8, 4) as figure:
        axes = figure.subplots()
        lines = [
            axes.plot(
                spectra.frequency_hz,
                level_db,
                color=COLOURS[at % 5],
                linestyle=("-", "--", ":", "-.")[at // 5 % 4],
            )[0]
            for at, level_db in enumerate(spectra.level_db)
        ]
        axes.set(xlabel="Centre of the mel filter, Hz", ylabel="Mean level, dB")
        figure.legend(lines, result.handsets, loc="outside right upper")
    caption = (
        f"The long-term log mel spectrum of speaker {spectra.speaker}, after Figure 3 of the 1996 "
        "paper. Each curve has its own mean taken out."
    )
    return Chart("spectra", figure, caption)


def _method(result: HandsetsResult) -> str:
    return (
        f"{method(result)} The split is the same on every handset. Each cell has {result.trials} "
        "trials, and intervals come from the differences among speakers."
    )
