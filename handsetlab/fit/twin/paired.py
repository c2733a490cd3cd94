"""A fit to paired corpora: reading the pairs, their level, their lines, and each part's worth."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, zip_longest
from typing import Any

import numpy as np

from handsetlab.corpus.model import Corpus, Utterance, pair
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.twin.handset import Handset
from handsetlab.fit.twin import growth
from handsetlab.fit.twin.batches import Batch, memory_of
from handsetlab.fit.twin.chains import twin_chain
from handsetlab.fit.twin.fitter import Fitted, Fitter, SharedModel
from handsetlab.fit.twin.growth import Probed
from handsetlab.fit.twin.held_out import HeldOut, Passes
from handsetlab.fit.twin.lines import MeasuredLine, with_lines
from handsetlab.fit.twin.optimiser import loss_of, optimised
from handsetlab.fit.twin.pairs import Pair, read_pair
from handsetlab.fit.twin.passages import Passage, Split, having, seconds_in
from handsetlab.fit.twin.realignment import with_own_phase
from handsetlab.fit.twin.threads import threads
from handsetlab.fit.twin.training import Training
from handsetlab.measure.collect.collection import collected_speech_db
from handsetlab.measure.signals import SPEAKING_DB
from handsetlab.runtime.errors import UsageError, because
from handsetlab.runtime.randomness import derive_seed
from handsetlab.runtime.workers import Jobs, parallel_map

# Enough for many speakers and levels. Time and memory grow with it, and the search uses less.
MINUTES = 5.0
MAX_MINUTES = 30.0
_LINE_S = 20.0  # Of a pair that is read only to check it, or for its line.
Utterances = tuple[Utterance, Utterance]
# Files that are this alike in level, or this few, cannot show whether they were levelled.
_LEAST_SPREAD_DB = 1.0
_LEAST_FILES = 4
# In nepers: twice the gain for which a part is kept.
_CLEARLY_BETTER = 0.03
_NONLINEAR = 0.2  # A channel that gains less than this from a curve shows no level of its own.
_FOLLOWS_LEVEL = 0.25  # Decibels of gain for each decibel of a file's level.


@dataclass(frozen=True, eq=False)
class PairedSpeech:
    """The pairs that were read for the handset's fit, and the `further` ones that were not."""

    source: str
    fitter: Fitter
    pairs: list[Pair]
    speech_db: float | None
    further: list[Utterances]

    def chain(self, name: str, fitted: Fitted, more: Sequence[MeasuredLine] = ()) -> Chain:
        """The twin with the line of each pair that was read, and `more` lines."""
        rate_hz = min(found.rate_hz for found in self.pairs if found.rate_hz and not found.left_out)
        about = f"A model of {self.source}, fitted to paired speech"
        return twin_chain(
            with_lines(fitted.twin, [*fitted.lines, *more]), name, about, rate_hz, self.speech_db
        )

    def further_lines(self, fitted: Fitted, jobs: Jobs) -> tuple[list[Pair], list[MeasuredLine]]:
        task = partial(_further_line, fitted.shared, self.speech_db)
        found = list(parallel_map(task, self.further, jobs=jobs, label="fitting lines"))
        return [its_pair for its_pair, _ in found], [line for _, line in found if line]


def _further_line(
    shared: SharedModel, speech_db: float | None, utterances: Utterances
) -> tuple[Pair, MeasuredLine | None]:
    found, passages = read_pair(_LINE_S, utterances)
    levelled = [passage.levelled(speech_db) for passage in passages]
    aligned = [with_own_phase(passage, shared.handset(passage.clean)) for passage in levelled]
    return found, shared.line_of(aligned) if aligned else None


def mismatched(clean: Corpus, real: Corpus, jobs: Jobs) -> dict[Utterance, str]:
    """The utterances of `real` that hold other speech than their counterparts, with the cause."""
    pairs = pair(clean, real)
    causes = parallel_map(_mismatch, pairs, jobs=jobs, label="checking pairs")
    return {heard: cause for (_, heard), cause in zip(pairs, causes, strict=True) if cause}


def _mismatch(utterances: Utterances) -> str | None:
    found, _ = read_pair(_LINE_S, utterances)
    return None if found.delay_s is None else found.left_out


