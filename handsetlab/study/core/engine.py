"""The engine of every study and of `enrol`: any recognisers, under many conditions at once.

Workers first enrol, one speaker at a time, and then score, a few tests at a time, so memory holds
only the models and the scores. Speech that cannot be used in one experiment is left out of all, so
that their trials stay paired.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from handsetlab.recognize.interface import Embedder, Judge, SpeakerRecognizer
from handsetlab.recognize.normalisation import Indices, t_norm
from handsetlab.runtime.cluster import Cluster
from handsetlab.runtime.errors import HandsetlabError, UsageError, because, concerning, noting
from handsetlab.runtime.sequences import distinct, spread, tapering
from handsetlab.runtime.workers import Jobs, one_blas_thread, worker_count
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.cache import Remembering
from handsetlab.study.core.features import Extraction, Found, Hear, R, U, View, stays_here
from handsetlab.study.core.sources import CLEAN, Remarks, Source, T, hear

Array = NDArray[np.float32]
Speakers = Mapping[str, Sequence[Any]]
"""Each speaker's items of training speech."""

# Enough to share the cost of stacking the models, and few enough to keep every worker busy.
TESTS_PER_BATCH = 32
# A background learns how a voice varies only from several utterances of it.
_SAMPLED_PER_SPEAKER = 4
# 400 MB either way, with embeddings of 512 values or with models of 20 kB.
_EMBEDDINGS_AT_ONCE, _MODELS_AT_ONCE = 200_000, 20_000
# Enough for the mean and the spread of impostors' scores to within a tenth.
_COHORT_MODELS = 50


@dataclass(frozen=True)
class Experiment:
    """Models enrolled on one source and tested on another, or on the same. A judge only tests."""

    train: Source
    test: Source
    recognizer: Any


@dataclass(frozen=True, eq=False)
class Gallery:
    """One set of speakers' `models` in one `view`, and the `recognizer` as fitted to them."""

    view: View
    recognizer: SpeakerRecognizer[Any, Any]
    models: Mapping[str, Any]
    trained_on: Mapping[str, Sequence[Any]]


class _Speaker(NamedTuple):
    """A speaker's distinct items of `speech`, and for each set that has them, those that train.

    The features of some may be `known`, by position. The other `items` are still to be heard.
    """

    name: str
    speech: Sequence[Any]
    sets: Mapping[int, Sequence[int]]
    known: Mapping[int, Found] = {}

    @property
    def items(self) -> list[Any]:
        return [item for at, item in enumerate(self.speech) if at not in self.known]


_Enrolled = dict[int, tuple[Sequence[int], list[Any]]] | None
"""For each set, the items that trained and a model in each view; None for a speaker left out."""


class _Tests(NamedTuple):
    """Some tests. On a trial list, each has the positions of the models that it is `wanted` for.

    It may also have enrolled a model of the cohort, whose place there is among `owners`. A judge's
    test has its transcript, or None, in `texts`.
    """

    items: Sequence[Any]
    wanted: Sequence[Any] = ()
    owners: Sequence[int] = ()
    texts: Sequence[str | None] = ()


