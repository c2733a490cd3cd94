"""Which of each speaker's sentences train and which test, and which speakers a fit may hear."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from handsetlab.corpus.copies import survey
from handsetlab.corpus.model import Corpus, Utterance, parts_of
from handsetlab.corpus.pauses import PauseTest, identify_by_pauses, pauses_caveat
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.randomness import derive_seed
from handsetlab.runtime.workers import Jobs

# The 1995 paper tests on two of a speaker's ten sentences. Fewer than three leave none to train on.
TESTS_PER_FOLD = 2
MIN_FILES = 3
PIECES = 10
# A twin's few minutes of speech come from no more than this, and the rest can be scored.
MOST_FITTED_SPEAKERS = 40


@dataclass(frozen=True)
class Sentence:
    """A sentence, or a piece of one, and its recording in each corpus; None where it is missing."""

    name: str
    recordings: tuple[Utterance | None, ...]

    @property
    def key(self) -> str:
        """Its key in the first corpus that has it."""
        return next(recording.key for recording in self.recordings if recording)


@dataclass(frozen=True)
class Copy:
    """The utterance `key` is the same recording as the test `of`, and so does not train for it."""

    key: str
    of: str


@dataclass(frozen=True)
class SpeakerSplit:
    """One speaker's sentences in order of name. Each fold lists its tests; the rest train.

    `barred` lists, for each fold, those that do not: `copies` of a test, and sentences that were
    recorded together with one. Where all were, `is_one_group` says so, and they train.
    `telltale_pauses` are the corpora, by name, whose pauses alone identify their speakers.
    """

    speaker: str
    sentences: tuple[Sentence, ...]
    folds: tuple[tuple[int, ...], ...]
    barred: Mapping[int, Set[int]] = field(default_factory=dict)
    copies: tuple[Copy, ...] = ()
    is_one_group: bool = False
    telltale_pauses: Mapping[str, PauseTest] = field(default_factory=dict)

    def training(self, fold: int) -> list[int]:
        held_out = {*self.folds[fold], *self.barred.get(fold, ())}
        return [index for index in range(len(self.sentences)) if index not in held_out]


def split_speakers(
    corpora: Sequence[Corpus], *, rotate: bool = False, jobs: Jobs = 1
) -> list[SpeakerSplit]:
    """One split for the speakers that all `corpora` have, made over all their sentences together.

    The last two sentences by name are the tests. With `rotate`, the two before them make the next
    fold, and so on. A speaker with under three files has them cut into ten pieces first. A copy
    of a test never trains for it, under any name and for any speaker. Where sentences were
    recorded in groups, the tests come from the smallest, and the rest of that group does not train.
    """
    speakers = [
        name for name in corpora[0].speakers if all(name in corpus.speakers for corpus in corpora)
    ]
    if not speakers:
        raise HandsetlabError(
            f"{' and '.join(str(corpus.root) for corpus in corpora)} have no speaker in common. "
            "Paired corpora need the same speaker names."
        )
    splits = [_split(speaker, corpora, rotate) for speaker in speakers]
    paired = (all(sentence.recordings) for split in splits for sentence in split.sentences)
    if len(corpora) == 2 and not any(paired):
        raise HandsetlabError(
            f"{corpora[0].root} and {corpora[1].root} have no sentence in common. Paired corpora "
            "need the same file names."
        )
    return _surveyed(splits, corpora, jobs)


def piece_count(files: int) -> int:
    """Into how many pieces each of a speaker's files is cut."""
    return 1 if files >= MIN_FILES else math.ceil(PIECES / files)


def _surveyed(
    splits: Sequence[SpeakerSplit], corpora: Sequence[Corpus], jobs: Jobs
) -> list[SpeakerSplit]:
    """The splits with the copies of their tests barred, and with what the pauses give away."""
    places = {
        recording: (split.speaker, index)
        for split in splits
        for index, sentence in enumerate(split.sentences)
        for recording in sentence.recordings
        if recording
    }
    test_fold = {
        (split.speaker, index): fold
        for split in splits
        for fold, indices in enumerate(split.folds)
        for index in indices
    }
    folds = {split.speaker: len(split.folds) for split in splits}
    tests = [recording for recording, place in places.items() if place in test_fold]
    barred = {
        split.speaker: defaultdict(set, {fold: set(split.barred[fold]) for fold in split.barred})
        for split in splits
    }
    copies: dict[str, dict[Copy, None]] = defaultdict(dict)
    found = survey(tests, list(places), jobs)
    for test, copy in found.copies:
        speaker, index = places[copy]
        # A speaker with fewer folds meets this test with the models of an earlier one.
        fold = test_fold[places[test]] % folds[speaker]
        if test_fold.get(places[copy]) != fold:
            barred[speaker][fold].add(index)
            copies[speaker][Copy(copy.key, test.key)] = None
    sentences, telltale = [sentence for split in splits for sentence in split.sentences], {}
    for index, corpus in enumerate(corpora):
        own = filter(None, (sentence.recordings[index] for sentence in sentences))
        verdict = identify_by_pauses((spoken, found.pauses[spoken]) for spoken in own)
        if verdict and verdict.identifies:
            telltale[corpus.name] = verdict
    return [
        replace(
            split,
            barred=dict(barred[split.speaker]),
            copies=tuple(copies[split.speaker]),
            telltale_pauses=telltale,
        )
        for split in splits
    ]


