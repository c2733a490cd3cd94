"""How far a device is from linear."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from handsetlab.audio.signal import TELEPHONE_BAND_HZ
from handsetlab.measure.results import Linearity, MeasuredResponse, ToneReading
from handsetlab.measure.sweeps import READABLE_DB

# About the least change of level or colour that a listener notices.
MAX_CHANGE_DB = 1.0
# The 1995 paper calls its line linear with the second harmonic this far down.
MIN_HARMONIC_MARGIN_DB = 35.0
# Levels are 10 dB apart, so a true harmonic moves by 20 dB or more between them.
_STEADY_WITHIN_DB = 4.0
# The variance in dB of a level read through noise of its own power.
_NOISE_VARIANCE = (20 / np.log(10)) ** 2 / 2


def linearity(tones: Sequence[ToneReading], responses: Sequence[MeasuredResponse]) -> Linearity:
    """Linear if gain and shape hold within 1 dB at any level, and harmonics are 35 dB down."""
    pairs = [found for pair in combinations(responses, 2) if (found := difference_db(*pair))]
    gain_change_db = max(_gain_changes_db(tones) or [shift for shift, _ in pairs], default=None)
    shape_change_db = max((shape for _, shape in pairs), default=None)
    changes_db = [change for change in (gain_change_db, shape_change_db) if change is not None]
    harmonics = [
        (round(tone.fundamental_db - level_db, 3), at + 2, tone.frequency_hz, tone.input_db)
        for tone in tones
        for at, level_db in enumerate(tone.harmonics_db)
        if (not tone.at_floor[at] or _follows_the_level(tone, at + 2, tones))
        and not (tone.rig_explains and tone.rig_explains[at])
    ]
    margin_db, order, frequency_hz, input_db = min(harmonics, default=(None, None, None, None))
    distorts = margin_db is not None and margin_db < MIN_HARMONIC_MARGIN_DB
    changes = any(change > MAX_CHANGE_DB for change in changes_db)
    return Linearity(
        linear=False if distorts or changes else True if changes_db else None,
        gain_change_db=gain_change_db,
        shape_change_db=shape_change_db,
        harmonic_margin_db=margin_db,
        harmonic_order=order,
        harmonic_frequency_hz=frequency_hz,
        harmonic_input_db=input_db,
    )


def _follows_the_level(tone: ToneReading, order: int, tones: Sequence[ToneReading]) -> bool:
    """Whether a line resolved under the floor is the tone's own. Hum is the same at every level."""
    level_db = tone.reading_db(order)
    others_db = [
        other.harmonics_db[order - 2]
        for other in tones
        if other is not tone
        and other.frequency_hz == tone.frequency_hz
        and order - 2 < len(other.harmonics_db)
    ]
    if level_db is None or not others_db:
        return False
    return all(abs(other_db - level_db) > _STEADY_WITHIN_DB for other_db in others_db)


def _gain_changes_db(tones: Sequence[ToneReading]) -> list[float]:
    gains_db: dict[float, list[float]] = {}
    for tone in tones:
        if tone.fundamental_db > tone.noise_floor_db:
            gains_db.setdefault(tone.frequency_hz, []).append(tone.fundamental_db - tone.input_db)
    return [round(max(gains) - min(gains), 3) for gains in gains_db.values() if len(gains) > 1]


def difference_db(first: MeasuredResponse, second: MeasuredResponse) -> tuple[float, float] | None:
    """The shift between two responses, and the RMS of the rest less what noise accounts for."""
    count = min(len(first.frequency_hz), len(second.frequency_hz))
    hz = np.array(first.frequency_hz[:count])
    gains_db = np.array([response.gain_db[:count] for response in (first, second)])
    clear_db = gains_db - [response.noise_db[:count] for response in (first, second)]
    used = (hz >= TELEPHONE_BAND_HZ[0]) & (hz <= TELEPHONE_BAND_HZ[1])
    used &= (clear_db > READABLE_DB).all(axis=0)
    # Under 250 Hz of the band is too little to compare shapes on.
    if used.sum() < 20:
        return None
    difference_db = (gains_db[0] - gains_db[1])[used]
    noise = _NOISE_VARIANCE * np.sum(10 ** (-clear_db[:, used] / 10), axis=0).mean()
    shape_db = np.sqrt(max(0, difference_db.var() - noise))
    return round(abs(float(difference_db.mean())), 3), round(float(shape_db), 3)
