"""Telling whether each sentence was brought to one level before it met the handset.

`collect playback` and chains with `speech_db` do that, and undo the gain afterwards. The handset
then heard none of the differences in level between the files, and a fit must not read them in.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from handsetlab.audio.levels import active_level_dbov
from handsetlab.audio.signal import Audio
from handsetlab.degrade.twin.handset import BEFORE
from handsetlab.degrade.twin.parts import RATE_HZ
from handsetlab.measure.twin.blocks import Bend, Table
from handsetlab.measure.twin.frames import BIN_HZ
from handsetlab.measure.twin.growth import FIRST_DETECTORS, with_detector, with_front
from handsetlab.measure.twin.solver import State, improve
from handsetlab.measure.twin.takes import Take

_LEAST_SPREAD_DB = 1.0
_CLEARLY_BETTER = 0.015


def was_levelled(linear: State, takes: Sequence[Take]) -> bool:
    """Whether the gain of whole files ignores their level, and a quick fit is better levelled."""
    whole = {take.name: take for take in takes}
    found = [active_level_dbov(Audio(whole[t.take.name].clean, RATE_HZ)) for t in linear.targets]
    levels_db = np.array([level for level in found if level is not None])
    if len(levels_db) < len(found) or levels_db.std() < _LEAST_SPREAD_DB:
        return False
    levels_db -= levels_db.mean()
    gains = 10 ** (-levels_db / 20)
    targets = [
        replace(target, take=target.take.scaled(gain, gain))
        for target, gain in zip(linear.targets, gains, strict=True)
    ]
    levelled = State(linear.handset, targets, linear.lines)
    gain_slope = np.polyfit(levels_db * np.log(10) / 20, linear.lines[:, 0], 1)[0]
    many_lines = linear.lines[:, 1].std() > 0.06
    if abs(gain_slope) > 0.25 and not many_lines:
        return False
    return _quick_gain(levelled) > _quick_gain(linear) + _CLEARLY_BETTER


def _quick_gain(state: State) -> float:
    metered = state.with_handset(with_detector(state.handset, FIRST_DETECTORS[0]))
    handset = with_front(metered, np.ones(len(BIN_HZ), complex))
    return state.loss - improve(state.with_handset(handset), [Table(BEFORE, 0), Bend()], 3).loss
