"""Where output may go: apart from the inputs, and only into folders that are ours."""

from collections.abc import Iterable
from pathlib import Path

from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.writing import StrPath, write_bytes

OWNER_FILE = ".handsetlab"
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "lost+found"}


def is_litter(name: str) -> bool:
    """Whether a name is hidden, or left behind by a file manager or an archiver."""
    return name.startswith(".") or name.lower() in _LITTER


def require_apart(out: Path, inputs: Iterable[StrPath]) -> None:
    """Refuse an output that is, contains or lies inside an input."""
    target = out.resolve()
    for given in inputs:
        source = Path(given).resolve()
        if source == target or (target.exists() and source.exists() and target.samefile(source)):
            relation = "is"
        elif target.is_relative_to(source):
            relation = "lies inside"
        elif source.is_relative_to(target):
            relation = "contains"
        else:
            continue
        raise UsageError(f"{out}: the output {relation} the input {given}. Choose another place.")


def require_empty(out: Path) -> None:
    """Refuse anything but a new or empty folder."""
    if out.is_dir():
        found = next((entry.name for entry in out.iterdir() if not is_litter(entry.name)), None)
        if found:
            raise UsageError(
                f"{out}: this folder holds files that this command did not write, such as "
                f"'{found}'. Choose a new or empty folder."
            )
    elif out.exists():
        raise UsageError(f"{out}: this is a file, and a folder is needed. Choose another name.")


def check_folder(out: Path, command: str, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse `out` unless it is apart from `inputs` and new, empty or claimed by `command`.

    Call this before the work, so that a refusal costs nothing.
    """
    require_apart(out, inputs)
    owner = out / OWNER_FILE
    if not (owner.is_file() and owner.read_bytes() == command.encode()):
        require_empty(out)


def claim_folder(out: Path, command: str, inputs: Iterable[StrPath] = ()) -> None:
    """Check `out` and mark it as `command`'s, so that only that command writes there again."""
    check_folder(out, command, inputs)
    write_bytes(out / OWNER_FILE, command.encode())
