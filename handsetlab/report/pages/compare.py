"""The page of `compare`."""

from handsetlab.measure.comparison import Overlay
from handsetlab.report import measurement_tables as tables
from handsetlab.report.page import Page
from handsetlab.report.pages.measure import figure_sections, notice, verdict


def page(comparison: Overlay) -> Page:
    both = comparison.measurements
    sentences = [f"{measured.name}: {verdict(measured)}" for measured in both]
    if (difference_db := comparison.response_difference_db) is not None:
        sentences.insert(
            0, f"Near 88 dB the two responses differ in shape by {difference_db:.1f} dB RMS."
        )
    return Page(
        title=f"{both[0].name} against {both[1].name}",
        finding=" ".join(sentences),
        notice=" ".join(
            f"{measured.name}: {text}" for measured in both if (text := notice(measured))
        ),
        sections=figure_sections(both, {"tones": [tables.comparison_table(comparison)]}),
    )
