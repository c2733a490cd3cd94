"""What the reports of all studies share: caveats, trial lists and scores."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from handsetlab.report.page import Cell, Clips, Page, Section, Table
from handsetlab.report.trials import ERROR_KINDS, score_files, trial_tables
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
    columns |= error_columns(conditions)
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


def error_columns(conditions: Sequence[object]) -> dict[str, list[Cell]]:
    """The counts of each kind of word error, for conditions that have them."""
    columns = {
        kind.capitalize(): [getattr(condition, kind) for condition in conditions]
        for kind in ERROR_KINDS
    }
    return {heading: counts for heading, counts in columns.items() if None not in counts}


def audio_section(result: HeardResult) -> Section:
    return Section("One sentence, to see and hear", [Clips("audio", result.examples)])


def method(result: StudyResult) -> str:
    """The recogniser and the protocol, in words."""
    recognizer = result.settings["recognizer"]
    if result.words is not None:
        return (
            f"The recogniser is {recognizer['name']}. Every sentence is transcribed in every "
            "condition. The word error rate is substitutions, deletions and insertions over the "
            "words of the corpus's transcripts, after both texts are normalised alike. In a "
            "script without spaces, each character counts as a word."
        )
    system = (
        f"Each speaker's model is a mixture of {recognizer['components']} Gaussians over mel "
        f"cepstra (front end {recognizer['front_end']}), and a band-limited condition uses only "
        "the filters in its band."
        if "components" in recognizer and recognizer.get("name") != "ubm"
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


def chain_name(result: StudyResult) -> str:
    return (result.chain or {}).get("name", "the chain")


def corpus_name(result: StudyResult) -> str:
    return Path(result.settings["corpus"]).resolve().name


def study_page(
    result: StudyResult, title: str, finding: str, sections: Sequence[Section], *notices: str
) -> Page:
    """A page with what every study's has: its caveats, what was left out, and every trial."""
    notes, sections = [*notices, *result.caveats], list(sections)
    if result.left_out:
        count, rows = len(result.left_out), [[problem] for problem in result.left_out]
        notes.append(f"Files or speakers that could not be used, and were left out: {count}.")
        sections.append(Section("Left out", [Table("left-out", ["Cause"], rows, printed=False)]))
    if result.copies:
        headings = ["Kept out of training", "A copy of the test"]
        table = Table("copies", headings, list(map(astuple, result.copies)), printed=False)
        sections.append(Section("Copies", [table]))
    if result.clipping:
        headings = ["Condition", "Step", "Sentences clipped", "Worst sentence", "Its samples"]
        table = Table("clipping", headings, list(map(astuple, result.clipping)), printed=False)
        sections.append(Section("Clipping", [table]))
    return Page(
        title, finding, sections, " ".join(notes), trial_tables(result), score_files(result)
    )
