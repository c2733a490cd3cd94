"""A corpus through a chain."""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from handsetlab.audio.encodings import Storage
from handsetlab.audio.files import choose_storage
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.files import journal
from handsetlab.degrade.files.one_file import Recipe, copy_beside
from handsetlab.degrade.files.planning import Job, plan_corpus
from handsetlab.runtime.cluster import Cluster
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.folders import require_apart, require_empty
from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.randomness import side_seed
from handsetlab.runtime.results import to_json
from handsetlab.runtime.spool import Spool
from handsetlab.runtime.version import __version__
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.runtime.writing import StrPath, WriteError, write_bytes


@dataclass(frozen=True)
class DegradeSummary:
    """Counts of utterances, and a message for each file that failed. The details are in `log`."""

    made: int
    already_done: int
    duplicates: int
    clipped_files: int
    leftovers: int
    """Outputs of earlier runs that are kept although their inputs are gone."""
    failures: tuple[str, ...]
    log: Path


class _Outcome(NamedTuple):
    line: bytes
    duplicate: bool
    is_new: bool = True
    clipped: bool = False
    error: str | None = None


def degrade_corpus(
    source: StrPath,
    out: StrPath,
    chain: ChainLike = "ntimit",
    *,
    seed: int = 0,
    format: str | None = None,
    encoding: str | None = None,
    jobs: Jobs = None,
) -> DegradeSummary:
    """Mirror the tree `source` in `out`, with its audio degraded and its other files copied.

    A bad file is reported and the rest are done. Run again, it makes only what is missing, damaged,
    or from another chain, seed or input.
    """
    source, out = Path(source), Path(out)
    recipe = Recipe(load_chain(chain), side_seed(seed, journal.made_by(source)), format, encoding)
    choose_storage(Storage(None), format, encoding)
    require_apart(out, [source, *recipe.chain.files()])
    resuming = journal.has_log(out)
    if not resuming:
        require_empty(out)
    plan = plan_corpus(source, out, format)
    options = (__version__, recipe.seed, format, encoding, recipe.chain.fingerprint())
    fingerprint = xxhash.xxh3_64_hexdigest(repr(options).encode())
    work, leftovers = plan.jobs, Spool[bytes]()
    if resuming:
        from handsetlab.degrade.files.resuming import resumed

        work, leftovers = resumed(source, out, plan, fingerprint)
    task = partial(
        _do, recipe, {"seed": seed, "recipe": fingerprint}, source.absolute(), out.absolute()
    )
    made = already_done = duplicates = clipped = 0
    failures = []
    with journal.logging_to(out, tidy=isinstance(jobs, Cluster)) as record:
        outcomes = parallel_map(task, work, jobs=jobs, label="degrading")
        for outcome in outcomes:
            record(outcome.line, outcome.is_new)
            clipped += outcome.clipped
            duplicates += outcome.duplicate
            if outcome.error:
                failures.append(outcome.error)
            elif not outcome.duplicate:
                made += outcome.is_new
                already_done += not outcome.is_new
        for line in leftovers:
            record(line, False)
        for name, content in plan.written.items():
            write_bytes(out / name, content)
        for name in plan.copies:
            if name not in (journal.LOG_FILE, journal.UNFINISHED_FILE):
                copy_beside(source / name, out / name)
    return DegradeSummary(
        made,
        already_done,
        duplicates,
        clipped,
        len(leftovers),
        tuple(failures),
        out / journal.LOG_FILE,
    )


def _do(recipe: Recipe, stamp: dict[str, Any], root: Path, out: Path, job: Job) -> _Outcome:
    source, target, earlier_line = root / job.source, out / job.output, job.earlier_line
    line = {
        "format_version": journal.FORMAT_VERSION,
        "source": job.source,
        "output": job.output,
        "key": job.key,
        **stamp,
        "source_hash": file_hash(source),
    }
    if job.duplicate:
        line["duplicate"] = True
    if job.channel:
        line["source_channel"] = job.channel
    if job.decoded:
        recipe = replace(
            recipe, container=recipe.container or "wav", encoding=recipe.encoding or "pcm16"
        )
    try:
        done = bool(earlier_line) and _still_good(journal.parse_entry(earlier_line), line, target)
        line |= (
            json.loads(earlier_line) if done else recipe.make(source, target, job.key, job.channel)
        )
        for label in job.labels:
            copy_beside(root / label, out / label, (line["source_rate_hz"], line["rate_hz"]))
    except WriteError:
        raise
    except (HandsetlabError, MemoryError) as error:
        too_large = f"{source}: out of memory. Try fewer --jobs, or cut it into shorter files."
        message = too_large if isinstance(error, MemoryError) else str(error)
        message = message.replace(str(source), job.source)
        if earlier_line and target.exists():
            message += " Its output from an earlier run is still there."
        return _Outcome(to_json(line | {"error": message}) + b"\n", job.duplicate, error=message)
    text = earlier_line if done else to_json(line) + b"\n"
    return _Outcome(text, job.duplicate, not done, line["clipped_samples"] > 0)


def _still_good(entry: journal.Entry, line: dict[str, Any], target: Path) -> bool:
    deciding = ("recipe", "source_hash", "source_channel")
    same_job = all(getattr(entry, name) == line.get(name) for name in deciding)
    return same_job and not entry.error and entry.output_hash == file_hash(target)
