"""Walking a corpus's folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from handsetlab.audio.files import AUDIO_SUFFIXES, is_audio
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.folders import is_litter

_NEVER_AUDIO = {".phn", ".wrd", ".txt", ".csv", ".json", ".jsonl", ".lab", ".textgrid"}


def walk(root: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each folder in order of name: its path from `root` as a prefix, its audio, its other files.

    Links are followed, except back to a folder that we are already inside.
    """
    if not root.is_dir():
        cause = "this is a file, and a corpus is a folder" if root.exists() else "no such folder"
        raise UsageError(f"{root}: {cause}.")
    return _walk(root, "", frozenset())


def _walk(
    folder: Path, prefix: str, above: frozenset[Path]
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
                if entry.is_dir():
                    folders.append(entry.name)
                elif not entry.is_file():
                    # A link to nothing may have been audio, or a speaker: it must fail by name.
                    audio += [entry.name] * entry.is_symlink()
                elif suffix in AUDIO_SUFFIXES:
                    audio.append(entry.name)
                else:
                    unnamed = suffix not in _NEVER_AUDIO and is_audio(Path(entry.path))
                    (audio if unnamed else others).append(entry.name)
    except OSError as error:
        raise HandsetlabError(f"{folder}: cannot be listed: {error.strerror}.") from None
    yield prefix, sorted(audio), sorted(others)
    for name in sorted(folders):
        yield from _walk(folder / name, f"{prefix}{name}/", above | {real})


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
