"""A measurement's readings as tables."""

from handsetlab.measure.comparison import Overlay
from handsetlab.measure.results import Measurement, Product, ToneReading
from handsetlab.report.page import Cell, Table

_KEY = "A dash is a reading lost in the noise, or one above the recording's band."


def _remarks(tone: ToneReading) -> str:
    read = [tone.reading_db(at + 2) is not None for at in range(len(tone.at_floor))]
    marks = {
        "under the floor": [low and clear for low, clear in zip(tone.at_floor, read, strict=True)],
        "too faint to read": [not clear for clear in read],
        "rig could explain": tone.rig_explains or [],
    }
    return "; ".join(
        f"{', '.join(orders)} {what}"
        for what, flags in marks.items()
        if (orders := [name for name, flag in zip(("2nd", "3rd"), flags, strict=False) if flag])
    )


def tones_table(measured: Measurement) -> Table:
    repeated = any(tone.takes > 1 for tone in measured.tones)
    columns = ["Hz", "In dB", "Fundamental dB", "2nd dB", "3rd dB", "Floor dB", "THD %"]
    rows: list[list[Cell]] = [
        [
            _whole(tone.frequency_hz),
            _whole(tone.input_db),
            tone.fundamental_db,
            tone.reading_db(2),
            tone.reading_db(3),
            tone.noise_floor_db,
            tone.thd_pct or None,
            *[tone.spread_db] * repeated,
            _remarks(tone),
        ]
        for tone in measured.tones
    ]
    return Table("tones", [*columns, *["Spread dB"] * repeated, "Remarks"], rows, _KEY)


def two_tones_table(measured: Measurement) -> Table:
    products = {p.name: p.frequency_hz for pair in measured.two_tones for p in pair.products}
    columns = ["f1, f2 Hz", "In dB", "f1 dB", "f2 dB", *(f"{name} dB" for name in products)]

    def level_db(found: list[Product], name: str) -> float | None:
        read = (p for p in found if p.name == name and (p.resolved or not p.at_floor))
        return next((product.level_db for product in read), None)

    rows: list[list[Cell]] = [
        [
            ", ".join(f"{hz:g}" for hz in pair.frequencies_hz),
            _whole(pair.input_db),
            *pair.fundamentals_db,
            *(level_db(pair.products, name) for name in products),
        ]
        for pair in measured.two_tones
    ]
    caption = (
        "Two tones at once, each 6 dB under the input level. In speech, products such as these are "
        f"the 1995 paper's phantom formants. {_KEY}"
    )
    if measured.rig:
        columns.append("Rig could explain")
        for row, pair in zip(rows, measured.two_tones, strict=True):
            row.append(", ".join(product.name for product in pair.products if product.rig_explains))
    return Table("two-tones", columns, rows, caption, printed=False)


def set_up_table(measured: Measurement) -> Table:
    recheck, latency_s, drift_ppm = measured.recheck, measured.latency_s, measured.drift_ppm
    shift_hz = measured.frequency_shift_hz
    spreads_db = [
        response.spread_db for response in measured.responses if response.spread_db is not None
    ]
    facts = {
        "Input": measured.settings.get("input"),
        "Output": measured.settings.get("output"),
        "Meter reading for 88 dB": measured.settings.get("meter_db"),
        "Rig divided out": measured.rig,
        "Delay": None if latency_s is None else f"{round(1000 * latency_s, 1) + 0:.1f} ms",
        "Clock drift": None if drift_ppm is None else f"{round(drift_ppm)} ppm",
        "Frequency shift": f"{shift_hz:+.1f} Hz" if shift_hz else None,
        "Spread of repeated sweeps": f"up to {max(spreads_db):.2f} dB" if spreads_db else None,
        "Closing check": recheck
        and f"the {recheck.frequency_hz:g} Hz tone at {recheck.input_db:g} dB came back "
        f"{recheck.change_db:+.2f} dB from its first take",
    }
    rows = [[name, str(value)] for name, value in facts.items() if value is not None]
    return Table("set-up", ["Item", "Value"], rows, printed=False)


def long_tables(measured: Measurement) -> list[Table]:
    responses: list[list[Cell]] = [
        [response.input_db, *point]
        for response in measured.responses
        for point in zip(response.frequency_hz, response.gain_db, response.noise_db, strict=True)
    ]
    harmonics: list[list[Cell]] = [
        [curve.input_db, curve.order, hz, level_db if read else None, "yes" if low else "no"]
        for curve in measured.harmonic_curves
        for hz, level_db, low, read in zip(
            curve.frequency_hz, curve.level_db, curve.at_floor, curve.is_read, strict=True
        )
    ]
    tables = [
        Table("responses", ["input_db", "frequency_hz", "gain_db", "noise_db"], responses),
        Table(
            "harmonics", ["input_db", "order", "frequency_hz", "level_db", "at_floor"], harmonics
        ),
    ]
    return [table for table in tables if table.rows]


def comparison_table(comparison: Overlay) -> Table:
    first, second = comparison.measurements
    others = {(tone.frequency_hz, tone.input_db): tone for tone in second.tones}
    rows: list[list[Cell]] = [
        [
            _whole(tone.frequency_hz),
            _whole(tone.input_db),
            tone.fundamental_db,
            other.fundamental_db,
            tone.reading_db(2),
            other.reading_db(2),
        ]
        for tone in first.tones
        if (other := others.get((tone.frequency_hz, tone.input_db)))
    ]
    names = [f"{what} dB, {m.name}" for what in ("Fundamental", "2nd") for m in (first, second)]
    return Table("tones", ["Hz", "In dB", *names], rows, _KEY)


def _whole(number: float) -> Cell:
    return int(number) if number == int(number) else number
