"""The page of `study steps`."""

from typing import TYPE_CHECKING

from handsetlab.report.figures import COLOURS, GREY, INK, drawing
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
from handsetlab.study.core.conditions import Condition
from handsetlab.study.steps import StepsResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_ORDER_MATTERS = (
    "The cost of one impairment depends on what came before it; the blame study gives "
    "shares that do not."
)


def page(result: StepsResult) -> Page:
    chain = chain_name(result)
    real = " except real" * any(each.name == "real" for each in result.conditions)
    scale = Scale.of(result)
    heard = "speech" if scale.of_text else "speaker"
    return study_page(
        result,
        f"What each impairment costs a {heard} recogniser on {corpus_name(result)}",
        _finding(result, scale),
        [
            Section(scale.name, [conditions_table(result, result.conditions)]),
            Section("Loss", [_chart(result)] if len(result.conditions) > 1 else []),
            audio_section(result),
            Section("Method", [method(result), _ORDER_MATTERS]),
        ],
        f"Every degraded condition{real} is a simulation, by {chain}.",
    )


def _finding(result: StepsResult, scale: Scale) -> str:
    simulated = [each for each in result.conditions if each.name != "real"]
    first, last = simulated[0], max(reversed(simulated), key=lambda each: len(_parts(each)))
    first_pct, last_pct = scale.shown(first.accuracy_pct), scale.shown(last.accuracy_pct)
    text = (
        f"The word error rate is {first_pct:.1f}% in the condition {first.name}"
        if scale.of_text
        else f"Among {result.speakers} speakers, the recogniser names the right one for "
        f"{first_pct:.1f}% of sentences in the condition {first.name}"
    )
    if last is first:
        text += "."
    else:
        low, high = last.loss_interval_pts
        text += (
            f", and {'' if scale.of_text else 'for '}{last_pct:.1f}% under {last.name}: a "
            f"{'loss' if last.loss_pts >= 0 else 'gain'} of {abs(last.loss_pts):.1f} points"
            f"{', which could be chance' * (low <= 0 <= high)}.{_costliest(simulated)}"
        )
        if last.clean_trained_pct is not None:
            text += (
                f" Models trained on clean speech get {last.clean_trained_pct:.1f}% of that "
                "speech right."
            )
    if len(simulated) < len(result.conditions):
        real_pct = scale.shown(result.conditions[-1].accuracy_pct)
        text += (
            f" The real corpus gives {real_pct:.1f}%, which is {abs(last_pct - real_pct):.1f} "
            f"points {'below' if last_pct >= real_pct else 'above'} the simulation."
        )
    return text


def _parts(condition: Condition) -> set[str]:
    return {part.strip().lower() for part in condition.name.split("+")} - {"clean"}


def _costliest(conditions: list[Condition]) -> str:
    additions = [
        (
            before.accuracy_pct - after.accuracy_pct,
            (_parts(after) - _parts(before)).pop(),
            before.name,
        )
        for before in conditions
        for after in conditions
        if _parts(before) < _parts(after) and len(_parts(after) - _parts(before)) == 1
    ]
    if len(additions) < 2 or max(additions)[0] <= 0:
        return ""
    loss, impairment, before = max(additions)
    return (
        f" The largest single loss, {loss:.1f} points, comes from adding {impairment} to {before}."
    )


def _chart(result: StepsResult) -> Chart:
    caption = (
        f"Points lost from {result.conditions[0].name}. Whiskers are paired 95% "
        "intervals from resampling speakers."
    )
    return Chart("loss", _loss_figure(result), caption)


def _loss_figure(result: StepsResult) -> "Figure":
    first, *rest = result.conditions
    rows = range(len(rest))
    with drawing(8, 1.3 + 0.42 * len(rest)) as figure:
        trained = result.words is None
        panels = figure.subplots(
            1, 1 + trained, sharey=True, squeeze=False, width_ratios=(3, 2)[: 1 + trained]
        )[0]
        retrained = panels[0]
        colours = [COLOURS[each.name == "real"] for each in rest]
        retrained.barh(rows, [each.loss_pts for each in rest], 0.6, color=colours)
        lows, highs = zip(*(each.loss_interval_pts for each in rest), strict=True)
        retrained.hlines(rows, lows, highs, color=INK, linewidth=1.2)
        papers = [
            (first.paper_pct - each.paper_pct, row)
            for row, each in enumerate(rest)
            if first.paper_pct and each.paper_pct
        ]
        if papers:
            label = "1995 paper (168 TIMIT speakers)"
            retrained.plot(
                *zip(*papers, strict=True), "D", color=COLOURS[4], mec="white", label=label
            )
            figure.legend(loc="outside lower right")
        if trained:
            losses = [first.accuracy_pct - (each.clean_trained_pct or 0) for each in rest]
            panels[1].bar_label(
                panels[1].barh(rows, losses, 0.6, color=GREY), fmt="%.0f", padding=3
            )
            panels[1].margins(x=0.15)
        retrained.set_yticks(
            rows, [each.name.replace("+", "\n+", len(each.name) // 40) for each in rest]
        )
        retrained.invert_yaxis()
        for axes, title in zip(panels, ("Models retrained", "Models trained clean"), strict=False):
            axes.set(title=title * trained, xlabel="Loss, points")
            axes.grid(axis="y", visible=False)
    return figure
