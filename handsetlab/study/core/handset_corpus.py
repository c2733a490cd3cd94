"""The same speakers through several handsets: recorded in a tree, or simulated."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from handsetlab.audio.signal import Band
from handsetlab.corpus.kaldi import read_sexes
from handsetlab.corpus.layouts import open_corpus
from handsetlab.corpus.model import Corpus, Utterance
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.split import SpeakerSplit
from handsetlab.corpus.walk import walk
from handsetlab.degrade.chain import Chain, common_band
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.steps.resample import Resample
from handsetlab.measure.collect.collection import is_simulated
from handsetlab.recognize.filterbank import full_band
from handsetlab.recognize.speech import shared_band
from handsetlab.runtime.errors import HandsetlabError, UsageError, unknown
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.comparison import caveats
from handsetlab.study.core.sources import Source

STAND_INS = ("senh", "cb1", "cb2", "cb3", "cb4", "el1", "el2", "el3", "el4", "pt1")
"""The 1997 paper's transducers in its order, and the presets that stand in for them."""

RATE_HZ = 8000
# LLHDB and `collect live` record these beside the sentences, and the paper leaves them out.
_PROSE = re.compile("passage|rainbow|picture|photo|extemp")
_LAYOUT_HINT = "Give a tree of <handset>/<speaker>/<file>, or add --simulate for clean speech."


@dataclass(frozen=True, eq=False)
class HandsetCorpus:
    """`handsets` says for each name which of the `corpora` it is heard in, and through what."""

    root: Path
    corpora: Sequence[Corpus]
    handsets: dict[str, Source]
    absent_speakers: int = 0

    @property
    def chains(self) -> dict[str, Chain]:
        return {name: source.chain for name, source in self.handsets.items() if source.chain}

    @property
    def sexes(self) -> dict[str, str]:
        known = (each for corpus in self.corpora for each in corpus.utterances)
        return {each.speaker: each.sex for each in known if each.sex}

    def settings(self) -> dict[str, Any]:
        chains = {name: chain.to_table() for name, chain in self.chains.items()}
        return {"corpus": str(self.root), "simulate": bool(chains), "chains": chains}

    def caveats(self, splits: Sequence[SpeakerSplit] = ()) -> list[str]:
        """What is simulated, and what is left out because some handset lacks it."""
        # One note below names all the simulated folders, in place of a note for each.
        notes = [note for note in caveats(self.corpora) if self.chains or "`degrade`" not in note]
        homes = {name: self.corpora[source.corpus].root for name, source in self.handsets.items()}
        made = [name for name, home in homes.items() if is_simulated(home)]
        if made and not self.chains:
            notes.append(f"These handsets are simulations, not recordings: {', '.join(made)}.")
        if self.chains:
            notes.insert(
                0, "The handsets are simulated: none of these figures is a real handset's."
            )
        partial = sum(not all(each.recordings) for split in splits for each in split.sentences)
        counts = {"speakers": self.absent_speakers, "sentences": partial}
        return notes + [
            f"Left out everywhere because some handset lacks them: {count} {what}."
            for what, count in counts.items()
            if count
        ]


def open_handsets(
    corpus: StrPath | Corpus,
    *,
    simulate: bool | Sequence[ChainLike] = False,
    handsets: Sequence[str] | None = None,
    selection: Selection = EVERYONE,
    speech_db: float | None = None,
) -> HandsetCorpus:
    """A tree's handsets; or, with `simulate`, clean speech through the stand-ins or these chains.

    `handsets` keeps only those named, in that order.
    """
    if simulate:
        given = STAND_INS if simulate is True else simulate
        chains = _named([load_chain(each, speech_db=speech_db) for each in given])
        clean = selection.open(corpus)
        sources = {name: Source(0, chains[name], side=name) for name in chosen(chains, handsets)}
        return HandsetCorpus(clean.root, [clean], sources)
    if speech_db is not None:
        raise UsageError("--speech-db sets the level into simulated handsets. Add --simulate.")
    root = corpus.root if isinstance(corpus, Corpus) else Path(corpus)
    found = _recorded(root)
    names = chosen(found, handsets)
    heard = [set(found[name].speakers) for name in names]
    common = set.intersection(*heard)
    if not common:
        raise UsageError(f"{root}: no speaker is in all of {', '.join(names[:10])}. {_LAYOUT_HINT}")
    first = selection.open(_only(found[names[0]], common))
    rest = [selection.with_channel(_only(found[name], set(first.speakers))) for name in names[1:]]
    sources = {name: Source(index) for index, name in enumerate(names)}
    return HandsetCorpus(root, _paired([first, *rest]), sources, len(set.union(*heard) - common))


