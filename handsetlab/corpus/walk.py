"""Walking a corpus's folders."""

import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path

from handsetlab.audio.files import AUDIO_SUFFIXES, is_audio
from handsetlab.corpus.list_files import PACKERS, UTF16_MARKS, plain_suffix, unpacked
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.folders import is_litter
from handsetlab.runtime.writing import StrPath

_NEVER_AUDIO = {".phn", ".wrd", ".txt", ".csv", ".json", ".jsonl", ".lab", ".textgrid"}
_DOCUMENTS = {".pdf", ".ps", ".doc", ".docx", ".odt", ".rtf", ".ppt", ".pptx", ".png", ".jpg"}
_DOCUMENTS |= {".jpeg", ".gif", ".tif", ".tiff", ".bmp", ".webp", ".ico"}
_DATA = {".zip", ".tar", ".tgz", ".7z", ".rar", ".z", ".zst", ".parquet", ".arrow", ".ark", ".npy"}
_DATA |= {".npz", ".h5", ".hdf5", ".pt", ".pkl", ".mat", ".lca", ".xls", ".xlsx", ".db", ".pyc"}
_TEXT_BYTES = 1 << 16
_SHORTEST_SOUND_BYTES = 400
_CONTROL = re.compile(rb"[\0-\x06\x10-\x19]")


def walk(
    root: Path, problems: list[str] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each folder in order of name: its path from `root` as a prefix, its audio, its other files.

    Links are followed, except back to a folder that we are already inside. A link that leads
    nowhere counts as audio, so that it fails by name. With `problems`, a folder that cannot be
    listed is put there and passed over.
    """
    if not root.is_dir():
        cause = "this is a file, and a corpus is a folder" if root.exists() else "no such folder"
        raise UsageError(f"{root}: {cause}.")
    return _walk(root, "", frozenset(), problems)


def _walk(
    folder: Path, prefix: str, above: frozenset[Path], problems: list[str] | None
) -> Iterator[tuple[str, list[str], list[str]]]:
    real = folder.resolve()
    if real in above:
        return
    audio: list[str] = []
    others: list[str] = []
    folders: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_litter(entry.name):
                    continue
                suffix = entry.name[entry.name.rfind(".") :].lower()
                if entry.is_symlink() and link_fault(entry.path):
                    audio.append(entry.name)
                elif entry.is_dir():
                    folders.append(entry.name)
                elif not entry.is_file():
                    continue
                elif suffix in AUDIO_SUFFIXES:
                    audio.append(entry.name)
                else:
                    unnamed = suffix not in _NEVER_AUDIO and is_audio(Path(entry.path))
                    (audio if unnamed else others).append(entry.name)
    except OSError as error:
        message = f"{folder}: cannot be listed: {error.strerror}."
        if problems is None or not prefix:
            raise HandsetlabError(message) from None
        problems.append(message)
        return
    yield prefix, sorted(audio), sorted(others)
    for name in sorted(folders):
        yield from _walk(folder / name, f"{prefix}{name}/", above | {real}, problems)


def is_document(path: Path) -> bool:
    return path.suffix.lower() in _DOCUMENTS


def is_text(path: Path) -> bool:
    """Whether a file, unpacked, starts as text does in any usual encoding."""
    with unpacked(path) as file:
        start = file.read(_TEXT_BYTES)
    if start.startswith(UTF16_MARKS):
        # Headerless audio may start with the same two bytes.
        start = start.decode("utf-16", "ignore").encode()
    if _CONTROL.search(start):
        return False
    return plain_suffix(path.name) in _NEVER_AUDIO or not _is_quiet_sound(start)


def _is_quiet_sound(start: bytes) -> bool:
    """Samples of one byte, such as mu-law's, are control characters only when they are loud.

    But half of them have the top bit set, in an order that is not UTF-8, and they make no lines.
    """
    if len(start) < _SHORTEST_SOUND_BYTES or b"\n" in start:
        return False
    return len(start.decode("utf-8", "ignore").encode()) < 0.9 * len(start)


def is_unknown_binary(path: Path) -> bool:
    """Whether a file could be audio with no header, since it is nothing else that we know."""
    if is_document(path) or plain_suffix(path.name) in _DATA or path.suffix.lower() in PACKERS:
        return False
    try:
        return not is_text(path)
    except HandsetlabError:
        return False


def link_fault(path: StrPath) -> str | None:
    """What is wrong with a link that cannot be followed; None for any other path."""
    if not os.path.islink(path):  # noqa: PTH114
        return None
    try:
        os.stat(path)  # noqa: PTH116
    except OSError as error:
        where = "itself" if error.errno == errno.ELOOP else "nothing"
        return f"{path}: a link to {where}. Mend or remove it."
    return None


def find_file(folder: Path, name: str) -> Path | None:
    """The file of that name in any letter case."""
    if (folder / name).is_file():
        return folder / name
    return next((path for path in folder.glob("*") if path.name.lower() == name.lower()), None)


def audio_under(path: Path) -> tuple[Path, ...]:
    """The file itself, or every audio file below the folder, in order of name."""
    if not path.is_dir():
        return (path,)
    files = tuple(path / (prefix + name) for prefix, audio, _ in walk(path) for name in audio)
    if not files:
        raise UsageError(f"{path}: no audio files here. Check the path.")
    return files
