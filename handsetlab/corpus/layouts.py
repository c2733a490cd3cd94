"""Who speaks in each file of a folder tree. A new layout is one function, listed in LAYOUTS."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from handsetlab.corpus.kaldi import is_kaldi, read_kaldi, read_sexes
from handsetlab.corpus.model import Corpus, Utterance, key_of
from handsetlab.corpus.walk import find_file, walk
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.tables import read_text
from handsetlab.runtime.writing import StrPath

COLLECTION_FILE = "collection.json"
"""What `collect` leaves in each handset's folder."""

_TIMIT_SENTENCE = re.compile(r"s[aix]\d+")
_CODED_SPEAKER = re.compile(r"[mf][a-z]{3}\d?")
_NOT_SPEECH = re.compile(r"(white|pink)?[-_]?(sweep|swp|noise|tone|marker|probe)s?([-_\d].*)?")
_SUBSET = re.compile(r"(train(ing)?|test(ing)?|dev|val(id(ation)?)?|eval)([-_].*)?")
_FORMAT_FOLDER = re.compile(r"(?<![^/])(wav|flac|sph|mp3|ogg)s?([-_]?\d+k?(hz)?)?/")


class NoSpeechError(HandsetlabError):
    """A folder that holds no speakers' sentences."""


@dataclass(frozen=True)
class Place:
    """Whose a file is, and how many of its key's leading parts lead to that speaker's folder."""

    speaker: str
    depth: int
    sex: str | None = None


Parts = Sequence[str]
Layout = Callable[[Path, Sequence[Parts]], list[Place | None] | None]
"""Given a root and each file's lower-case key in parts: each file's place, with None for one that
is not a sentence; or None if the tree is not laid out this way."""


def timit(root: Path, files: Sequence[Parts]) -> list[Place | None] | None:
    """TIMIT and its relatives, at any depth: `.../<speaker>/<sentence>`."""
    named = [bool(_TIMIT_SENTENCE.fullmatch(parts[-1])) for parts in files]
    in_region = [len(parts) > 2 and bool(re.fullmatch(r"dr\d", parts[-3])) for parts in files]
    sentences = named if 3 * sum(named) > len(files) else in_region
    if 3 * sum(sentences) <= len(files):
        return None
    speakers = [(root.resolve().name.lower(), *parts)[-2] for parts in files]
    return [
        Place(
            speaker, len(parts) - 1, speaker[0] if re.fullmatch(r"[mf]\w{3,4}", speaker) else None
        )
        if is_sentence
        else None
        for parts, speaker, is_sentence in zip(files, speakers, sentences, strict=True)
    ]


def librispeech(root: Path, files: Sequence[Parts]) -> list[Place | None] | None:
    """`.../<reader>/<chapter>/<reader>-<chapter>-<number>`, with sexes from SPEAKERS.TXT."""
    names = [re.fullmatch(r"(\d+)-(\d+)-\d+", parts[-1]) for parts in files]
    in_chapter = sum(
        name is not None and list(parts[-2:-1]) == [name[2]]
        for name, parts in zip(names, files, strict=True)
    )
    if 2 * in_chapter <= len(files):
        return None
    near = [root, root / "LibriSpeech", root.resolve().parent]
    lists = (find_file(folder, "SPEAKERS.TXT") for folder in near)
    text = next((read_text(path) for path in lists if path), "")
    sexes = dict(re.findall(r"^(\d+) *\| *([mf]) *\|", text.lower(), re.MULTILINE))
    return [
        Place(name[1], len(parts) - 1, sexes.get(name[1])) if name else None
        for name, parts in zip(names, files, strict=True)
    ]


