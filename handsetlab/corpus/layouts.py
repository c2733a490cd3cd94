"""Who speaks in each file of a corpus. A new layout is one function, listed in LAYOUTS."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from handsetlab.audio.files import AUDIO_SUFFIXES
from handsetlab.corpus import in_memory
from handsetlab.corpus.kaldi import advice_for, is_kaldi, read_kaldi, read_sexes
from handsetlab.corpus.list_files import read_lines
from handsetlab.corpus.manifests import BadRow, fields_of, manifests_among, require_manifest
from handsetlab.corpus.model import Corpus, Listed, Utterance, key_of
from handsetlab.corpus.walk import find_file, link_fault, walk
from handsetlab.runtime.errors import HandsetlabError, UsageError, because
from handsetlab.runtime.writing import StrPath

CorpusLike = StrPath | Corpus | in_memory.InMemory
"""A folder, a manifest, an open corpus, or speech in memory."""

COLLECTION_FILE = "collection.json"
"""What `collect` leaves in each handset's folder."""

_TIMIT_SENTENCE = re.compile(r"s[aix]\d+")
_LIBRISPEECH_SENTENCE = re.compile(r"(\d+)[-_](\d+)(?:-\d+|_\d+_\d+|_\d{6})")
_CODED_SPEAKER = re.compile(r"[mf][a-z]{3}\d?")
_NOT_SPEECH = re.compile(r"(white|pink)?[-_]?(sweep|swp|noise|tone|marker|probe)s?([-_\d].*)?")
_SUBSET = re.compile(r"(train(ing)?|test(ing)?|dev|val(id(ation)?)?|eval)([-_].*)?")
_NO_SPEAKER = re.compile(
    rf"{_SUBSET.pattern}|audios?|clips?|recordings?|data|files?|speech|samples?|utt|rec|call"
)
# A serial number, a date, a call's direction or a random id is no speaker's name.
_NO_NAME = re.compile(rf"({_NO_SPEAKER.pattern})\d*|(in|out)(bound|going|coming)?")
_DATE_OR_ID = re.compile(r"(19|20)\d\d(-?)[01]\d\2[0-3]\d(?!\d{1,3}\b)|[\da-f]{8}(-[\da-f]{4}){3}")
_FORMAT_FOLDER = re.compile(r"(?<![^/])(wav|flac|sph|mp3|ogg)s?([-_]?\d+k?(hz)?)?/")


_NO_COLUMN = "its rows name no speaker. Add a column or field `speaker`."
_NO_SPEAKERS = {
    "flat": "its audio files are not in speaker folders, and their names do not tell the speakers. "
    "Give each speaker a folder, name the files as in ann_001.wav, or give a table of file and "
    "speaker.",
    "file": "this is one audio file, and a corpus is a folder or a manifest.",
    "kaldi": "no speaker is listed. Add utt2spk.",
}


class NoSpeechError(HandsetlabError):
    """A folder that holds no speakers' sentences."""


@dataclass(frozen=True)
class Place:
    """Whose a file is, and how many of its key's leading parts lead to that speaker's folder.

    Files of one `group` were recorded together.
    """

    speaker: str
    depth: int
    sex: str | None = None
    group: str | None = None


Parts = Sequence[str]
"""A file's key in lower case, as its folders and its name."""
Placer = Callable[[Parts], Place | None]
"""A file's place, or None if it is not a sentence."""
Files = Sequence[Parts]
Layout = Callable[[Path, Files], Placer | None]
"""Given a root and its files: what places them, or None if they are not laid out this way."""


def _share(files: Files, test: Callable[[Parts], object]) -> float:
    counts = Counter(bool(test(parts)) for parts in files)
    return counts[True] / max(1, counts.total())


def timit(root: Path, files: Files) -> Placer | None:
    """TIMIT and its relatives, at any depth: `.../<speaker>/<sentence>`."""
    signs: list[Callable[[Parts], object]] = [
        lambda parts: _TIMIT_SENTENCE.fullmatch(parts[-1]),
        lambda parts: len(parts) > 2 and re.fullmatch(r"dr\d", parts[-3]),
    ]
    is_sentence = next((sign for sign in signs if _share(files, sign) > 1 / 3), None)
    if is_sentence is None:
        return None
    home = root.resolve().name.lower()

    def place(parts: Parts) -> Place | None:
        speaker = (home, *parts)[-2]
        sex = speaker[0] if re.fullmatch(r"[mf]\w{3,4}", speaker) else None
        return Place(speaker, len(parts) - 1, sex) if is_sentence(parts) else None

    return place


