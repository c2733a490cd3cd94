"""The page of `study sweep`."""

from handsetlab.report.figures import COLOURS, GREY, drawing
from handsetlab.report.page import Chart, Page, Section
from handsetlab.report.study import (
    Scale,
    audio_section,
    chain_name,
    conditions_table,
    corpus_name,
    method,
    study_page,
)
from handsetlab.study.sweep import SweepResult


def page(result: SweepResult) -> Page:
    chain, scale = chain_name(result), Scale.of(result)
    pairing = (
        f"Each point is the whole of {chain} with {result.field} set to its value. All points "
        "share their other random draws."
    )
    table = conditions_table(result, [result.clean, *result.points])
    return study_page(
        result,
        f"{scale.name} against {result.field} on {corpus_name(result)}",
        _finding(result, scale),
        [
            Section(scale.name, [_chart(result, scale), table]),
            audio_section(result),
            Section("Method", [pairing, method(result)]),
        ],
        f"Every degraded condition is a simulation, by {chain}.",
    )


def _finding(result: SweepResult, scale: Scale) -> str:
    best, *_, worst = sorted(result.points * 2, key=lambda each: -each.accuracy_pct)
    best_pct, worst_pct, clean_pct = (
        f"{scale.shown(each.accuracy_pct):.1f}%" for each in (best, worst, result.clean)
    )
    if best.accuracy_pct == worst.accuracy_pct:
        spread = f"{best_pct} at every value of {result.field} that was tried"
    else:
        spread = (
            f"best at {best.name}, with {best_pct}, and worst at {worst.name}, with {worst_pct}"
        )
    return f"{scale.name} is {spread}. On clean speech it is {clean_pct}."


def _chart(result: SweepResult, scale: Scale) -> Chart:
    numeric = all(isinstance(each.value, float) for each in result.points)
    points = sorted(result.points, key=lambda each: each.value) if numeric else result.points
    places = [float(each.value) if numeric else at for at, each in enumerate(points)]
    lows, highs = zip(*(scale.interval(each.interval_pct) for each in points), strict=True)
    line = "-" if numeric else "none"
    with drawing() as figure:
        axes = figure.subplots()
        heights = [scale.shown(each.accuracy_pct) for each in points]
        label = "through the chain" if scale.of_text else "models retrained"
        axes.plot(places, heights, marker="o", linestyle=line, label=label)
        if numeric and len(points) > 1:
            axes.fill_between(places, lows, highs, alpha=0.15, linewidth=0)
        else:
            axes.vlines(places, lows, highs)
            axes.margins(x=0.5 / len(points))
        if not scale.of_text:
            unadapted = [each.clean_trained_pct or 0 for each in points]
            label = "models trained clean"
            axes.plot(places, unadapted, marker="s", linestyle=line, color=COLOURS[1], label=label)
        clean_pct = scale.shown(result.clean.accuracy_pct)
        axes.axhline(clean_pct, color=GREY, linestyle="--", label="clean speech")
        if not numeric:
            axes.set_xticks(places, [each.name.partition(" = ")[2] for each in points])
        axes.set(xlabel=result.field, ylabel=f"{scale.name}, %")
        figure.legend(loc="outside lower center", ncols=3)
    return Chart("sweep", figure, "With 95% intervals from resampling speakers.")
