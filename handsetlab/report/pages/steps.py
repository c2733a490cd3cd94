"""The page of `study steps`."""

from operator import itemgetter
from typing import TYPE_CHECKING

from handsetlab.report.det import det_sections
from handsetlab.report.figures import COLOURS, GREY, INK, drawing
from handsetlab.report.page import Chart, Page, Section
from handsetlab.report.study import (
    Scale,
    audio_section,
    chain_name,
    conditions_table,
    corpus_name,
    enrolment,
    enrols_clean,
    has_both_enrolments,
    is_clear,
    method,
    study_page,
)
from handsetlab.study.core.conditions import Condition
from handsetlab.study.core.intervals import Interval
from handsetlab.study.steps import StepsResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ORDER_MATTERS = (
    "The cost of one impairment depends on what came before it; the blame study gives "
    "shares that do not."
)
_PAYERS = {
    "identification": "a speaker recogniser",
    "verification": "a speaker verifier",
    "words": "a speech recogniser",
}
# A condition's name is broken into lines of about this many characters.
_LABEL_LENGTH = 40


def page(result: StepsResult) -> Page:
    scale = Scale.of(result)
    simulated = [row for row in result.conditions if _parts(row) - {"real"}]
    real = " except real" if any(row.name == "real" for row in result.conditions) else ""
    notice = f"Every degraded condition{real} is a simulation, by {chain_name(result)}."
    order = [_ORDER_MATTERS] if len(simulated) > 1 else []
    payer = _PAYERS.get(scale.measure, f"in {scale.name}")
    question = f"What each impairment costs {payer}" if simulated else scale.name
    loss = [Section("Loss", [_chart(result, scale)])] if len(result.conditions) > 1 else []
    return study_page(
        result,
        f"{question} on {corpus_name(result)}",
        _finding(result, scale),
        [
            Section(scale.name, [conditions_table(result, result.conditions)]),
            *loss,
            *det_sections(result, result.conditions),
            audio_section(result),
            Section("Method", [method(result), *order]),
        ],
        *([notice] if simulated else []),
    )


def _finding(result: StepsResult, scale: Scale) -> str:
    simulated = [condition for condition in result.conditions if condition.name != "real"]
    first, last = simulated[0], max(reversed(simulated), key=lambda row: len(_parts(row)))
    if scale.measure == "identification":
        text = (
            f"Among {result.speakers} speakers, the recogniser names the right one for "
            f"{scale.text(first)} of sentences in the condition {first.name}"
        )
        then = f"for {scale.text(last)}"
    else:
        text = f"{scale.name} is {scale.text(first)} in the condition {first.name}"
        then = scale.text(last)
    if last is not first:
        is_doubtful = last.loss_pts and not is_clear(last.loss_interval_pts)
        doubt = ", which could be chance" if is_doubtful else ""
        text += f", and {then} under {last.name}: {scale.change(last.loss_pts)}{doubt}"
    sentences = [f"{text}.", *_costliest(simulated, scale)]
    if last is not first and has_both_enrolments(result):
        sentences.append(
            "If the speakers enrol on clean speech instead, the accuracy in the last simulated "
            f"condition is {last.clean_trained_pct:.1f}%."
        )
    if enrols_clean(result):
        sentences.append("Speakers are enrolled on clean speech throughout.")
    if len(simulated) < len(result.conditions):
        real = result.conditions[-1]
        further = real.loss_pts - last.loss_pts
        rival = "the simulation" if _parts(last) else "clean speech"
        sentences.append(
            f"The real corpus gives {scale.text(real)}, which is {scale.amount(abs(further))} "
            f"{'worse' if further >= 0 else 'better'} than {rival}."
        )
    return " ".join(sentences)


def _parts(condition: Condition) -> set[str]:
    return {part.strip().lower() for part in condition.name.split("+")} - {"clean"}


def _costliest(conditions: list[Condition], scale: Scale) -> list[str]:
    additions = [
        (after.loss_pts - before.loss_pts, before, after)
        for before in conditions
        for after in conditions
        if _parts(before) < _parts(after) and len(_parts(after) - _parts(before)) == 1
    ]
    if len(additions) < 2:
        return []
    loss, before, after = max(additions, key=itemgetter(0))
    if loss <= 0:
        return []
    (impairment,) = _parts(after) - _parts(before)
    text = f"The largest single loss, {scale.amount(loss)}, comes from adding {impairment} to "
    text += before.name
    if after.band_hz and after.band_hz != before.band_hz:
        text += ", which also narrows the analysed band to {:.0f}-{:.0f} Hz".format(*after.band_hz)
    return [f"{text}."]


def _chart(result: StepsResult, scale: Scale) -> Chart:
    first, *rest = result.conditions
    has_both = has_both_enrolments(result)
    with drawing(8, 1.4 + 0.42 * len(rest)) as figure:
        count = 2 if has_both else 1
        (panels,) = figure.subplots(1, count, sharex=True, sharey=True, squeeze=False)
        _bars(panels[0], rest, [(row.loss_pts, row.loss_interval_pts) for row in rest])
        panels[0].set_title(enrolment(result))
        if has_both:
            losses = [
                (
                    scale.value(first) - (row.clean_trained_pct or 0),
                    row.clean_trained_loss_interval_pts,
                )
                for row in rest
            ]
            _bars(panels[1], rest, losses)
            panels[1].set_title("Enrolled clean")
        papers = [
            (first.paper_pct - condition.paper_pct, row)
            for row, condition in enumerate(rest)
            if first.paper_pct and condition.paper_pct
        ]
        if papers:
            label = "1995 paper (168 TIMIT speakers)"
            marks = zip(*papers, strict=True)
            panels[0].plot(*marks, "D", color=COLOURS[4], mec="white", label=label)
            figure.legend(loc="outside lower right")
        labels = [row.name.replace("+", "\n+", len(row.name) // _LABEL_LENGTH) for row in rest]
        panels[0].set_yticks(range(len(rest)), labels)
        panels[0].invert_yaxis()
        for axes in panels:
            axes.set_xlabel(scale.loss_label())
    caption = f"The loss from {first.name}. Whiskers are 95% intervals, paired by speaker."
    return Chart("loss", figure, caption)


def _bars(
    axes: "Axes", conditions: list[Condition], losses: list[tuple[float, Interval | None]]
) -> None:
    colours = [COLOURS[1] if condition.name == "real" else COLOURS[0] for condition in conditions]
    axes.barh(range(len(losses)), [loss for loss, _ in losses], 0.6, color=colours)
    for row, (_, interval) in enumerate(losses):
        if interval:
            axes.hlines(row, *interval, color=INK, linewidth=1.2)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.grid(axis="y", visible=False)
