"""Speech beside real calls: the distances, where they differ, and the figure."""

import numpy as np
from matplotlib.axes import Axes

from handsetlab.fit.calls.distance import Likeness, Resemblance, Summary, overall
from handsetlab.fit.calls.excerpts import in_words
from handsetlab.report.figures import COLOURS, INK, drawing
from handsetlab.report.page import Block, Cell, Chart, Table

# Another set of real callers is about this much farther than two halves are, one time in twenty.
NEAR_ENOUGH = 1.5
# The distance takes each statistic alone, and so misses a difference in how they go together.
_PLAINLY_TOLD_PCT = 90
_LOW, _MEDIAN, _HIGH = 2, 10, 18
"""The rows of a summary's 10th, 50th and 90th percentiles."""
_LEAST_WORTH_SAYING_DB = 2.0
# By chance, n recordings are about 1.3 / sqrt(n) from their own distribution: 0.4 for this many.
_LEAST_RECORDINGS = 10
_SCALARS = {
    "level": ("Level of the loudest 30%, dBov", "The speech is {:.0f} dB {}", "louder", "quieter"),
    "range": (
        "Range, speech over pauses, dB",
        "The pauses are {:.0f} dB {} the speech",
        "farther under",
        "nearer to",
    ),
    "crest factor": ("Crest factor, dB", "The peaks stand {:.0f} dB {}", "higher", "lower"),
}
_SPECTRA = {"speech spectrum": "speech", "pause spectrum": "background"}


def distance_table(likeness: Likeness, labels: list[str], halves: str) -> Table:
    """A row for each match under its label, and one for the real calls under `halves`."""
    rows: list[list[Cell]] = [
        [label, match.distance, *match.by_statistic.values(), _percent(match.told_apart_pct)]
        for label, match in zip(labels, likeness.matches, strict=True)
    ]
    if real := likeness.real_by_statistic:
        rows.append([halves, overall(real), *real.values(), None])
    names = [name.capitalize() for name in likeness.matches[0].by_statistic]
    caption = (
        "Each figure is an earth mover's distance between recordings, in the real calls' standard "
        "deviations, and Distance is the mean of the five after it. Told apart is how often a "
        "simple classifier names the right side for speakers that it has not met: 50% is chance."
    )
    if likeness.bands_hz[-1] < 4000:
        caption += " The calls are narrowband, so nothing above 4 kHz is compared."
    return Table("distances", ["Speech", "Distance", *names, "Told apart, %"], rows, caption, 2)


def _percent(value: float | None) -> int | None:
    return None if value is None else round(value)


def verdict(match: Resemblance, real_distance: float) -> str:
    ratio = match.distance / max(real_distance, 1e-9)
    if ratio <= NEAR_ENOUGH and (match.told_apart_pct or 0) >= _PLAINLY_TOLD_PCT:
        return (
            "That is about as near as other real callers would be, but the two still differ: a "
            f"classifier tells them apart {match.told_apart_pct:.0f}% of the time."
        )
    if ratio <= NEAR_ENOUGH:
        return "By these statistics, it is about as near as other real callers would be."
    if match.summary.recordings < _LEAST_RECORDINGS:
        return (
            f"That is {ratio:.2f} times as far, but one cannot tell whether the two differ: "
            f"fewer than {_LEAST_RECORDINGS} recordings cannot cover the spread of the calls."
        )
    return f"That is {ratio:.2f} times as far, so the two differ."


