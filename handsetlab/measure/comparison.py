"""Two measurements laid over each other."""

from dataclasses import dataclass, replace

from handsetlab.measure.linearity import difference_db
from handsetlab.measure.results import Measurement, response_near
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.results import Result, load_result
from handsetlab.runtime.writing import StrPath


@dataclass(frozen=True, kw_only=True)
class Overlay(Result):
    """The result of `compare`."""

    measurements: list[Measurement]
    """The two measurements, in the order given."""
    response_difference_db: float | None
    """The RMS difference in shape over 300-3400 Hz, near 88 dB."""


@checked
def compare(first: Measurement | StrPath, second: Measurement | StrPath) -> Overlay:
    """Compare two measurements, or the folders that hold them."""
    given = (first, second)
    both = [m if isinstance(m, Measurement) else load_result(m, Measurement) for m in given]
    if both[0].name == both[1].name:
        both = [replace(m, name=f"{m.name} ({number})") for number, m in enumerate(both, start=1)]
    difference = None
    if all(measured.responses for measured in both):
        difference = difference_db(*(response_near(measured.responses) for measured in both))
    return Overlay(
        command="compare",
        settings={
            "measurements": [m.name if isinstance(m, Measurement) else str(m) for m in given]
        },
        measurements=both,
        response_difference_db=difference[1] if difference else None,
    )
