"""The files in which corpora list their audio: their lines, their rows, and where paths start."""

import bz2
import codecs
import csv
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from handsetlab.audio.files import AUDIO_SUFFIXES
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.tables import decode_text

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".manifest")
TABLE_SUFFIXES = (".csv", ".tsv", ".psv", ".txt", ".lst", ".list")
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# A time stamp in gzip's header would make two runs' files differ.
PACKERS: dict[str, Callable[[IO[bytes], str], Any]] = {
    ".gz": lambda file, mode: gzip.GzipFile("", mode, 6, file, mtime=0),
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_CHUNK_BYTES = 1 << 20
# A table's header may stand below a title and some notes, but not pages of them.
OPENING_LINES = 50
# SpeechBrain's lists leave the corpus's folder to be filled in.
_PLACEHOLDER = re.compile(r"(\$\{?|\{)data_?(root|folder|dir)\}?[/\\]")
_FILE_URL = re.compile(r"file://(localhost)?(/(?=\w:))?")


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """A file's content, through gzip, bzip2 or xz if its name ends so."""
    packer = PACKERS.get(path.suffix.lower())
    try:
        with path.open("rb") as file:
            yield packer(file, "rb") if packer else file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise HandsetlabError(f"{path}: cannot be read: {cause}.") from None


def plain_suffix(name: str) -> str:
    """A name's suffix in lower case, apart from that of its packing."""
    stem, suffix = os.path.splitext(name.lower())  # noqa: PTH122
    return os.path.splitext(stem)[1] if suffix in PACKERS else suffix  # noqa: PTH122


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a list of any length, each with a newline."""
    count = 0
    for chunk in chunks_of(path):
        with concerning(f"{path}, counting from line {count + 1}" if count else path):
            text = decode_text(chunk)
        # Lists that were joined end to end each bring their own byte order mark.
        lines = text.replace("\ufeff", "").removesuffix("\n").split("\n")
        count += len(lines)
        yield from (line + "\n" for line in lines)


def is_manifest(path: Path) -> bool:
    """Whether a file is named as a list of audio is, and not as audio."""
    return path.is_file() and plain_suffix(path.name) in JSON_SUFFIXES + TABLE_SUFFIXES


def chunks_of(path: Path) -> Iterator[bytes]:
    """The bytes of a list, many whole lines at a time."""
    with unpacked(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            # Only its first bytes say that a file is UTF-16, so that is taken whole.
            yield chunk + (file.read() if chunk.startswith(UTF16_MARKS) else file.readline())


def names_audio(text: object) -> bool:
    return isinstance(text, str) and text[text.rfind(".") :].lower() in AUDIO_SUFFIXES


def joined(base: str, spelt: str) -> str:
    """Plain strings, since pathlib would take most of the time of reading a long list."""
    return os.path.normpath(os.path.join(base, spelt.replace("\\", "/")))  # noqa: PTH118


def plain_path(spelt: str) -> str:
    """The path in a `file://` address, or after `{data_root}`. Any other is unchanged."""
    if found := _FILE_URL.match(spelt):
        return unquote(spelt[found.end() :])
    return spelt[found.end() :] if (found := _PLACEHOLDER.match(spelt)) else spelt


class Locator:
    """From a path as a list in `folder` spells it to the file's absolute path.

    Relative paths start in that folder; or in `clips`, as Common Voice's do; or where a script
    ran, which for Kaldi and lhotse is usually two folders up. The first file found settles the
    `base` for all, so that a missing file is never taken for another of its name.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = os.path.abspath(folder)  # noqa: PTH100
        above = [str(parent) for parent in folder.resolve().parents]
        likely = [self.folder, joined(self.folder, "clips"), *above[:2], str(Path.cwd())]
        self._bases = list(dict.fromkeys([*likely, *above[2:]]))
        self.base: str | None = None

    def __call__(self, spelt: str) -> str:
        spelt = plain_path(spelt)
        if self.base is None and not os.path.isabs(spelt):  # noqa: PTH117
            found = (base for base in self._bases if os.path.lexists(joined(base, spelt)))
            self.base = next(found, None)
        return joined(self.base or self.folder, spelt)

    def name_of(self, path: str) -> str:
        """A file's name in the corpus: its path from the nearest folder above it and the list."""
        home = self.folder
        while not path.startswith(prefix := home.rstrip(os.sep) + os.sep):
            if home == (home := os.path.dirname(home)):  # noqa: PTH120
                break
        name = path.removeprefix(prefix).replace(os.sep, "/").replace(":/", "/")
        # A hidden folder would be passed over in a copy of the corpus.
        return f"/{name}".replace("/.", "/_")[1:]


def heading(cell: str) -> str:
    """A column's name, whatever its case, spacing and unit: `Start time (s)` is `start_time`."""
    cell = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell)
    words = re.findall(r"[a-z\d]+", re.sub(r"(?i)[(\[](s|sec|seconds|hz)[)\]]", "", cell).lower())
    return "_".join(words)


