"""The page of `fit filter`."""

from itertools import zip_longest

import numpy as np
from matplotlib.figure import Figure

from handsetlab.fit.filter.fit import FilterFit, FittedFilter
from handsetlab.report.figures import COLOURS, GREY, drawing
from handsetlab.report.measurement_figures import log_frequency
from handsetlab.report.page import Cell, Chart, Page, Section, Table

_TICKS_HZ = (50, 100, 300, 1000, 3400, 10_000)
_DEPTH_DB = 60
_PRINTED_ROWS = 20


def page(fit: FilterFit) -> Page:
    worst = max(fit.filters, key=lambda fitted: fitted.error_db)
    finding = f"A filter of {worst.taps:,} taps matches the sweep's magnitude spectrum"
    caption = f"The measured magnitude and the filter for {worst.name}, and the error between them."
    sections = []
    if fit.deviation_db:
        finding = f"{len(fit.filters):,} filters match their sweeps' magnitude spectra"
        caption += " This is the worst fit of all."
        about = "The mean response and one standard deviation, as in the 1995 paper's Figure 3."
        sections.append(Section("The lines", [Chart("lines", _bank_figure(fit), about)]))
    finding += f" within {worst.error_db:.2f} dB RMS."
    if fit.deviation_db:
        spread_db = np.interp(np.arange(300, 3401), fit.frequency_hz, fit.deviation_db).mean()
        finding += f" Over 300-3400 Hz their standard deviation averages {spread_db:.1f} dB."
    notices = [f"Left out: {problem}" for problem in fit.problems[:6]]
    if worst.sweep:
        notices.append(
            "With no stimulus, the sweep's law and range were worked out from the recording, and "
            "the gain was set to 0 dB at 1 kHz."
        )
    sections.append(Section("The fit", [Chart("fit", _fit_figure(worst), caption), _table(fit)]))
    rows = list(zip_longest(fit.frequency_hz, fit.mean_db, fit.deviation_db or []))
    return Page(
        title="Line filters from recorded sweeps",
        finding=finding,
        notice=" ".join(notices),
        sections=sections,
        data=[Table("response", ["frequency_hz", "mean_db", "deviation_db"], rows)],
    )


def _table(fit: FilterFit) -> Table:
    def sweep(fitted: FittedFilter) -> str:
        if fitted.sweep is None:
            return "as given"
        found = fitted.sweep
        return f"{found.law}, {found.start_hz:g} to {found.end_hz:g} Hz in {found.duration_s:.2f} s"

    rows: list[list[Cell]] = [
        [fitted.name, sweep(fitted), fitted.rate_hz, fitted.taps, fitted.error_db]
        for fitted in fit.filters
    ]
    caption = (
        "The error is the RMS difference after twelfth-octave smoothing, from 100 Hz up, where "
        "the sweep is clear of the noise and within 40 dB of its peak."
    )
    columns = ["Filter", "Sweep heard", "Rate Hz", "Taps", "Error dB"]
    return Table("filters", columns, rows, caption, 2, printed=len(rows) <= _PRINTED_ROWS)


def _fit_figure(fit: FittedFilter) -> Figure:
    with drawing(8, 5) as figure:
        gain, error = figure.subplots(2, sharex=True, height_ratios=(3, 1))
        gain.plot(fit.frequency_hz, fit.measured_db, color=GREY, lw=4, alpha=0.6, label="measured")
        gain.plot(fit.frequency_hz, fit.fitted_db, lw=1.3, label="filter")
        top_db = max(fit.measured_db)
        bottom_db = min(top_db - 6, max(min(fit.measured_db), top_db - _DEPTH_DB))
        gain.set(ylabel="Gain (dB)", ylim=(bottom_db - 2, top_db + 2))
        gain.legend()
        error.plot(fit.frequency_hz, np.subtract(fit.fitted_db, fit.measured_db), color=COLOURS[1])
        log_frequency(error, _TICKS_HZ)
        reach_db = max(1, 3 * fit.error_db)
        error.set(xlabel="Frequency (Hz)", ylabel="Error (dB)", ylim=(-reach_db, reach_db))
        error.set_xlim(fit.frequency_hz[0], fit.frequency_hz[-1])
    return figure


def _bank_figure(fit: FilterFit) -> Figure:
    mean_db, deviation_db = np.array(fit.mean_db), np.array(fit.deviation_db)
    with drawing() as figure:
        axes = figure.subplots()
        low_db, high_db = mean_db - deviation_db, mean_db + deviation_db
        axes.fill_between(fit.frequency_hz, low_db, high_db, alpha=0.25, lw=0, label="deviation")
        axes.plot(fit.frequency_hz, mean_db, label=f"mean of {len(fit.filters)}")
        axes.set(xlabel="Frequency (Hz)", ylabel="Gain (dB)", xlim=(0, fit.frequency_hz[-1]))
        axes.set_ylim(max(low_db.min(), high_db.max() - _DEPTH_DB) - 2, high_db.max() + 2)
        axes.legend()
    return figure