def open_pairs(
    clean: Corpus,
    real: Corpus,
    *,
    minutes: float = MINUTES,
    speech_db: float | None = None,
    seed: int = 0,
    jobs: Jobs = None,
) -> PairedSpeech:
    """Read and align about `minutes` of pairs, from as many speakers as there are."""
    if not 0.2 <= minutes <= MAX_MINUTES:
        raise UsageError(f"--minutes must be from 0.2 to {MAX_MINUTES:g}, not {minutes:g}.")
    waiting = _by_turns(pair(clean, real), seed)
    # Long files are cut short, so that several of them have a share.
    reading = partial(read_pair, 60 * minutes / min(len(waiting), 6))
    pairs: list[Pair] = []
    passages: list[Passage] = []
    with closing(parallel_map(reading, waiting, jobs=jobs, label="aligning")) as results:
        for found, its_passages in results:
            pairs.append(found)
            passages += its_passages
            if seconds_in(passages, Split.ANY) >= 60 * minutes:
                break
    if not passages:
        causes = [found.left_out or "" for found in pairs]
        raise because(f"{real.root} holds no usable copy of the speech in {clean.root}:", causes)
    speech_db = collected_speech_db(real.root) if speech_db is None else speech_db
    fitter = Fitter([passage.levelled(speech_db) for passage in passages], seed)
    if speech_db is None and was_levelled(fitter.training, fitter.linear):
        speech_db = SPEAKING_DB
        fitter = Fitter([passage.levelled(speech_db) for passage in passages], seed)
    return PairedSpeech(real.root.resolve().name, fitter, pairs, speech_db, waiting[len(pairs) :])


def _by_turns(pairs: Sequence[Utterances], seed: int) -> list[Utterances]:
    """One pair of each speaker, then another of each, and so on, in an order set by the seed."""
    by_speaker: dict[str, list[Utterances]] = {}
    for sides in sorted(pairs, key=lambda p: derive_seed(seed, p[0].speaker, p[0].sentence)):
        by_speaker.setdefault(sides[0].speaker, []).append(sides)
    return [sides for turn in zip_longest(*by_speaker.values()) for sides in turn if sides]


def was_levelled(training: Training, linear: Handset) -> bool:
    """Whether each sentence was brought to one level before it met the handset.

    `collect playback` and chains with `speech_db` do that, and undo the gain afterwards. The
    handset then heard none of the differences in level between the files, and a fit must not read
    them in. The signs are that whole files' gain ignores their level, and that a quick model suits
    them better levelled.
    """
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


@dataclass(frozen=True, eq=False)
class Variants:
    """`parts` are those that the whole fit found; there is a chain for each subset of them."""

    parts: tuple[str, ...]
    linear: Chain
    twin: Chain
    chains: dict[frozenset[str], Chain]
    held_out: dict[frozenset[str], HeldOut]
    coherent: bool
    left_out: list[str]
    settings: dict[str, Any]


def fit_variants(
    clean: Corpus, real: Corpus, *, minutes: float, speech_db: float | None, seed: int, jobs: Jobs
) -> Variants:
    """One channel fitted with every set of the twin's parts, to show what each part is worth."""
    with threads(jobs):
        speech = open_pairs(clean, real, minutes=minutes, speech_db=speech_db, seed=seed, jobs=jobs)
        whole = speech.fitter.fitted()[0]
        models = {
            frozenset(parts): speech.fitter.fitted(parts)[0]
            for size in range(len(whole.parts))
            for parts in combinations(whole.parts, size)
        }
        models[frozenset(whole.parts)] = whole
        chains = {parts: speech.chain("twin", fitted) for parts, fitted in models.items()}
        errors = {
            parts: Passes(chains[parts], fitted.training.passages, seed).errors("")
            for parts, fitted in models.items()
        }
    linear = frozenset[str]()
    if errors[linear].beats(errors[frozenset(whole.parts)]):
        whole, chains, errors = models[linear], {linear: chains[linear]}, {linear: errors[linear]}
    return Variants(
        whole.parts,
        speech.chain("linear", models[linear]),
        chains[frozenset(whole.parts)],
        chains,
        errors,
        whole.training.coherent,
        [pair.left_out for pair in speech.pairs if pair.left_out],
        {"minutes": minutes, "speech_db": speech_db},
    )
