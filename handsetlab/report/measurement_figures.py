"""The 1995 paper's Figures 4 and 5, and their relatives, for one measurement or two.

A second measurement is drawn in the same colours, with dashed lines and markers of other shapes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from handsetlab.measure.results import HarmonicCurve, Measurement, ToneReading
from handsetlab.report.figures import COLOURS, GREY, drawing

_CURVE_NAMES = ("fundamental", "second", "third", "fourth", "fifth")
_LINES = ("-", (0, (4, 2)))
# For the fundamental and the second harmonic of each measurement.
_MARKERS = (("o", "s"), ("^", "D"))
_DRAWN_OVER_NOISE_DB = 10.0
_RIG_MARK: dict[str, Any] = {"marker": "x", "color": "black", "linestyle": "", "markersize": 9}


def tones_figure(measurements: Sequence[Measurement]) -> Figure:
    """The fundamental and the second harmonic against the input level, with the noise floor."""
    frequencies_hz = sorted(
        {tone.frequency_hz for measured in measurements for tone in measured.tones}
    )
    with drawing(8, 5) as figure:
        axes = figure.subplots()
        for style, measurement in enumerate(measurements):
            for number, frequency_hz in enumerate(frequencies_hz):
                tones = [tone for tone in measurement.tones if tone.frequency_hz == frequency_hz]
                _draw_tones(axes, tones, COLOURS[number % len(COLOURS)], style)
            levels_db = sorted({tone.input_db for tone in measurement.tones})
            floors_db = [
                np.mean([t.noise_floor_db for t in measurement.tones if t.input_db == level])
                for level in levels_db
            ]
            axes.plot(levels_db, floors_db, "_", color=GREY, linestyle=_LINES[style], lw=2.5)
        _limit_depth(axes, 125)
        if len(levels_db := sorted({t.input_db for m in measurements for t in m.tones})) < 12:
            axes.set_xticks(levels_db)
        axes.set(xlabel="Input level (dB)", ylabel="Output level (dB)")
        keys = [
            *(
                _key(f"{frequency:g} Hz", color=COLOURS[number % len(COLOURS)])
                for number, frequency in enumerate(frequencies_hz[:14])
            ),
            *(
                _key(label, color="black", marker=marker, linestyle=line, lw=1)
                for markers, line in zip(_MARKERS[: len(measurements)], _LINES, strict=False)
                for label, marker in zip(("fundamental", "second harmonic"), markers, strict=True)
            ),
            _key("noise floor", color=GREY, lw=2.5),
        ]
        if any(t.reading_db(2) != t.level_db(2) for m in measurements for t in m.tones):
            keys.insert(-1, _key("under the floor", color="black", marker="s", mfc="white", lw=1))
        if any(any(t.rig_explains or []) for m in measurements for t in m.tones):
            keys.append(_key("the rig could explain", **_RIG_MARK))
        figure.legend(handles=[*keys, *_names(measurements)], loc="outside right upper")
    return figure


def _draw_tones(axes: Axes, tones: Sequence[ToneReading], colour: str, style: int) -> None:
    inputs_db = np.array([tone.input_db for tone in tones])
    look: dict[str, Any] = {"color": colour, "linestyle": _LINES[style], "markersize": 5}
    fundamental, second = _MARKERS[style]
    fundamentals_db = [tone.fundamental_db for tone in tones]
    axes.plot(inputs_db, fundamentals_db, marker=fundamental, **look)
    if any(tone.spread_db for tone in tones):
        halves_db = [(tone.spread_db or 0) / 2 for tone in tones]
        axes.errorbar(inputs_db, fundamentals_db, halves_db, fmt="none", ecolor=colour, capsize=4)
    seconds_db = np.array([tone.reading_db(2) for tone in tones], float)
    axes.plot(inputs_db, seconds_db, marker=second, lw=1, markerfacecolor="white", **look)
    over_floor_db = np.array([tone.level_db(2) for tone in tones], float)
    axes.plot(inputs_db, over_floor_db, second, color=colour, markersize=look["markersize"])
    explained = np.array([(tone.rig_explains or [])[:1] == [True] for tone in tones], bool)
    axes.plot(inputs_db[explained], seconds_db[explained], **_RIG_MARK)


def responses_figure(measurements: Sequence[Measurement]) -> Figure:
    """The output level along each sweep, and below it the gain, where shifted copies coincide."""
    levels_db = sorted({response.input_db for m in measurements for response in m.responses})
    colours = dict(zip(levels_db, _shades(len(levels_db)), strict=True))
    with drawing(8, 6.4) as figure:
        output, gain = figure.subplots(2, sharex=True)
        for style, measurement in enumerate(measurements):
            for response in measurement.responses:
                heard = response.clear_of_noise(_DRAWN_OVER_NOISE_DB)
                gain_db = np.where(heard, response.gain_db, np.nan)
                look: Any = {"color": colours[response.input_db], "ls": _LINES[style], "lw": 1.3}
                output.plot(response.frequency_hz, gain_db + response.input_db, **look)
                gain.plot(response.frequency_hz, gain_db, **look)
        _limit_depth(output, np.ptp(levels_db) + 45)
        _limit_depth(gain, 40)
        _limit_height(gain, 6)
        output.set(ylabel="Output level (dB)")
        gain.set(xlabel="Frequency (Hz)", ylabel="Gain (dB)", xlim=(0, 4000))
        keys = [_key(f"{level:g} dB in", color=colours[level]) for level in levels_db[::-1][:20]]
        figure.legend(handles=[*keys, *_names(measurements)], loc="outside right upper")
    return figure


def harmonics_figure(measurements: Sequence[Measurement]) -> Figure:
    """The harmonics against the input's frequency, at the loudest three levels."""
    curves = [curve for measured in measurements for curve in measured.harmonic_curves]
    levels_db = sorted({curve.input_db for curve in curves})[-3:]
    with drawing(8, 4) as figure:
        panels = figure.subplots(1, len(levels_db), sharey=True, squeeze=False)[0]
        for axes, level_db in zip(panels, levels_db, strict=True):
            for style, measurement in enumerate(measurements):
                for curve in measurement.harmonic_curves:
                    if curve.input_db == level_db:
                        _draw_curve(axes, curve, style)
            log_frequency(axes, (100, 300, 1000, 3000))
            axes.set(title=f"{level_db:g} dB in", xlabel="Input frequency (Hz)", xlim=(100, 3800))
        panels[0].set(ylabel="Output level (dB)")
        _limit_height(panels[0], 40)
        orders = sorted({curve.order for curve in curves})
        keys = [_key(_CURVE_NAMES[order - 1], color=COLOURS[order - 1]) for order in orders]
        if any(any(curve.rig_explains or []) for curve in curves):
            keys.append(_key("the rig could explain", color=GREY, lw=6, alpha=0.5))
        figure.legend(handles=[*keys, *_names(measurements)], loc="outside lower center", ncols=5)
    return figure


