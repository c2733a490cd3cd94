"""A fit to paired corpora, and the line of every pair."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from handsetlab.corpus.model import Corpus, Utterance, pair
from handsetlab.degrade.chain import Chain
from handsetlab.fit.twin.chains import twin_chain
from handsetlab.fit.twin.fitter import Fitted, Fitter, Shared
from handsetlab.fit.twin.levelling import was_levelled
from handsetlab.fit.twin.lines import MeasuredLine, with_lines
from handsetlab.fit.twin.pairs import Pair, read_pair
from handsetlab.fit.twin.passages import Passage, Split, seconds_in
from handsetlab.fit.twin.realignment import with_own_phase
from handsetlab.measure.collect.collection import collected_speech_db
from handsetlab.measure.signals import SPEAKING_DB
from handsetlab.runtime.errors import UsageError, because
from handsetlab.runtime.randomness import derive_seed
from handsetlab.runtime.workers import Jobs, parallel_map

MINUTES = 5.0
MAX_MINUTES = 30.0
_LINE_S = 20.0  # Of a pair that is read only to check it, or for its line.
Utterances = tuple[Utterance, Utterance]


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
    shared: Shared, speech_db: float | None, utterances: Utterances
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
