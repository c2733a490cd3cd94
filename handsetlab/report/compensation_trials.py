"""The lists and scores that `study compensation` saves beside its page."""

from collections.abc import Sequence

import numpy as np

from handsetlab.report.page import Cell, Table
from handsetlab.report.trials import scores_file
from handsetlab.study.compensation.study import CompensationResult


def trial_lists(result: CompensationResult) -> list[Table]:
    """What trained, what was tested, and each identification with its true claim's score."""
    design = result.design
    if design is None:
        return []
    training = [
        (name, speaker, take.handset, take.utterance.key)
        for name, trained_on in zip(result.enrolments, design.trained_on, strict=True)
        for speaker in design.speakers
        for take in trained_on[speaker]
    ]
    tests = [(take.speaker, take.handset, take.utterance.key) for take in design.tests]
    known = np.flatnonzero(design.is_target.any(axis=1))
    trials: list[Sequence[Cell]] = []
    for system, outcome in result.outcomes.items():
        for at, enrolment in enumerate(result.enrolments):
            columns = (
                design.matched[at, known].astype(int).tolist(),
                [design.speakers[best] for best in outcome.identified[at, known]],
                outcome.right[at, known].astype(int).tolist(),
                outcome.claims[at, known, design.truth[known]].tolist(),
            )
            rows = zip(known, *columns, strict=True)
            trials += [(system, enrolment, *tests[row], *rest) for row, *rest in rows]
    listed = ["speaker", "handset", "utterance"]
    found = ["matched", "identified_as", "correct", "own_score"]
    return [
        Table("train", ["enrolment", *listed], training),
        Table("test", listed, tests),
        Table("trials", ["system", "enrolment", *listed, *found], trials),
    ]


def claim_files(result: CompensationResult) -> dict[str, bytes]:
    """Every claim's score, shaped (systems, enrolments, tests, claimants); NaN for no trial."""
    if result.design is None:
        return {}
    return scores_file(
        result,
        systems=list(result.outcomes),
        enrolments=result.enrolments,
        speakers=result.design.speakers,
        is_target=result.design.is_target,
        is_impostor=result.design.is_impostor,
        matched=result.design.matched,
        scores=[outcome.claims for outcome in result.outcomes.values()],
    )