def librispeech(root: Path, files: Files) -> Placer | None:
    """`.../<reader>/<chapter>/<reader>-<chapter>-<number>`, with sexes from SPEAKERS.TXT."""

    def in_chapter(parts: Parts) -> bool:
        name = _LIBRISPEECH_SENTENCE.fullmatch(parts[-1])
        return name is not None and list(parts[-2:-1]) == [name[2]]

    if _share(files, in_chapter) <= 1 / 2:
        return None
    sexes = _listed_sexes(root, "LibriSpeech", ["SPEAKERS.TXT"], r"(\d+) *\| *([mf]) *\|")

    def place(parts: Parts) -> Place | None:
        name = _LIBRISPEECH_SENTENCE.fullmatch(parts[-1])
        return Place(name[1], len(parts) - 1, sexes.get(name[1]), name[2]) if name else None

    return place


def voxceleb(root: Path, files: Files) -> Placer | None:
    """`.../id<number>/<video>/<number>`, with sexes from vox1_meta.csv and vox2_meta.csv."""

    def in_video(parts: Parts) -> bool:
        return len(parts) > 2 and bool(re.fullmatch(r"id\d{5}", parts[-3]))

    if _share(files, in_video) <= 1 / 2:
        return None
    lists = ["vox1_meta.csv", "vox2_meta.csv"]
    sexes = _listed_sexes(root, "meta", lists, r"(id\d{5})\s*[\t,][^\t,]*[\t,]\s*([mf])\b")
    return lambda parts: (
        Place(parts[-3], len(parts) - 2, sexes.get(parts[-3]), parts[-2])
        if in_video(parts)
        else None
    )


def speech_commands(root: Path, files: Files) -> Placer | None:
    """`.../<word>/<speaker>_nohash_<number>`, whose folders are words and not speakers."""
    if _share(files, lambda parts: "_nohash_" in parts[-1]) <= 1 / 2:
        return None

    def place(parts: Parts) -> Place | None:
        speaker, found, _ = parts[-1].partition("_nohash_")
        return Place(speaker, max(0, len(parts) - 2)) if found else None

    return place


def _listed_sexes(root: Path, inner: str, names: Sequence[str], row: str) -> dict[str, str]:
    """From the lists of these names in the root, in its folder `inner`, or just above it."""
    near = [root, root / inner, *root.resolve().parents[:2]]
    sexes: dict[str, str] = {}
    for name in names:
        if path := next(filter(None, (find_file(folder, name) for folder in near)), None):
            rows = (re.match(row, line.lower()) for line in read_lines(path))
            sexes |= {found[1]: found[2] for found in rows if found}
    return sexes


def folders(root: Path, files: Files) -> Placer | None:
    """A folder for each speaker, below any lone wrapping folder and any train and test folders."""
    depth, level = _speaker_level(files)
    handsets = (path.parent for path in root.glob(f"*/{COLLECTION_FILE}"))
    if handset := next((folder for folder in handsets if folder.name.lower() in level), None):
        raise UsageError(
            f"{root}: its folders are handsets, not speakers. Name one, such as {handset}, or use "
            "`study handsets`."
        )
    if not _has_speaker_folders(files):
        return None
    # AN4 and its like code the sex in the first letter; a few names such as "fred" prove nothing.
    coded = len(level) >= 6 and all(map(_CODED_SPEAKER.fullmatch, level))

    def place(parts: Parts) -> Place | None:
        if len(parts) <= depth + 1:
            return None
        # A folder below the speaker's is a session.
        session = "/".join(parts[depth + 1 : -1]) or _group_in_name(parts[-1])
        return Place(parts[depth], depth + 1, parts[depth][0] if coded else None, session)

    return place


def _group_in_name(name: str) -> str | None:
    """LibriSpeech's chapter; or a sentence of VCTK, which has each from two microphones."""
    if chapter := _LIBRISPEECH_SENTENCE.fullmatch(name):
        return chapter[2]
    return name[:-5] if re.search(r"_mic\d$", name) else None


def _speaker_level(files: Files) -> tuple[int, set[str]]:
    depth = 0
    while True:
        level = {parts[depth] for parts in files if len(parts) > depth + 1}
        deeper = all(len(parts) != depth + 2 for parts in files)
        if not (level and deeper and (len(level) == 1 or all(map(_SUBSET.fullmatch, level)))):
            return depth, level
        depth += 1


