"""The page of `measure` and of `analyse`."""

from collections.abc import Sequence

from handsetlab.measure.linearity import MAX_CHANGE_DB, MIN_HARMONIC_MARGIN_DB
from handsetlab.measure.results import Measurement
from handsetlab.report import measurement_figures as figures
from handsetlab.report import measurement_tables as tables
from handsetlab.report.page import Block, Chart, Page, Section

_ORDINALS = ("second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_LISTED = 6


def page(measured: Measurement) -> Page:
    under: dict[str, list[Block]] = {
        "tones": [tables.tones_table(measured)],
        "two-tones": [tables.two_tones_table(measured)],
    }
    return Page(
        title=f"Tones and sweeps through {measured.name}",
        finding=verdict(measured),
        notice=notice(measured),
        sections=[*figure_sections([measured], under), Section("The set-up", _set_up(measured))],
        data=tables.long_tables(measured),
    )


def verdict(measured: Measurement) -> str:
    """Whether the device is linear, and how far from it, in words."""
    found = measured.linearity
    opening = {
        True: "The device is linear, or nearly so.",
        False: "The device is not linear.",
        None: "It takes signals at two levels or more to show that a device is linear.",
    }
    sentences = [opening[found.linear]]
    if found.gain_change_db is not None:
        sentences.append(f"Its gain changes by up to {found.gain_change_db:.1f} dB with the level.")
    if found.shape_change_db is not None:
        copies = "not " if found.shape_change_db > MAX_CHANGE_DB else ""
        sentences.append(
            f"Its responses are {copies}shifted copies of each other: their shapes differ by up to "
            f"{found.shape_change_db:.1f} dB RMS."
        )
    beyond = " beyond what the rig could explain" if measured.rig else ""
    if found.harmonic_margin_db is not None and found.harmonic_order:
        side = "below" if found.harmonic_margin_db >= 0 else "above"
        sentences.append(
            f"Its strongest harmonic{beyond} is the {_ORDINALS[found.harmonic_order - 2]}, "
            f"{abs(found.harmonic_margin_db):.1f} dB {side} the fundamental of the "
            f"{found.harmonic_frequency_hz:g} Hz tone at {found.harmonic_input_db:g} dB."
        )
    elif measured.tones:
        sentences.append(f"No harmonic{beyond} clears the noise floor.")
    return " ".join(sentences)


def notice(measured: Measurement) -> str:
    sentences = []
    if measured.simulated:
        sentences.append("This is a simulation, and no measurement of a real device.")
    elif not measured.calibrated:
        sentences.append("Levels are nominal: they were not set against a sound level meter.")
    if measured.recheck and abs(measured.recheck.change_db) > MAX_CHANGE_DB:
        sentences.append(
            f"The device changed by {measured.recheck.change_db:+.1f} dB while it was measured."
        )
    if measured.missing:
        sentences.append(f"Not recorded: {_listed(measured.missing, ', ')}.")
    if doubts := [*measured.problems, *measured.warnings]:
        sentences.append(_listed(doubts, " "))
    return " ".join(sentences)


def _listed(items: Sequence[str], separator: str) -> str:
    more = f" (and {len(items) - _LISTED} more, in results.json)" if len(items) > _LISTED else ""
    return separator.join(items[:_LISTED]) + more


def figure_sections(
    measurements: Sequence[Measurement], under: dict[str, list[Block]]
) -> list[Section]:
    """A section for each kind of signal that was recorded, with the given tables under it."""
    sections = []
    if any(measured.tones for measured in measurements):
        caption = (
            "The fundamental and second harmonic of each tone, as in the left of the 1995 paper's "
            "Figures 4 and 5. A hollow marker is a harmonic under the whole band's noise, but "
            "well clear of the noise at its own frequency. One lost in that noise is not drawn."
        )
        chart = Chart("tones", figures.tones_figure(measurements), caption)
        sections.append(Section("Level and distortion", [chart, *under["tones"]]))
    if any(measured.responses for measured in measurements):
        caption = (
            "The response at each level, with harmonics kept out. Above, as in the right of the "
            "paper's Figures 4 and 5; below as gain, where a linear device's curves coincide. "
            "Curves break off where they come within 10 dB of the noise."
        )
        chart = Chart("responses", figures.responses_figure(measurements), caption)
        sections.append(Section("Response by level", [chart]))
    if any(measured.harmonic_curves for measured in measurements):
        caption = (
            "From the exponential sweep. Curves are faint under the noise floor, and break off "
            "where they are lost in the noise."
        )
        chart = Chart("harmonics", figures.harmonics_figure(measurements), caption)
        sections.append(Section("Harmonics against frequency", [chart]))
    if measurements[0].two_tones and "two-tones" in under:
        sections.append(Section("Sum and difference tones", under["two-tones"]))
    return sections


def _set_up(measured: Measurement) -> list[Block]:
    blocks: list[Block] = [f"Notes: {line}" for line in measured.notes.splitlines()]
    blocks.append(tables.set_up_table(measured))
    blocks.append(
        f"Linear here means that gain and shape change by {MAX_CHANGE_DB:g} dB at most, and that "
        f"every harmonic is at least {MIN_HARMONIC_MARGIN_DB:g} dB down. Levels are on a scale "
        "where 0 dBov is 114 dB; output levels also depend on the recorder's gain. The noise floor "
        "is the total noise over 300-3400 Hz while the tone sounds."
    )
    return blocks
