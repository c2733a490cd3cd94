"""Files that steps read: impulse responses, noise and tables. Each is read once in a process, and
again when it has changed."""

import os
import stat
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from handsetlab.corpus.walk import audio_under, walk
from handsetlab.runtime.errors import HandsetlabError

P = ParamSpec("P")
R = TypeVar("R")

# A file system's clock may tick this slowly, and two changes within one tick leave the same time.
_TICK_NS = 2_000_000_000


def read_once(load: Callable[Concatenate[Path, P], R]) -> Callable[Concatenate[Path, P], R]:
    """Cache `load(path, ...)` until the `version` of the file or folder changes."""

    @lru_cache(maxsize=1024)
    def cached(_: Hashable, path: Path, *arguments: Any) -> R:
        return cast(Callable[..., R], load)(path, *arguments)

    @wraps(load)
    def checked(path: Path, /, *arguments: P.args, **_: P.kwargs) -> R:
        return cached(version(path), path, *arguments)

    return checked


def version(path: Path) -> Hashable:
    """A value that changes with a file's content, or with the names anywhere below a folder."""
    try:
        status = path.stat()
    except OSError as error:
        raise HandsetlabError(
            f"{path}: {error.strerror}. Paths in a chain start from the chain file's folder."
        ) from None
    if not stat.S_ISDIR(status.st_mode):
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size
    tree = _trees.get(path)
    if tree is None or not tree.is_current():
        tree = _trees[path] = _Tree.of(path)
    return tree.version


@dataclass(frozen=True)
class _Tree:
    """A folder as it was last walked. Its subfolders' times tell whether to walk it again."""

    version: int
    watched: list[str]
    times_ns: list[int] | None
    """None if a change was too recent to be told from a later one."""

    @staticmethod
    def of(root: Path) -> "_Tree":
        started_ns = time.time_ns()
        folders = list(walk(root))
        _, audio, others = folders[0]
        # A folder of lists, such as Kaldi's, changes when one of them is edited.
        lists = [] if audio else [root / name for name in others]
        watched = [f"{root}/{prefix}" for prefix, _, _ in folders] + list(map(str, lists))
        times_ns = _times_ns(watched)
        settled = all(abs(started_ns - time_ns) > _TICK_NS for time_ns in times_ns)
        names = tuple((prefix, *audio) for prefix, audio, _ in folders)
        return _Tree(hash((names, *map(version, lists))), watched, times_ns if settled else None)

    def is_current(self) -> bool:
        return self.times_ns is not None and self.times_ns == _times_ns(self.watched)


def _times_ns(paths: list[str]) -> list[int]:
    try:
        # Windows keeps the time of creation where others keep that of the last change of any kind.
        return [max(status.st_mtime_ns, status.st_ctime_ns) for status in map(os.stat, paths)]
    except OSError:
        return []


_trees: dict[Path, _Tree] = {}

audio_files = read_once(audio_under)


def drawn_file(source: Path, choose: Callable[[int], Any]) -> tuple[Path, str]:
    """The audio file of `source` whose index `choose(count)` gives, and its name for the log."""
    files = audio_files(source)
    path = files[choose(len(files))]
    return path, path.name if path == source else path.relative_to(source).as_posix()
