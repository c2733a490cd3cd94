"""The page of `study gap`."""

from pathlib import Path

from handsetlab.report.figures import COLOURS, drawing
from handsetlab.report.page import Cell, Chart, Page, Section, Table
from handsetlab.report.pages.fit_twin import LOOKS, held_out_table, mismatch_sections
from handsetlab.report.study import audio_section, is_clear, span, study_page
from handsetlab.study.core.beside_real import GapModel
from handsetlab.study.gap import PAPER_REAL_TRAINED_PCT, GapResult
from handsetlab.study.steps import PAPER_NTIMIT_PCT, PAPER_PCT


def page(result: GapResult) -> Page:
    real = Path(result.settings["real"]).resolve().name
    count = len(result.mismatched)
    notes = ["Every row but clean and real is a simulation."]
    if not result.coherent:
        notes.append("The channel does not keep phase, so magnitudes were fitted.")
    if count:
        notes.append(f"Pairs that do not belong together, and were left out: {count}.")
    return study_page(
        result,
        f"How much of the loss on {real} each simulation explains",
        _finding(result),
        [
            Section("Accuracy", [_table(result), _chart(result)]),
            Section(
                "What each part of the twin accounts for",
                [_parts_table(result), held_out_table(result.held_out, printed=False)],
            ),
            audio_section(result),
            Section("Method", [_method(result)]),
            *mismatch_sections(result.mismatched),
        ],
        *notes,
    )


def _finding(result: GapResult) -> str:
    real, linear, twin = result.models[:3]
    return (
        f"Among {result.speakers} speakers, accuracy goes from {result.clean_pct:.1f}% on clean "
        f"speech to {real.accuracy_pct:.1f}% on the real channel. The linear model gives "
        f"{linear.accuracy_pct:.1f}% and the twin {twin.accuracy_pct:.1f}%. Models enrolled on "
        f"real speech recognise {linear.real_trained_pct:.1f}% of the linear model's speech and "
        f"{twin.real_trained_pct:.1f}% of the twin's. {_remainder(twin)}"
    )


def _remainder(twin: GapModel) -> str:
    matched, crossed = twin.above_real_pts, twin.real_trained_above_real_pts
    gaps = []
    if is_clear(twin.above_real_interval_pts):
        how = "easier" if matched > 0 else "harder"
        gaps.append(f"its speech is {abs(matched):.1f} points {how} to identify than the real")
    if is_clear(twin.real_trained_above_real_interval_pts):
        how = "better" if crossed > 0 else "worse"
        gaps.append(
            f"models of real speech do {abs(crossed):.1f} points {how} on it than on the real"
        )
    if gaps:
        return f"The twin leaves this unexplained: {', and '.join(gaps)}."
    ends = (*twin.above_real_interval_pts, *twin.real_trained_above_real_interval_pts)
    return (
        f"What the twin leaves unexplained ({matched:+.1f} and {crossed:+.1f} points) could be "
        f"chance; these trials would miss a gap of up to {max(map(abs, ends)):.1f} points."
    )


def _table(result: GapResult) -> Table:
    real, *simulated = result.models
    blank: list[Cell] = [None] * 3
    rows: list[list[Cell]] = [
        ["clean", result.clean_pct, *blank, f"{PAPER_PCT['clean']}"],
        ["clean, in band", result.clean_in_band_pct, *blank, f"{PAPER_PCT['band']}"],
    ]
    linear = f"{PAPER_PCT['band+line+noise']} / {PAPER_REAL_TRAINED_PCT:g}"
    rows += [
        [
            model.name,
            model.accuracy_pct,
            f"{model.above_real_pts:+.1f} ({span(model.above_real_interval_pts)})",
            model.real_trained_pct,
            f"{model.real_trained_above_real_pts:+.1f} "
            f"({span(model.real_trained_above_real_interval_pts)})",
            linear if model.name == "linear" else None,
        ]
        for model in simulated
    ]
    rows.append(["real", real.accuracy_pct, None, real.accuracy_pct, None, f"{PAPER_NTIMIT_PCT}"])
    return Table(
        "models",
        [
            "Speech",
            "Matched %",
            "Matched less real",
            "Real-enrolled %",
            "Real-enrolled less real",
            "1995 paper",
        ],
        rows,
        f"{result.speakers} speakers, {result.trials} trials in each condition. Matched is with "
        "models enrolled on the same kind of speech, real-enrolled with models of real speech. "
        "Differences are in points, with paired 95% intervals. The paper's figures (matched / "
        "real-enrolled) are for its own speech and channel: 168 speakers of TIMIT and NTIMIT.",
    )


def _chart(result: GapResult) -> Chart:
    models = result.models
    with drawing(8, 1.3 + 0.42 * len(models)) as figure:
        panels = figure.subplots(1, 2, sharex=True, sharey=True)
        for row, model in enumerate(models):
            colour = LOOKS.get(model.name, COLOURS[2])
            figures = (
                (model.accuracy_pct, model.interval_pct),
                (model.real_trained_pct, model.real_trained_interval_pct),
            )
            for axes, (value, interval) in zip(panels, figures, strict=True):
                axes.hlines(row, *interval, color=colour, linewidth=2)
                axes.plot(value, row, "o", color=colour, markersize=8)
        titles = ("Enrolled on the same kind of speech", "Enrolled on real speech")
        for axes, title in zip(panels, titles, strict=True):
            axes.axvline(models[0].accuracy_pct, color=LOOKS["real"], linewidth=1, linestyle=":")
            axes.set(title=title, xlabel="Accuracy (%)", ylim=(len(models) - 0.5, -0.5))
            axes.grid(axis="y", visible=False)
        panels[0].set_yticks(range(len(models)), [model.name for model in models])
    caption = "A faithful simulation lies on the dotted line in both. Bars are 95% intervals."
    return Chart("accuracy", figure, caption)


def _parts_table(result: GapResult) -> Table:
    rows: list[list[Cell]] = [
        [
            part.name,
            part.gain_pts,
            span(part.interval_pts) if part.interval_pts else "not found in this channel",
            f"{part.error_db:.2f}",
        ]
        for part in result.parts
    ]
    twin = result.held_out[-1]
    excess_db = f"{(twin.own_line_error_db or twin.error_db) - twin.repeat_db:z.2f}"
    rows.append(
        ["unexplained", result.unexplained_pts, span(result.unexplained_interval_pts), excess_db]
    )
    return Table(
        "parts",
        ["Part", "Real-enrolled points", "95% interval", "Spectral error, dB"],
        rows,
        "The way from the linear model to the real channel. The channel is fitted anew with each "
        "set of parts, and a part's share is what it adds, averaged over every order. The error "
        "left unexplained is what the twin's own noise does not account for.",
    )


def _method(result: GapResult) -> str:
    band = " from {:g} to {:g} Hz".format(*result.band_hz) if result.band_hz else ""
    return (
        f"The linear model and the twin were fitted to pairs from {len(result.fitted_speakers)} "
        f"speakers, none of whom is scored. Real and simulated speech share one front end{band}. "
        "Each simulated sentence draws one of the fitted lines, and noise of its own. The twin is "
        "saved beside this page as chain.toml, and the linear model as linear/chain.toml."
    )
