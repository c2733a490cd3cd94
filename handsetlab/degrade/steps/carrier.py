"""The faults of an analogue carrier system."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from handsetlab.audio.processors import Processor
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.parts.modulation import angle, phase_turning
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class PhaseJitter(Step):
    """Swing the phase of every component to and fro, as an analogue carrier system does."""

    kind = "phase-jitter"
    peak_to_peak_deg: Annotated[Strength, Within(0, 360)] = 10.0
    """The size of the swing."""
    frequency_hz: Annotated[Strength, Within(0.1, 500)] = 60.0
    """How many times a second it swings."""

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        swing = math.radians(draw["peak_to_peak_deg"]) / 2
        phase = draw["phase_rad"] = draw.rng.uniform(0, 2 * np.pi)
        return phase_turning(
            incoming.rate_hz,
            lambda times_s: swing * np.sin(angle(draw["frequency_hz"] * times_s) + phase),
        )


@dataclass(frozen=True, kw_only=True)
class FrequencyShift(Step):
    """Move every component by the same number of hertz, so that harmonics are out of tune."""

    kind = "frequency-shift"
    shift_hz: Annotated[Strength, Within(-500, 500)]
    """How far they move up, or down if it is negative."""

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        return phase_turning(incoming.rate_hz, lambda times_s: angle(draw["shift_hz"] * times_s))