def _draw_curve(axes: Axes, curve: HarmonicCurve, style: int) -> None:
    level_db = np.where(curve.is_read, curve.level_db, np.nan)
    if curve.rig_explains:
        explained_db = np.where(curve.rig_explains, level_db, np.nan)
        axes.plot(curve.frequency_hz, explained_db, color=GREY, lw=6, alpha=0.5)
    look: dict[str, Any] = {"color": COLOURS[curve.order - 1], "linestyle": _LINES[style]}
    axes.plot(curve.frequency_hz, level_db, lw=0.8, alpha=0.45, **look)
    axes.plot(curve.frequency_hz, np.where(curve.at_floor, np.nan, level_db), lw=1.3, **look)


def log_frequency(axes: Axes, ticks_hz: Sequence[int]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(ticks_hz, map(str, ticks_hz))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _shades(count: int) -> list[Any]:
    return list(colormaps["viridis"](np.linspace(0.85, 0, count)))


def _key(label: str, **look: Any) -> Line2D:
    return Line2D([], [], label=label, **look)


def _names(measurements: Sequence[Measurement]) -> list[Line2D]:
    if len(measurements) == 1:
        return []
    # The space keeps matplotlib from hiding a name that starts with an underscore.
    return [
        _key(f" {measured.name[:24]}", color="black", linestyle=line)
        for measured, line in zip(measurements, _LINES, strict=True)
    ]


def _limit_depth(axes: Axes, depth_db: float) -> None:
    low, high = axes.get_ylim()
    if high - low > depth_db:
        axes.set_ylim(axes.dataLim.y1 + 3 - depth_db, axes.dataLim.y1 + 3)


def _limit_height(axes: Axes, least_db: float) -> None:
    """Keep a flat curve from being magnified until its rounding looks like a response."""
    low, high = axes.get_ylim()
    spare = max(0, least_db - (high - low)) / 2
    axes.set_ylim(low - spare, high + spare)
