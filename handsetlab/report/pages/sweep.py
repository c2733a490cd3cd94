"""The page of `study sweep`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from handsetlab.report.det import det_sections
from handsetlab.report.figures import COLOURS, GREY, drawing
from handsetlab.report.page import Chart, Page, Section
from handsetlab.report.study import (
    DETECTION_COST,
    Scale,
    audio_section,
    chain_name,
    conditions_table,
    corpus_name,
    enrolment,
    has_both_enrolments,
    method,
    study_page,
)
from handsetlab.study.core.intervals import Interval
from handsetlab.study.sweep import SweepResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def page(result: SweepResult) -> Page:
    chain, scale = chain_name(result), Scale.of(result)
    pairing = (
        f"Each point is the whole of {chain} with {result.field} set to its value. All points "
        "share their other random draws."
    )
    conditions = [result.clean, *result.points]
    return study_page(
        result,
        f"{scale.name} against {result.field} on {corpus_name(result)}",
        _finding(result, scale),
        [
            Section(scale.name, [_chart(result, scale), conditions_table(result, conditions)]),
            *det_sections(result, conditions),
            audio_section(result),
            Section("Method", [pairing, method(result)]),
        ],
        f"Every degraded condition is a simulation, by {chain}.",
    )


def _finding(result: SweepResult, scale: Scale) -> str:
    ranked = sorted(result.points, key=lambda point: point.loss_pts)
    best, worst = ranked[0], ranked[-1]
    if best.loss_pts == worst.loss_pts:
        spread = f"{scale.text(best)} at every value of {result.field} that was tried"
    else:
        spread = (
            f"best at {best.name}, with {scale.text(best)}, and worst at {worst.name}, with "
            f"{scale.text(worst)}"
        )
    return f"{scale.name} is {spread}. On clean speech it is {scale.text(result.clean)}."


def _chart(result: SweepResult, own: Scale) -> Chart:
    numeric = all(isinstance(point.value, float) for point in result.points)
    points = sorted(result.points, key=lambda point: point.value) if numeric else result.points
    places = [float(point.value) if numeric else at for at, point in enumerate(points)]
    joined = numeric and len(points) > 1
    scales = [own, DETECTION_COST] if own.measure == "verification" else [own]
    with drawing() as figure:
        panels = figure.subplots(1, len(scales), squeeze=False)[0]
        for axes, scale in zip(panels, scales, strict=True):
            figures = [(scale.value(point), scale.interval(point)) for point in points]
            label = enrolment(result).lower() or "through the chain"
            _series(axes, places, figures, joined, 0, label)
            if has_both_enrolments(result):
                figures = [(p.clean_trained_pct or 0, p.clean_trained_interval_pct) for p in points]
                _series(axes, places, figures, joined, 1, "enrolled clean")
            axes.axhline(
                scale.value(result.clean), color=GREY, linestyle="--", label="clean speech"
            )
            if not numeric:
                axes.set_xticks(places, [point.name.partition(" = ")[2] for point in points])
            axes.set(xlabel=result.field, ylabel=scale.label)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return Chart("sweep", figure, "With 95% intervals, from the differences among speakers.")


def _series(
    axes: "Axes",
    places: Sequence[float],
    figures: Sequence[tuple[float, Interval | None]],
    joined: bool,
    number: int,
    label: str,
) -> None:
    colour, style = COLOURS[number], "os"[number] + ("-" if joined else "")
    axes.plot(places, [value for value, _ in figures], style, color=colour, label=label)
    lows, highs = zip(*(interval or (value, value) for value, interval in figures), strict=True)
    if joined:
        axes.fill_between(places, lows, highs, color=colour, alpha=0.15, linewidth=0)
    else:
        axes.vlines(places, lows, highs, color=colour)
        axes.margins(x=0.5 / len(places))
