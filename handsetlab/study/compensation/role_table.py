"""A user's table of file, speaker, handset and role, which stands in for handset folders."""

import os
from pathlib import Path
from typing import TypeVar

from handsetlab.corpus.model import SEXES, Corpus, Utterance, speaker_named
from handsetlab.runtime.errors import HandsetlabError, concerning, unknown
from handsetlab.runtime.tables import Row, read_table

T = TypeVar("T")

_COLUMNS = {
    "file": ("path", "filename", "audio", "wav"),
    "speaker": ("spk", "talker", "caller"),
    "handset": ("phone", "telephone", "number", "microphone", "device"),
    "role": ("set", "split", "use", "subset", "purpose"),
    "sex": ("gender",),
    "channel": ("side",),
    "start": ("begin",),
    "end": ("stop",),
}
_OPTIONAL = ("sex", "channel", "start", "end")
_ROLES = dict.fromkeys(("train", "training", "enrol", "enroll", "enrolment", "enrollment"), "train")
_ROLES |= dict.fromkeys(("test", "testing", "impostor", "imposter"), "test")
_SEXES = {"": None, **SEXES}
_SIDES = {"": None, "1": 1, "2": 2, "a": 1, "b": 2}


def is_role_table(path: Path, if_headed: bool) -> bool:
    """Any file; or with `if_headed`, only one that has the columns."""
    if not (path.is_file() and if_headed):
        return path.is_file()
    try:
        return all(row["role"].lower() in _ROLES for row in read_table(path, _COLUMNS, _OPTIONAL))
    except HandsetlabError:
        return False


def read_roles(table: Path) -> tuple[Corpus, dict[str, tuple[str, str]]]:
    """The listed speech, and each key's handset and role. Paths start from the table's folder."""
    listed: dict[Utterance, tuple[str, str]] = {}
    stretches: dict[Path, list[tuple[Utterance, Row]]] = {}
    impostors: dict[str, Row] = {}
    for row in read_table(table, _COLUMNS, _OPTIONAL):
        utterance = _utterance(row, table.absolute().parent)
        with concerning(row.place):
            entry = row["handset"].lower(), _meaning(row, "role", _ROLES)
        if listed.get(utterance) == entry:
            continue
        earlier = stretches.setdefault(Path(os.path.realpath(utterance.path)), [])
        for other, other_row in earlier:
            if _overlap(utterance, other):
                raise HandsetlabError(
                    f"{row.place}: this speech is also listed at {other_row.place}, and could end "
                    "up in both training and test. List it once, or give channel, start and end."
                )
        earlier.append((utterance, row))
        listed[utterance] = entry
        if row["role"].lower().startswith("impost"):
            impostors[utterance.speaker] = row
    for utterance, (_, role) in listed.items():
        if role == "train" and utterance.speaker in impostors:
            raise HandsetlabError(
                f"{impostors[utterance.speaker].place}: {utterance.speaker} is an impostor here, "
                "but also trains, and so may be in the background. Give this row the role test."
            )
    corpus = Corpus(table, "table", tuple(listed))
    return corpus, {utterance.key: entry for utterance, entry in listed.items()}


def _utterance(row: Row, folder: Path) -> Utterance:
    start_s = row.number("start") if row["start"] else 0.0
    end_s = row.number("end") if row["end"] else None
    with concerning(row.place):
        if start_s < 0 or (end_s is not None and end_s <= start_s):
            raise HandsetlabError("start and end are in seconds from 0, and the end comes later.")
        sex, channel = _meaning(row, "sex", _SEXES), _meaning(row, "channel", _SIDES)
    file = row["file"].replace("\\", "/")
    key = file + (f":{channel}" if channel else "") + (f"@{start_s:g}" if start_s else "")
    speaker = speaker_named(row["speaker"])
    return Utterance(folder / file, key, speaker, key.lower(), sex, None, channel, start_s, end_s)


def _meaning(row: Row, column: str, words: dict[str, T]) -> T:
    if row[column].lower() not in words:
        raise unknown(column, row[column], filter(None, words))
    return words[row[column].lower()]


def _overlap(one: Utterance, other: Utterance) -> bool:
    if one.channel and other.channel and one.channel != other.channel:
        return False
    ends_s = [end_s for end_s in (one.end_s, other.end_s) if end_s is not None]
    return not ends_s or max(one.start_s, other.start_s) < min(ends_s)
