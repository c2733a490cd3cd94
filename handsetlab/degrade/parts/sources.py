"""Files that steps read: impulse responses, noise and tables. Each is read once in a process."""

from collections.abc import Callable
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from handsetlab.corpus.walk import audio_under
from handsetlab.runtime.errors import HandsetlabError

P = ParamSpec("P")
R = TypeVar("R")


def read_once(load: Callable[Concatenate[Path, P], R]) -> Callable[Concatenate[Path, P], R]:
    """Cache `load(path, ...)` until the file changes."""

    @lru_cache(maxsize=1024)
    def cached(stamp: tuple[int, int], path: Path, *arguments: Any) -> R:
        return cast(Callable[..., R], load)(path, *arguments)

    @wraps(load)
    def checked(path: Path, /, *arguments: P.args, **_: P.kwargs) -> R:
        try:
            status = path.stat()
        except OSError as error:
            raise HandsetlabError(
                f"{path}: {error.strerror}. Paths in a chain start from the chain file's folder."
            ) from None
        return cached((status.st_mtime_ns, status.st_size), path, *arguments)

    return checked


audio_files = read_once(audio_under)
