"""What a run checks before it goes on in a folder that an earlier run wrote."""

import os
from collections.abc import Iterator
from itertools import chain, groupby, islice
from pathlib import Path

from handsetlab.corpus.decoders import source_hash
from handsetlab.degrade.files import journal
from handsetlab.degrade.files.planning import Plan
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.folders import Folder, require_apart
from handsetlab.runtime.record import RECORD_FILE, Entry

SOURCE_FACT = "source"
# At the same path, this many files tell a corpus that was edited from another in its place.
_COMPARED_FILES, _SEARCHED_JOBS = 64, 4096


def require_resumable(folder: Folder, plan: Plan, recipe: str) -> None:
    """Refuse a rerun that could lose or mix anything."""
    _require_no_links_out(folder, plan)
    if not plan.manifest:
        _require_no_links_in(folder, plan)
    if not folder.overwrite and _is_another_corpus(folder, plan):
        raise UsageError(
            f"{folder.path}: it holds the output of another corpus. Choose another folder, or give "
            "--overwrite to replace the files of the same names."
        )
    if all(_recipe_of(entry) in (None, recipe) for entry in folder.record.entries()):
        return
    plan.complete()
    for entry in leftovers(folder, plan):
        if _recipe_of(entry) != recipe:
            raise UsageError(
                f"{folder.path}: it holds files such as {entry.name}, made with other settings, "
                "that this run would not replace. Choose another folder, so that they do not mix."
            )


def _recipe_of(entry: Entry) -> str | None:
    return journal.provenance_of(entry.note).recipe if entry.note else None


def leftovers(folder: Folder, plan: Plan) -> Iterator[Entry]:
    """The outputs of earlier runs that this one does not make."""
    for entry in folder.record.entries():
        if entry.note and not plan.has_output(entry.name) and (folder.path / entry.name).is_file():
            yield entry


def _is_another_corpus(folder: Folder, plan: Plan) -> bool:
    """Whether the folder was made from some other corpus, whose outputs a run would replace.

    At the same path, that is so if most of the files have changed. At a new path, it is so if any
    file has changed, or none is shared.
    """
    earlier_home = folder.record.fact(SOURCE_FACT)
    is_home = earlier_home == str(plan.home.resolve())
    # A corpus that we made changes as a whole when its own command is run again.
    if is_home and (plan.home / RECORD_FILE).is_file():
        return False
    jobs = islice(plan, _SEARCHED_JOBS if is_home else None)
    entries = ((job, folder.record.get(job.output)) for job in jobs)
    hashes = (
        (source_hash(job.recording.path), journal.provenance_of(entry.note).source_hash)
        for job, entry in entries
        if entry and entry.note
    )
    same = changed = 0
    for now, before in islice(hashes, _COMPARED_FILES if is_home else None):
        same += now == before
        changed += now not in (before, "")
    if is_home:
        return changed > max(1, same)
    if not any(entry.note for entry in folder.record.entries()):
        return False
    # Release 0.1.0 kept no path, so there the files alone must tell.
    return not same or changed > (0 if earlier_home else same / 2)


def _require_no_links_out(folder: Folder, plan: Plan) -> None:
    """A file written through a link could land anywhere, even on the input."""
    for parent, folders, _ in os.walk(folder.path):
        for link in filter(Path.is_symlink, (Path(parent, name) for name in folders)):
            inside = f"{link.relative_to(folder.path).as_posix()}/"
            names = chain((job.output for job in plan), plan.others())
            if any(name.startswith(inside) for name in names):
                raise UsageError(f"{link}: a link leads elsewhere. Remove it, and run again.")


def _require_no_links_in(folder: Folder, plan: Plan) -> None:
    """No input may be a file of the output under another name."""
    real, home = os.path.realpath(folder.path), os.fspath(plan.home)
    own = ((job.recording.path, *(f"{home}/{name}" for name in job.labels)) for job in plan)
    paths = chain(chain.from_iterable(own), (f"{home}/{name}" for name in plan.others()))
    for parent, files in groupby(filter(None, paths), os.path.dirname):
        is_inside = f"{os.path.realpath(parent)}{os.sep}".startswith(f"{real}{os.sep}")
        linked = (path for path in files if is_inside or os.path.islink(path))  # noqa: PTH114
        require_apart(folder.path, filter(os.path.exists, linked))
