"""What the reports of all studies share: caveats, trial lists and scores."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from handsetlab.report.page import Cell, Clips, Page, Section, Table
from handsetlab.report.trials import ERROR_KINDS, score_files, trial_tables
from handsetlab.study.core.conditions import Condition
from handsetlab.study.core.intervals import Interval
from handsetlab.study.core.scores import HeardResult, Measured, StudyResult


@dataclass(frozen=True)
class Scale:
    """How one measure is shown. `unit` follows a figure, and `loss_unit` a difference of two."""

    measure: str
    name: str
    column: str
    unit: str = "%"
    loss_unit: str = "points"
    decimals: int = 1
    size: str = ""

    @classmethod
    def of(cls, result: StudyResult) -> "Scale":
        # Results of 0.1.0 tell word errors only by their count of words.
        measure = result.measure if result.words is None else "words"
        counts = {
            "identification": f"{result.trials:,} trials",
            "verification": f"{result.trials:,} trials, of which {result.target_trials or 0:,} are "
            "targets,",
            "words": f"{result.trials:,} sentences and {result.words or 0:,} words",
        }.get(measure, f"{result.trials:,} sentences")
        scale = _SCALES.get(measure, cls(measure, measure, measure, "", "", 3))
        return replace(scale, size=f"{result.speakers:,} speakers, {counts} in each condition.")

    @property
    def label(self) -> str:
        return f"{self.name}, {self.unit.strip()}" if self.unit else self.name

    def loss_label(self, word: str = "Loss") -> str:
        return f"{word}, {self.loss_unit}" if self.loss_unit else f"{word} in {self.column}"

    def value(self, measured: Measured) -> float:
        if measured.accuracy_pct is not None:
            return 100 - measured.accuracy_pct if self.measure == "words" else measured.accuracy_pct
        figure = measured.min_dcf if self is DETECTION_COST else measured.eer_pct
        return next(found for found in (figure, measured.score) if found is not None)

    def interval(self, measured: Measured) -> Interval | None:
        if (ends := measured.interval_pct) is not None:
            return (100 - ends[1], 100 - ends[0]) if self.measure == "words" else ends
        ends = measured.min_dcf_interval if self is DETECTION_COST else measured.eer_interval_pct
        return ends or measured.score_interval

    def text(self, measured: Measured) -> str:
        return f"{self.value(measured):.{self.decimals}f}{self.unit}"

    def amount(self, loss: float) -> str:
        return f"{loss:.{self.decimals}f} {self.loss_unit}".rstrip()

    def change(self, loss: float) -> str:
        if not loss:
            return "no loss"
        return f"a {'loss' if loss > 0 else 'gain'} of {self.amount(abs(loss))}"

    def span(self, interval: Interval | None) -> str:
        return span(interval, self.decimals)


DETECTION_COST = Scale("min_dcf", "Minimum DCF", "Min DCF", "", "", 3)
_SCALES = {
    scale.measure: scale
    for scale in (
        Scale("identification", "Accuracy", "Accuracy %"),
        Scale("verification", "Equal error rate", "EER %", decimals=2),
        Scale("words", "Word error rate", "Word errors %"),
        Scale("stoi", "STOI", "STOI", "", "", 3),
        Scale("pesq", "PESQ", "PESQ", "", "", 2),
        Scale("si-sdr", "SI-SDR", "SI-SDR, dB", " dB", "dB"),
    )
}
_MIXTURES = {
    "gmm": "Each speaker's model is a mixture of {components} Gaussians over mel cepstra (front "
    "end {front_end}), and a band-limited condition uses only the filters in its band.",
    "ubm": "Each speaker's model is adapted from one mixture of up to {components} Gaussians over "
    "mel cepstra (front end {front_end}), which is learnt from the enrolment speech. A "
    "band-limited condition uses only the filters in its band.",
}
_QUALITY = {
    "stoi": "STOI predicts intelligibility, from 0 to 1.",
    "pesq": "PESQ predicts listening quality, from 1 to about 4.6. It is the wideband score if the "
    "clean speech has 16 kHz or more, and otherwise the narrowband score.",
    "si-sdr": "SI-SDR is the ratio of the waveform that is kept to all that differs from it. That "
    "of clean speech is infinite and counts as 60 dB, so losses compare only with each other.",
}


def span(interval: Interval | None, decimals: int = 1) -> str:
    if interval is None:
        return "unknown"
    return " to ".join(f"{round(end, decimals) + 0:.{decimals}f}" for end in interval)


def is_clear(interval: Interval | None) -> bool:
    """Whether the interval leaves out zero."""
    return interval is not None and interval[0] * interval[1] > 0


def enrols_clean(result: StudyResult) -> bool:
    return result.settings.get("enrol") == "clean"


def has_both_enrolments(result: StudyResult) -> bool:
    return Scale.of(result).measure == "identification" and not enrols_clean(result)


def enrolment(result: StudyResult) -> str:
    """Which speech enrolled, as a heading; nothing for a recogniser that enrols nobody."""
    if Scale.of(result).measure not in ("identification", "verification"):
        return ""
    return "Enrolled clean" if enrols_clean(result) else "Enrolled in the condition"


def measured_columns(scale: Scale, conditions: Sequence[Measured]) -> dict[str, Sequence[Cell]]:
    """Each condition's name, figure and interval."""
    columns: dict[str, Sequence[Cell]] = {
        "Condition": [condition.name for condition in conditions],
        scale.column: [scale.value(condition) for condition in conditions],
    }
    if all(intervals := [scale.interval(condition) for condition in conditions]):
        columns["95% interval"] = list(map(scale.span, intervals))
    return columns


