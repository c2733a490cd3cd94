"""The label files and transcripts that lie beside audio."""

import re
from collections.abc import Iterable
from functools import cache

from handsetlab.audio.filters import resampled_length
from handsetlab.corpus.kaldi import read_list
from handsetlab.corpus.model import Corpus, key_of
from handsetlab.corpus.walk import find_file
from handsetlab.runtime.tables import read_text

LABEL_SUFFIXES = (".phn", ".wrd", ".txt")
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
    if suffix.lower() == ".txt":
        # A transcript may well start with two numbers; TIMIT's are 0 and the sentence's length.
        first = _OFFSETS.match(content)
        if not first or int(first[2]) != 0 or int(first[4]) < from_hz / 10:
            return content
    if from_hz == to_hz:
        return content

    def moved(line: re.Match[bytes]) -> bytes:
        begin, end = (resampled_length(int(line[at]), from_hz, to_hz) for at in (2, 4))
        return b"%s%d%s%d" % (line[1], begin, line[3], end)

    return _OFFSETS.sub(moved, content)


def transcripts(corpus: Corpus) -> dict[str, str]:
    """The words of each utterance that has any, by key."""
    listed = cache(read_list)
    found = {}
    for utterance in corpus.utterances:
        folder, name = utterance.path.parent, utterance.key.rpartition("/")[2]
        if corpus.layout == "kaldi":
            text = listed(corpus.root / "text").get(utterance.key)
        else:
            text = listed(folder / f"{name.rpartition('-')[0]}.trans.txt").get(name)
        if text is None and (beside := find_file(folder, f"{name}.txt")):
            text = re.sub(r"^\d+\s+\d+\s+", "", read_text(beside).strip())
        if text:
            found[utterance.key] = text
    return found