def differences(likeness: Likeness, match: Resemblance) -> list[str]:
    """Where the speech differs from the calls by more than callers do, the largest first."""
    usual = likeness.real_by_statistic or {}
    found = []
    for name, apart in sorted(match.by_statistic.items(), key=lambda item: -item[1]):
        if apart <= NEAR_ENOUGH * usual.get(name, 0.3):
            continue
        ours, real = (np.array(side.quantiles[name]) for side in (match.summary, likeness.real))
        gaps_db = ours[_MEDIAN] - real[_MEDIAN]
        if name in _SPECTRA:
            found += _spectrum_words(_SPECTRA[name], gaps_db, likeness.bands_hz)
        elif abs(gaps_db[0]) >= _LEAST_WORTH_SAYING_DB:
            _, words, more, less = _SCALARS[name]
            found.append(words.format(abs(gaps_db[0]), more if gaps_db[0] > 0 else less) + ".")
        if min(match.summary.recordings, likeness.real.recordings) < _LEAST_RECORDINGS:
            continue
        own_db, real_db = (float(np.mean(side[_HIGH] - side[_LOW])) for side in (ours, real))
        if abs(own_db - real_db) > max(_LEAST_WORTH_SAYING_DB, max(own_db, real_db) / 3):
            found.append(
                f"From one recording to the next, the {name} varies over {own_db:.0f} dB, where "
                f"the calls' varies over {real_db:.0f}."
            )
    return found


def _spectrum_words(what: str, gaps_db: np.ndarray, bands_hz: list[float]) -> list[str]:
    """The stretch round the largest excess, and that round the largest lack."""
    parts = []
    for signed_db, word in ((gaps_db, "stronger"), (-gaps_db, "weaker")):
        peak = int(signed_db.argmax())
        if signed_db[peak] < _LEAST_WORTH_SAYING_DB:
            continue
        outside = np.flatnonzero(signed_db < signed_db[peak] / 2)
        low = bands_hz[outside[outside < peak].max(initial=-1) + 1]
        high = bands_hz[outside[outside > peak].min(initial=len(bands_hz)) - 1]
        place = f"at {low:,.0f} Hz" if low == high else f"from {low:,.0f} to {high:,.0f} Hz"
        parts.append(f"up to {signed_db[peak]:.0f} dB {word} {place}")
    return [f"For its level, the {what} is {', and '.join(parts)}."] if parts else []


def difference_blocks(likeness: Likeness, match: Resemblance, labels: list[str]) -> list[Block]:
    found = differences(likeness, match)
    words = (
        f"These are the differences from the calls. {' '.join(found)}"
        if found
        else "No statistic differs by enough to name."
    )
    blocks: list[Block] = [words, _chart(likeness, labels)]
    if aside := in_words(likeness.set_aside_s):
        blocks.append(f"Of the calls, these were set aside: {'; '.join(aside)}.")
    return blocks


def _chart(likeness: Likeness, labels: list[str]) -> Chart:
    colours = COLOURS[: len(labels)][::-1]
    summaries = [likeness.real, *(match.summary for match in likeness.matches)]
    sides = list(zip(summaries, ["real calls", *labels], [INK, *colours], strict=True))
    with drawing(8, 5.8) as figure:
        grid = figure.add_gridspec(2, 6, height_ratios=[3, 2])
        for place, name in zip((grid[0, :3], grid[0, 3:]), _SPECTRA, strict=True):
            axes = figure.add_subplot(place)
            for at, (summary, label, colour) in enumerate(sides):
                is_shaded = at in (0, len(sides) - 1)
                _spectrum(axes, likeness.bands_hz, summary, name, label, colour, is_shaded)
            axes.set(
                title=name.capitalize(), xlabel="Hz", ylabel="dB in each band, less their mean"
            )
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
        for column, (name, (title, *_)) in enumerate(_SCALARS.items()):
            axes = figure.add_subplot(grid[1, 2 * column : 2 * column + 2])
            for summary, _, colour in sides:
                values = np.ravel(summary.quantiles[name])
                axes.plot(values, np.linspace(0, 100, len(values)), color=colour)
            axes.set(xlabel=title, ylabel="" if column else "Recordings below, %")
    caption = (
        "Above, each line is the median recording, and a shaded band holds eight in ten. "
        "Below, each line is a cumulative distribution."
    )
    return Chart("likeness", figure, caption)


def _spectrum(
    axes: Axes,
    bands_hz: list[float],
    summary: Summary,
    name: str,
    label: str,
    colour: str,
    is_shaded: bool,
) -> None:
    rows = summary.quantiles[name]
    axes.plot(bands_hz, rows[_MEDIAN], color=colour, label=label)
    if is_shaded:
        axes.fill_between(bands_hz, rows[_LOW], rows[_HIGH], color=colour, alpha=0.15, linewidth=0)
