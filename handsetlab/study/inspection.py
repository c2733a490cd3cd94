"""What a corpus holds, and what is wrong with it."""

from collections import Counter
from dataclasses import dataclass

from handsetlab.audio.signal import Audio
from handsetlab.corpus.inspection import (
    Fault,
    Findings,
    InspectedFile,
    excerpt_to_hear,
    inspect_files,
)
from handsetlab.corpus.layouts import CorpusLike, NoSpeechError
from handsetlab.corpus.model import Corpus
from handsetlab.corpus.pauses import PauseTest
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.voices import is_synthetic
from handsetlab.fit.calls.distance import Likeness, likeness_to
from handsetlab.fit.calls.excerpts import (
    analysis_rate_hz,
    excerpters,
    gathered,
    open_calls,
    sample_of,
)
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.results import Result, attached
from handsetlab.runtime.workers import Jobs

EXAMPLE_S = 6.0
_MOST_EXAMPLES, _EXAMPLES_OF_A_KIND = 16, 2


@dataclass(frozen=True)
class FileToHear:
    """A file to hear, and why: a kind of fault, or `typical`."""

    kind: str
    file: str
    detail: str
    audio: Audio


@dataclass(frozen=True, kw_only=True)
class Inspection(Result):
    """What `inspect_corpus` finds.

    `utterances` has what each one measures, and `faults` what is wrong with them. `speakers` is
    None if the corpus does not say who speaks. `pauses` is None if too few speakers have two
    utterances with pauses. `left_out` has the files that cannot be read, each with its cause.

    Against real calls, `distance` is from the corpus to them, and `real_distance` is between two
    halves of their callers, or None if those are too few. `likeness` has the details.
    """

    command: str = "inspect"
    layout: str
    """Which of the known layouts the corpus has."""
    speakers: int | None
    sexes: dict[str, int]
    """How many speakers are listed as `f` and as `m`."""
    subsets: dict[str, int]
    """How many utterances each subset has."""
    duration_s: float
    """The length of all the speech."""
    is_synthetic: bool
    """Whether it is the synthetic voices."""
    pauses: PauseTest | None
    faults: tuple[Fault, ...]
    left_out: tuple[str, ...]
    utterances: tuple[InspectedFile, ...]
    distance: float | None = None
    real_distance: float | None = None
    likeness: Likeness | None = None
    examples: tuple[FileToHear, ...] = attached(())
    """A typical file, and the worst of each kind of fault, to listen to."""


@checked
def inspect_corpus(
    corpus: CorpusLike,
    *,
    against: CorpusLike | None = None,
    selection: Selection = EVERYONE,
    jobs: Jobs = None,
) -> Inspection:
    """Measure every file of a corpus, and find those that are bad, repeated or odd.

    Each utterance gets its level, SNR, bandwidth, clipping, digital silence, dropouts and hum.
    The result also says whether the pauses alone identify the speakers, in which case a study of
    this corpus measures their lines and not their voices. The speakers need not be known.

    `against` names real calls, with any speakers and words, and adds how far the corpus is from
    them, as `Likeness` defines it, on up to 2,000 recordings of each. The calls' distance from each
    other is a mean over 20 ways to halve the callers. Of `selection`, only `channel` applies to the
    calls.

    ```py
    found = hl.inspect_corpus("calls")
    clipped = [fault.file for fault in found.faults if fault.kind == "clipped"]
    hl.write_report(found, "inspection")
    ```
    """
    opened, knows_speakers = _open(corpus, selection)
    settings = {"corpus": str(opened.root), "selection": selection}
    if against is None:
        found, likeness = inspect_files(opened, knows_speakers, jobs, {}), None
    else:
        calls = open_calls(against, selection)
        found, likeness = _inspect_against(opened, knows_speakers, calls, jobs)
        settings["against"] = str(calls.root)
    sexes = {spoken.speaker: spoken.sex for spoken in found.files}
    whole = {spoken: file for spoken, file in found.files.items() if file.channel in (None, 1)}
    return Inspection(
        settings=settings,
        layout=opened.layout,
        speakers=len(sexes) if knows_speakers else None,
        sexes=dict(Counter(filter(None, sexes.values()))),
        subsets=dict(Counter(spoken.subset for spoken in whole if spoken.subset)),
        duration_s=sum(file.quality.duration_s for file in whole.values()),
        is_synthetic=is_synthetic(opened.root),
        pauses=found.pauses,
        faults=tuple(found.faults),
        left_out=found.left_out,
        utterances=tuple(found.files.values()),
        distance=likeness.matches[0].distance if likeness else None,
        real_distance=likeness.real_distance if likeness else None,
        likeness=likeness,
        examples=_examples(found),
    )


def _open(corpus: CorpusLike, selection: Selection) -> tuple[Corpus, bool]:
    try:
        return selection.open(corpus), True
    except NoSpeechError:
        return selection.open(corpus, anonymous=True), False


def _inspect_against(
    corpus: Corpus, knows_speakers: bool, calls: Corpus, jobs: Jobs
) -> tuple[Findings, Likeness]:
    """Both are measured at the calls' rate, and the corpus is sampled as it is inspected."""
    rate_hz, question = analysis_rate_hz(calls), "how far apart the two are"
    real = sample_of(calls, rate_hz, jobs=jobs)
    real.require_speech(0, question)
    found = inspect_files(corpus, knows_speakers, jobs, excerpters(corpus, rate_hz))
    sided = (file.key for file in found.files.values() if file.channel == 1)
    problems = [f"{key}: its channels differ. Choose one with --channel." for key in sided]
    speech = gathered(corpus, rate_hz, found.listeners, problems)
    speech.require_speech(0, question)
    left_out = tuple(dict.fromkeys((*found.left_out, *real.left_out)))
    return found._replace(left_out=left_out), likeness_to(real, [speech])


def _examples(found: Findings) -> tuple[FileToHear, ...]:
    """A typical file, and the worst of each kind of fault; then the next worst, while they fit."""
    named = {file.name: (spoken, file.quality) for spoken, file in found.files.items()}
    ranked: list[tuple[int, Fault]] = []
    counts: Counter[str] = Counter()
    heard = set()
    for fault in found.faults:
        has_sound = named[fault.file][1].level_dbov is not None
        if has_sound and fault.file not in heard and counts[fault.kind] < _EXAMPLES_OF_A_KIND:
            ranked.append((counts[fault.kind], fault))
            counts[fault.kind] += 1
            heard.add(fault.file)
    kept = {fault for _, fault in sorted(ranked, key=lambda entry: entry[0])[: _MOST_EXAMPLES - 1]}
    chosen = [fault for _, fault in ranked if fault in kept]
    faulty = {fault.file for fault in found.faults}
    if sound := [name for name in named if name not in faulty]:
        typical = sorted(sound, key=lambda name: named[name][1].snr_db or 0)[len(sound) // 2]
        chosen.insert(0, Fault("typical", typical, "no fault, and the median SNR"))
    return tuple(
        FileToHear(
            fault.kind, fault.file, fault.detail, excerpt_to_hear(*named[fault.file], EXAMPLE_S)
        )
        for fault in chosen
    )