def _has_speaker_folders(files: Files) -> bool:
    return not all(map(_NO_SPEAKER.fullmatch, _speaker_level(files)[1]))


def flat(root: Path, files: Files) -> Placer | None:
    """No speaker folders, but names such as `p225_001`, `19-198-0000` or `7_jackson_32`.

    The speaker is the part of the name that says `spk` or `speaker`, or else the first part that
    varies. Among three or more that vary, a number under 100 is taken for a digit or an emotion.
    Where speakers share that part, as john_smith_1 and john_doe_1 do, the next belongs to the name.
    """
    if _has_speaker_folders(files):
        return None
    names = (re.split("[-_]", parts[-1]) for parts in files)
    first = next(names, [])
    varying: set[int] = set()
    for name in names:
        varying.update(at for at, part in enumerate(name) if first[at : at + 1] != [part])
    places = [at for at in sorted(varying) if at < len(first)]
    marked = [
        at
        for at in places
        if re.match("spk|speaker", first[at]) or first[at - 1 : at] in (["spk"], ["speaker"])
    ]
    likely = [at for at in places[:-1] if len(places) < 3 or not re.fullmatch(r"\d\d?", first[at])]
    if _LIBRISPEECH_SENTENCE.fullmatch("-".join(first)):
        likely = [0]
    if not (chosen := marked or likely) or _NO_NAME.fullmatch(first[chosen[0]]):
        return None
    stamps = (_DATE_OR_ID.match("-".join(first[at:])) for at in range(chosen[0] + 1))
    if any(stamp and at + stamp[0].count("-") >= chosen[0] for at, stamp in enumerate(stamps)):
        return None

    at = chosen[0]
    has_surnames = False if marked else _has_surnames(files, at)
    if has_surnames is None:
        return None

    def place(parts: Parts) -> Place | None:
        name = re.split("[-_]", parts[-1])
        speaker = "_".join(name[at : at + (2 if has_surnames and _word_after(name, at) else 1)])
        return Place(speaker, len(parts) - 1, None, _group_in_name(parts[-1])) if speaker else None

    return place


def _word_after(name: Sequence[str], at: int) -> str | None:
    """The next part of a name, if it could be a surname: a word, with a number or more to come."""
    word = name[at + 1] if at + 2 < len(name) else ""
    return word if word.isalpha() and len(word) > 1 and not _NO_NAME.fullmatch(word) else None


def _has_surnames(files: Files, at: int) -> bool | None:
    """Whether the word after part `at` tells apart speakers who share that part. None if unclear.

    Emotions, rooms and words recur among speakers, and a sentence's word names only one file.
    Surnames do neither, and most first names have just one.
    """
    names = (re.split("[-_]", parts[-1]) for parts in files)
    pairs = Counter((name[at], word) for name in names if (word := _word_after(name, at)))
    words_of = Counter(first for first, _ in pairs)
    owners = Counter(word for _, word in pairs)
    recurs = 2 * sum(owners[word] > 1 for _, word in pairs) > len(pairs)
    if len(words_of) == len(pairs) or recurs:
        return False
    if 2 * sum(count == 1 for count in words_of.values()) >= len(words_of):
        return True
    return False if pairs.total() < 2 * len(pairs) else None


LAYOUTS: dict[str, Layout] = {
    "timit": timit,
    "librispeech": librispeech,
    "voxceleb": voxceleb,
    "speech-commands": speech_commands,
    "flat": flat,
    "folders": folders,
}


def open_corpus(root: CorpusLike, *, anonymous: bool = False) -> Corpus:
    """Find the speakers and sentences of a folder, a manifest, or speech in memory.

    In memory, give a dict of each speaker's `Audio`, or rows with `audio` and `speaker`, such as a
    `datasets.Dataset`. Speech whose speakers cannot be told is refused, unless `anonymous` lets
    each recording stand for a speaker. Then one audio file is a corpus too.
    """
    if isinstance(root, Corpus):
        return root
    if not isinstance(root, str | os.PathLike):
        found = Corpus(in_memory.ROOT, "memory", tuple(in_memory.read_rows(root)))
    elif (path := Path(root)).is_file() and path.suffix.lower() in AUDIO_SUFFIXES:
        name = key_of(path.name)
        found = Corpus(path, "file", (Utterance(path.absolute(), name, "", name.lower()),))
    elif path.is_file():
        found = _from_list(path, "manifest", require_manifest(path).read())
    elif is_kaldi(path):
        problems: list[str] = []
        found = _from_list(path, "kaldi", read_kaldi(path, problems))
        found = replace(found, left_out=tuple(dict.fromkeys(problems)))
    else:
        found = _from_tree(path)
    return _with_distinct_names(_with_speakers(found, anonymous))


