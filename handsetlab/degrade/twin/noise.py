"""The part of a twin that differs from one pass to the next."""

from dataclasses import dataclass

import numpy as np

from handsetlab.audio.envelopes import glide
from handsetlab.audio.gaussian import gaussian_noise
from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.handset import Trace
from handsetlab.degrade.twin.parts import TICK, Fir, LevelDetector, Values, look_up

_QUICK = LevelDetector(attack_ms=1, release_ms=1, exponent=2)
_SLOW = LevelDetector(attack_ms=15, release_ms=15, exponent=2)


def noise_levels_db(trace: Trace, output: Samples) -> Values:
    """The levels that noise may follow: the output's, the curve's, and the handset's detectors'."""
    return np.vstack([_QUICK(output), _QUICK(trace.drive), _SLOW(trace.drive), trace.levels_db])


@dataclass(frozen=True, eq=False)
class Modulated:
    """Noise of one colour, whose power is the sum of `tables` at `noise_levels_db`."""

    colour: Fir
    tables: Values

    def __call__(self, levels_db: Values, length: int, rng: np.random.Generator) -> Samples:
        amplitude = glide(np.sqrt(np.maximum(look_up(self.tables, levels_db), 0)), TICK, length)
        return self.colour(amplitude * gaussian_noise(rng, length))
