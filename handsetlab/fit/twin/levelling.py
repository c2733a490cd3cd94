"""Telling whether each sentence was brought to one level before it met the handset.

`collect playback` and chains with `speech_db` do that, and undo the gain afterwards. The handset
then heard none of the differences in level between the files, and a fit must not read them in.
"""

from dataclasses import replace

import numpy as np

from handsetlab.degrade.twin.handset import Handset
from handsetlab.fit.twin import growth
from handsetlab.fit.twin.batches import Batch, Row, memory_of
from handsetlab.fit.twin.growth import Probed
from handsetlab.fit.twin.optimiser import loss_of, optimised
from handsetlab.fit.twin.threads import threaded
from handsetlab.fit.twin.training import Training
from handsetlab.measure.signals import SPEAKING_DB

_LEAST_SPREAD_DB = 1.0
_LEAST_FILES = 4
_CLEARLY_BETTER = 0.015
_FOLLOWS_LEVEL = 0.25  # Decibels of gain for each decibel of a file's level.


def was_levelled(training: Training, linear: Handset) -> bool:
    """Whether the gain of whole files ignores their level, and a quick fit is better levelled."""
    passages = [passage for passage in training.passages if passage.active_dbov is not None]
    levels_db = np.array([passage.active_dbov for passage in passages], float)
    if (
        len({passage.name for passage in passages}) < _LEAST_FILES
        or levels_db.std() < _LEAST_SPREAD_DB
    ):
        return False
    gains_db = [10 * np.log10(p.real_bands.sum() / np.sum(linear(p.clean) ** 2)) for p in passages]
    if abs(np.polyfit(levels_db, gains_db, 1)[0]) > _FOLLOWS_LEVEL:
        return False
    batch = training.batch(memory_of(linear), 12)
    levelled = {passage: passage.levelled(SPEAKING_DB) for passage in training.passages}
    shards = [
        replace(
            shard, rows=[Row(levelled[row.passage], row.start, row.counted) for row in shard.rows]
        )
        for shard in batch.shards
    ]
    as_read, as_levelled = threaded(lambda rows: _quick_gain(linear, rows), [batch, Batch(shards)])

    return as_levelled > as_read + _CLEARLY_BETTER


def _quick_gain(linear: Handset, batch: Batch) -> float:
    gained = next(growth.with_detector(Probed(linear, batch)))
    curved = next(growth.with_first_curve(Probed(gained, batch)))
    return loss_of(linear, batch) - loss_of(optimised(curved, batch, 3), batch)