@dataclass(frozen=True, eq=False)
class Engine:
    """`remarks` gathers what could not be used. Slow recognisers' work is kept in `cache`.

    Without `keeps_models`, only their features are kept there.
    """

    seed: int = 0
    jobs: Jobs = None
    cache: StrPath | None = None
    hear: Hear = hear
    remarks: Remarks = field(default_factory=Remarks)
    keeps_models: bool = True

    def __post_init__(self) -> None:
        if self.cache is not None:
            # A cluster's workers have working folders of their own.
            object.__setattr__(self, "cache", Path(self.cache).absolute())

    def enrol(
        self, views: Sequence[View], sets: Sequence[Speakers], background: Speakers | None = None
    ) -> dict[View, list[Gallery]]:
        """A gallery of each set of speakers, such as each fold, in each view.

        A recogniser that learns a background learns it from each set alone, or from `background`.
        """
        views, speakers = list(dict.fromkeys(views)), _speakers_of(sets)
        fitted = {view: [self._remembering(view.recognizer)] * len(sets) for view in views}
        passes: list[tuple[list[View], list[_Enrolled]]] = []
        if direct := [view for view in views if not view.recognizer.background_utterances]:
            enrolled = self._enrol(direct, [fitted[view] for view in direct], speakers)
            passes.append((direct, enrolled))
        if learning := [view for view in views if view not in direct]:
            teachers = [background] * len(sets) if background else sets
            task = partial(_fit_and_enrol, teachers, speakers)
            done = self.enrol_each(task, learning, [view.recognizer for view in learning])
            for view, (fitted[view], enrolled) in zip(learning, done, strict=True):
                passes.append(([view], enrolled))

        kept = [at for at in range(len(speakers)) if all(found[at] for _, found in passes)]
        galleries: dict[View, list[Gallery]] = {view: [] for view in views}
        for its_views, enrolled in passes:
            for number in range(len(sets)):
                members = [
                    (speakers[at], *own[number])
                    for at in kept
                    if (own := enrolled[at]) and number in own
                ]
                trained_on = {who.name: [who.speech[at] for at in used] for who, used, _ in members}
                for place, view in enumerate(its_views):
                    models = {who.name: own[place] for who, _, own in members}
                    galleries[view].append(Gallery(view, fitted[view][number], models, trained_on))
        return galleries

    def enrol_each(
        self, task: Callable[["Engine", T], R], items: Sequence[T], recognizers: Iterable[Any]
    ) -> list[R]:
        """`task(engine, item)` for each item, where each is a whole enrolment with `recognizers`.

        Workers take an item each, unless there are too few to keep them busy.
        """
        if stays_here(recognizers, self.jobs) or len(items) < worker_count(self.jobs):
            return [task(self, item) for item in items]
        in_worker = partial(_in_worker, task, replace(self, jobs=1))
        return list(self.remarks.map(in_worker, items, jobs=self.jobs, label="enrolling"))

    def score(
        self, experiments: Sequence[tuple[Gallery, Source]], tests: Sequence[Any]
    ) -> list[Array]:
        """For each gallery and source of tests, scores shaped (tests, models).

        A test that is left out has NaN in all of them.
        """
        scores = [np.empty((len(tests), len(one.models)), np.float32) for one, _ in experiments]
        workload = sum(block.size for block in scores)
        views, scorers = _scorers(experiments, workload)
        batches = [_Tests(batch) for batch in tapering(tests, TESTS_PER_BATCH, 4)]
        first = 0
        for blocks in self._map(partial(_score, scorers), batches, views):
            for whole, block in zip(scores, blocks, strict=True):
                whole[first : first + len(block)] = block
            first += len(blocks[0])
        return scores

    def score_trials(
        self,
        experiments: Sequence[Experiment],
        models: Speakers,
        tests: Sequence[Any],
        model_index: Indices,
        test_index: Indices,
    ) -> Array:
        """The scores of listed pairs of a model and a test, shaped (experiments, trials).

        A trial that is left out has NaN. Scores that need a cohort get T-norm, by the same few
        models in every trial, less any that its test enrolled. A few views are enrolled at a time,
        which bounds the memory.
        """
        if self.cache is None and not isinstance(self.jobs, Cluster):
            # Most lists enrol and test the same utterances, which are then embedded only once.
            with TemporaryDirectory() as folder:
                engine = replace(self, cache=Path(folder))
                return engine.score_trials(experiments, models, tests, model_index, test_index)
        scores = np.full((len(experiments), len(test_index)), np.nan, np.float32)
        views, view_of = distinct(View(one.train, one.recognizer) for one in experiments)
        is_small = all(isinstance(view.recognizer, Embedder) for view in views)
        size = max(1, (_EMBEDDINGS_AT_ONCE if is_small else _MODELS_AT_ONCE) // len(models))
        for first in range(0, len(views), size):
            rows = [row for row, view in enumerate(view_of) if first <= view < first + size]
            chosen = [experiments[row] for row in rows]
            scores[rows] = self._score_trials(chosen, models, tests, model_index, test_index)
        scores[:, np.isnan(scores).any(axis=0)] = np.nan
        return scores

    def mark(
        self, experiments: Sequence[Experiment], tests: Sequence[Any], texts: Sequence[str | None]
    ) -> tuple[list[Array], list[Sequence[str]]]:
        """For each experiment of a judge, its marks shaped (tests, columns), and what it heard.

        A test that is left out has NaN in all of them. Only text is kept of what was heard.
        """
        judges = [experiment.recognizer for experiment in experiments]
        wanted = [View(experiment.test, experiment.recognizer) for experiment in experiments]
        wanted += [
            View(CLEAN, judge) if judge.needs_clean else view
            for judge, view in zip(judges, wanted, strict=True)
        ]
        views, view_of = distinct(wanted)
        plan = list(zip(judges, view_of, view_of[len(judges) :], strict=False))
        units = [_Tests([test], texts=[text]) for test, text in zip(tests, texts, strict=True)]
        marks = [np.full((len(tests), 2 + len(j.details)), np.nan, np.float32) for j in judges]
        heard = [[""] * len(tests) for _ in judges]
        for row, found in enumerate(self._map(partial(_mark, plan), units, views)):
            for at, (mark, text) in enumerate(found):
                marks[at][row], heard[at][row] = mark, text
        return marks, list(heard)

    def _remembering(self, recognizer: SpeakerRecognizer[Any, Any]) -> Any:
        return Remembering.around(recognizer, self.cache if self.keeps_models else None)

    def _map(
        self,
        use: Callable[[U, list[Found], Remarks], R],
        units: Sequence[U],
        views: Sequence[View],
        training: bool = False,
    ) -> Iterator[R]:
        extraction = Extraction.of(views, self.hear, self.seed, self.cache, training)
        label = "enrolling" if training else "scoring"
        return extraction.map(use, units, self.remarks, jobs=self.jobs, label=label)

    def _enrol(
        self, views: Sequence[View], fitted: Sequence[Sequence[Any]], speakers: Sequence[_Speaker]
    ) -> list[_Enrolled]:
        return list(self._map(partial(_enrol, fitted, self.seed), speakers, views, training=True))

    def _score_trials(
        self,
        experiments: Sequence[Experiment],
        models: Speakers,
        tests: Sequence[Any],
        model_index: Indices,
        test_index: Indices,
    ) -> Array:
        views = [View(experiment.train, experiment.recognizer) for experiment in experiments]
        # A list has too many models, and too few scores for each, to keep a file for every one.
        galleries = replace(self, keeps_models=False).enrol(views, [models])
        column = {name: at for at, name in enumerate(galleries[views[0]][0].models)}
        columns = np.array([column.get(name, -1) for name in models])[model_index]
        trials = np.flatnonzero(columns >= 0)
        trials = trials[np.argsort(test_index[trials], kind="stable")]
        tested, starts = np.unique(test_index[trials], return_index=True)
        claims = list(zip(tested, np.split(columns[trials], starts[1:]), strict=False))
        cohort = spread(list(column), _COHORT_MODELS)
        owner = {item.key: at for at, name in enumerate(cohort) for item in models[name]}
        batches = [
            _Tests(
                [tests[at] for at, _ in batch],
                [claimed for _, claimed in batch],
                [owner.get(tests[at].key, -1) for at, _ in batch],
            )
            for batch in tapering(claims, TESTS_PER_BATCH, 4)
        ]
        pairs = [
            (galleries[view][0], experiment.test)
            for view, experiment in zip(views, experiments, strict=True)
        ]
        test_views, scorers = _scorers(pairs, len(pairs) * len(trials))
        scores = np.full((len(experiments), len(test_index)), np.nan, np.float32)
        first = 0
        for block in self._map(partial(_score_claims, scorers), batches, test_views):
            scores[:, trials[first : first + block.shape[1]]] = block
            first += block.shape[1]
        return scores


def _in_worker(task: Callable[[Engine, T], R], engine: Engine, item: T, remarks: Remarks) -> R:
    return task(replace(engine, remarks=remarks), item)


def _speakers_of(sets: Sequence[Speakers]) -> list[_Speaker]:
    speakers = []
    for name in dict.fromkeys(name for members in sets for name in members):
        places: dict[Any, int] = {}
        chosen = {
            number: [places.setdefault(item, len(places)) for item in members[name]]
            for number, members in enumerate(sets)
            if name in members
        }
        speakers.append(_Speaker(name, list(places), chosen))
    return speakers


def _enrol(
    fitted: Sequence[Sequence[SpeakerRecognizer[Any, Any]]],
    seed: int,
    speaker: _Speaker,
    found: Sequence[Found],
    remarks: Remarks,
) -> _Enrolled:
    """`fitted` has a recogniser for each view and set."""
    enrolled: dict[int, tuple[Sequence[int], list[Any]]] = {}
    # Sets that differ only in their other speakers share this one's model.
    made: dict[tuple[int, int, tuple[int, ...]], Any] = {}
    unknown = (at for at in range(len(speaker.speech)) if at not in speaker.known)
    every = {**speaker.known, **dict(zip(unknown, found, strict=True))}
    with noting(remarks.problems):
        for number, indices in speaker.sets.items():
            usable = {at: features for at in indices if (features := every[at]) is not None}
            if not usable and [item.key for item in speaker.speech] == [speaker.name]:
                # A trial list's model of one utterance, whose fault has been noted already.
                return None
            if not usable:
                raise HandsetlabError(f"speaker {speaker.name}: no training sentence can be used.")
            enrolled[number] = list(usable), []
            for view, by_set in enumerate(fitted):
                if (key := (view, id(by_set[number]), tuple(usable))) not in made:
                    speech = [features[view] for features in usable.values()]
                    made[key] = by_set[number].enrol(speaker.name, speech, seed)
                enrolled[number][1].append(made[key])
        return enrolled
    return None


def _fit_and_enrol(
    teachers: Sequence[Speakers], speakers: Sequence[_Speaker], engine: Engine, view: View
) -> tuple[list[Any], list[_Enrolled]]:
    """One view's recogniser as fitted to each set, and every speaker's models."""
    recognizer = view.recognizer
    samples = [_sample(members, recognizer.background_utterances) for members in teachers]
    sampled = _speakers_of(samples)
    thinned: dict[Any, Any] = {}
    whole: dict[Any, Found] = {}
    for speaker, kept in zip(
        sampled,
        engine._map(partial(_thinned, recognizer), sampled, [view], training=True),
        strict=True,
    ):
        for item, (features, is_whole) in zip(speaker.items, kept, strict=True):
            if features is not None:
                thinned[item] = features[0]
            if is_whole:
                whole[item] = features
    fitted = []
    for sample in samples:
        speech = {
            name: own
            for name, items in sample.items()
            if (own := [thinned[item] for item in items if item in thinned])
        }
        if not speech:
            raise because("no training sentence can be used.", engine.remarks.problems)
        # A `fit` in scikit-learn's manner changes the recogniser, which all conditions share.
        own = recognizer if recognizer.is_large else deepcopy(recognizer)
        with one_blas_thread():
            fitted.append(engine._remembering(own).fit(speech, engine.seed))
        if getattr(fitted[-1], "inner", fitted[-1]) is recognizer:
            raise UsageError(
                f"--recognizer {recognizer.name} is too large to copy for each condition, so its "
                "fit(speakers, seed) must return a new recogniser, not itself."
            )

    # What the sample holds whole need not be heard again.
    speakers = [
        who._replace(known={at: whole[item] for at, item in enumerate(who.speech) if item in whole})
        for who in speakers
    ]
    return fitted, engine._enrol([view], [fitted], speakers)


def _sample(speakers: Speakers, utterances: int) -> Speakers:
    """All the speech, or about this many utterances spread over it."""
    if sum(map(len, speakers.values())) <= utterances:
        return speakers
    most = min(_SAMPLED_PER_SPEAKER, max(map(len, speakers.values())))
    share = max(most, utterances // len(speakers))
    return {
        name: spread(speakers[name], share) for name in spread(list(speakers), utterances // share)
    }


def _thinned(
    recognizer: SpeakerRecognizer[Any, Any], _: _Speaker, found: Sequence[Found], remarks: Remarks
) -> list[tuple[Found, bool]]:
    """What the background needs of each item, and whether that is all of it."""
    kept = [features and [recognizer.thinned(features[0])] for features in found]
    return [
        (part, not (part and features) or part[0] is features[0])
        for part, features in zip(kept, found, strict=True)
    ]


class _Scorer(NamedTuple):
    recognizer: SpeakerRecognizer[Any, Any]
    models: Sequence[Any]
    view: int


def _scorers(
    experiments: Sequence[tuple[Gallery, Source]], workload: int
) -> tuple[list[View], list[_Scorer]]:
    views, view_of = distinct(View(test, gallery.view.recognizer) for gallery, test in experiments)
    return views, [
        _Scorer(gallery.recognizer.for_workload(workload), list(gallery.models.values()), view)
        for (gallery, _), view in zip(experiments, view_of, strict=True)
    ]


def _score(
    scorers: Sequence[_Scorer], _: _Tests, found: Sequence[Found], remarks: Remarks
) -> list[Array]:
    usable = {row: features for row, features in enumerate(found) if features is not None}
    blocks = []
    for recognizer, models, view in scorers:
        blocks.append(block := np.full((len(found), len(models)), np.nan, np.float32))
        if usable and models:
            block[list(usable)] = recognizer.score(models, [own[view] for own in usable.values()])
    return blocks


def _score_claims(
    scorers: Sequence[_Scorer], tests: _Tests, found: Sequence[Found], remarks: Remarks
) -> Array:
    blocks = [np.full((len(scorers), len(wanted)), np.nan, np.float32) for wanted in tests.wanted]
    usable = {row: features for row, features in enumerate(found) if features is not None}
    for at, (recognizer, models, view) in enumerate(scorers if usable else ()):
        speech = [features[view] for features in usable.values()]
        if recognizer.needs_cohort:
            cohort = recognizer.score(spread(models, _COHORT_MODELS), speech)
        for place, row in enumerate(usable):
            scores = recognizer.score([models[one] for one in tests.wanted[row]], [speech[place]])
            if recognizer.needs_cohort:
                # A model fits its own speech so well that it would swamp the cohort's spread.
                others = np.arange(cohort.shape[1])[None] != tests.owners[row]
                scores = t_norm(scores.T, np.tile(cohort[place], (scores.size, 1)), others).T
            blocks[row][at] = scores[0]
    return np.hstack(blocks)


def _mark(
    plan: Sequence[tuple[Judge[Any], int, int]],
    test: _Tests,
    found: Sequence[Found],
    remarks: Remarks,
) -> list[tuple[Sequence[float], str]]:
    """`plan` has each experiment's judge, and its views of the test as heard and as clean."""
    if (features := found[0]) is None:
        return []
    with noting(remarks.problems), concerning(test.items[0].key):
        return [
            (
                judge.mark(
                    features[heard],
                    features[clean] if judge.needs_clean else None,
                    test.texts[0] if judge.needs_text else None,
                ),
                features[heard] if isinstance(features[heard], str) else "",
            )
            for judge, heard, clean in plan
        ]
    return []
