"""Trees that hold the same speakers through several handsets, as HTIMIT and LLHDB do."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from handsetlab.corpus.kaldi import read_sexes
from handsetlab.corpus.layouts import NoSpeechError, open_corpus
from handsetlab.corpus.model import Corpus, Utterance
from handsetlab.corpus.walk import link_fault, walk
from handsetlab.runtime.errors import UsageError

PAPER_HANDSETS = ("senh", "cb1", "cb2", "cb3", "cb4", "el1", "el2", "el3", "el4", "pt1")
"""The 1997 paper's transducers in its order. A preset of the same name stands in for spoken."""
# LLHDB and `collect live` record these beside the sentences, and the paper leaves them out.
_PROSE = re.compile("passage|rainbow|picture|photo|extemp")
LAYOUT_HINT = "Give a tree of <handset>/<speaker>/<file>, or add --simulate for clean speech."


def recorded_handsets(root: Path) -> dict[str, Corpus]:
    """Each handset's speech: the paper's names first, in its order, and then the others by name."""
    files = [prefix + name for prefix, audio, _ in walk(root) for name in audio]
    broken = {file: fault for file in files if (fault := link_fault(root.absolute() / file))}
    holding = dict.fromkeys(tuple(file.split("/")[:-1]) for file in files if file not in broken)
    folders = [parts for parts in holding if len(parts) >= 2]
    if not folders:
        raise UsageError(f"{root}: no speech files lie two folders down. {LAYOUT_HINT}")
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
            heard = _in_folder(whole, place) if whole else open_corpus(homes[name]).utterances
        except NoSpeechError:
            continue  # A folder of sweeps, noise or documents is no handset.
        sentences = [spoken for spoken in heard if not _PROSE.fullmatch(spoken.sentence)]
        found[name] += [
            replace(
                spoken,
                sex=spoken.sex or sexes.get(spoken.speaker),
                sentence=re.sub(rf"(?<![a-z\d]){re.escape(name)}(?![a-z\d])", "", spoken.sentence),
            )
            for spoken in sentences or heard
        ]
    names = sorted(
        filter(found.get, found), key=lambda name: ((*PAPER_HANDSETS, name).index(name), name)
    )
    if not names:
        raise UsageError(f"{root}: no folder here holds speakers' folders. {LAYOUT_HINT}")
    # A broken link may have been a whole handset, so every handset carries them all.
    links = tuple(broken.values())
    return {name: Corpus(homes[name], "handsets", tuple(found[name]), links) for name in names}


def _handset_depth(folders: Sequence[Sequence[str]]) -> int:
    """Where the paper's handset names stand in the paths, or else below any lone wrapper."""
    named = Counter(
        depth
        for parts in folders
        for depth, part in enumerate(parts)
        if part.lower() in PAPER_HANDSETS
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
        replace(
            spoken, speaker=speaker, sentence=spoken.key[len(prefix) :].lower(), sex=sex, group=None
        )
        for spoken in whole.utterances
        if spoken.key.startswith(prefix)
    ]


def paired_by_order(corpora: Sequence[Corpus]) -> list[Corpus]:
    """Where no two handsets share a file name, a speaker's files pair by order, from the last."""
    renamed: list[list[Utterance]] = [[] for _ in corpora]
    for speaker in corpora[0].speakers:
        takes = [corpus.speakers[speaker] for corpus in corpora]
        names = [spoken.sentence for own in takes for spoken in own]
        by_order = len(corpora) > 1 and len(set(names)) == len(names)
        for kept, own in zip(renamed, takes, strict=True):
            kept += [
                replace(spoken, sentence=f"{len(names) - len(own) + at:09}") if by_order else spoken
                for at, spoken in enumerate(own)
            ]
    return [replace(old, utterances=tuple(new)) for old, new in zip(corpora, renamed, strict=True)]
