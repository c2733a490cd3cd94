"""The page of `study steps`."""

from typing import TYPE_CHECKING

from handsetlab.report.figures import COLOURS, GREY, drawing
from handsetlab.report.page import Chart, Clips, Page, Section, Table
from handsetlab.report.study import corpus_name, left_out_sections, notice, span, trial_tables
from handsetlab.study.steps import Condition, StepsResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def steps_page(result: StepsResult) -> Page:
    chain = (result.chain or {}).get("name", "the chain")
    real = " except real" * any(each.name == "real" for each in result.conditions)
    return Page(
        title=f"What each impairment costs a speaker recogniser on {corpus_name(result)}",
        finding=_finding(result),
        notice=notice(result, f"Every degraded condition{real} is a simulation, by {chain}."),
        sections=[
            Section("Accuracy", [_table(result)]),
            Section("Loss", [_chart(result)] if len(result.conditions) > 1 else []),
            Section(
                "One sentence in each condition",
                [
                    Clips(
                        "audio",
                        result.examples,
                        "All share one colour scale and one playback gain.",
                    )
                ],
            ),
            Section("Method", [_method(result)]),
            *left_out_sections(result),
        ],
        data=trial_tables(result),
    )


def _finding(result: StepsResult) -> str:
    simulated = [each for each in result.conditions if each.name != "real"]
    first, last = simulated[0], max(reversed(simulated), key=lambda each: len(_parts(each)))
    text = (
        f"Among {result.speakers} speakers, the recogniser names the right one for "
        f"{first.accuracy_pct:.1f}% of sentences in the condition {first.name}"
    )
    if last is first:
        text += "."
    else:
        low, high = last.loss_interval_pts
        text += (
            f", and for {last.accuracy_pct:.1f}% under {last.name}: a "
            f"{'loss' if last.loss_pts >= 0 else 'gain'} of {abs(last.loss_pts):.1f} points"
            f"{', which could be chance' * (low <= 0 <= high)}. {_costliest(simulated)}Models "
            f"trained on clean speech get {last.clean_trained_pct:.1f}% of that speech right."
        )
    if len(simulated) < len(result.conditions):
        real = result.conditions[-1]
        gap = last.accuracy_pct - real.accuracy_pct
        text += (
            f" The real corpus gives {real.accuracy_pct:.1f}%, which is {abs(gap):.1f} points "
            f"{'below' if gap >= 0 else 'above'} the simulation."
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
        f"The largest single drop, {loss:.1f} points, comes from adding {impairment} to {before}. "
    )


def _table(result: StepsResult) -> Table:
    with_paper = any(each.paper_pct is not None for each in result.conditions)
    columns = ["Condition", "Accuracy %", "95% interval", "Loss, points", "Trained clean %"]
    caption = (
        f"{result.speakers} speakers, {result.trials} trials in each condition. Accuracy is with "
        "models retrained in the condition; trained clean is with models of clean speech in the "
        "same band."
    )
    if with_paper:
        columns.append("1995 paper %")
        caption += (
            " The paper's figures are for its own speech and channels: 168 speakers of TIMIT, and "
            "of NTIMIT for the real condition."
        )
    rows = [
        [
            each.name,
            each.accuracy_pct,
            span(each.interval_pct),
            each.loss_pts,
            each.clean_trained_pct,
            each.paper_pct,
        ][: len(columns)]
        for each in result.conditions
    ]
    return Table("conditions", columns, rows, caption)


def _chart(result: StepsResult) -> Chart:
    caption = (
        f"Points of accuracy lost from {result.conditions[0].name}. Whiskers are paired 95% "
        "intervals from resampling speakers."
    )
    return Chart("loss", _loss_figure(result), caption)


def _loss_figure(result: StepsResult) -> "Figure":
    first, *rest = result.conditions
    rows = range(len(rest))
    with drawing(8, 1.3 + 0.42 * len(rest)) as figure:
        retrained, unadapted = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
        colours = [COLOURS[each.name == "real"] for each in rest]
        retrained.barh(rows, [each.loss_pts for each in rest], 0.6, color=colours)
        lows, highs = zip(*(each.loss_interval_pts for each in rest), strict=True)
        retrained.hlines(rows, lows, highs, color="#1c2330", linewidth=1.2)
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
        bars = unadapted.barh(
            rows, [first.accuracy_pct - each.clean_trained_pct for each in rest], 0.6, color=GREY
        )
        unadapted.bar_label(bars, fmt="%.0f", padding=3)
        unadapted.margins(x=0.15)
        retrained.set_yticks(
            rows, [each.name.replace("+", "\n+", len(each.name) // 40) for each in rest]
        )
        retrained.invert_yaxis()
        for axes, title in ((retrained, "Models retrained"), (unadapted, "Models trained clean")):
            axes.set(title=title, xlabel="Loss, points")
            axes.grid(axis="y", visible=False)
    return figure


def _method(result: StepsResult) -> str:
    recognizer = result.settings["recognizer"]
    system = (
        f"Each speaker's model is a mixture of {recognizer['components']} Gaussians over mel "
        f"cepstra (front end {recognizer['front_end']}), and a band-limited condition uses only "
        "the filters in its band."
        if "components" in recognizer
        else f"The recogniser is {recognizer['name']}."
    )
    tests = (
        "Every sentence is tested in turn, two at a time, with the speaker's others for training."
        if result.settings["rotate"]
        else "Each speaker's last two sentences by name are the tests, and the others train."
    )
    return (
        f"Closed-set identification, after Reynolds and colleagues (ICASSP 1995). {system} {tests} "
        "A speaker with under three files has them cut into ten pieces first. The cost of one "
        "impairment depends on what came before it; `handsetlab study blame` gives shares that do not."
    )
