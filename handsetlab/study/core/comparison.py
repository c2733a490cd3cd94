"""What most studies share: a clean corpus, a chain, and perhaps the real thing beside them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from handsetlab.audio.signal import Audio, Band, common_band
from handsetlab.corpus.layouts import CorpusLike, open_corpus
from handsetlab.corpus.model import Corpus
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.split import SpeakerSplit, split_caveats, split_speakers
from handsetlab.corpus.trials import TrialList, TrialsLike, read_trials
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.files.journal import made_by
from handsetlab.recognize.catalogue import RecognizerLike, mixture_options
from handsetlab.recognize.filterbank import TOP_HZ
from handsetlab.recognize.interface import Judge, Recognizer
from handsetlab.recognize.speech import shared_band
from handsetlab.runtime.errors import UsageError, counted, refuse_unused, unknown
from handsetlab.study.core.detection import TARGET_PRIOR
from handsetlab.study.core.engine import Engine, Experiment
from handsetlab.study.core.protocols import (
    Plan,
    identification,
    marking,
    spoken_texts,
    verification,
    whole_sentences,
)
from handsetlab.study.core.provenance import (
    findings,
    simulated_notes,
    synthetic_note,
    unpaired_notes,
)
from handsetlab.study.core.real_band import carried_band
from handsetlab.study.core.recognizers import follows_band, open_recognizers, recognizer_list
from handsetlab.study.core.scores import Claims, Marks, Run
from handsetlab.study.core.sources import CLEAN, Remarks, Source, hear

REAL = Source(corpus=1)
ENROLMENTS = ("matched", "clean")
_EXAMPLE_S = 3.0
# With fewer speakers than this, intervals were not checked in simulation.
_FEW_SPEAKERS = 10
# Where one error moves the detection cost by more, its minimum was a tenth or more too low.
_COARSE_COST = 0.1


@dataclass(frozen=True)
class Procedure:
    """How speakers are enrolled and tested, in the terms of `study_steps`."""

    rotate: bool = False
    enrol: str = "matched"
    trials: TrialsLike | None = None
    target_prior: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "enrol", self.enrol.strip().lower())
        if self.enrol not in ENROLMENTS:
            raise unknown("--enrol", self.enrol, ENROLMENTS)
        if self.trials is None:
            refuse_unused("there is no --trials", target_prior=self.target_prior is not None)
        else:
            refuse_unused("the trial list says what is tested", rotate=self.rotate)
        if not 0 < self.prior < 1:
            raise UsageError(
                f"--target-prior {self.prior:g}: give a share from 0 to 1, such as 0.05."
            )

    @property
    def prior(self) -> float:
        return TARGET_PRIOR if self.target_prior is None else self.target_prior


@dataclass(frozen=True, eq=False)
class Comparison:
    """With `trials`, speakers are verified on that list, and the corpus holds only its speech."""

    corpora: Sequence[Corpus]
    chain: Chain
    selection: Selection
    recognizers: Sequence[Recognizer[Any]]
    procedure: Procedure
    engine: Engine
    trials: TrialList | None

    @classmethod
    def open(
        cls,
        corpus: CorpusLike,
        chain: Chain,
        procedure: Procedure,
        engine: Engine,
        *,
        real: CorpusLike | None = None,
        selection: Selection = EVERYONE,
        recognizer: RecognizerLike = None,
    ) -> "Comparison":
        # Judges need no speakers, and only trying a user's recogniser shows that it is one.
        may_judge = not any(map(mixture_options, recognizer_list(recognizer)))
        corpus = list(corpus) if isinstance(corpus, Iterator) else corpus
        if procedure.trials is None:
            clean, trials = selection.open(corpus, anonymous=may_judge), None
        else:
            clean, trials = _listed_speech(corpus, selection, procedure.trials)
        recognizers = open_recognizers(recognizer, clean, cache=engine.cache)
        if only_judges := all(isinstance(system, Judge) for system in recognizers):
            reason = f"{recognizers[0].name} enrols nobody and is tested on every sentence"
            is_clean = procedure.enrol == "clean"
            refuse_unused(reason, rotate=procedure.rotate, enrol=is_clean, trials=trials)
        elif may_judge and not trials:
            clean = selection.open(corpus)
        anonymous = only_judges or bool(trials)
        paired = [selection.with_channel(open_corpus(real, anonymous=anonymous))] if real else []
        return cls([clean, *paired], chain, selection, recognizers, procedure, engine, trials)

    @property
    def has_real(self) -> bool:
        return len(self.corpora) > 1

    @cached_property
    def _texts(self) -> dict[str, str] | None:
        wanted = any(isinstance(system, Judge) and system.needs_text for system in self.recognizers)
        return spoken_texts(self.corpora[0]) if wanted else None

    @cached_property
    def _whole_sentences(self) -> list[SpeakerSplit]:
        return whole_sentences(self.corpora, self._texts)

    @cached_property
    def splits(self) -> list[SpeakerSplit]:
        if self.trials:
            return whole_sentences(self.corpora, None)
        if all(isinstance(system, Judge) for system in self.recognizers):
            return self._whole_sentences
        return split_speakers(self.corpora, rotate=self.procedure.rotate, jobs=self.engine.jobs)

    @cached_property
    def _clean_band(self) -> Band | None:
        return rate_band(self.corpora[0])

    @cached_property
    def _real_band(self) -> Band | None:
        sentences = [sentence for split in self.splits for sentence in split.sentences]
        carried_hz = carried_band(sentences, self.chain.passband_hz())
        return common_band([carried_hz, rate_band(self.corpora[1])])

    def band_hz(self, source: Source) -> Band | None:
        """The band in which a source is analysed: that in which it still has speech."""
        if source == REAL:
            return common_band([self._real_band, self._clean_band])
        own = source.chain.passband_hz(source.impairments) if source.chain else None
        return common_band([own, self._clean_band])

    def simulated(self, impairments: Collection[str] | None = None) -> Source:
        """Clean speech through these impairments of the chain; by default, through all."""
        chosen = frozenset(self.chain.impairments if impairments is None else impairments)
        self.chain.indices_of(chosen)
        return replace(self.through(self.chain), impairments=chosen) if chosen else CLEAN

    def through(self, chain: Chain) -> Source:
        """Clean speech through a whole chain, with the draws that `degrade` would make for it."""
        return Source(0, chain, side=made_by(self.corpora[0].root))

    def experiment(
        self, recognizer: Recognizer[Any], test: Source, train: Source | None = None
    ) -> Experiment:
        """Testing on `test`, in its band, with models enrolled on `train` or as `enrol` says."""
        train = train or (CLEAN if self.procedure.enrol == "clean" else test)
        in_band = recognizer.within(self.band_hz(test)) if follows_band(recognizer) else recognizer
        return Experiment(test if isinstance(recognizer, Judge) else train, test, in_band)

    def run(self, plan: Callable[[Recognizer[Any]], Plan]) -> list[tuple[Recognizer[Any], Run]]:
        """Each recogniser with the run of its `plan`. All of them hear the very same audio."""
        runs: dict[Recognizer[Any], Run] = {}
        for are_judges in (False, True):
            if systems := [one for one in self.recognizers if isinstance(one, Judge) == are_judges]:
                runs.update(
                    zip(systems, self._run(list(map(plan, systems)), are_judges), strict=True)
                )
        return [(system, runs[system]) for system in self.recognizers]

    def _run(self, plans: Sequence[Plan], are_judges: bool) -> list[Run]:
        engine, texts = replace(self.engine, remarks=Remarks()), self._texts or {}
        if are_judges:
            return marking(engine, self._whole_sentences, texts, plans)
        if self.trials:
            return verification(engine, self.splits, self.trials, self.procedure.prior, plans)
        return identification(engine, self.splits, plans)

    def examples(self, run: Run, sources: Mapping[str, Source]) -> list[tuple[str, Audio]]:
        """One test sentence of a comfortable length, from each of the named sources."""
        tested = {trial.key for trial in run.trials}
        sentences = [
            sentence
            for split in self._splits_of(run)
            for sentence in split.sentences
            if sentence.key in tested
        ]
        chosen = min(
            sentences[:8],
            key=lambda sentence: abs(next(hear(sentence, [CLEAN], 0))[1].duration_s - _EXAMPLE_S),
        )
        heard = dict(hear(chosen, list(sources.values()), self.engine.seed))
        return [(name, heard[index]) for index, name in enumerate(sources)]

    def provenance(self, recognizer: Recognizer[Any], run: Run, **settings: Any) -> dict[str, Any]:
        """The fields of a StudyResult that do not depend on the kind of study."""
        splits = self._splits_of(run)
        copies = [copy for split in splits for copy in split.copies]
        caveats = [
            *synthetic_note(self.corpora),
            *simulated_notes(self.corpora),
            *split_caveats(splits),
            *(
                _trial_notes(run)
                if isinstance(run, Claims)
                else self._unpaired(splits, isinstance(recognizer, Judge))
            ),
            *self._narrowed(recognizer),
        ]
        if self.trials:
            settings |= {"trials": self.trials.name, "target_prior": self.procedure.prior}
        return {
            "seed": self.engine.seed,
            "chain": self.chain.to_table(),
            "settings": {
                "corpus": str(self.corpora[0].root),
                "real": str(self.corpora[1].root) if self.has_real else None,
                "selection": self.selection,
                "recognizer": recognizer.settings(),
                "rotate": self.procedure.rotate,
                "enrol": self.procedure.enrol,
                **settings,
            },
            **run.facts,
            **findings(self.corpora, run.remarks, copies, caveats),
            "experiments": run.experiments,
            "run": run,
        }

    def _splits_of(self, run: Run) -> list[SpeakerSplit]:
        return self._whole_sentences if isinstance(run, Marks) else self.splits

    def _narrowed(self, recognizer: Recognizer[Any]) -> list[str]:
        if not follows_band(recognizer) or self._clean_band is None:
            return []
        top_hz = self._clean_band[1]
        return [
            f"Nothing above {top_hz:g} Hz is analysed: the corpus has files at {2 * top_hz:g} Hz."
        ]

    def _unpaired(self, splits: Sequence[SpeakerSplit], is_judged: bool) -> list[str]:
        told = sum(len(split.sentences) for split in splits)
        untold = len(self.corpora[0].utterances) - told if is_judged else 0
        notes = [f"Left out for having no transcript: {untold} sentences."] if untold else []
        absent = len(self.corpora[0].speakers) - len(splits)
        why = "of every condition for being in only one of the corpora"
        return notes + unpaired_notes(why, absent, splits)


def _listed_speech(
    corpus: CorpusLike, selection: Selection, trials: TrialsLike
) -> tuple[Corpus, TrialList]:
    """The trials that lie within the selection, and a corpus of their speech alone."""
    whole = open_corpus(corpus, anonymous=True)
    chosen = {spoken.key for spoken in selection.open(whole).utterances}
    whole = selection.with_channel(whole)
    kept = read_trials(trials, whole).within(chosen, "need speech which was not selected")
    return whole.where(lambda spoken: spoken.key in kept.keys), kept


def _trial_notes(run: Claims) -> list[str]:
    listed, notes = run.listed, list(run.listed.notes)
    if run.errors[run.experiments[0]].interval[0] > 50:
        notes.append(
            "Non-target trials score higher than target trials. The list's labels may be the "
            "wrong way round, or the recogniser may give distances, where higher must mean alike."
        )
    if repeats := len(listed) - len(np.unique(listed.pairs)):
        notes.append(f"The list repeats {counted(repeats, 'trial')}, and each repeat counts.")
    if len(np.unique(run.design.claimed[run.design.is_target])) < _FEW_SPEAKERS:
        notes.append(
            f"Fewer than {_FEW_SPEAKERS} speakers have target trials, so the intervals say little "
            "about other people."
        )
    step = (1 - run.target_prior) / run.target_prior / np.sum(~run.design.is_target)
    if step > _COARSE_COST:
        notes.append(
            f"With so few non-target trials, one false acceptance adds {step:.2f} to the detection "
            "cost, so the minimum DCF is optimistic, and its intervals are wide."
        )
    return notes


def rate_band(corpus: Corpus) -> Band | None:
    """The band that all of a corpus's files have; None if their rates limit nothing."""
    band = shared_band(corpus.utterances)
    return None if band[1] >= TOP_HZ else band
