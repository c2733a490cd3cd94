"""The page of `fit calls`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from handsetlab.fit.calls.fit import CallsFit
from handsetlab.report.figures import COLOURS, drawing
from handsetlab.report.likeness import NEAR_ENOUGH, difference_blocks, distance_table, verdict
from handsetlab.report.page import Block, Cell, Chart, Clips, Page, Section, Table

Steps = Sequence[Mapping[str, Any]]

# On a finer scale, a flat curve's rounding would look like a shape.
_LEAST_SPAN_DB = 20


def page(result: CallsFit) -> Page:
    likeness = result.likeness
    _, preset, fit = likeness.matches
    labels = ["clean", f"preset {preset.summary.name}", "the fit"]
    sections = [
        Section(
            "How near it is",
            [_method(result), distance_table(likeness, labels, "other real callers")],
        ),
        Section("Where the fit differs", difference_blocks(likeness, fit, labels)),
        Section("The chain", _chain_blocks(result)),
        *_listening(result),
        Section("What cannot be known without pairs", _unknowns(result)),
    ]
    notice = "The chain is a simulation. It holds statistics, and none of the callers' audio."
    if result.left_out_count:
        notice += f" Files that could not be used: {result.left_out_count:,}."
    if result.is_synthetic:
        notice += " The clean voices are synthetic."
    return Page(f"A channel fitted to {likeness.real.name}", _finding(result), sections, notice)


def _finding(result: CallsFit) -> str:
    clean, preset, fit = result.likeness.matches
    if result.distance is None or result.real_distance is None:
        return (
            f"Cannot tell how near this chain is to your calls. {result.likeness.doubt} The "
            "chain is a rough guess from what there is, and it copies these voices' colour too."
        )
    finding = (
        f"The fit is {result.distance:.2f} from callers that it never heard, and other real "
        f"callers are {result.real_distance:.2f} from them. "
        f"{verdict(fit, result.real_distance)} The nearest preset, "
        f"{preset.summary.name}, is at {preset.distance:.2f}, and clean speech at "
        f"{clean.distance:.2f}."
    )
    if clean.distance <= NEAR_ENOUGH * result.real_distance:
        finding += (
            " Even clean speech is about as near as other callers, so this test says little of the "
            "fit. More callers would sharpen it."
        )
    return finding


def _method(result: CallsFit) -> str:
    used = f"{result.duration_s / 60:.1f} minutes of speech from {result.callers:,}"
    if result.likeness.doubt:
        return (
            "No caller could be held out, so these distances are to the very calls that were "
            "fitted, and they flatter the fit."
        )
    return (
        f"The saved chain was fitted to {used} callers. For this test, the fit was made again on "
        "half of them, and the preset was chosen on that half. Every row is the distance to the "
        f"other {result.likeness.real.speakers:,} callers."
    )


def _kinds(result: CallsFit) -> list[tuple[str, float, Steps]]:
    """Each kind's name, share in percent, and steps."""
    steps = (result.chain or {})["step"]
    options = steps[-1].get("option") or [{"name": "all calls", "weight": 1, "step": steps}]
    total = sum(option["weight"] for option in options)
    return [(option["name"], 100 * option["weight"] / total, option["step"]) for option in options]


def _field(steps: Steps, kind: str, name: str) -> Any:
    """Of the last step of that kind."""
    return next((step.get(name) for step in reversed(steps) if step["kind"] == kind), None)


def _drawn(value: Any, unit: str) -> str:
    if isinstance(value, Mapping):
        return f"{value['mean']:.0f} \N{PLUS-MINUS SIGN} {value['sd']:.0f} {unit}"
    if isinstance(value, Sequence):
        return f"{min(value):.0f} to {max(value):.0f} {unit}"
    return f"{value:.0f} {unit}"


