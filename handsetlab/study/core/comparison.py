"""What most studies share: a clean corpus, a chain, and perhaps the real thing beside them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from handsetlab.audio.signal import Audio, Band, common_band
from handsetlab.corpus.layouts import CorpusLike, open_corpus
from handsetlab.corpus.model import Corpus
from handsetlab.corpus.selection import Selection
from handsetlab.corpus.split import SpeakerSplit, group_notes, split_speakers
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.files.journal import made_by
from handsetlab.recognize.filterbank import TOP_HZ
from handsetlab.recognize.recognizer import GmmOptions, Recognizer
from handsetlab.recognize.speech import shared_band
from handsetlab.runtime.errors import refuse_unused
from handsetlab.runtime.workers import Jobs
from handsetlab.study.core.engine import Experiment, run_experiments
from handsetlab.study.core.provenance import describe, findings, simulated_notes, synthetic_note
from handsetlab.study.core.real_band import carried_band
from handsetlab.study.core.scores import Run, Transcribed
from handsetlab.study.core.sources import CLEAN, Source, hear
from handsetlab.study.core.transcription import spoken_texts, transcribe_all, whole_sentences
from handsetlab.study.plug_ins.adapters import PlugIn, RecognizerLike, TextPlugIn, adopt

REAL = Source(corpus=1)
_EXAMPLE_S = 3.0


@dataclass(frozen=True, eq=False)
class Comparison:
    corpora: Sequence[Corpus]
    chain: Chain
    selection: Selection
    recognizer: Recognizer[Any, Any]
    rotate: bool
    seed: int
    jobs: Jobs = 1

    @classmethod
    def open(
        cls,
        corpus: CorpusLike,
        real: CorpusLike | None,
        chain: Chain,
        selection: Selection,
        recognizer: RecognizerLike,
        rotate: bool,
        seed: int,
        jobs: Jobs = 1,
    ) -> "Comparison":
        # Words need no speakers, and only trying a user's recogniser shows that it gives words.
        may_give_text = not (recognizer is None or isinstance(recognizer, GmmOptions))
        corpus = list(corpus) if isinstance(corpus, Iterator) else corpus
        clean = selection.open(corpus, anonymous=may_give_text)
        adopted = adopt(recognizer, clean)
        if of_text := isinstance(adopted, TextPlugIn):
            refuse_unused("a recogniser of text is tested on every sentence", rotate=rotate)
        elif may_give_text:
            clean = selection.open(corpus)
        paired = [selection.with_channel(open_corpus(real, anonymous=of_text))] if real else []
        corpora = [clean, *paired]
        return cls(corpora, chain, selection, adopted, rotate, seed, jobs)

    @property
    def has_plug_in(self) -> bool:
        return isinstance(self.recognizer, PlugIn)

    @property
    def of_text(self) -> bool:
        return isinstance(self.recognizer, TextPlugIn)

    @cached_property
    def _texts(self) -> dict[str, str]:
        return spoken_texts(self.corpora[0])

    @property
    def has_real(self) -> bool:
        return len(self.corpora) > 1

    @cached_property
    def splits(self) -> list[SpeakerSplit]:
        if self.of_text:
            return whole_sentences(self.corpora, self._texts)
        return split_speakers(self.corpora, rotate=self.rotate, jobs=self.jobs)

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

    def experiment(self, test: Source, train: Source | None = None) -> Experiment:
        """Testing on `test`, in its band, with models trained on `train` or else on `test` too."""
        return Experiment(train or test, test, self.recognizer.within(self.band_hz(test)))

    def run(self, experiments: Sequence[Experiment], jobs: Jobs) -> Run:
        return run_experiments(self.splits, experiments, seed=self.seed, jobs=jobs)

    def outcome(self, experiments: Sequence[Experiment], jobs: Jobs) -> Run | Transcribed:
        """Like `run`, for studies that also take a recogniser of text."""
        if not isinstance(self.recognizer, TextPlugIn):
            return self.run(experiments, jobs)
        sources = [each.test for each in experiments]
        return transcribe_all(
            self.splits, self._texts, sources, self.recognizer, seed=self.seed, jobs=jobs
        )

    def examples(
        self, run: Run | Transcribed, sources: Mapping[str, Source]
    ) -> list[tuple[str, Audio]]:
        """One test sentence of a comfortable length, from each of the named sources."""
        tested = {trial.key for trial in run.trials}
        sentences = [
            each for split in self.splits for each in split.sentences if each.key in tested
        ]
        sentence = min(
            sentences[:8],
            key=lambda each: abs(next(hear(each, [CLEAN], 0))[1].duration_s - _EXAMPLE_S),
        )
        heard = dict(hear(sentence, list(sources.values()), self.seed))
        return [(name, heard[index]) for index, name in enumerate(sources)]

    def provenance(self, run: Run | Transcribed, **settings: Any) -> dict[str, Any]:
        """The fields of a StudyResult that do not depend on the kind of study."""
        copies = [copy for split in self.splits for copy in split.copies]
        caveats = [
            *synthetic_note(self.corpora),
            *simulated_notes(self.corpora),
            *group_notes(self.splits),
            *self._unpaired(),
            *self._narrowed(),
        ]
        return {
            "seed": self.seed,
            "chain": self.chain.to_table(),
            "settings": {
                "corpus": str(self.corpora[0].root),
                "real": str(self.corpora[1].root) if self.has_real else None,
                "selection": self.selection,
                "recognizer": describe(self.recognizer),
                "rotate": self.rotate,
                **settings,
            },
            "speakers": len(run.speakers),
            "trials": len(run.trials),
            **findings(self.corpora, run.problems, copies, run.clipping, caveats),
        } | (
            {"run": run}
            if isinstance(run, Run)
            else {"transcribed": run, "words": sum(trial.words for trial in run.trials)}
        )

    def _narrowed(self) -> list[str]:
        if self._clean_band is None or self.has_plug_in:
            return []
        top_hz = self._clean_band[1]
        return [
            f"Nothing above {top_hz:g} Hz is analysed: the corpus has files at {2 * top_hz:g} Hz."
        ]

    def _unpaired(self) -> list[str]:
        speakers = len(self.corpora[0].speakers) - len(self.splits)
        sentences = sum(
            not all(each.recordings) for split in self.splits for each in split.sentences
        )
        counts = {"speakers": speakers, "sentences": sentences}
        untold = len(self.corpora[0].utterances) - len(self._texts) if self.of_text else 0
        notes = [f"Left out for having no transcript: {untold} sentences."] if untold else []
        return notes + [
            f"Left out of every condition for being in only one of the corpora: {count} {what}."
            for what, count in counts.items()
            if count
        ]


def rate_band(corpus: Corpus) -> Band | None:
    """The band that all of a corpus's files have; None if their rates limit nothing."""
    band = shared_band(corpus.utterances)
    return None if band[1] >= TOP_HZ else band