@dataclass(frozen=True)
class TableForm:
    """How a table that lists audio is laid out. `first` counts the lines above its first row.

    `root` is the folder in which its paths start, if its first line gives that, as fairseq's does.
    """

    separator: str
    headings: Sequence[str]
    first: int
    root: str = ""

    def records(self, lines: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
        """Each row as it is written, and its cells."""
        return _records(lines, self.separator)


def table_form(lines: Iterable[str], known: Mapping[str, object]) -> TableForm | None:
    """The form of a table, from the first row that names audio; None if there is no such row.

    The row above it is the header if it has any of the `known` headings.
    """
    above = ""
    for number, line in enumerate(islice(lines, OPENING_LINES)):
        forms = []
        for separator in "\t,;|":
            cells, titles = (_cells(text, separator) for text in (line, above))
            if files := [cell for cell in cells if names_audio(cell.strip(' "'))]:
                headings = list(map(heading, titles))
                if not any(name in known for name in headings):
                    headings = []
                # The wrong separator leaves headings unknown, and other cells stuck to the file.
                fit = -sum(name in known for name in headings), min(map(len, files))
                forms.append((fit, TableForm(separator, headings, number)))
        if forms and not line.startswith("#"):
            form = min(forms, key=lambda form: form[0])[1]
            if number == 1 and re.fullmatch(r"[^\t]+\t\d+\s*", line) and _is_folder(above):
                return TableForm("\t", ["file", "samples"], 1, above.strip())
            return form
        if re.search(r"[^\W\d]{2}", line):
            above = line
    return None


def _is_folder(line: str) -> bool:
    return bool(re.fullmatch(r"([/\\]|\w:[/\\])[^\t]*", line.strip()))


def _cells(line: str, separator: str) -> list[str]:
    return next(_records([line], separator))[1] if line else []


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[str, list[str]]]:
    remaining = iter(lines)
    for line in remaining:
        # With tabs or bars, as in Common Voice and LJSpeech, a quotation mark is plain text.
        if '"' not in line or separator in "\t|":
            yield line, line.rstrip("\r\n").split(separator)
            continue
        taken = [line]
        try:
            rows = csv.reader(_noting(taken, remaining), delimiter=separator, skipinitialspace=True)
            cells = next(rows)
        except csv.Error as error:
            raise HandsetlabError(f"'{line.strip()}' cannot be split up: {error}.") from None
        if len(taken) > 1 and "".join(taken).count('"') % 2:
            raise HandsetlabError(f"'{line.strip()}' opens a quotation mark that is not closed.")
        yield "".join(taken), cells


def _noting(taken: list[str], more: Iterator[str]) -> Iterator[str]:
    """The first line, and any more that a quoted cell runs over, which are added to `taken`."""
    yield taken[0]
    for line in more:
        taken.append(line)
        yield line
