"""The page of a study of several recognisers: their paired differences, and then each one's own."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple

from handsetlab.report.det import det_chart
from handsetlab.report.figures import COLOURS, GREY, drawing
from handsetlab.report.page import Block, Chart, Clips, Page, Section, Table
from handsetlab.report.study import DETECTION_COST, Scale, corpus_name, enrols_clean, is_clear
from handsetlab.study.core.scores import Difference, Measured, StudyResult


class _Figure(NamedTuple):
    label: str
    heading: str
    caption: str


_FIGURES = {
    "share": _Figure(
        "Share",
        "what each impairment costs each recogniser",
        "Each impairment's share of the loss.",
    ),
    "loss": _Figure(
        "Loss",
        "what each recogniser loses",
        "The loss from each recogniser's own figure on clean speech.",
    ),
    "error": _Figure(
        "Error",
        "each recogniser's errors",
        "The error itself, which counts what a recogniser gets wrong on clean speech too.",
    ),
    "min_dcf": _Figure(
        "Min DCF", "each recogniser's detection cost", "The minimum detection cost."
    ),
}
"""In the order in which they answer a study's own question."""

_PAIRING = (
    "Every recogniser heard the very same audio, so differences are paired by speaker, and are "
    "surer than the recognisers' own intervals suggest."
)
_NAMED_DIFFERENCES = 2


def side_by_side_page(result: StudyResult, page_of_one: Callable[[Any], Page]) -> Page:
    """The first recogniser's files keep their usual names, and each other's get a folder."""
    results: list[StudyResult] = [replace(result, others=(), differences=()), *result.others]
    named = {one.settings["recognizer"]["name"]: one for one in results}
    pages = {name: page_of_one(one) for name, one in named.items()}
    verdicts, sections = _comparisons(named, result.differences)
    data: list[Table] = []
    files: dict[str, bytes] = {}
    for number, (name, page) in enumerate(pages.items(), start=1):
        word = re.sub(r"\W+", "-", name)[-40:].strip("-")
        folder = f"{number}-{word}/" if number > 1 else ""
        for section in page.sections:
            blocks = [
                _as_own(block, name, folder)
                for block in section.blocks
                if not (folder and isinstance(block, Clips))
            ]
            if section is page.sections[0]:
                blocks.insert(0, page.finding)
            sections += [Section(f"{name}: {section.heading}", blocks)] if blocks else []
        data += [replace(table, name=folder + table.name) for table in page.data]
        files |= {folder + file: content for file, content in page.files.items()}
    findings = [_whose(_opening(page.finding), name) for name, page in pages.items()]
    if enrols_clean(result):
        findings.append("Speakers are enrolled on clean speech throughout.")
    notices = (text for page in pages.values() for text in _sentences(page.notice))
    title, *other_titles = {page.title for page in pages.values()}
    return Page(
        f"{', '.join(named)} side by side on {corpus_name(result)}" if other_titles else title,
        " ".join([*verdicts, *findings]),
        sections,
        " ".join(dict.fromkeys(notices)),
        data,
        files,
    )


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=\.) (?=[A-Z])", text)


def _opening(finding: str) -> str:
    """The first sentence, and the second if it names what costs most."""
    first, *rest = _sentences(finding)
    return " ".join([first, *(text for text in rest[:1] if text.startswith("The largest"))])


def _whose(finding: str, recognizer: str) -> str:
    """A score of quality is named in its own finding already."""
    if finding.lower().startswith(f"{recognizer} ") and finding.split()[0].isupper():
        return finding
    return f"With {recognizer}, {finding[0].lower()}{finding[1:]}"


def _as_own(block: Block, recognizer: str, folder: str) -> Block:
    if isinstance(block, Table):
        # The terminal shows no headings, so a printed table says itself whose it is.
        first = f"{block.columns[0]} ({recognizer})" if block.printed else block.columns[0]
        block = replace(block, columns=[first, *block.columns[1:]])
    return block if isinstance(block, str) else replace(block, name=folder + block.name)


def _comparisons(
    results: Mapping[str, StudyResult], differences: Sequence[Difference]
) -> tuple[list[str], list[Section]]:
    """The verdicts, and a section for each measure that several recognisers have."""
    verdicts: list[str] = []
    sections: list[Section] = []
    for scale in dict.fromkeys(map(Scale.of, results.values())):
        rivals = {name: one for name, one in results.items() if Scale.of(one) == scale}
        by_kind = [
            gaps
            for kind in _FIGURES
            if (gaps := [gap for gap in differences if gap.figure == kind and gap.than in rivals])
        ]
        if not by_kind:
            continue
        leading, *rest = by_kind
        prefix = f"{scale.measure}-" if sections else ""
        verdicts += _verdicts(leading, scale)
        blocks: list[Block] = [
            _PAIRING,
            _chart(f"{prefix}differences", leading, scale),
            _table(f"{prefix}differences", leading, scale, printed=True),
            *_det_charts(rivals),
            *(
                _table(f"{prefix}{gaps[0].figure}-differences".replace("_", "-"), gaps, scale)
                for gaps in rest
            ),
        ]
        sections.append(Section(f"{scale.name}: {_FIGURES[leading[0].figure].heading}", blocks))
    return verdicts, sections


