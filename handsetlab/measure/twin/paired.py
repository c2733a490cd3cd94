"""Material from paired corpora, and the line of every pair."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import zip_longest

from handsetlab.corpus.model import Corpus, Utterance, pair
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.twin.parts import RATE_HZ
from handsetlab.measure.collect.collection import collected_speech_db
from handsetlab.measure.signals import SPEAKING_DB
from handsetlab.measure.twin.chains import twin_chain
from handsetlab.measure.twin.fitter import Fitter
from handsetlab.measure.twin.levelling import was_levelled
from handsetlab.measure.twin.lines import MeasuredLine, assemble, measure_line, with_lines
from handsetlab.measure.twin.material import Material, gather
from handsetlab.measure.twin.model import Model
from handsetlab.measure.twin.pairs import Pair, Typical, read_pair
from handsetlab.measure.twin.takes import Take
from handsetlab.runtime.errors import UsageError, because
from handsetlab.runtime.randomness import derive_seed
from handsetlab.runtime.workers import Jobs, parallel_map, worker_count

MINUTES = 5.0
MAX_MINUTES = 30.0
Utterances = tuple[Utterance, Utterance]


@dataclass(frozen=True, eq=False)
class PairedSpeech:
    """The pairs that were read for the handset's fit, and the `further` ones that were not."""

    source: str
    fitter: Fitter
    pairs: list[Pair]
    takes: list[Take]
    typical: Typical
    further: list[Utterances]

    @cached_property
    def _prepared(self) -> list[Take]:
        return self.fitter.material.setting.each(self.fitter.material.prepared, self.takes)

    def chain(self, name: str, model: Model, more: Sequence[MeasuredLine] = ()) -> Chain:
        """The model with the line of each pair that was read, and `more` lines."""
        material = self.fitter.material
        lines = material.setting.each(partial(measure_line, _bare(material), model), self._prepared)
        twin = with_lines(assemble(material, model, self._prepared), [*lines, *more])
        rate_hz = min(each.rate_hz for each in self.pairs if each.rate_hz and not each.left_out)
        about = f"A model of {self.source}, fitted to paired speech"
        return twin_chain(twin, name, about, rate_hz, material.speech_db)

    def further_lines(self, model: Model, jobs: Jobs) -> tuple[list[Pair], list[MeasuredLine]]:
        task = partial(_further_line, _bare(self.fitter.material), model, self.typical)
        found = list(parallel_map(task, self.further, jobs=jobs, label="fitting lines"))
        return [each for each, _ in found], [line for _, line in found if line]


def _bare(material: Material) -> Material:
    """Only what it takes to prepare a take, for one worker."""
    alone = replace(material.setting, threads=1)
    return replace(material, fit=[], choose=[], check=[], setting=alone)


def _further_line(
    material: Material, model: Model, typical: Typical, utterances: Utterances
) -> tuple[Pair, MeasuredLine | None]:
    found, take = read_pair(utterances)
    found = typical.judged(found)
    if found.left_out or not take:
        return found, None
    return found, measure_line(material, model, material.prepared(take.part(0, 60 * RATE_HZ)))


def mismatched(clean: Corpus, real: Corpus, typical: Typical, jobs: Jobs) -> dict[Utterance, str]:
    """The utterances of `real` that hold other speech than their counterparts, with the cause."""
    pairs = pair(clean, real)
    causes = parallel_map(partial(_mismatch, typical), pairs, jobs=jobs, label="checking pairs")
    return {heard: cause for (_, heard), cause in zip(pairs, causes, strict=True) if cause}


def _mismatch(typical: Typical, utterances: Utterances) -> str | None:
    found, take = read_pair(utterances)
    return typical.judged(found).left_out if take else None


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
    read: list[tuple[Pair, Take | None]] = []
    read_s = 0.0
    with closing(parallel_map(read_pair, waiting, jobs=jobs, label="aligning")) as results:
        for found, take in results:
            take = take and take.part(0, round(60 * minutes * RATE_HZ))
            read.append((found, take))
            read_s += take.duration_s if take else 0
            if read_s >= 60 * minutes:
                break
    typical = Typical.of([found for found, _ in read])
    pairs = [typical.judged(found) for found, _ in read]
    takes = [
        take for each, (_, take) in zip(pairs, read, strict=True) if take and not each.left_out
    ]
    if not takes:
        causes = [each.left_out or "" for each in pairs]
        raise because(f"{real.root} holds no usable copy of the speech in {clean.root}:", causes)
    build = partial(gather, takes, most_s=66 * minutes, seed=seed, threads=threads_for(jobs))
    stated_db = collected_speech_db(real.root) if speech_db is None else speech_db
    fitter = Fitter(build(speech_db=stated_db), seed)
    if stated_db is None and was_levelled(fitter.linear, takes):
        fitter = Fitter(build(speech_db=SPEAKING_DB), seed)
    return PairedSpeech(
        real.root.resolve().name, fitter, pairs, takes, typical, waiting[len(read) :]
    )


def threads_for(jobs: Jobs) -> int:
    return min(8, worker_count(jobs if isinstance(jobs, int) else None))


def _by_turns(pairs: Sequence[Utterances], seed: int) -> list[Utterances]:
    """One pair of each speaker, then another of each, and so on, in an order set by the seed."""
    by_speaker: dict[str, list[Utterances]] = {}
    for each in sorted(pairs, key=lambda p: derive_seed(seed, p[0].speaker, p[0].sentence)):
        by_speaker.setdefault(each[0].speaker, []).append(each)
    return [each for turn in zip_longest(*by_speaker.values()) for each in turn if each]