def analysed_band(
    corpora: Sequence[Corpus], chains: Sequence[Chain], rate_hz: int = RATE_HZ
) -> Band:
    """The band of `rate_hz`, by default a telephone's; or less if a file or a chain has less."""
    steps = [step for chain in chains for step in chain.steps if isinstance(step, Resample)]
    rates_hz = [rate_hz, *(step.rate_hz for step in steps)]
    stored = shared_band(each for corpus in corpora for each in corpus.utterances)
    return common_band([stored, full_band(min(rates_hz))]) or stored


def chosen(present: Sequence[str] | dict[str, Any], wanted: Sequence[str] | None) -> list[str]:
    """The wanted handsets as they are spelt in the corpus; by default all of them."""
    spelling = {name.lower(): name for name in present}
    for name in wanted or ():
        if name.lower() not in spelling:
            raise unknown("handset", name, present)
    return list(dict.fromkeys(spelling[name.lower()] for name in wanted or present))


def _named(chains: Sequence[Chain]) -> dict[str, Chain]:
    for name, count in Counter(chain.name.lower() for chain in chains).items():
        if count > 1:
            raise UsageError(f"--chain: {count} chains are named '{name}'. Give each its own name.")
    return {chain.name: chain for chain in chains}


def _only(corpus: Corpus, speakers: set[str]) -> Corpus:
    kept = tuple(each for each in corpus.utterances if each.speaker in speakers)
    return replace(corpus, utterances=kept)


def _recorded(root: Path) -> dict[str, Corpus]:
    """Each handset's speech: the paper's names first, in its order, and then the others by name."""
    folders = [tuple(prefix.split("/")[:-1]) for prefix, audio, _ in walk(root) if audio]
    folders = [parts for parts in folders if len(parts) >= 2]
    if not folders:
        raise UsageError(f"{root}: no speech files lie two folders down. {_LAYOUT_HINT}")
    depth = _handset_depth(folders)
    speaker_first = depth > 0 and all(len(parts) <= depth + 1 for parts in folders)
    places = {parts[: depth + 1] for parts in folders if len(parts) > depth + (not speaker_first)}
    whole = open_corpus(root) if speaker_first else None
    sexes = read_sexes(root)
    found: dict[str, list[Utterance]] = defaultdict(list)
    homes = {}
    for place in sorted(places):
        name = place[-1].lower()
        homes[name] = root if whole else root.joinpath(*place)
        try:
            spoken = _in_folder(whole, place) if whole else open_corpus(homes[name]).utterances
        except HandsetlabError:
            continue  # A folder of sweeps, noise or documents is no handset.
        sentences = [each for each in spoken if not _PROSE.fullmatch(each.sentence)]
        found[name] += [
            replace(
                each,
                sex=each.sex or sexes.get(each.speaker),
                sentence=re.sub(rf"(?<![a-z\d]){re.escape(name)}(?![a-z\d])", "", each.sentence),
            )
            for each in sentences or spoken
        ]
    names = sorted(
        filter(found.get, found), key=lambda name: ((*STAND_INS, name).index(name), name)
    )
    if not names:
        raise UsageError(f"{root}: no folder here holds speakers' folders. {_LAYOUT_HINT}")
    return {name: Corpus(homes[name], "handsets", tuple(found[name])) for name in names}


def _handset_depth(folders: Sequence[Sequence[str]]) -> int:
    """Where the paper's handset names stand in the paths, or else below any lone wrapper."""
    named = Counter(
        depth for parts in folders for depth, part in enumerate(parts) if part.lower() in STAND_INS
    )
    if named:
        return named.most_common(1)[0][0]
    depth = 0
    while len({parts[depth] for parts in folders}) == 1 and min(map(len, folders)) > depth + 2:
        depth += 1
    return depth


def _in_folder(whole: Corpus, place: Sequence[str]) -> list[Utterance]:
    """The files of one `<speaker>/<handset>` folder."""
    prefix, speaker = "/".join(place) + "/", place[-2].lower()
    sex = speaker[0] if re.fullmatch(r"[mf][a-z]{3}\d", speaker) else None
    return [
        replace(each, speaker=speaker, sentence=each.key[len(prefix) :].lower(), sex=sex)
        for each in whole.utterances
        if each.key.startswith(prefix)
    ]


def _paired(corpora: Sequence[Corpus]) -> list[Corpus]:
    """Where no two handsets share a file name, a speaker's files pair by order, from the last."""
    renamed: list[list[Utterance]] = [[] for _ in corpora]
    for speaker in corpora[0].speakers:
        takes = [corpus.speakers[speaker] for corpus in corpora]
        names = [each.sentence for own in takes for each in own]
        by_order = len(corpora) > 1 and len(set(names)) == len(names)
        for kept, own in zip(renamed, takes, strict=True):
            kept += [
                replace(each, sentence=f"{len(names) - len(own) + at:09}") if by_order else each
                for at, each in enumerate(own)
            ]
    return [replace(old, utterances=tuple(new)) for old, new in zip(corpora, renamed, strict=True)]
