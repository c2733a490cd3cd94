"""Simulated scores of trials that share speakers, for tests and benchmarks of intervals."""

import numpy as np

from handsetlab.study.core.detection import Design


def simulated_trials(speakers, trials, shared, rng):
    """A design with half of its claims true, and a standard normal noise for each trial's score.

    The share `shared` of the noise's variance comes from the speakers: some match themselves badly,
    some are easily taken for others, and some pairs sound alike.
    """
    is_target = np.arange(trials) % 2 == 0
    claimed = rng.integers(0, speakers, trials)
    speaking = np.where(
        is_target, claimed, (claimed + rng.integers(1, speakers, trials)) % speakers
    )
    with_self, with_others = rng.standard_normal((2, speakers))
    alike = rng.standard_normal((speakers, speakers))
    of_pairs = alike[claimed, speaking] + alike[speaking, claimed]
    of_impostors = (with_others[claimed] + with_others[speaking] + of_pairs) / 2
    of_speakers = np.where(is_target, with_self[claimed], of_impostors)
    noise = shared**0.5 * of_speakers + (1 - shared) ** 0.5 * rng.standard_normal(trials)
    return Design(is_target, claimed, speaking), noise
