"""What the reports of all studies share: caveats, trial lists and scores."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from handsetlab.report.page import Cell, Clips, Section, Table
from handsetlab.study.core.conditions import Condition
from handsetlab.study.core.intervals import Interval
from handsetlab.study.core.scores import HeardResult, StudyResult


@dataclass(frozen=True)
class Scale:
    """How a result's accuracies are shown: as they are or, for text, as word error rates."""

    of_text: bool
    name: str
    column: str
    size: str

    @classmethod
    def of(cls, result: StudyResult) -> "Scale":
        speakers = f"{result.speakers} speakers"
        if result.words is None:
            size = f"{speakers}, {result.trials} trials in each condition."
            return cls(False, "Accuracy", "Accuracy %", size)
        size = (
            f"{speakers}, {result.trials} sentences and {result.words:,} words in each condition."
        )
        return cls(True, "Word error rate", "Word errors %", size)

    def shown(self, accuracy_pct: float) -> float:
        return 100 - accuracy_pct if self.of_text else accuracy_pct

    def interval(self, interval_pct: Interval) -> Interval:
        low, high = sorted(map(self.shown, interval_pct))
        return low, high


def span(interval: Interval | None) -> str:
    return " to ".join(f"{round(end, 1) + 0:.1f}" for end in interval) if interval else "unknown"


def conditions_table(result: StudyResult, conditions: Sequence[Condition]) -> Table:
    scale = Scale.of(result)
    columns: dict[str, Sequence[Cell]] = {
        "Condition": [each.name for each in conditions],
        scale.column: [scale.shown(each.accuracy_pct) for each in conditions],
        "95% interval": [span(scale.interval(each.interval_pct)) for each in conditions],
        "Loss, points": [each.loss_pts for each in conditions],
    }
    caption = scale.size
    if not scale.of_text:
        columns["Trained clean %"] = [each.clean_trained_pct for each in conditions]
        caption += (
            " Accuracy is with models retrained in the condition; trained clean is with models of "
            "clean speech in the same band."
        )
    if any(each.paper_pct is not None for each in conditions):
        columns["1995 paper %"] = [each.paper_pct for each in conditions]
        caption += (
            " The paper's figures are for its own speech and channels: 168 speakers of TIMIT, and "
            "of NTIMIT for the real condition."
        )
    return Table("conditions", list(columns), list(zip(*columns.values(), strict=True)), caption)


def audio_section(result: HeardResult) -> Section:
    caption = "All share one colour scale and one playback gain."
    return Section("One sentence, to see and hear", [Clips("audio", result.examples, caption)])


def method(result: StudyResult) -> str:
    """The recogniser and the protocol, in words."""
    recognizer = result.settings["recognizer"]
    if result.words is not None:
        return (
            f"The recogniser is {recognizer['name']}. Every sentence is transcribed in every "
            "condition. The word error rate is substitutions, deletions and insertions over the "
            "words of the corpus's transcripts, after both texts are normalised alike."
        )
    system = (
        f"Each speaker's model is a mixture of {recognizer['components']} Gaussians over mel "
        f"cepstra (front end {recognizer['front_end']}), and a band-limited condition uses only "
        "the filters in its band."
        if "components" in recognizer
        else f"The recogniser is {recognizer['name']}."
    )
    tests = (
        "Every sentence is tested in turn, two at a time, with the speaker's others for training."
        if result.settings["rotate"]
        else "Each speaker's last two sentences by name are the tests, and the others train."
    )
    return (
        f"Closed-set identification, after Reynolds and colleagues (ICASSP 1995). {system} {tests} "
        "A speaker with under three files has them cut into ten pieces first."
    )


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
    if result.transcribed:
        rows = [
            (name, each.speaker, each.key, each.words, each.errors[at], each.said, each.heard[at])
            for at, name in enumerate(result.experiments)
            for each in result.transcribed.trials
        ]
        headings = ["condition", "speaker", "utterance", "words", "errors", "said", "heard"]
        return [Table("trials", headings, rows)]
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
        format_version=result.format_version,
        scores=run.scores,
        conditions=result.experiments,
        utterances=[trial.key for trial in run.trials],
        speakers=run.speakers,
    )
    return {"scores.npz": file.getvalue()}
