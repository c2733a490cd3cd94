"""Enrolling and scoring under many conditions at once. Every identification study runs on this.

Workers first enrol, one speaker at a time, and then score, a few speakers at a time. Audio and
features never leave a worker, so memory holds only the models and the scores.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from handsetlab.corpus.split import Sentence, SpeakerSplit
from handsetlab.recognize.recognizer import Recognizer, features_for, for_workload
from handsetlab.runtime.errors import HandsetlabError, UsageError, because, concerning, noting
from handsetlab.runtime.sequences import tapering
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.study.core.clipping import summed_up
from handsetlab.study.core.scores import Run, Trial
from handsetlab.study.core.sources import Remarks, Source, hear
from handsetlab.study.plug_ins.adapters import NOT_FOR_TEXT, TextPlugIn, safe_jobs

SPEAKERS_PER_BATCH = 6


@dataclass(frozen=True)
class Experiment:
    """Models trained on one source and tested on another, or on the same."""

    train: Source
    test: Source
    recognizer: Recognizer[Any, Any]


@dataclass(frozen=True)
class _Views:
    """Distinct pairs of a source and a recogniser, and the pair that each experiment uses."""

    sources: list[Source]
    recognizers: list[list[tuple[int, Recognizer[Any, Any]]]]
    of_experiment: list[int]

    @classmethod
    def of(cls, wanted: Sequence[tuple[Source, Recognizer[Any, Any]]]) -> "_Views":
        pairs = list(dict.fromkeys(wanted))
        by_source = defaultdict(list)
        for view, (source, recognizer) in enumerate(pairs):
            by_source[source].append((view, recognizer))
        return cls(
            list(by_source), list(by_source.values()), [pairs.index(each) for each in wanted]
        )

    def features(self, sentence: Sentence, seed: int, remarks: Remarks) -> dict[int, Any]:
        features: dict[int, Any] = {}
        for index, audio in hear(sentence, self.sources, seed, remarks):
            with concerning(sentence.key):
                views, recognizers = zip(*self.recognizers[index], strict=True)
                features.update(zip(views, features_for(recognizers, audio), strict=True))
        return features


@dataclass(frozen=True)
class _Enrolled:
    """One speaker's models by fold and view; none if the speaker had to be left out."""

    models: list[dict[int, Any]]
    trained_on: list[list[str]]
    remarks: Remarks


def run_experiments(
    splits: Sequence[SpeakerSplit], experiments: Sequence[Experiment], *, seed: int, jobs: Jobs
) -> Run:
    """Score every test sentence against every speaker, in each experiment.

    A sentence that is missing or unusable in one experiment is left out of all, so that their
    trials stay paired.
    """
    if any(isinstance(each.recognizer, TextPlugIn) for each in experiments):
        raise UsageError(NOT_FOR_TEXT)
    jobs = safe_jobs([each.recognizer for each in experiments], jobs)
    workload = len(experiments) * len(splits) * sum(len(f) for each in splits for f in each.folds)
    experiments = [
        replace(each, recognizer=for_workload(each.recognizer, workload)) for each in experiments
    ]
    training = _Views.of([(each.train, each.recognizer) for each in experiments])
    testing = _Views.of([(each.test, each.recognizer) for each in experiments])
    enrolled = list(
        parallel_map(partial(_enrol, training, seed), splits, jobs=jobs, label="enrolling")
    )
    remarks = Remarks()
    for speaker in enrolled:
        remarks.add(speaker.remarks)
    kept = [(split, each) for split, each in zip(splits, enrolled, strict=True) if each.models]
    if len(kept) < 2:
        raise because("a study needs at least two speakers who can be enrolled.", remarks.problems)

    models = [each.models for _, each in kept]
    batches = list(tapering([split for split, _ in kept], SPEAKERS_PER_BATCH, 4))
    task = partial(_score, experiments, training.of_experiment, testing, models, seed)
    trials: list[Trial] = []
    blocks = []
    for batch_trials, block, batch_remarks in parallel_map(
        task, batches, jobs=jobs, label="scoring"
    ):
        trials += batch_trials
        blocks += block
        remarks.add(batch_remarks)
    if not trials:
        raise because("no test sentence can be used.", remarks.problems)
    return Run(
        speakers=tuple(split.speaker for split, _ in kept),
        trials=tuple(trials),
        scores=np.concatenate(blocks, axis=1),
        trained_on={split.speaker: each.trained_on for split, each in kept},
        problems=tuple(dict.fromkeys(remarks.problems)),
        clipping=summed_up(remarks.overloads),
    )


def _usable(
    split: SpeakerSplit, indices: Sequence[int], views: _Views, seed: int, remarks: Remarks
) -> Iterator[tuple[int, dict[int, Any]]]:
    for index in indices:
        if all(split.sentences[index].recordings):
            with noting(remarks.problems):
                yield index, views.features(split.sentences[index], seed, remarks)


def _enrol(views: _Views, seed: int, split: SpeakerSplit) -> _Enrolled:
    remarks = Remarks()
    folds = [split.training(fold) for fold in range(len(split.folds))]
    features = dict(_usable(split, sorted(set().union(*folds)), views, seed, remarks))
    folds = [[index for index in fold if index in features] for fold in folds]
    models = []
    with noting(remarks.problems):
        if not all(folds):
            cause = ", since copies of a test do not train" if split.copies else ""
            raise HandsetlabError(
                f"speaker {split.speaker}: no training sentence can be used{cause}."
            )
        models = [
            {
                view: recognizer.enrol(split.speaker, [features[at][view] for at in fold], seed)
                for recognizers in views.recognizers
                for view, recognizer in recognizers
            }
            for fold in folds
        ]
    return _Enrolled(models, [[split.sentences[at].key for at in fold] for fold in folds], remarks)


def _score(
    experiments: Sequence[Experiment],
    model_views: Sequence[int],
    views: _Views,
    models: Sequence[Sequence[dict[int, Any]]],
    seed: int,
    splits: Sequence[SpeakerSplit],
) -> tuple[list[Trial], list[Any], Remarks]:
    trials, blocks = [], []
    remarks = Remarks()
    for fold in range(max(len(split.folds) for split in splits)):
        tests = [
            (Trial(split.speaker, split.sentences[index].key, fold), features)
            for split in splits
            if fold < len(split.folds)
            for index, features in _usable(split, split.folds[fold], views, seed, remarks)
        ]
        if tests:
            # A speaker with fewer folds than this still competes, with one of their models.
            rivals = [by_fold[fold % len(by_fold)] for by_fold in models]
            scores = [
                experiment.recognizer.score(
                    [rival[model_view] for rival in rivals], [each[test_view] for _, each in tests]
                )
                for experiment, model_view, test_view in zip(
                    experiments, model_views, views.of_experiment, strict=True
                )
            ]
            trials += [trial for trial, _ in tests]
            blocks.append(np.array(scores, np.float32))
    return trials, blocks, remarks
