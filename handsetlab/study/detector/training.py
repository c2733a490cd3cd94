"""Training the handset detector on recorded or simulated handsets."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from handsetlab.audio.signal import Audio, Band
from handsetlab.corpus.handset_trees import PAPER_HANDSETS
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.model import Corpus, with_left_out
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import load_chain
from handsetlab.measure.collect.collection import is_simulated
from handsetlab.recognize.detector.features import TransducerFeatures
from handsetlab.recognize.detector.fit import DETECTOR_COMPONENTS, Example, fit_detector
from handsetlab.recognize.detector.model import FRONT_END, Detector
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.front_end import FrontEnd, parse_front_end
from handsetlab.recognize.gmm import require_components
from handsetlab.recognize.speech import no_speech
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, UsageError, because, concerning, noting
from handsetlab.runtime.randomness import generator
from handsetlab.runtime.sequences import spread
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.handset_corpus import analysed_band, chosen, open_handsets
from handsetlab.study.core.sources import Remarks
from handsetlab.study.core.takes import Take, audible
from handsetlab.study.detector.response_swap import long_term_db, recoloured

MAX_FRAMES = 1_000_000
"""Larger corpora are thinned evenly to this many frames, which bounds the memory."""


@dataclass(frozen=True)
class DetectorTraining:
    """The `detector`, and the `carbon` and `electret` handsets that trained it.

    `left_out` names each file that could not be used, with the cause.
    """

    detector: Detector
    carbon: tuple[str, ...]
    electret: tuple[str, ...]
    left_out: tuple[str, ...]


@checked
def train_detector(
    corpus: CorpusLike | None = None,
    *,
    carbon: Sequence[StrPath] = (),
    electret: Sequence[StrPath] = (),
    simulate: bool = False,
    front_end: str | FrontEnd | None = None,
    band: str | Band | None = None,
    components: int = DETECTOR_COMPONENTS,
    separate: bool = False,
    selection: Selection = EVERYONE,
    seed: int = 0,
    jobs: Jobs = None,
) -> DetectorTraining:
    """Train on the same speakers through `carbon` and `electret` handsets.

    These name handsets in the tree `corpus`; or chains, if it is clean speech to `simulate` them
    on; or corpora of their own, if there is no `corpus`. By default they are those whose names
    begin with cb or carbon, and with el or electret. A `front_end` replaces the detector's own
    features, and `separate` trains each mixture alone, where both are otherwise adapted from one.
    The 1997 paper has `front_end="1997", components=1024, separate=True`.

    Only speakers who are heard through both types are used. RASTA and mean subtraction leave a
    trace of any response that varies inside a mel filter, and a detector would learn that trace. So
    the detector's own features first divide each bin of the spectrum by its long-term level, and
    each utterance is heard again with a response of the other type and new noise. A mixture has at
    most one Gaussian for each second of speech, and at most a million frames are kept.
    """
    require_components(components)
    named = [list(map(str, names)) for names in (carbon, electret)]
    if both := {name.lower() for name in named[0]} & {name.lower() for name in named[1]}:
        raise UsageError(f"'{min(both)}' is given as both --carbon and --electret. Choose one.")
    heard: dict[str, tuple[Corpus, Chain | None]]
    if corpus is None:
        if simulate or not all(named):
            raise UsageError(
                "give a CORPUS, or a folder of speakers each for --carbon and --electret."
            )
        heard = {name: (selection.open(name), None) for names in named for name in names}
    elif simulate:
        clean, named = selection.open(corpus), _with_defaults(named, PAPER_HANDSETS)
        heard = {name: (clean, load_chain(name)) for names in named for name in names}
    else:
        wanted = [*named[0], *named[1]] if all(named) else None
        tree = open_handsets(corpus, handsets=wanted, selection=selection)
        named = [
            chosen(tree.handsets, names) for names in _with_defaults(named, list(tree.handsets))
        ]
        heard = {name: (tree.corpora[at], None) for at, name in enumerate(tree.handsets)}

    is_carbon = dict.fromkeys(named[0], True) | dict.fromkeys(named[1], False)
    corpora = [heard[name][0] for name in is_carbon]
    takes = [
        Take(spoken, name, heard[name][1])
        for name in is_carbon
        for spoken in heard[name][0].utterances
    ]
    band_hz = analysed_band(corpora, [chain for _, chain in heard.values() if chain])
    chosen_front_end = parse_front_end(front_end or FRONT_END.front_end, band)
    features = TransducerFeatures(chosen_front_end, equalise=front_end is None).within(band_hz)
    detector, problems = detector_from(takes, is_carbon, features, components, seed, jobs, separate)
    simulated = simulate or any(is_simulated(recorded.root) for recorded in corpora)
    problems = with_left_out(problems, corpora)
    return DetectorTraining(
        replace(detector, simulated=simulated), tuple(named[0]), tuple(named[1]), problems
    )


def types_by_name(handsets: Sequence[str]) -> dict[str, bool]:
    """Whether each handset is a carbon button, for those whose names say so."""
    found = {
        name: re.match(r"(?i)(cb|carb(?:on)?)(?![a-z])|el(ec|ectret)?(?![a-z])", name)
        for name in handsets
    }
    return {name: bool(match[1]) for name, match in found.items() if match}


def _with_defaults(named: Sequence[list[str]], handsets: Sequence[str]) -> list[list[str]]:
    given = {name.lower() for names in named for name in names}
    types = types_by_name([name for name in handsets if name.lower() not in given])
    filled = [
        names or [name for name, kind in types.items() if kind == carbon]
        for names, carbon in zip(named, (True, False), strict=True)
    ]
    if not all(filled):
        raise UsageError(
            f"say which of the handsets {', '.join(handsets)} are --carbon and which --electret."
        )
    return filled


def detector_from(
    takes: Sequence[Take],
    is_carbon: Mapping[str, bool],
    front_end: TransducerFeatures,
    components: int,
    seed: int,
    jobs: Jobs,
    separate: bool = False,
) -> tuple[Detector, tuple[str, ...]]:
    """A detector from the takes whose handsets' types are known, and the takes that failed."""
    by_speaker = defaultdict(list)
    for take in takes:
        if take.handset in is_carbon:
            by_speaker[take.speaker].append(take)
    task = partial(_examples, is_carbon, front_end, MAX_FRAMES // len(by_speaker), seed)
    remarks = Remarks()
    done = remarks.map(task, list(by_speaker.values()), jobs=jobs, label="reading")
    examples = [example for found in done for example in found]
    problems = tuple(dict.fromkeys(remarks.problems))
    try:
        return fit_detector(examples, front_end, components, seed, separate), problems
    except HandsetlabError as error:
        raise because(str(error), problems) from None


def _examples(
    is_carbon: Mapping[str, bool],
    front_end: TransducerFeatures,
    frames: int,
    seed: int,
    takes: Sequence[Take],
    remarks: Remarks,
) -> list[Example]:
    """One speaker's examples, and a copy of each with a response of the other type."""
    examples = []
    heard: dict[str, list[Audio]] = defaultdict(list)
    share = frames // (len(takes) * (1 + front_end.equalise))

    def add(features: Features, handset: str, is_copy: bool) -> None:
        kept = features[spread(range(len(features)), share)]
        examples.append(Example(takes[0].speaker, is_carbon[handset], kept, is_copy))

    for take, audio in audible(takes, seed, remarks):
        with noting(remarks.problems), concerning(take.utterance.path):
            if not len(features := front_end.features(audio)):
                raise no_speech(audio)
            add(features, take.handset, False)
            heard[take.handset].append(audio)
    if front_end.equalise and len({is_carbon[name] for name in heard}) == 2:
        spectra_db = {name: long_term_db(own) for name, own in heard.items()}
        rng = generator(seed, "swapped responses", takes[0].speaker)
        for name, own in heard.items():
            others = [other for other in heard if is_carbon[other] != is_carbon[name]]
            for audio in own:
                change_db = spectra_db[others[rng.integers(len(others))]] - spectra_db[name]
                add(front_end.features(recoloured(audio, change_db, rng)), name, True)
    return examples
