"""What a run checks before it goes on in a folder that an earlier run wrote."""

import os
from collections.abc import Iterator
from itertools import chain, groupby, islice

from handsetlab.corpus.decoders import source_hash
from handsetlab.degrade.files import journal
from handsetlab.degrade.files.planning import Plan
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.folders import Folder, require_apart
from handsetlab.runtime.record import Entry

SOURCE_FACT = "source"
# At the same path, this many files tell a corpus that was edited from another in its place.
_COMPARED_FILES = 64


def require_resumable(folder: Folder, plan: Plan, recipe: str) -> None:
    """Refuse a rerun that could lose or mix anything."""
    plan.complete()
    _require_no_links_between(folder, plan)
    if not folder.overwrite and _is_another_corpus(folder, plan):
        raise UsageError(
            f"{folder.path}: it holds the output of another corpus. Choose another folder, or give "
            "--overwrite to replace the files of the same names."
        )
    for entry in leftovers(folder, plan):
        if journal.origin_of(entry.note or b"").recipe != recipe:
            raise UsageError(
                f"{folder.path}: it holds files such as {entry.name}, made with other settings, "
                "that this run would not replace. Choose another folder, so that they do not mix."
            )


def leftovers(folder: Folder, plan: Plan) -> Iterator[Entry]:
    """The outputs of earlier runs that this one does not make."""
    for entry in folder.record.entries():
        if entry.note and not plan.has_output(entry.name) and (folder.path / entry.name).is_file():
            yield entry


def _is_another_corpus(folder: Folder, plan: Plan) -> bool:
    """At another path, it must be the same in every file. At the same path, in most."""
    earlier_home = folder.record.fact(SOURCE_FACT)
    is_home = earlier_home == str(plan.home.resolve())
    entries = ((job, folder.record.get(job.output)) for job in plan)
    hashes = (
        (source_hash(job.recording.path), journal.origin_of(entry.note).source_hash)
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


def _require_no_links_between(folder: Folder, plan: Plan) -> None:
    out, real = folder.path, folder.path.resolve()
    names = chain((job.output for job in plan if job.output), plan.others())
    for parent, _ in groupby(name.rpartition("/")[0] for name in names):
        if os.path.realpath(out / parent) != str(real / parent):
            raise UsageError(f"{out / parent}: a link leads elsewhere. Remove it, and run again.")
    audio = (job.recording.path for job in plan if job.output)
    beside = chain((label for job in plan for label in job.labels), plan.others())
    for home, paths in groupby(chain(audio, (str(plan.home / name) for name in beside)), _parent):
        is_inside = f"{os.path.realpath(home)}{os.sep}".startswith(f"{real}{os.sep}")
        linked = (path for path in paths if is_inside or os.path.islink(path))  # noqa: PTH114
        require_apart(out, filter(os.path.exists, linked))


def _parent(path: str) -> str:
    return path.rpartition(os.sep)[0]