def folders(root: Path, files: Sequence[Parts]) -> list[Place | None]:
    """A folder for each speaker, below any lone wrapping folder and any train and test folders."""
    depth = 0
    while True:
        level = {parts[depth] for parts in files if len(parts) > depth + 1}
        deeper = all(len(parts) != depth + 2 for parts in files)
        if not (level and deeper and (len(level) == 1 or all(map(_SUBSET.fullmatch, level)))):
            break
        depth += 1
    if handset := next(
        (p.parent for p in root.glob(f"*/{COLLECTION_FILE}") if p.parent.name.lower() in level),
        None,
    ):
        raise UsageError(
            f"{root}: its folders are handsets, not speakers. Name one, such as {handset}, or use "
            "`study handsets`."
        )
    # AN4 and its like code the sex in the first letter; a few names such as "fred" prove nothing.
    coded = len(level) >= 6 and all(map(_CODED_SPEAKER.fullmatch, level))
    sexes = {speaker: speaker[0] for speaker in level if coded}
    return [
        Place(parts[depth], depth + 1, sexes.get(parts[depth])) if len(parts) > depth + 1 else None
        for parts in files
    ]


LAYOUTS: dict[str, Layout] = {"timit": timit, "librispeech": librispeech, "folders": folders}


def open_corpus(root: StrPath | Corpus) -> Corpus:
    """Find the speakers and sentences in a TIMIT-family, LibriSpeech, Kaldi or plain tree."""
    if isinstance(root, Corpus):
        return root
    root = Path(root)
    if is_kaldi(root):
        return Corpus(root, "kaldi", tuple(read_kaldi(root)))
    found, broken_links = _speech_files(root)
    if not found:
        raise NoSpeechError(f"{root}: no speech files here. Check the path.")
    files = [key.split("/") for key in found]
    layout, places = next(
        (name, places) for name, place_all in LAYOUTS.items() if (places := place_all(root, files))
    )
    placed = [
        (relative, parts, place)
        for relative, parts, place in zip(found.values(), files, places, strict=True)
        if place
    ]
    if not placed:
        raise NoSpeechError(
            f"{root}: its audio files are not in speaker folders. Put each speaker's files in a "
            "folder of their own."
        )
    return Corpus(root, layout, _utterances(root, placed), broken_links)


def _speech_files(root: Path) -> tuple[dict[str, str], tuple[Path, ...]]:
    """Each sentence's path, by a lower-case key that its other formats share; and broken links."""
    broken_links = []
    found: dict[str, str] = {}
    home = root.resolve()
    aliases: tuple[str, ...] = ()
    for prefix, audio, _ in walk(root):
        # A link to another of the corpus's folders would count its speech twice.
        if (
            prefix
            and (root / prefix).is_symlink()
            and (root / prefix).resolve().is_relative_to(home)
        ):
            aliases += (prefix,)
        # Shortest first, so that SA1.WAV stands for itself and for its converted copy.
        for name in () if prefix.startswith(aliases) else sorted(audio, key=len):
            if not os.access(f"{root}/{prefix}{name}", os.F_OK):
                broken_links.append(root.absolute() / (prefix + name))
                if key_of(name) == name:
                    continue
            if not _NOT_SPEECH.fullmatch(key_of(name).lower()):
                key = _FORMAT_FOLDER.sub("", prefix.lower()) + key_of(name).lower()
                found.setdefault(key, prefix + name)
    return found, tuple(broken_links)


def _utterances(root: Path, placed: Sequence[tuple[str, Parts, Place]]) -> tuple[Utterance, ...]:
    # Sessions may reuse file names; then the path below the speaker names the sentence.
    counts = Counter((place.speaker, parts[-1]) for _, parts, place in placed)
    reusing = {speaker for (speaker, _), count in counts.items() if count > 1}
    absolute, sexes = root.absolute(), read_sexes(root)
    return tuple(
        Utterance(
            absolute / relative,
            key_of(relative),
            place.speaker,
            "/".join(parts[place.depth :]) if place.speaker in reusing else parts[-1],
            sexes.get(place.speaker, place.sex),
            next(filter(_SUBSET.fullmatch, [*reversed(parts[:-1]), absolute.name.lower()]), None),
        )
        for relative, parts, place in placed
    )
