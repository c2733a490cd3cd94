"""The lists and scores that a study saves beside its page."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from handsetlab.report.page import Cell, Table
from handsetlab.study.core.scores import Claims, Marks, StudyResult

ERROR_KINDS = ("substitutions", "deletions", "insertions")
# Past this a table is slow to write and too long for a spreadsheet, and scores.npz serves better.
MAX_CSV_SCORES = 200_000


def trial_tables(result: StudyResult) -> list[Table]:
    """The train and test lists, and each trial's decision and scores in each experiment."""
    run = result.run
    if run is None:
        return []
    if isinstance(run, Marks):
        return [_marks_table(run)]
    if isinstance(run, Claims):
        return [_claims_table(run)] if run.scores.size <= MAX_CSV_SCORES else []
    training = [
        (speaker, fold, key)
        for speaker, folds in run.trained_on.items()
        for fold, keys in enumerate(folds, start=1)
        for key in keys
    ]
    tests = [(trial.speaker, trial.fold + 1, trial.key) for trial in run.trials]
    decisions: list[Sequence[Cell]] = []
    for index, (name, scores) in enumerate(zip(result.experiments, run.scores, strict=True)):
        columns = (
            [run.speakers[best] for best in scores.argmax(axis=1)],
            (~run.beaten_by(index).any(axis=1)).astype(int).tolist(),
            scores[np.arange(len(scores)), run.truth].tolist(),
            scores.max(axis=1).tolist(),
        )
        decisions += [(name, *test, *rest) for test, *rest in zip(tests, *columns, strict=True)]
    listed = ["speaker", "fold", "utterance"]
    outcome = ["identified_as", "correct", "own_score", "best_score"]
    return [
        Table("train", listed, training),
        Table("test", listed, tests),
        Table("trials", ["condition", *listed, *outcome], decisions),
    ]


def _marks_table(run: Marks) -> Table:
    judge = run.judge
    rows: list[Sequence[Cell]] = []
    for name, marks, answers in zip(run.experiments, run.scores, run.heard, strict=True):
        for trial, mark, said, heard in zip(run.trials, marks, run.said, answers, strict=True):
            merit, weight, *details = (mark.astype(int) if judge.needs_text else mark).tolist()
            figures = [weight, weight - merit, said, heard] if judge.needs_text else [merit]
            rows.append([name, trial.speaker, trial.key, *figures, *details])
    headings = ["words", "errors", "said", "heard"] if judge.needs_text else [judge.measure]
    return Table("trials", ["condition", "speaker", "utterance", *headings, *judge.details], rows)


def _claims_table(run: Claims) -> Table:
    listed = run.listed
    pairs = [
        (listed.model_names[model], listed.tests[test].key, int(is_target))
        for model, test, is_target in zip(listed.model, listed.test, listed.is_target, strict=True)
    ]
    rows = [
        (name, *pair, score)
        for name, scores in zip(run.experiments, run.scores.tolist(), strict=True)
        for pair, score in zip(pairs, scores, strict=True)
    ]
    # With fewer decimals, scores that are close would tie, and give other error rates.
    return Table("trials", ["condition", "enrolment", "test", "target", "score"], rows, decimals=12)


def score_files(result: StudyResult) -> dict[str, bytes]:
    """Every score, as arrays that load without pickle."""
    run = result.run
    if run is None or isinstance(run, Marks):
        return {}
    if isinstance(run, Claims):
        return scores_file(
            result,
            scores=run.scores,
            conditions=result.experiments,
            is_target=run.listed.is_target,
            enrolments=run.listed.model_names,
            utterances=[trial.key for trial in run.trials],
            enrolment_index=run.listed.model,
            utterance_index=run.listed.test,
        )
    return scores_file(
        result,
        scores=run.scores,
        conditions=result.experiments,
        utterances=[trial.key for trial in run.trials],
        speakers=run.speakers,
    )


def scores_file(result: StudyResult, **arrays: Any) -> dict[str, bytes]:
    file = io.BytesIO()
    np.savez(file, format_version=result.format_version, **arrays)
    return {"scores.npz": file.getvalue()}
