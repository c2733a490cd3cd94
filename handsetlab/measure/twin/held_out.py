"""The distance between a model and the real channel, on takes that it was not fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.line import Line
from handsetlab.measure.twin.distance import shapes_db
from handsetlab.measure.twin.lines import assemble, measure_line
from handsetlab.measure.twin.material import Material
from handsetlab.measure.twin.model import Model
from handsetlab.measure.twin.takes import Take
from handsetlab.runtime.randomness import generator

Passes = Sequence[Sequence[Samples]]


@dataclass(frozen=True)
class HeldOut:
    """RMS distances in dB between mel spectra with each frame's level taken out, as in cepstra.

    `error_db` is from the real side. `repeat_db` is between two passes through the model, and so is
    what its noise alone would give.
    """

    name: str
    error_db: float
    repeat_db: float


def passes(material: Material, takes: Sequence[Take], model: Model, seed: int) -> Passes:
    """Two passes of the takes through the model, each take with its own line."""
    twin = assemble(material, model, takes)

    def twice(index: int, take: Take) -> list[Samples]:
        line = Line() if material.setting.one_line else measure_line(material, model, take).line
        given = take.clean / twin.input_gain
        return [twin(given, line, generator(seed, "pass", index, turn)) for turn in (1, 2)]

    return list(zip(*material.setting.each(twice, range(len(takes)), takes), strict=True))


def held_out(material: Material, takes: Sequence[Take], outputs: Passes, name: str = "") -> HeldOut:
    band_hz = material.setting.band_hz
    real, first, second = (
        np.concatenate([shapes_db(t, each, band_hz) for t, each in zip(takes, side, strict=True)])
        for side in ([take.real for take in takes], *outputs)
    )
    error_db, repeat_db = (
        float(np.sqrt(np.mean((first - other) ** 2))) for other in (real, second)
    )
    return HeldOut(name, round(error_db, 3), round(repeat_db, 3))
