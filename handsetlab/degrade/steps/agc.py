import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated

import numpy as np

from handsetlab.audio.signal import Audio
from handsetlab.audio.spectra import FRAME_S, HOP_S, frame_powers
from handsetlab.degrade.parts.modulation import sampled
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within


@dataclass(frozen=True, kw_only=True)
class AutomaticGain(Step):
    """Steer the level towards `target_dbov`, by at most `max_gain_db` either way.

    The gain starts at 0 dB. It falls with the time constant `attack_ms` and rises with
    `release_ms`, and holds still while the input is under `gate_dbov`.
    """

    kind = "agc"
    target_dbov: Annotated[Strength, Within(-80, 0)] = -20.0
    max_gain_db: Annotated[Strength, Within(0, 80)] = 12.0
    attack_ms: Annotated[Strength, Within(1, 60_000)] = 50.0
    release_ms: Annotated[Strength, Within(1, 60_000)] = 1000.0
    gate_dbov: Annotated[Strength, Within(-200, 0)] = -50.0

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        attack, release = (
            -math.expm1(-1000 * HOP_S / draw[name]) for name in ("attack_ms", "release_ms")
        )
        target_dbov, gate_dbov, limit_db = (
            draw[name] for name in ("target_dbov", "gate_dbov", "max_gain_db")
        )

        def follow(gain_db: float, level_dbov: float) -> float:
            if level_dbov < gate_dbov:
                return gain_db
            short_db = min(max(target_dbov - level_dbov, -limit_db), limit_db) - gain_db
            return gain_db + short_db * (release if short_db > 0 else attack)

        levels_dbov = 10 * np.log10(frame_powers(audio) + 1e-30)
        gains_db = np.fromiter(accumulate(levels_dbov.tolist(), follow, initial=0.0), float)
        draw["gain_range_db"] = [float(gains_db.min()), float(gains_db.max())]
        # Each gain is reached as the frame that called for it ends.
        hop_s = round(HOP_S * audio.rate_hz) / audio.rate_hz
        reached_s = FRAME_S + hop_s * (np.arange(len(gains_db)) - 1)
        gains = 10 ** (gains_db / 20)
        out = sampled(lambda times_s: np.interp(times_s, reached_s, gains), audio)
        out *= audio.samples
        return audio.with_samples(out)