def _find_layout(root: Path, files: Files) -> tuple[str, Placer]:
    for name, layout in LAYOUTS.items():
        if placer := layout(root, files):
            return name, placer
    return "flat", lambda parts: Place("", len(parts) - 1)


def _parts(relative: str) -> Parts:
    """What a file shares with its copies in other formats."""
    folder, _, name = relative.lower().rpartition("/")
    return tuple((_FORMAT_FOLDER.sub("", folder and folder + "/") + key_of(name)).split("/"))


def _subset(folders: Sequence[str]) -> str | None:
    return next(filter(_SUBSET.fullmatch, reversed(folders)), None)


def _from_tree(root: Path) -> Corpus:
    left_out: list[str] = []
    found, others = _speech_files(root, left_out)
    layout, placer = _find_layout(root, list(found))
    # A published corpus is known by its names. In any other, a manifest knows better than we do.
    if layout in ("flat", "folders") and (listed := _from_lists_in(root, others, layout == "flat")):
        paths = {utterance.path for utterance in listed.utterances}
        is_whole = all(Path(os.path.abspath(root / name)) in paths for name in found.values())  # noqa: PTH100
        if is_whole or layout == "flat":
            return listed
    placed = [(name, parts, place) for parts, name in found.items() if (place := placer(parts))]
    # Sessions may reuse file names; then the path below the speaker names the sentence.
    counts = Counter((place.speaker, parts[-1]) for _, parts, place in placed)
    reusing = {speaker for (speaker, _), count in counts.items() if count > 1}
    absolute, sexes = root.absolute(), read_sexes(root)
    utterances = (
        Utterance(
            absolute / name,
            key_of(name),
            place.speaker,
            "/".join(parts[place.depth :]) if place.speaker in reusing else parts[-1],
            sexes.get(place.speaker, place.sex),
            _subset([absolute.name.lower(), *parts[:-1]]),
            group=place.group,
        )
        for name, parts, place in placed
    )
    return Corpus(root, layout, tuple(utterances), tuple(left_out))


def _speech_files(root: Path, left_out: list[str]) -> tuple[dict[Parts, str], list[str]]:
    """The path of each sentence, under what its other formats share; and the other files."""
    found: dict[Parts, str] = {}
    rest: list[str] = []
    home = root.resolve()
    aliases: tuple[str, ...] = ()
    for prefix, audio, others in walk(root, left_out):
        # A link to another of the corpus's folders would count its speech twice.
        folder = root / prefix
        if prefix and folder.is_symlink() and folder.resolve().is_relative_to(home):
            aliases += (prefix,)
        if prefix.startswith(aliases):
            continue
        spoken = {key_of(name).lower() for name in audio}
        rest += (
            prefix + name for name in others if name.lower().removesuffix(".txt") not in spoken
        )
        # Shortest first, so that SA1.WAV stands for itself and for its converted copy.
        for name in sorted(audio, key=len):
            if fault := link_fault(f"{folder.absolute()}/{name}"):
                left_out.append(fault)
            # A broken link keeps its place, so that the split stays as it would be.
            if not (
                _NOT_SPEECH.fullmatch(key_of(name).lower()) or (fault and key_of(name) == name)
            ):
                found.setdefault(_parts(prefix + name), prefix + name)
    return found, rest


def _from_lists_in(root: Path, names: Iterable[str], is_needed: bool) -> Corpus | None:
    """What the manifests of a folder list together, if they name speakers.

    One that cannot be read is an error if it `is_needed`, since no folders tell the speakers.
    """
    utterances: dict[object, Utterance] = {}
    left_out: list[str] = []
    # Common Voice lists each clip in validated.tsv too, and the misread ones in invalidated.tsv.
    # Deep in a tree, text files are many, and are transcripts.
    paths = [root / name for name in names if not re.search(r"invalidated\.tsv$|/.*\.txt$", name)]
    for manifest in manifests_among(sorted(paths, key=lambda path: not _subset_of_list(path))):
        if manifest.form and "speaker" not in fields_of(
            tuple(manifest.form.headings or ["speaker"])
        ):
            continue
        try:
            corpus = _from_list(manifest.path, "manifest", manifest.read(), by_paths=False)
        except HandsetlabError:
            if is_needed:
                raise
            continue
        if any(spoken.speaker for spoken in corpus.utterances):
            left_out += corpus.left_out
            for spoken in corpus.utterances:
                utterances.setdefault((spoken.path, spoken.channel, spoken.start_s), spoken)
    if not utterances:
        return None
    return Corpus(root, "manifest", _with_places(list(utterances.values())), tuple(left_out))


