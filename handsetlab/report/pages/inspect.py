"""The page of `inspect`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from statistics import median

import numpy as np

from handsetlab.corpus.inspection import FAULTS, InspectedFile
from handsetlab.corpus.pauses import PauseTest, pauses_caveat
from handsetlab.corpus.quality import Measures
from handsetlab.report.figures import COLOURS, drawing
from handsetlab.report.likeness import difference_blocks, differences, distance_table, verdict
from handsetlab.report.page import Block, Cell, Chart, Clips, Page, Section, Table
from handsetlab.runtime.errors import counted
from handsetlab.study.inspection import EXAMPLE_S, Inspection

_MEASURES = {
    "duration_s": "Duration, s",
    "level_dbov": "Speech level, dBov",
    "peak_dbov": "Peak, dBov",
    "snr_db": "SNR, dB",
    "low_hz": "Bottom of the band, Hz",
    "high_hz": "Top of the band, Hz",
    "clipped_pct": "Clipped samples, %",
    "silence_pct": "Digital silence, %",
    "dropouts": "Dropouts",
    "hum_db": "Hum against speech, dB",
}
_DRAWN = ("duration_s", "level_dbov", "snr_db", "high_hz", "clipped_pct", "silence_pct")
_LISTED_OF_A_KIND, _LISTED_CAUSES = 5, 50
# Speech that stops below this share of the Nyquist frequency would fit in half the rate.
_UPSAMPLED_SHARE = 0.55


def page(result: Inspection) -> Page:
    name = Path(result.settings["corpus"]).resolve().name
    sections = [
        *_against(result),
        Section("What it holds", _contents(result)),
        Section("Distributions", [_chart(result.utterances), _distributions(result.utterances)]),
        Section("Bad, duplicate and odd files", _fault_blocks(result)),
        *_listening(result),
        Section("Do the pauses alone identify the speaker?", _pause_blocks(result)),
    ]
    notices = []
    if result.pauses and result.pauses.identifies:
        notices.append(pauses_caveat(result.pauses))
    if result.is_synthetic:
        notices.append("The voices are synthetic: these figures say nothing about real speech.")
    data = [_files(result.utterances), _all_faults(result)]
    if result.speakers:
        data.append(_speakers(result.utterances))
    return Page(f"What is in {name}", _finding(result), sections, " ".join(notices), data)


def _against(result: Inspection) -> list[Section]:
    if not (likeness := result.likeness):
        return []
    [match], halves = likeness.matches, "half of the calls, to the other half"
    labels = [match.summary.name]
    blocks = [
        distance_table(likeness, labels, halves),
        *difference_blocks(likeness, match, labels),
    ]
    return [Section("Beside the real calls", blocks)]


def _how_far(result: Inspection) -> list[str]:
    if not (likeness := result.likeness):
        return []
    [match] = likeness.matches
    start = f"The corpus is {match.distance:.2f} from the calls"
    if result.real_distance is None:
        judged = [f"{start}, but one cannot tell whether that is near.", likeness.doubt or ""]
    else:
        judged = [
            f"{start}, and two halves of the calls are {result.real_distance:.2f} apart.",
            verdict(match, result.real_distance),
        ]
    return [*judged, *differences(likeness, match)[:2]]


def _time(duration_s: float) -> str:
    if duration_s < 120:
        return f"{duration_s:.1f} s"
    return (
        f"{duration_s / 60:.1f} minutes" if duration_s < 7200 else f"{duration_s / 3600:,.1f} hours"
    )


def _values(files: Sequence[InspectedFile], measure: str) -> list[float]:
    values = (getattr(file.quality, measure) for file in files)
    return [value for value in values if value is not None]


def _whole(files: Sequence[InspectedFile]) -> list[InspectedFile]:
    """Each utterance once, however many of its sides were measured."""
    return [file for file in files if file.channel in (None, 1)]


def _finding(result: Inspection) -> str:
    files = result.utterances
    who = f" by {counted(result.speakers, 'speaker')}" if result.speakers else ""
    count = counted(len(_whole(files)), "utterance")
    sentences = [
        *_how_far(result),
        f"The corpus has {count}{who}, {_time(result.duration_s)} in all.",
    ]
    if all(medians := [_values(files, name) for name in ("level_dbov", "snr_db", "high_hz")]):
        level_dbov, snr_db, high_hz = map(np.median, medians)
        sentences.append(
            f"The median one is at {level_dbov:.0f} dBov, has an SNR of {snr_db:.0f} dB and "
            f"reaches {high_hz:,.0f} Hz."
        )
    shares = [2 * file.quality.high_hz / file.rate_hz for file in files if file.quality.high_hz]
    if shares and np.percentile(shares, 90) < _UPSAMPLED_SHARE:
        sentences.append(
            "The speech fills only about half of the band that its rate allows, or less."
        )
    if result.left_out:
        sentences.append(f"{counted(len(result.left_out), 'file')} cannot be used.")
    if faulty := len({fault.file for fault in result.faults}):
        kind, most = Counter(fault.kind for fault in result.faults).most_common(1)[0]
        sentences.append(
            f"Something is wrong or odd in {counted(faulty, 'utterance')}; the commonest fault "
            f"is '{kind}', in {most:,}."
        )
    else:
        sentences.append("No fault was found in those that were read.")
    if (test := result.pauses) and not test.identifies:
        sentences.append(
            f"The pauses alone name the speaker in {test.accuracy_pct:.0f}% of trials, so a study "
            "may owe some of its accuracy to the lines and rooms."
            if _beats_chance(test)
            else "The pauses do not give the speakers away."
        )
    return " ".join(sentences)


def _contents(result: Inspection) -> list[Block]:
    files = _whole(result.utterances)
    sentences = [f"The layout is '{result.layout}'."]
    if result.speakers:
        counts = sorted(Counter(file.speaker for file in files).values())
        spread = f"{counts[0]:,} to " if counts[0] < counts[-1] else ""
        sentences.append(f"Each speaker has {spread}{counted(counts[-1], 'utterance')}.")
    else:
        sentences.append("Neither folders, names nor a list tell who speaks.")
    if result.sexes:
        female, male = result.sexes.get("f", 0), result.sexes.get("m", 0)
        sentences.append(f"Of the speakers, {female:,} are listed as female and {male:,} as male.")
    if result.subsets:
        parts = ", ".join(f"{name} ({count:,})" for name, count in sorted(result.subsets.items()))
        sentences.append(f"The subsets, with their utterances, are {parts}.")
    if sided := sum(file.channel == 1 for file in files):
        sentences.append(f"The channels differ in {sided:,}, so each is measured by itself.")
    durations = defaultdict(list)
    for file in files:
        durations[file.rate_hz, file.channels, file.encoding].append(file.quality.duration_s)
    rows: list[list[Cell]] = [
        [encoding, rate_hz, channels, len(own), sum(own) / 60]
        for (rate_hz, channels, encoding), own in sorted(
            durations.items(), key=lambda entry: -len(entry[1])
        )
    ]
    columns = ["Encoding", "Rate, Hz", "Channels", "Utterances", "Minutes"]
    return [" ".join(sentences), Table("formats", columns, rows)]


def _distributions(files: Sequence[InspectedFile]) -> Table:
    rows: list[list[Cell]] = [
        [label, len(values), *np.percentile(values, [0, 5, 50, 95, 100]).tolist()]
        for measure, label in _MEASURES.items()
        if (values := _values(files, measure))
    ]
    caption = (
        "The level is the active speech level of ITU-T P.56, and the SNR is the speech against its "
        "pauses. The band is where speech stands above the noise, so noise narrows it. A file "
        "counts only where the measure can be told. files.csv has every file's figures."
    )
    columns = ["Measure", "Files", "Lowest", "5%", "Median", "95%", "Highest"]
    return Table("distributions", columns, rows, caption)


def _chart(files: Sequence[InspectedFile]) -> Chart:
    with drawing(8, 4.4) as figure:
        # Fixed margins and few ticks halve the time to draw six panels.
        figure.set_layout_engine(None)
        margins = {"left": 0.08, "right": 0.98, "bottom": 0.12, "top": 0.97}
        panels = figure.subplots(2, 3, gridspec_kw={**margins, "hspace": 0.45, "wspace": 0.3})
        for axes, measure in zip(panels.flat, _DRAWN, strict=True):
            values = _values(files, measure)
            axes.set_xlabel(_MEASURES[measure])
            if not any(values):
                words = "none in any file" if values else "cannot be told"
                axes.text(0.5, 0.5, words, ha="center", color="grey", transform=axes.transAxes)
                axes.set(xticks=[], yticks=[])
                continue
            # Equal values, such as the band of 8 kHz calls, have no range of their own to show.
            span = None if np.ptp(values) else (min(0, 2 * values[0]), max(0, 2 * values[0]))
            counts, edges = np.histogram(values, 30, span)
            axes.ticklabel_format(axis="x", useOffset=False)
            axes.stairs(counts, edges, fill=True, color=COLOURS[0])
            axes.locator_params(nbins=4)
            # Counts grow as a logarithm past 1, so that one odd file shows beside thousands.
            axes.set_yscale("symlog", linthresh=1, linscale=0.4)
            ticks = [10**power for power in range(len(str(counts.max())))]
            axes.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
            axes.minorticks_off()
        for axes in panels[:, 0]:
            axes.set_ylabel("Files")
    return Chart("distributions", figure, "The counts are on a logarithmic scale.")


def _fault_blocks(result: Inspection) -> list[Block]:
    blocks: list[Block] = []
    kinds = defaultdict(list)
    for fault in result.faults:
        kinds[fault.kind].append(fault)
    if kinds:
        counts: list[list[Cell]] = [
            [kind, len(own), f"The file {FAULTS[kind]}."] for kind, own in kinds.items()
        ]
        worst: list[list[Cell]] = [
            [fault.kind, fault.file, fault.detail]
            for own in kinds.values()
            for fault in own[:_LISTED_OF_A_KIND]
        ]
        caption = f"Up to {_LISTED_OF_A_KIND} of each kind, the worst first. faults.csv has all."
        blocks.append(Table("fault-counts", ["Fault", "Files", "Meaning"], counts))
        blocks.append(Table("worst", ["Fault", "File", "Detail"], worst, caption, printed=False))
    if result.left_out:
        causes = [[cause] for cause in result.left_out[:_LISTED_CAUSES]]
        caption = "faults.csv has all." if len(result.left_out) > _LISTED_CAUSES else ""
        blocks.append(Table("left-out", ["Cannot be used"], causes, caption, printed=False))
    return blocks or [f"None was found. The checks are: {', '.join(FAULTS)}."]


def _listening(result: Inspection) -> list[Section]:
    if not result.examples:
        return []
    # A file that is 40 dB too quiet must still be heard and seen.
    clips = [
        (
            f"{example.kind}: {example.file}",
            example.audio.scaled(-20 * np.log10(np.abs(example.audio.samples).max(initial=1e-9))),
        )
        for example in result.examples
    ]
    caption = (
        f"Each is brought to the same peak. A long file gives {EXAMPLE_S:g} s: its opening, or the "
        "stretch round its dropout or its clipping."
    )
    notes = [example.detail for example in result.examples]
    return [Section("To see and hear", [Clips("audio", clips, caption, notes)])]


def _pause_blocks(result: Inspection) -> list[Block]:
    why = (
        "A pause holds no voice, only the line and the room. If the pauses name the speaker, a "
        "recogniser can too, without knowing any voice. Here each utterance's pauses go to the "
        "speaker whose other pauses are nearest in colour and level."
    )
    if result.pauses is None:
        lack = (
            "needs twelve utterances with audible pauses, from two speakers or more"
            if result.speakers
            else "needs to know the speakers"
        )
        return [why, f"It cannot be told for this corpus, since the test {lack}."]
    test = result.pauses
    columns = ["Speakers", "Trials", "Right from pauses, %", "Chance, %", "Separation"]
    row = [test.speakers, test.trials, test.accuracy_pct, test.chance_pct, test.separation]
    caption = (
        "Separation is how many times farther a typical rival's pauses are than the speaker's own. "
        "It is 1 where all share one line, and over 2 where each has their own."
    )
    return [why, _verdict(test), Table("pauses", columns, [row], caption)]


def _verdict(test: PauseTest) -> str:
    if test.identifies:
        return "Yes. A study of this corpus measures the lines as well as the voices."
    if _beats_chance(test):
        return (
            "Only in part. They do better than chance, as they do wherever a speaker's files come "
            "from one sitting. The lines are alike enough that a study mostly measures the voices."
        )
    return "No. They do no better than chance."


def _beats_chance(test: PauseTest) -> bool:
    """By three standard errors of a binomial share."""
    chance = test.chance_pct / 100
    return bool(test.accuracy_pct / 100 > chance + 3 * (chance * (1 - chance) / test.trials) ** 0.5)


def _files(files: Sequence[InspectedFile]) -> Table:
    own = ["key", "speaker", "channel", "rate_hz", "channels", "encoding"]
    measures = [entry.name for entry in fields(Measures)]
    row_of = attrgetter(*own, *(f"quality.{name}" for name in measures))
    return Table("files", [*own, *measures], list(map(row_of, files)))


def _all_faults(result: Inspection) -> Table:
    rows = [["unreadable", *cause.partition(": ")[::2]] for cause in result.left_out]
    rows += [[fault.kind, fault.file, fault.detail] for fault in result.faults]
    return Table("faults", ["fault", "file", "detail"], rows)


def _speakers(files: Sequence[InspectedFile]) -> Table:
    speakers = defaultdict(list)
    for file in _whole(files):
        speakers[file.speaker].append(file)
    measures = ("level_dbov", "snr_db", "high_hz")
    rows = [
        [
            speaker,
            len(own),
            sum(_values(own, "duration_s")),
            *(median(values) if (values := _values(own, name)) else None for name in measures),
        ]
        for speaker, own in sorted(speakers.items())
    ]
    columns = ["speaker", "utterances", "duration_s", *(f"median_{name}" for name in measures)]
    return Table("speakers", columns, rows)