def further_columns(conditions: Sequence[Measured]) -> dict[str, Sequence[Cell]]:
    """The kinds of word error, or the detection cost, for conditions that have them."""
    if conditions[0].min_dcf is not None:
        return {
            DETECTION_COST.column: [DETECTION_COST.text(condition) for condition in conditions],
            "Its 95% interval": [DETECTION_COST.span(row.min_dcf_interval) for row in conditions],
        }
    columns = {
        kind.capitalize(): [getattr(condition, kind) for condition in conditions]
        for kind in ERROR_KINDS
    }
    return {heading: counts for heading, counts in columns.items() if None not in counts}


def conditions_table(result: StudyResult, conditions: Sequence[Condition]) -> Table:
    scale = Scale.of(result)
    columns = measured_columns(scale, conditions)
    columns[scale.loss_label()] = [condition.loss_pts for condition in conditions]
    columns |= further_columns(conditions)
    caption = scale.size
    if has_both_enrolments(result):
        columns["Enrolled clean %"] = [condition.clean_trained_pct for condition in conditions]
        caption += (
            " Accuracy is with speakers enrolled in the same condition. Enrolled clean is with "
            "speakers enrolled on clean speech."
        )
    if any(condition.paper_pct is not None for condition in conditions):
        columns["1995 paper %"] = [condition.paper_pct for condition in conditions]
        caption += (
            " The paper's figures are for its own speech and channels: 168 speakers of TIMIT, and "
            "of NTIMIT for the real condition."
        )
    rows = list(zip(*columns.values(), strict=True))
    return Table("conditions", list(columns), rows, caption, scale.decimals)


def audio_section(result: HeardResult) -> Section:
    return Section("One sentence, to see and hear", [Clips("audio", result.examples)])


def method(result: StudyResult) -> str:
    """The recogniser and the protocol, in words."""
    recognizer, measure = result.settings["recognizer"], Scale.of(result).measure
    # Results of 0.1.0 name only a user's own recogniser.
    name = recognizer.get("name", "gmm")
    system = f"The recogniser is {name}."
    if "components" in recognizer and (family := name.partition(" (")[0]) in _MIXTURES:
        system = _MIXTURES[family].format_map(recognizer)
    if measure == "words":
        return (
            f"{system} Every sentence is transcribed in every condition. The word error rate is "
            "substitutions, deletions and insertions over the words of the corpus's transcripts, "
            "after both texts are normalised alike. In Korean, and in a script without spaces, "
            "each character counts as a word."
        )
    if not enrolment(result):
        return (
            f"{_QUALITY.get(measure, system)} Every sentence is scored against its clean self, at "
            "the clean rate, and a condition's figure is the mean."
        )
    if enrols_clean(result):
        system += " Speakers are enrolled on clean speech, and only the tests are degraded."
    if measure == "verification":
        sides = "" if enrols_clean(result) else " Both sides of each trial are degraded."
        return (
            f"Verification on the trial list {Path(result.settings['trials']).name}. "
            f"{system}{sides} The minimum DCF gives both errors the same cost, takes "
            f"{100 * result.settings['target_prior']:g}% of claims to be true, and is 1 for a "
            "fixed answer. Intervals come from leaving out each speaker with all of their trials."
        )
    tests = (
        "Every sentence is tested in turn, two at a time, and the speaker's others enrol."
        if result.settings["rotate"]
        else "Each speaker's last two sentences by name are the tests, and the others enrol."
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
