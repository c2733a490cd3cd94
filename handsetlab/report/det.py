"""Detection error trade-off (DET) curves, after Martin and colleagues (Eurospeech 1997)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handsetlab.report.figures import COLOURS, GREY, drawing
from handsetlab.report.page import Chart, Section
from handsetlab.study.core.scores import Measured, StudyResult

_TICKS_PCT = (0.01, 0.1, 0.5, 2, 5, 10, 20, 40, 60, 80)
_LINES = ("-", "--", ":")


def deviates(rates_pct: ArrayLike) -> NDArray[np.float64]:
    """Normal deviates. Rates of 0 and 100% lie far outside any axis, so that lines run off it."""
    from scipy.special import ndtri

    return ndtri(np.clip(np.asarray(rates_pct, float) / 100, 1e-9, 1 - 1e-9))


def det_sections(result: StudyResult, conditions: Sequence[Measured]) -> list[Section]:
    """A section with these conditions' curves, if the result is of a trial list."""
    curves = {condition.name: condition for condition in conditions if condition.det_fr_pct}
    return [Section("Trade-off of errors", [det_chart(result, curves)])] if curves else []


def det_chart(result: StudyResult, curves: dict[str, Measured]) -> Chart:
    shown = list(curves.items())[: len(COLOURS) * len(_LINES)]
    targets = result.target_trials or 1
    # An axis starts at the last tick under one error, since no smaller rate can be measured.
    x_ticks, y_ticks = (
        _TICKS_PCT[max(0, int(np.searchsorted(_TICKS_PCT, min(2, 100 / count), "right")) - 1) :]
        for count in (result.trials - targets, targets)
    )
    with drawing(8, 4.6 + 0.22 * len(shown)) as figure:
        axes = figure.subplots()
        for at, (name, condition) in enumerate(shown):
            line, colour = divmod(at, len(COLOURS))
            axes.plot(
                deviates(result.det_fa_pct),
                deviates(condition.det_fr_pct or ()),
                _LINES[line],
                color=COLOURS[colour],
                label=f"{name} ({condition.eer_pct:.2f}%)",
            )
            axes.plot(*deviates([condition.eer_pct or 0] * 2), "o", color=COLOURS[colour])
        axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
        axes.set_xticks(deviates(x_ticks), [f"{tick:g}" for tick in x_ticks])
        axes.set_yticks(deviates(y_ticks), [f"{tick:g}" for tick in y_ticks])
        axes.set(xlabel="False acceptances, %", xlim=deviates([x_ticks[0], x_ticks[-1]]))
        axes.set(ylabel="False rejections, %", ylim=deviates([y_ticks[0], y_ticks[-1]]))
        figure.legend(loc="outside lower center")
    caption = (
        "DET curves. Lower and further left is better, and a dot marks the equal error rate. A "
        "curve with next to no errors lies outside the axes."
    )
    return Chart("det", figure, caption)
