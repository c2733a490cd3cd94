"""Whether a run may go on in a folder that an earlier run wrote."""

from collections.abc import Mapping
from pathlib import Path

from handsetlab.degrade.files import journal
from handsetlab.degrade.files.planning import Plan
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.folders import require_apart
from handsetlab.runtime.hashing import file_hash


def leftover_lines(
    root: Path, out: Path, plan: Plan, earlier: Mapping[str, bytes], fingerprint: str
) -> list[bytes]:
    """Refuse a rerun that could lose or mix anything; return the lines of outputs that it keeps
    although their inputs are gone."""
    _require_no_links_between(root, out, plan)
    _require_same_corpus(root, out, plan, earlier)
    outputs = {job.output for job in plan.jobs}
    kept = [name for name in earlier if name not in outputs and (out / name).is_file()]
    for name in kept:
        if journal.parse_entry(earlier[name]).recipe != fingerprint:
            raise UsageError(
                f"{out}: it holds files such as {name}, made with other settings, that this run "
                "would not replace. Choose another folder, so that the two do not mix."
            )
    return [earlier[name] for name in kept]


def _require_no_links_between(root: Path, out: Path, plan: Plan) -> None:
    names = [*(job.output for job in plan.jobs), *plan.copies]
    for folder in {name.rpartition("/")[0] for name in names}:
        if (out / folder).resolve() != out.resolve() / folder:
            raise UsageError(f"{out / folder}: a link leads elsewhere. Remove it, and run again.")
    sources = [*(name for job in plan.jobs for name in (job.source, *job.labels)), *plan.copies]
    require_apart(out, (root / name for name in sources if (root / name).is_symlink()))


def _require_same_corpus(root: Path, out: Path, plan: Plan, earlier: Mapping[str, bytes]) -> None:
    """Some inputs may have changed, but if all of several have, this is another corpus."""
    made = (journal.parse_entry(line) for line in earlier.values())
    hashes = {entry.source_hash for entry in made if not entry.error}
    if len(hashes) > 1 and not any(file_hash(root / job.source) in hashes for job in plan.jobs):
        raise UsageError(f"{out}: it holds the output of another corpus. Choose another folder.")
