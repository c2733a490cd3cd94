"""Views of a twin beside the real channel: by level, by ear, and by its harmonics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from handsetlab.audio.signal import Audio, Samples
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.twin.blocks import RATE_HZ
from handsetlab.degrade.twin.handset import Handset
from handsetlab.fit.twin.bench import heard_by_handset
from handsetlab.fit.twin.frames import HOP, power, spectra
from handsetlab.fit.twin.passages import Passage, Split
from handsetlab.measure.results import ToneReading
from handsetlab.measure.rig import Rig
from handsetlab.measure.signals import Signal
from handsetlab.measure.tones import analyse_tone
from handsetlab.runtime.errors import HandsetlabError

_LEVEL_STEP_DB = 6
# A median of fewer frames is too unsteady to draw.
_LEAST_FRAMES = 6
_EXAMPLE_S = 5.0


@dataclass(frozen=True)
class ByLevel:
    """Medians over the held-out frames of each input level."""

    name: str
    """The real side, or a model."""
    input_dbov: list[float]
    """The levels, 6 dB apart."""
    gain_db: list[float]
    """The gain over the linear model's."""
    unexplained_db: list[float]
    """The share of the output that no gain on the linear model explains."""


def by_level(
    name: str, passages: Sequence[Passage], outputs: Sequence[Samples], linear: Handset
) -> ByLevel:
    """Each output is set against the `linear` model's, through the passage's line."""
    columns = []
    for passage, output in zip(passages, outputs, strict=True):
        rows = passage.frames_in(Split.TEST)
        line = (10 ** (passage.gain_db / 20)).astype(np.float32)
        plain, heard = spectra(linear(passage.clean))[rows] * line, spectra(output)[rows]
        if not passage.in_phase:
            plain = np.abs(plain) * np.exp(1j * np.angle(heard))
        share = np.vecdot(np.abs(plain), np.abs(heard)) / (power(plain).sum(axis=1) + 1e-20)
        sides = (plain, heard, heard - share[:, None] * plain)
        columns.append([passage.input_powers[rows], *(power(side).sum(axis=1) for side in sides)])
    sent, linear_power, heard_power, left = np.concatenate(columns, axis=1) + 1e-20
    steps = np.round(10 * np.log10(sent) / _LEVEL_STEP_DB) * _LEVEL_STEP_DB
    # Under digital silence a gain has no meaning.
    levels = [
        float(at) for at in np.unique(steps) if np.sum(steps == at) >= _LEAST_FRAMES and at > -120
    ]

    def ratio_db(over: Samples, under: Samples) -> list[float]:
        return [
            round(float(10 * np.log10(np.median((over / under)[steps == at]))), 2) for at in levels
        ]

    return ByLevel(name, levels, ratio_db(heard_power, linear_power), ratio_db(left, heard_power))


def example(
    passages: Sequence[Passage], outputs: Mapping[str, Sequence[Samples]]
) -> list[tuple[str, Audio]]:
    """A few seconds of the passage with most test frames, as each source gives it."""
    at = max(range(len(passages)), key=lambda at: min(passages[at].seconds_in(Split.TEST), 4))
    passage = passages[at]
    length = round(_EXAMPLE_S * RATE_HZ)
    first = HOP * max(0, int(np.argmax(passage.frames_in(Split.TEST))) - 2)
    start = max(0, min(first, len(passage.clean) - length))
    sides = {"clean": passage.clean} | {name: heard[at] for name, heard in outputs.items()}
    return [
        (name, Audio(samples[start : start + length], RATE_HZ)) for name, samples in sides.items()
    ]


def tone_through(chain: Chain, rig: Rig | None, seed: int, signal: Signal) -> ToneReading | None:
    """None if the tone does not stand out of the twin's noise, which leaves a gap in one figure."""
    sent = signal.audio()
    padded = sent.with_samples(np.pad(sent.samples, sent.rate_hz // 10))
    heard = chain.unlevelled()(heard_by_handset(padded, rig), seed, signal.name)
    try:
        return analyse_tone(heard, signal)
    except HandsetlabError:
        return None
