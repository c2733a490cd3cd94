"""The page of `fit twin`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from handsetlab.audio.levels import FULL_SCALE_DB
from handsetlab.fit.twin.fit import TwinFit
from handsetlab.fit.twin.held_out import HeldOut
from handsetlab.report.figures import COLOURS, GREY, drawing
from handsetlab.report.page import Block, Chart, Clips, Page, Section, Table

LOOKS = {"real": COLOURS[1], "linear": GREY, "twin": COLOURS[0]}
_HARMONICS = ("fundamental", "second harmonic", "third harmonic")
_MOST_PANELS = 4


def page(fit: TwinFit) -> Page:
    source = Path(fit.settings.get("real") or fit.settings["recordings"]).resolve().name
    audio = "speech" if "real" in fit.settings else "calibration audio"
    return Page(
        title=f"A {'twin' if fit.model == 'twin' else 'linear model'} of {source}",
        finding=_finding(fit, audio),
        notice=_notice(fit, source),
        sections=[
            Section(
                f"Error on held-out {audio}", [held_out_table(fit.held_out), _level_chart(fit)]
            ),
            Section("Side by side", [Clips("audio", fit.examples)]),
            *([Section("Harmonics against level", [_tones_chart(fit)])] if fit.tones else []),
            Section("What the model holds", _contents(fit)),
            *mismatch_sections(fit.left_out),
        ],
        data=_lists(fit),
    )


def _finding(fit: TwinFit, audio: str) -> str:
    linear, own, verdict = fit.held_out[0], fit.held_out[-1], fit.verdict
    name = "linear model" if fit.model == "linear" else "twin"
    sentences = []
    if verdict:
        sentences.append(
            f"The {name} is {verdict.grade}. It misses {verdict.misses}. To learn more, record "
            f"{verdict.record_next}."
        )
        audio += " by other speakers" if verdict.on_other_speakers else ""
    sentences.append(
        f"On {fit.held_out_s:.1f} s of {audio} that the fit never saw, its spectra are "
        f"{own.error_db:.2f} dB from the real ones."
    )
    if fit.lines_differ and own.own_line_error_db is not None:
        sentences.append(
            f"It draws one of {len(fit.lines)} lines for each file; with the file's own line, the "
            f"error is {own.own_line_error_db:.2f} dB."
        )
    sentences.append(f"Two passes through it differ by {own.repeat_db:.2f} dB, from noise alone.")
    if fit.parts:
        sentences.append(
            f"The best filter plus noise is {linear.error_db:.2f} dB away; the twin adds "
            f"{listed(fit.parts)}."
        )
    elif fit.model == "twin":
        sentences.append(
            "Nothing did better than a filter and steady noise, so the twin is linear."
        )
    return " ".join(sentences)


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _notice(fit: TwinFit, source: str) -> str:
    notes = {
        f"The channel behind {source} is itself a simulation.": fit.simulated,
        "The voices are synthetic.": fit.synthetic_voices,
        "The channel loses the waveform's phase, so magnitudes were fitted.": not fit.coherent,
        f"Left out, and listed on the page: {len(fit.left_out)}.": fit.left_out,
    }
    return " ".join(note for note, applies in notes.items() if applies)


def held_out_table(errors: Sequence[HeldOut], printed: bool = True) -> Table:
    columns = {
        "error_db": "Spectrum, dB",
        "level_db": "Level, dB",
        "own_line_error_db": "Spectrum, own line",
        "repeat_db": "Two passes",
        "waveform_db": "Waveform, dB",
    }
    known = [key for key in columns if getattr(errors[-1], key) is not None]
    caption = (
        "Spectrum is the RMS error of mel spectra, and level that of a file's level, for the saved "
        "chain as you would run it. The other columns give each file its own line. "
        "A perfect model is as far from the real side as its two passes are from each "
        "other. Waveform is the error's energy over the real side's."
    )
    if "level_db" not in known:
        caption = "RMS error of mel spectra with each frame's level out, and each file's own line."
    return Table(
        "held-out",
        ["Model", *(columns[key] for key in known)],
        [[row.name, *(getattr(row, key) for key in known)] for row in errors],
        caption,
        decimals=2,
        printed=printed,
    )


def mismatch_sections(causes: Sequence[str]) -> list[Section]:
    table = Table(
        "pairs-left-out", ["Left out"], [[cause] for cause in causes], printed=len(causes) < 21
    )
    return [Section("Pairs left out", [table])] if causes else []


def _level_chart(fit: TwinFit) -> Chart:
    with drawing(8, 3.2) as figure:
        gain, left = figure.subplots(1, 2, sharex=True)
        for curve in fit.by_level:
            look = {"color": LOOKS[curve.name], "label": curve.name, "markersize": 4}
            style = "o-" if curve.name == "real" else "s--"
            gain.plot(curve.input_dbov, curve.gain_db, style, **look)
            left.plot(curve.input_dbov, curve.unexplained_db, style, **look)
        gain.set(title="Gain, beside a plain filter's", ylabel="dB")
        left.set(title="Distortion and noise, share of the output", ylabel="dB")
        figure.supxlabel("Level of the input frame (dBov)", fontsize=10)
        left.legend()
    caption = (
        "A good twin's lines lie on the real device's. On the left, a fall at high levels is "
        "compression, and a rise at low levels is noise. Each point is a median of held-out frames."
    )
    return Chart("by-level", figure, caption)


def _tones_chart(fit: TwinFit) -> Chart:
    caption = (
        "The tones took no part in the fit."
        if fit.real_tones
        else "No tones went through the real channel, so only the model is drawn; the chart above "
        "compares the two on what they both heard."
    )
    high_db = fit.seen_dbov[1] + FULL_SCALE_DB
    caption += (
        f" Harmonics under the noise are not drawn. The loudest frame in the fit was at "
        f"{high_db:.0f} dB, and the shading lies beyond it."
    )
    return Chart("harmonics", _tones_figure(fit, high_db), caption)


def _tones_figure(fit: TwinFit, seen_db: float) -> Figure:
    frequencies_hz = sorted({tone.frequency_hz for tone in fit.tones})
    frequencies_hz = frequencies_hz[:: -(-len(frequencies_hz) // _MOST_PANELS)]
    with drawing(8, 3.9) as figure:
        panels = figure.subplots(1, len(frequencies_hz), sharey=True, squeeze=False)[0]
        for axes, frequency_hz in zip(panels, frequencies_hz, strict=True):
            for name, style, tones in (
                ("real", "o-", fit.real_tones),
                (fit.model, "x--", fit.tones),
            ):
                chosen = [tone for tone in tones if tone.frequency_hz == frequency_hz]
                inputs_db = [tone.input_db for tone in chosen]
                for order, harmonic in enumerate(_HARMONICS if chosen else ()):
                    levels_db = np.array([tone.level_db(order + 1) for tone in chosen], float)
                    look = {"color": COLOURS[order], "label": f"{name}: {harmonic}", "mfc": "none"}
                    axes.plot(inputs_db, levels_db, style, **look)
            left, right = axes.get_xlim()
            axes.axvspan(min(seen_db, right), right, color=GREY, alpha=0.15, linewidth=0)
            axes.set(title=f"{frequency_hz:g} Hz", xlabel="Input level (dB)", xlim=(left, right))
        panels[0].set_ylabel("Output level (dB)")
        handles, labels = panels[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=2 if fit.real_tones else 3)
    return figure


def _contents(fit: TwinFit) -> list[Block]:
    low_hz, high_hz = fit.band_hz
    text = f"It was fitted to {fit.fitted_s:.0f} s of audio, from {low_hz:.0f} to {high_hz:.0f} Hz."
    if speech_db := (fit.chain or {}).get("speech_db"):
        text += f" Its chain brings speech to {speech_db:g} dB on the way in."
    if fit.lines_differ:
        spreads = np.std([(x.gain_db, x.tilt_db, x.noise_db) for x in fit.lines], axis=0)
        text += (
            " Over its {} lines, gain has a standard deviation of {:.1f} dB, tilt across the band "
            "{:.1f} dB, and noise level {:.1f} dB.".format(len(fit.lines), *spreads)
        )
    table = Table(
        "choices",
        ["Part tried", "Fall in error, dB", "Kept"],
        [[tried.part, tried.gain_db, "yes" if tried.kept else "no"] for tried in fit.choices],
        "Parts were tried in this order. Each was judged on audio held out for that alone.",
        decimals=2,
        printed=False,
    )
    return [text, table] if fit.choices else [text]


def _lists(fit: TwinFit) -> list[Table]:
    columns = [
        "name",
        "delay_s",
        "polarity",
        "drift_ppm",
        "jumps",
        "wander_ms",
        "coherence",
        "likeness",
        "left_out",
    ]
    line_columns = ["name", "gain_db", "tilt_db", "noise_db"]
    return [
        Table(name, heads, [[getattr(row, head) for head in heads] for row in rows])
        for name, heads, rows in (("pairs", columns, fit.pairs), ("lines", line_columns, fit.lines))
        if rows
    ]
