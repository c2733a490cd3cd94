"""Results as data: frozen, saved as `results.json`, and read back without running anything."""

import dataclasses
import json
import re
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar, get_args, get_type_hints

import msgspec

from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.version import __version__
from handsetlab.runtime.writing import StrPath

RESULTS_FILE = "results.json"
FORMAT_VERSION = 1

T = TypeVar("T")


def attached(default: T) -> T:
    """A field of a result that is saved beside the JSON, if at all, and not in it."""
    return field(
        default_factory=lambda: copy(default),
        metadata={"attached": True},
        repr=False,
        compare=False,
    )


@dataclass(frozen=True, kw_only=True)
class Result:
    """What every result holds: enough to run it again. Subclasses add their figures."""

    command: str
    """The command that made it, such as `study steps`."""
    format_version: int = FORMAT_VERSION
    """The version of the form of `results.json`."""
    program_version: str = __version__
    """The release of handsetlab that made it."""
    seed: int | None = None
    """The seed of all that was drawn, if anything was."""
    chain: dict[str, Any] | None = None
    """The chain, if there is one, as its file would hold it with every default spelt out."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The inputs and the other options."""

    @property
    def is_whole(self) -> bool:
        """False if it was read back from its JSON, and so lacks what was attached to it."""
        names = [entry.name for entry in dataclasses.fields(self) if entry.metadata.get("attached")]
        return not names or any(getattr(self, name) for name in names)

    def _repr_html_(self) -> str | None:
        from handsetlab.report.notebook import result_html

        return result_html(self)

    def files(self, folder: StrPath) -> dict[str, bytes]:
        """What the command made besides its report, as it is to stand in `folder`."""
        return {}

    def to_json(self) -> bytes:
        """The text of `results.json`. NaN and infinities become null."""
        return msgspec.json.format(to_json(self._saved()), indent=1) + b"\n"

    def _saved(self) -> dict[str, Any]:
        return {
            entry.name: _saved_form(getattr(self, entry.name))
            for entry in dataclasses.fields(self)
            if not entry.metadata.get("attached")
        }


def _saved_form(value: Any) -> Any:
    """A result may hold further ones of its own kind, which leave out their attachments too."""
    if isinstance(value, tuple) and value and isinstance(value[0], Result):
        return [inner._saved() for inner in value]
    return value


R = TypeVar("R", bound=Result)


def to_json(value: Any) -> bytes:
    """One line of JSON for plain data, dataclasses, paths and numpy values."""
    try:
        return msgspec.json.encode(value, enc_hook=_plain)
    except UnicodeEncodeError:
        # A file name may hold bytes that are no text at all. They are spelt out, as in caf\xe9.
        text = json.dumps(msgspec.to_builtins(value, enc_hook=_plain), ensure_ascii=False)
        spelt = re.sub("[\ud800-\udfff]", lambda byte: rf"\\x{ord(byte[0]) & 0xFF:02x}", text)
        return msgspec.json.encode(json.loads(spelt))


def _plain(value: Any) -> Any:
    return value.as_posix() if isinstance(value, Path) else value.tolist()


@checked
def load_result(path: StrPath, kind: type[R]) -> R:
    """Read a `results.json`, or the one in a folder, as a result of the given kind."""
    file = Path(path) / RESULTS_FILE if Path(path).is_dir() else Path(path)
    try:
        saved = msgspec.json.decode(file.read_bytes(), type=dict[str, Any])
        require_known_format(file, saved.get("format_version", 1), FORMAT_VERSION)
        return _restored(saved, kind)
    except OSError as error:
        raise HandsetlabError(f"{file}: cannot be read: {error.strerror}.") from None
    except msgspec.DecodeError as error:
        raise HandsetlabError(
            f"{file}: not the results that are needed here ({error}). Check which command wrote it."
        ) from None


def _restored(saved: dict[str, Any], kind: type[R]) -> R:
    types = get_type_hints(kind)

    def restored(name: str) -> Any:
        if get_args(types[name]) == (Self, ...):
            inner = msgspec.convert(saved[name], list[dict[str, Any]])
            return tuple(_restored(table, kind) for table in inner)
        return msgspec.convert(saved[name], types[name])

    values = {
        entry.name: restored(entry.name)
        for entry in dataclasses.fields(kind)
        if entry.name in saved and not entry.metadata.get("attached")
    }
    try:
        return kind(**values)
    except TypeError:
        raise msgspec.DecodeError(f"it is from `{saved.get('command')}`") from None


def require_known_format(path: object, version: object, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise HandsetlabError(
            f"{path}: saved in format {version!r}, and this release reads up to format {newest}. "
            "Upgrade handsetlab."
        )