def _row(name: str, share_pct: float, steps: Steps) -> list[Cell]:
    level = _field(steps, "level", "active_dbov")
    noise, snr = (_field(steps, "noise", field) for field in ("level_dbov", "snr_db"))
    gates = {step.get("name"): step["ratio"] for step in steps if step["kind"] == "gate"}
    ratio, drive_db = gates.get(None), _field(steps, "saturate", "drive_db")
    direct_db = _field(steps, "room", "direct_db")
    limiting = "none" if drive_db is None else f"{drive_db:.0f} dB of drive"
    if "expansion" in gates:
        limiting = f"expansion by {gates['expansion']:g}"
    return [
        name,
        round(share_pct),
        "follows the input" if level is None else _drawn(level, "dBov"),
        _drawn(noise, "dBov") if noise else _drawn(snr, "dB SNR") if snr else "none",
        f"{ratio:g} to 1" if ratio else "none",
        "none" if direct_db is None else f"direct by {direct_db:.0f} dB",
        "twin" if _field(steps, "twin", "kind") else limiting,
        _field(steps, "codec", "codec") or "cannot tell",
    ]


def _chain_blocks(result: CallsFit) -> list[Block]:
    kinds = _kinds(result)
    columns = [
        "Calls",
        "Share, %",
        "Level",
        "Background",
        "Gate",
        "Room",
        "Distortion",
        "Codec",
    ]
    caption = (
        "chain.toml has every number, and you may edit it. A gate is there wherever the calls' "
        "pauses are quieter than the clean speech's, whatever made them so. Likewise, a room "
        "stands for whatever blunts the pulses of the voice."
    )
    blocks: list[Block] = [Table("kinds", columns, [_row(*kind) for kind in kinds], caption)]
    if _field(kinds[0][2], "twin", "kind"):
        blocks.append(
            "The calls seem to share one handset that distorts, so the chain has a twin of it, "
            "which also holds the response. It expects speech at the clean corpus's levels."
        )
    with drawing(8, 3) as figure:
        panels = {"response": "Response, dB", "noise": "Background, dB for each hertz"}
        drawn = [kind for kind in panels if any(_field(k[2], kind, "points") for k in kinds)]
        for number, kind in enumerate(drawn, start=1):
            axes = figure.add_subplot(1, len(drawn), number, xlabel="Hz", ylabel=panels[kind])
            for (name, _, steps), colour in zip(kinds, COLOURS, strict=False):
                if points := _field(steps, kind, "points"):
                    hz, db = np.transpose(points)
                    spread_db = np.hypot.reduce(_field(steps, kind, "modes") or [0 * db])
                    axes.plot(hz, db, color=colour, label=name)
                    axes.fill_between(hz, db - spread_db, db + spread_db, color=colour, alpha=0.1)
            low_db, high_db = axes.get_ylim()
            margin_db = max(0, _LEAST_SPAN_DB - (high_db - low_db)) / 2
            axes.set_ylim(low_db - margin_db, high_db + margin_db)
            axes.legend()
    caption = (
        "Shading is one standard deviation from call to call. A rise at the very top of a response "
        "makes up for the change of rate before it."
    )
    return [*blocks, Chart("curves", figure, caption)] if drawn else blocks


def _listening(result: CallsFit) -> list[Section]:
    if not result.examples:
        return []
    labels = ["clean", *(f"simulated call {n}" for n in range(1, len(result.examples)))]
    clips = Clips("audio", list(zip(labels, result.examples, strict=True)))
    return [Section("To see and hear", [clips])]


def _unknowns(result: CallsFit) -> list[Block]:
    error_db = result.speakers_error_db
    size = (
        "The clean corpus has too few speakers to say how large that is."
        if error_db is None
        else f"Chance alone makes that about {error_db:.1f} dB in the telephone band."
    )
    return [
        "Phase cannot be known, nor delay, polarity or echo. The simulated waveform is not the "
        "real one, even where its spectrum is.",
        "Nor can it be known how much of the mean spectrum is the speakers' and how much the "
        f"line's. All of it is put down to the line. {size} It is more if the two sides differ in "
        "sex, language or manner, or if the clean corpus's microphone has a colour of its own.",
        "Only G.711, and the codec in which a file is stored, can be told. Other codecs, lost "
        "packets, long reverberation and backgrounds that come and go count only by what they do "
        "to these statistics. With the same speech before and after, `fit twin` does better.",
    ]
