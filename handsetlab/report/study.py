"""What the reports of all studies share: caveats, trial lists and scores."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from handsetlab.report.page import Cell, Section, Table
from handsetlab.study.intervals import Interval
from handsetlab.study.scores import StudyResult


def span(interval: Interval) -> str:
    return f"{interval[0]:.1f} to {interval[1]:.1f}"


def corpus_name(result: StudyResult) -> str:
    return Path(result.settings["corpus"]).resolve().name


def notice(result: StudyResult, *first: str) -> str:
    """What is simulated, synthetic or missing, for the top of the page."""
    count = len(result.left_out)
    left_out = [f"Files or speakers that could not be used, and were left out: {count}."]
    return " ".join([*first, *result.caveats, *left_out * bool(count)])


def left_out_sections(result: StudyResult) -> list[Section]:
    rows = [[problem] for problem in result.left_out]
    return [Section("Left out", [Table("left-out", ["Cause"], rows, printed=False)])] * bool(rows)


def trial_tables(result: StudyResult) -> list[Table]:
    """The train and test lists, and each trial's decision and scores in each experiment."""
    run = result.run
    if run is None:
        return []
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


def score_files(result: StudyResult) -> dict[str, bytes]:
    """Every trial's score against every speaker, as arrays that load without pickle."""
    run = result.run
    if run is None:
        return {}
    file = io.BytesIO()
    np.savez(
        file,
        scores=run.scores,
        conditions=result.experiments,
        utterances=[trial.key for trial in run.trials],
        speakers=run.speakers,
    )
    return {"scores.npz": file.getvalue()}
