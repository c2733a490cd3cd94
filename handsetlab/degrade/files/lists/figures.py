"""The rate, the length and the size that a row states for its file."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from handsetlab.audio.files import rate_of
from handsetlab.audio.filters import resampled_length
from handsetlab.corpus.manifests import fields_of, file_in, parse_number
from handsetlab.degrade.files.lists.paths import Made, Paths
from handsetlab.runtime.limits import MIN_RATE_HZ

_COUNTS = {"samples", "start_sample", "end_sample"}
_FIGURES = {"rate", "bytes", "duration", "duration_ms", "start", *_COUNTS}
# Lists round their times to milliseconds, which their readers allow for.
_ROUNDING = 6e-4


def figure(value: object) -> float | None:
    try:
        number = parse_number(value)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def true_figures(paths: Paths, row: Mapping[str, Any], output: str) -> dict[str, float]:
    """Under the row's own keys, those of its figures that are no longer right, as they are now."""
    titles = fields_of(tuple(row))
    stated = {name: figure(row[titles[name]]) for name in _FIGURES & titles.keys()}
    given = {name: value for name, value in stated.items() if value is not None}
    # A column called `rate` may be that of the speech.
    if given.get("rate", MIN_RATE_HZ) < MIN_RATE_HZ:
        del given["rate"]
    if not given or paths.is_gone:
        return {}
    made = paths.outputs.made(output)
    true: dict[str, float] = {"rate": made.rate_hz, "bytes": made.size}
    if paths.plan.is_segmented(output):
        for name in given.keys() & _COUNTS:
            old_hz = int(given.get("rate", 0)) or rate_of(Path(paths.locate(file_in(row) or "")))
            true[name] = resampled_length(int(given[name]), old_hz, made.rate_hz)
        if 0 < (left_s := made.duration_s - given.get("start", 0)) < given.get("duration", 0):
            true["duration"] = left_s
    else:
        true |= _of_whole_file(given, made)
    wrong = (
        name for name in given.keys() & true.keys() if abs(true[name] - given[name]) > _ROUNDING
    )
    return {titles[name]: round(true[name], 7) for name in wrong}


def _of_whole_file(given: Mapping[str, float], made: Made) -> dict[str, float]:
    length_ms = round(1000 * made.duration_s)
    is_in_ms = math.isclose(given.get("duration", 0), length_ms, rel_tol=0.1)
    true = {"duration": length_ms if is_in_ms else made.duration_s, "duration_ms": length_ms}
    # A column called `frames` may count those of features, at about a hundred a second.
    if given.get("samples", 0) > MIN_RATE_HZ / 2 * made.duration_s:
        true["samples"] = made.frames
    return true
