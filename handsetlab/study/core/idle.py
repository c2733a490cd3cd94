"""Finding the impairments that change nothing."""

from collections.abc import Collection, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from handsetlab.audio.signal import Audio
from handsetlab.corpus.split import Sentence
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.workers import parallel_map
from handsetlab.study.core.comparison import Comparison
from handsetlab.study.core.sources import Source, hear

_ROUNDING = 1e-5


def idle_impairments(comparison: Comparison, names: Sequence[str]) -> frozenset[str]:
    """The impairments that change no sentence, either alone or in their place in the chain.

    Running with them would differ from running without only by rounding, which a codec or a
    model's training can blow up into a different decision.
    """
    order = comparison.chain.impairments
    pairs = {
        name: [
            comparison.simulated(condition)
            for before in ((), order[: order.index(name)])
            for condition in (before, (*before, name))
        ]
        for name in names
    }
    sentences = [sentence for split in comparison.splits for sentence in split.sentences]
    # The first sentence usually clears them all, with no need to start workers.
    for batch in (sentences[:1], sentences[1:]):
        task = partial(_changing, dict(pairs), comparison.seed)
        with closing(
            parallel_map(task, batch, jobs=comparison.jobs, label="checking steps")
        ) as results:
            while pairs and (changing := next(results, None)) is not None:
                pairs = {name: pairs[name] for name in pairs if name not in changing}
    return frozenset(pairs)


def _changing(pairs: dict[str, list[Source]], seed: int, sentence: Sentence) -> Collection[str]:
    changing = []
    for name, sources in pairs.items():
        try:
            heard = dict(hear(sentence, sources, seed))
        except HandsetlabError:
            continue  # The study itself reports it.
        if not (_same(heard[0], heard[1]) and _same(heard[2], heard[3])):
            changing.append(name)
    return changing


def _same(first: Audio, second: Audio) -> bool:
    if (first.rate_hz, len(first)) != (second.rate_hz, len(second)):
        return False
    return np.abs(first.samples - second.samples).max() <= _ROUNDING * np.abs(first.samples).max()
