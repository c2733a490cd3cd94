"""Telling whether each sentence was brought to one level before it met the handset.

`collect playback` and chains with `speech_db` do that, and undo the gain afterwards. The handset
then heard none of the differences in level between the files, and a fit must not read them in.
"""

from dataclasses import replace

import numpy as np

from handsetlab.degrade.twin.handset import Handset
from handsetlab.fit.twin import growth
from handsetlab.fit.twin.batches import Batch, memory_of
from handsetlab.fit.twin.growth import Probed
from handsetlab.fit.twin.optimiser import loss_of, optimised
from handsetlab.fit.twin.passages import Split, having
from handsetlab.fit.twin.training import Training

_LEAST_SPREAD_DB = 1.0
_LEAST_FILES = 4
_CLEARLY_BETTER = 0.03
_NONLINEAR = 0.2  # A channel that gains less than this from a curve shows no level of its own.
_FOLLOWS_LEVEL = 0.25  # Decibels of gain for each decibel of a file's level.


def was_levelled(training: Training, linear: Handset) -> bool:
    """Whether whole files' gain ignores their level, and a quick model suits them levelled."""
    passages = [
        passage
        for passage in having(training.passages, Split.FITTED)
        if passage.active_dbov is not None
    ]
    levels_db = np.array([passage.active_dbov for passage in passages], float)
    if (
        len({passage.name for passage in passages}) < _LEAST_FILES
        or levels_db.std() < _LEAST_SPREAD_DB
    ):
        return False
    gains_db = [10 * np.log10(p.real_bands.sum() / np.sum(linear(p.clean) ** 2)) for p in passages]
    if abs(np.polyfit(levels_db, gains_db, 1)[0]) > _FOLLOWS_LEVEL:
        return False
    batch, middle_db = training.batch(memory_of(linear), 12), float(np.median(levels_db))

    def levelled_by(share: float) -> Batch:
        moved = {
            p: p.louder(share * (middle_db - (p.active_dbov or middle_db)))
            for p in training.passages
        }
        return Batch(
            [
                replace(
                    shard, rows=[replace(row, passage=moved[row.passage]) for row in shard.rows]
                )
                for shard in batch.shards
            ]
        )

    # One model, fitted half way between the two accounts, judges both, so luck favours neither.
    between = levelled_by(0.5)
    gained = next(growth.with_detector(Probed(linear, between)))
    model = optimised(next(growth.with_first_curve(Probed(gained, between))), between, 4)
    as_read, as_levelled = (
        loss_of(linear, rows) - loss_of(model, rows) for rows in (batch, levelled_by(1))
    )
    return as_levelled > max(as_read + _CLEARLY_BETTER, _NONLINEAR)
