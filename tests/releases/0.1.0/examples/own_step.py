"""A step of your own, used from Python and from a chain file like any other.

Run it with: python examples/own_step.py CORPUS
"""

import sys
from dataclasses import dataclass
from typing import Annotated

import numpy as np

import handsetlab as hl


@dataclass(frozen=True, kw_only=True)
class Fading(hl.Step):
    """A radio link whose level dips by `depth_db`, `frequency_hz` times a second."""

    kind = "fading"
    depth_db: Annotated[hl.Strength, hl.Within(0, 60)] = 20.0
    frequency_hz: hl.Strength = 3.0

    def apply(self, audio, draw):
        draw["phase_rad"] = draw.rng.uniform(0, 2 * np.pi)  # assigning to draw logs the value
        times_s = np.arange(len(audio)) / audio.rate_hz
        dip = (1 + np.cos(2 * np.pi * draw["frequency_hz"] * times_s + draw["phase_rad"])) / 2
        return audio.with_samples(audio.samples * 10 ** (-draw["depth_db"] * dip / 20))


if __name__ == "__main__":
    chain = hl.Chain([Fading(depth_db=hl.Uniform(10, 30)), hl.Codec(codec="gsm")])
    print(chain.run(hl.open_corpus(sys.argv[1]).utterances[0].read()).steps)
    for share in hl.study_blame(sys.argv[1], chain).shares:
        print(f"{share.name}: {share.loss_pts:.1f} points")
