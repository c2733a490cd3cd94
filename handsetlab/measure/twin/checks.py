"""How near a twin comes to the real channel, on audio that had no part in making it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.twin.parts import RATE_HZ
from handsetlab.measure.results import Tone
from handsetlab.measure.rig import Rig
from handsetlab.measure.signals import Signal
from handsetlab.measure.tones import analyse_tone
from handsetlab.measure.twin.bench import heard_by_handset
from handsetlab.measure.twin.fitter import Fitter
from handsetlab.measure.twin.frames import power, spectra
from handsetlab.measure.twin.loss import Target
from handsetlab.measure.twin.takes import Take

_LEVEL_STEP_DB = 6
_LEAST_FRAMES = 8


@dataclass(frozen=True)
class ByLevel:
    """For held-out frames of each input level: the gain, and the share that no filter explains."""

    name: str
    input_dbov: list[float]
    gain_db: list[float]
    unexplained_db: list[float]


def by_level(fitter: Fitter, name: str, outputs: Sequence[Samples]) -> ByLevel:
    material, rows = fitter.material, []
    for take, output in zip(material.check, outputs, strict=True):
        target = Target(
            Take(take.name, take.clean, output, take.warm_up), material.setting, take.rows()
        )
        plain = target.spectra(fitter.linear.handset(take.clean))
        linear = plain * target.line_gains(target.fit_line(plain))
        share = np.vecdot(np.abs(linear), np.abs(target.real)) / (power(linear).sum(axis=1) + 1e-20)
        sent = power(spectra(take.clean)[target.rows]).mean(axis=1) / material.input_gain**2
        parts = (linear, target.real, target.error(share[:, None] * linear))
        rows.append([sent, *(power(each).sum(axis=1) for each in parts)])
    sent, linear_power, heard, left = np.concatenate(rows, axis=1) + 1e-20
    steps = np.round(10 * np.log10(sent) / _LEVEL_STEP_DB) * _LEVEL_STEP_DB
    levels = [level for level in np.unique(steps) if np.sum(steps == level) >= _LEAST_FRAMES]

    def ratio_db(over: Samples, under: Samples) -> list[float]:
        return [
            round(float(10 * np.log10(np.median((over / under)[steps == at]))), 2) for at in levels
        ]

    return ByLevel(
        name, [float(at) for at in levels], ratio_db(heard, linear_power), ratio_db(left, heard)
    )


def example(fitter: Fitter, outputs: Mapping[str, Sequence[Samples]]) -> list[tuple[str, Audio]]:
    """The held-out take that is nearest to four seconds long, as each source gives it."""
    takes = fitter.material.check
    index = min(range(len(takes)), key=lambda at: abs(takes[at].duration_s - 4))
    take = takes[index]
    sides = {"clean": take.clean / np.float32(fitter.material.input_gain)}
    sides |= {name: each[index] for name, each in outputs.items()}
    return [(name, Audio(samples[take.warm_up :], RATE_HZ)) for name, samples in sides.items()]


def tone_through(chain: Chain, signal: Signal, rig: Rig | None, seed: int) -> Tone:
    sent = signal.audio()
    padded = sent.with_samples(np.pad(sent.samples, sent.rate_hz // 10))
    return analyse_tone(
        chain.unlevelled()(heard_by_handset(padded, rig), seed, signal.name), signal
    )
