"""The label files and transcripts that lie beside audio."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from handsetlab.audio.filters import resampled_length
from handsetlab.corpus.kaldi import read_list
from handsetlab.corpus.list_files import UTF16_MARKS, read_lines
from handsetlab.corpus.model import Corpus, key_of
from handsetlab.corpus.walk import walk
from handsetlab.runtime.tables import decode_text, read_text

LABEL_SUFFIXES = (".phn", ".wrd", ".txt")
_WORDS_SUFFIXES = (".normalized.txt", ".txt", ".lab")
_TEXT_FOLDER = re.compile(r"(?i)te?xts?|transcript(ion)?s?|labels?|etc")
_LIST_OF_WORDS = re.compile(
    r"(trans|prompts|^text|^metadata)[\w.-]*\.(txt|tsv|csv)$|^text$|\.transcription$|\.done\.data$"
)
# As Sphinx, Festival and LJSpeech write them; and an id with its words after it.
_ROWS = [
    re.compile(r"(<s>)?(?P<words>.*?)</s> *\((?P<id>\S+)\)"),
    re.compile(r'\( *(?P<id>\S+) +"(?P<words>.*)" *\)'),
    re.compile(r"(?P<id>[^\s|]+)\|(.*\|)?(?P<words>[^|]*)"),
    re.compile(r'(?P<id>[^\s,]+)[\s,]+"?(?P<words>[^\t]*?)"?'),
]
_OFFSETS = re.compile(
    rb"^((?:\xef\xbb\xbf)?[ \t]*)(\d{1,12})([ \t]+)(\d{1,12})(?!\S)", re.MULTILINE
)


def labels_by_key(names: Iterable[str]) -> dict[str, list[str]]:
    """The label files among one folder's `names`, under the lower-case key of their audio."""
    grouped: dict[str, list[str]] = {}
    for name in names:
        if name.lower().endswith(LABEL_SUFFIXES):
            grouped.setdefault(key_of(name.rpartition(".")[0]).lower(), []).append(name)
    return grouped


def rescale_labels(content: bytes, from_hz: int, to_hz: int, suffix: str) -> bytes:
    """`begin end label` lines with their sample offsets at a new rate. Other text is unchanged."""
    if from_hz == to_hz:
        return content
    if content.startswith(UTF16_MARKS):
        text = decode_text(content).encode()
        rescaled = rescale_labels(text, from_hz, to_hz, suffix)
        return content if rescaled == text else rescaled
    if suffix.lower() == ".txt":
        # A transcript may well start with two numbers; TIMIT's are 0 and the sentence's length.
        first = _OFFSETS.match(content)
        if not first or int(first[2]) != 0 or int(first[4]) < from_hz / 10:
            return content

    def moved(line: re.Match[bytes]) -> bytes:
        begin, end = (resampled_length(int(line[at]), from_hz, to_hz) for at in (2, 4))
        return b"%s%d%s%d" % (line[1], begin, line[3], end)

    return _OFFSETS.sub(moved, content)


def transcripts(corpus: Corpus) -> dict[str, str]:
    """The words of each utterance that has any, by key.

    They come from its list, from a file beside it, or else from anywhere in the corpus.
    """
    listed = cache(read_list)
    beside = cache(lambda folder: {path.name.lower(): path for path in folder.glob("*")})
    found = {}
    for utterance in corpus.utterances:
        folder, name, text = utterance.path.parent, key_of(utterance.path.name), utterance.text
        if corpus.layout == "kaldi":
            text = listed(corpus.root / "text").get(utterance.key)
        if text is None and not (utterance.load or utterance.is_segment):
            text = listed(folder / f"{name.rpartition('-')[0]}.trans.txt").get(name)
            files = (beside(folder).get(name.lower() + suffix) for suffix in _WORDS_SUFFIXES)
            if text is None and (file := next(filter(None, files), None)):
                text = _words_in(file)
        if text:
            found[utterance.key] = text
    if len(found) < len(corpus.utterances) and corpus.root.is_dir():
        return _kept_apart(corpus) | found
    return found


def _words_in(file: Path) -> str:
    """TIMIT puts two sample offsets in front."""
    return re.sub(r"^0\s+\d{3,}\s+", "", read_text(file).strip())


def _kept_apart(corpus: Corpus) -> dict[str, str]:
    """From a tree of text files that are named as the audio is, or from lists of id and words."""
    named = defaultdict(list)
    # A file's transcript is not that of each segment in it.
    for utterance in corpus.where(lambda spoken: not spoken.is_segment).utterances:
        named[re.sub(r"_mic\d$", "", key_of(utterance.path.name).lower())].append(utterance)
    found = {}
    for path in _text_files(corpus.root):
        name = path.name.lower()
        stem = next((name.removesuffix(end) for end in _WORDS_SUFFIXES if name.endswith(end)), "")
        texts: Iterable[tuple[str, str]] = ()
        if stem in named:
            texts = [(stem, _words_in(path))]
        elif _LIST_OF_WORDS.search(name):
            texts = _listed_words(path)
        folders = [part.lower() for part in path.parts]
        for stem, text in texts:
            for utterance in named.get(stem, ()):
                # Where speakers share file names, the text must lie in the speaker's folder.
                is_unique = len({other.speaker for other in named[stem]}) == 1
                if text and (is_unique or utterance.speaker in folders):
                    found[utterance.key] = text
    return found


def _text_files(root: Path) -> Iterator[Path]:
    """Those in the corpus; and if it is a folder of audio, those in the trees beside it."""
    homes = [root]
    if re.match(r"(?i)wav|audio|flac|clips|mp3", root.resolve().name):
        beside = sorted(root.resolve().parent.iterdir())
        homes += [home for home in beside if _TEXT_FOLDER.fullmatch(home.name) and home.is_dir()]
    for home in homes:
        for prefix, _, others in walk(home, []):
            yield from (home / (prefix + name) for name in others)


def _listed_words(path: Path) -> Iterator[tuple[str, str]]:
    for line in read_lines(path):
        if found := next(filter(None, (form.fullmatch(line.strip()) for form in _ROWS)), None):
            yield key_of(found["id"].rpartition("/")[2]).lower(), found["words"].strip()