def _split(speaker: str, corpora: Sequence[Corpus], rotate: bool) -> SpeakerSplit:
    # Where one corpus needs session folders to tell this speaker's files apart, all use them.
    sessions = {
        spoken.sentence
        for corpus in corpora
        for spoken in corpus.speakers[speaker]
        if "/" in spoken.sentence
    }
    named = [_by_sentence(corpus, speaker, sessions) for corpus in corpora]
    names = sorted({name for utterances in named for name in utterances})
    pieces = piece_count(len(names))
    sentences = tuple(
        Sentence(
            name if pieces == 1 else f"{name}#{piece + 1}",
            tuple(own[name].cut(piece, pieces) if name in own else None for own in named),
        )
        for name in names
        for piece in range(pieces)
    )
    groups = _groups(sentences)
    if len(groups) == 1:
        folds = _in_twos(groups[0])[: None if rotate else 1]
        return SpeakerSplit(speaker, sentences, tuple(folds), is_one_group=True)
    alone = sorted(group[0] for group in groups if len(group) == 1)
    held_out = {fold: fold for fold in _in_twos(alone)}
    for group in sorted((group for group in reversed(groups) if len(group) > 1), key=len):
        held_out |= dict.fromkeys(_in_twos(group), group)
    # The first fold should leave half to train on, and then be full if it can.
    most = max(TESTS_PER_FOLD, len(sentences) / 2)
    folds = sorted(held_out, key=lambda fold: (len(held_out[fold]) > most, -len(fold)))
    folds = folds[: None if rotate else 1]
    barred = {number: set(held_out[fold]) for number, fold in enumerate(folds)}
    return SpeakerSplit(speaker, sentences, tuple(folds), barred)


def _groups(sentences: Sequence[Sentence]) -> list[tuple[int, ...]]:
    """The sentences that were recorded together: in one chapter, video or session, or one file."""
    groups = defaultdict(list)
    for index, sentence in enumerate(sentences):
        first = next(filter(None, sentence.recordings))
        groups[first.group or first.path].append(index)
    return list(map(tuple, groups.values()))


def _in_twos(indices: Sequence[int]) -> list[tuple[int, ...]]:
    ends = range(len(indices), 0, -TESTS_PER_FOLD)
    return [tuple(indices[max(0, end - TESTS_PER_FOLD) : end]) for end in ends]


def split_caveats(splits: Sequence[SpeakerSplit]) -> list[str]:
    """What a result must say where training and test speech share a recording or a line."""
    caveats = []
    if names := [split.speaker for split in splits if split.is_one_group]:
        caveats.append(
            f"For {len(names):,} of {len(splits):,} speakers, such as {names[0]}, all speech was "
            "recorded together, in one chapter, video, session or file. The split cannot keep that "
            "group on one side, so the recording's own sound may help to identify them."
        )
    if splits and (telltale := splits[0].telltale_pauses):
        name = max(telltale, key=lambda name: telltale[name].accuracy_pct)
        caveats.append(pauses_caveat(telltale[name], f" in {name}"))
    return caveats


def _by_sentence(corpus: Corpus, speaker: str, sessions: set[str]) -> dict[str, Utterance]:
    named: dict[str, Utterance] = {}
    for utterance in corpus.speakers[speaker]:
        parts = parts_of(utterance.key) if sessions else []
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        name = next((ending for ending in endings if ending in sessions), utterance.sentence)
        if (first := named.setdefault(name, utterance)) is not utterance:
            raise HandsetlabError(
                f"{corpus.root}: {first.key} and {utterance.key} are the same speaker's same "
                "sentence. Name a folder that holds each once, such as one handset's."
            )
    return named


def divide_speakers(clean: Corpus, real: Corpus, selection: Selection) -> tuple[Corpus, Corpus]:
    """The speakers to fit on and those to score, who are never the same."""
    shared = [name for name in clean.speakers if name in real.speakers]
    subsets = {spoken.subset for spoken in clean.utterances if spoken.speaker in real.speakers}
    if selection.subset is None and {"train", "test"} <= subsets:
        selection = replace(selection, subset="test")
    selected = selection.open(clean)
    scored = [name for name in shared if name in selected.speakers]
    others = [name for name in shared if name not in selected.speakers]
    if selection.subset == "test" and "train" in subsets:
        others = [name for name in others if clean.speakers[name][0].subset == "train"]
    wanted = min(MOST_FITTED_SPEAKERS, max(1, round(len(shared) / 4)))
    if not others or (selection == replace(EVERYONE, channel=selection.channel)):
        others = sorted(scored, key=lambda name: derive_seed(0, "fitted", name))[:wanted]
        scored = [name for name in scored if name not in others]
    if len(scored) < 2 or not others:
        raise HandsetlabError(
            f"{clean.root} and {real.root} have {len(shared)} speakers in common, and the "
            "study needs one to fit on and two to score. Give them the same speaker names."
        )
    return clean.of_speakers(others), selected.of_speakers(scored)