def _by_pair(differences: Sequence[Difference]) -> dict[tuple[str, str], list[Difference]]:
    pairs: dict[tuple[str, str], list[Difference]] = {}
    for gap in differences:
        pairs.setdefault((gap.recognizer, gap.than), []).append(gap)
    return pairs


def _verdicts(differences: Sequence[Difference], scale: Scale) -> list[str]:
    sentences, doubts = [], []
    verb, where = ("errs", "on") if differences[0].figure == "error" else ("loses", "to")
    for (name, than), gaps in _by_pair(differences).items():
        clear = [gap for gap in gaps if is_clear(gap.interval_pts)]
        parts = [
            f"{scale.amount(abs(gap.difference_pts))} "
            f"{'less' if gap.difference_pts < 0 else 'more'} "
            + ("in total" if gap.name == "total" else f"{where} {gap.name.replace(',', ' when')}")
            for gap in sorted(clear, key=lambda gap: -abs(gap.difference_pts))[:_NAMED_DIFFERENCES]
        ]
        if parts:
            sentences.append(f"Compared with {than}, {name} {verb} {' and '.join(parts)}.")
        else:
            doubts.append(f"{name} {verb} more or less than {than}")
    if doubts:
        sentences.append(f"With this much speech, it is not certain that {', or '.join(doubts)}.")
    return sentences


def _table(name: str, gaps: Sequence[Difference], scale: Scale, printed: bool = False) -> Table:
    kind = gaps[0].figure
    scale = DETECTION_COST if kind == "min_dcf" else scale
    figure = scale.column if kind == "min_dcf" else scale.loss_label(_FIGURES[kind].label)
    subject = "Impairment" if kind == "share" else "Condition"
    columns = [subject, "Recogniser", figure, "Rival", "The rival's", "Difference", "95% interval"]
    rows = [
        (
            *(gap.name, gap.recognizer, gap.value, gap.than, gap.other_value),
            *(gap.difference_pts, scale.span(gap.interval_pts)),
        )
        for gap in gaps
    ]
    caption = (
        f"{_FIGURES[kind].caption} The difference is the recogniser's less the rival's, so below "
        "zero the recogniser has the smaller figure."
    )
    return Table(name, columns, rows, caption, scale.decimals, printed=printed)


def _chart(name: str, differences: Sequence[Difference], scale: Scale) -> Chart:
    """On the left each recogniser's own figures, and on the right the differences between them."""
    names, pairs = list(dict.fromkeys(gap.name for gap in differences)), _by_pair(differences)
    own: dict[str, dict[str, float]] = {}
    for gap in differences:
        own.setdefault(gap.than, {})[gap.name] = gap.other_value
        own.setdefault(gap.recognizer, {})[gap.name] = gap.value

    def rows(labels: Iterable[str], at: int, count: int) -> list[float]:
        return [names.index(label) + 0.76 * ((at + 0.5) / count - 0.5) for label in labels]

    height = 1.3 + 0.22 * (len(own) + len(pairs)) + len(names) * (0.25 + 0.1 * len(own))
    with drawing(8, height) as figure:
        left, right = figure.subplots(1, 2, sharey=True)
        colours = cycle(COLOURS)
        for at, (recognizer, values) in enumerate(own.items()):
            places, widths = rows(values, at, len(own)), list(values.values())
            left.barh(places, widths, 0.72 / len(own), color=next(colours), label=recognizer)
        for at, ((first, than), gaps) in enumerate(pairs.items()):
            places, colour = rows((gap.name for gap in gaps), at, len(pairs)), next(colours)
            lows, highs = zip(*(gap.interval_pts for gap in gaps), strict=True)
            right.hlines(places, lows, highs, color=colour)
            points = [gap.difference_pts for gap in gaps]
            right.plot(points, places, "o", color=colour, label=f"{first} less {than}")
        left.set_yticks(range(len(names)), [label.replace(", ", ",\n") for label in names])
        left.set(xlabel=scale.loss_label(_FIGURES[differences[0].figure].label))
        right.set(xlabel=scale.loss_label("Difference"), ylim=(len(names) - 0.5, -0.5))
        for axes in (left, right):
            axes.axvline(0, color=GREY, linewidth=1)
            axes.grid(axis="y", visible=False)
        figure.legend(loc="outside lower center")
    return Chart(name, figure, "Whiskers are 95% intervals, paired by speaker.")


def _det_charts(results: Mapping[str, Any]) -> list[Chart]:
    """Every verifier's curve in the last condition, on one pair of axes."""
    curves: dict[str, Measured] = {}
    for name, result in results.items():
        if result.measure == "verification":
            conditions = getattr(result, "conditions", None) or result.points
            end = getattr(result, "end", conditions[-1].name)
            curves[f"{name}, {end}"] = next(row for row in conditions if row.name == end)
    first = next(iter(results.values()))
    return [replace(det_chart(first, curves), name="det-side-by-side")] if curves else []
