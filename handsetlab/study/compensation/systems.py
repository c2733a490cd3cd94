"""The systems that `study compensation` compares, and their names."""

import re
from dataclasses import dataclass, replace
from typing import Any

from handsetlab.audio.signal import Band
from handsetlab.recognize.front_end import parse_band, parse_front_end
from handsetlab.recognize.interface import SpeakerRecognizer
from handsetlab.recognize.mixtures import GmmRecognizer, UbmRecognizer
from handsetlab.recognize.robust.recognizer import RobustRecognizer
from handsetlab.runtime.errors import UsageError, concerning

ROBUST = "robust"
BEST_LINEAR = "cep+dcep-bl-cms+rasta"
PAPER_ROWS = (
    "cep-rasta",
    "cep-cms",
    "cep-bl-cms",
    "cep+dcep-bl-cms",
    "cep+dcep+pit-bl-cms",
    "cep+dcep-bl-cms10",
    "cep+dcep-bl-cms5dB",
)
_SCORINGS = ("", "-bkg", "-znorm", "-tnorm", "-hnorm", "-ubm")


@dataclass(frozen=True)
class System:
    """A recogniser, and the `norm` of its scores.

    They are first set against the other speakers, or with `selects_background` against ten of them
    chosen for each claimant. Those of `ubm` are ratios already.
    """

    name: str
    recognizer: SpeakerRecognizer[Any, Any]
    selects_background: bool = False
    norm: str | None = None

    @property
    def needs_cohort(self) -> bool:
        return self.norm in ("znorm", "hnorm")


def default_names(base: str = BEST_LINEAR) -> list[str]:
    """No remedy; the 1996 rows; each way of scoring on the front end `base`; and ours."""
    return ["cep", *PAPER_ROWS, BEST_LINEAR, *(base + scoring for scoring in _SCORINGS), ROBUST]


def parse_system(name: str, components: int, band: str | Band | None, within: Band) -> System:
    """A front end or `robust`, then perhaps `-bkg` or `-ubm`, and a norm such as `-hnorm`.

    `band` replaces the band of a front end that has one.
    """
    found = re.fullmatch(r"(.+?)(?:[-+](bkg|ubm))?(?:[-+]([zth])-?norm)?", name.lower())
    if not found:
        raise UsageError("--systems has an empty name. Try: cep-cms,robust")
    base, against, norm = found[1], found[2], found[3] and f"{found[3]}norm"
    if base == ROBUST and against != "ubm":
        return System(name.lower(), RobustRecognizer(), against == "bkg", norm)
    with concerning(f"system {name}"):
        front_end = parse_front_end(base)
    if band is not None and front_end.band_hz:
        front_end = replace(front_end, band_hz=parse_band(band))
    if against == "ubm":
        return System(name, UbmRecognizer(front_end.within(within)), norm=norm)
    return System(name, GmmRecognizer(front_end.within(within), components), against == "bkg", norm)