def _subset_of_list(path: Path) -> str | None:
    return _subset([path.parent.name.lower(), *re.split(r"[._]", path.name.lower())])


def _from_list(
    root: Path, layout: str, entries: Iterable[Listed | BadRow], by_paths: bool = True
) -> Corpus:
    subset, left_out = _subset_of_list(root), []
    utterances: dict[Utterance, None] = {}
    for entry in entries:
        if isinstance(entry, BadRow):
            left_out.append(str(entry))
        elif spoken := entry.utterance:
            utterances[spoken if spoken.subset else replace(spoken, subset=subset)] = None
    listed = _with_places(list(utterances)) if by_paths else tuple(utterances)
    return Corpus(root, layout, listed, tuple(left_out))


def _with_places(utterances: Sequence[Utterance]) -> tuple[Utterance, ...]:
    """Listed utterances, with what their paths tell and their list does not."""
    if not utterances:
        return ()
    paths = [spoken.path.as_posix() for spoken in utterances]
    home = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071
    files = [_parts(path[len(home) + 1 :]) for path in paths]
    unnamed = not any(spoken.speaker for spoken in utterances)
    placer = _find_layout(Path(home or "/"), files)[1]

    def placed() -> Iterator[Utterance]:
        for spoken, parts in zip(utterances, files, strict=True):
            place = placer(parts)
            # One recording's segments may be by several people.
            if place and (place.speaker == spoken.speaker or (unnamed and not spoken.is_segment)):
                sex, group = spoken.sex or place.sex, spoken.group or place.group
                yield replace(spoken, speaker=place.speaker, sex=sex, group=group)
            else:
                yield spoken

    return tuple(placed())


def _with_speakers(corpus: Corpus, anonymous: bool) -> Corpus:
    if not corpus.utterances:
        message = f"{corpus.root}: no speech files here. {advice_for(corpus.root)}"
        raise NoSpeechError(str(because(message, corpus.left_out)))
    unnamed = [spoken for spoken in corpus.utterances if not spoken.speaker]
    if not unnamed:
        return corpus
    if anonymous:
        named = (
            replace(spoken, speaker=spoken.speaker or _recording_name(spoken))
            for spoken in corpus.utterances
        )
        return replace(corpus, utterances=tuple(named))
    if len(unnamed) == len(corpus.utterances):
        raise NoSpeechError(f"{corpus.root}: {_NO_SPEAKERS.get(corpus.layout, _NO_COLUMN)}")
    causes = (f"{corpus.root}: no speaker is listed for '{spoken.key}'." for spoken in unnamed)
    named_only = corpus.where(lambda spoken: spoken.speaker)
    return replace(named_only, left_out=(*corpus.left_out, *causes))


def _recording_name(utterance: Utterance) -> str:
    name = key_of(utterance.path.name) if utterance.is_segment else utterance.key
    return name.lower().replace("/", "-")


def _with_distinct_names(corpus: Corpus) -> Corpus:
    """Each utterance needs a key of its own for its draws, and a sentence of its own to pair."""
    if corpus.layout in LAYOUTS:
        return corpus
    by_key: dict[str, Utterance] = {}
    twice = [
        f"{corpus.root}: '{spoken.key}' is listed twice."
        for spoken in corpus.utterances
        if by_key.setdefault(spoken.key, spoken) is not spoken
    ]
    counts = Counter((spoken.speaker, spoken.sentence) for spoken in by_key.values())
    reusing = {speaker for (speaker, _), count in counts.items() if count > 1}
    utterances = (
        replace(spoken, sentence=key.lower().rpartition(f"{spoken.speaker}/")[2])
        if spoken.speaker in reusing
        else spoken
        for key, spoken in by_key.items()
    )
    return replace(corpus, utterances=tuple(utterances), left_out=(*corpus.left_out, *twice))
