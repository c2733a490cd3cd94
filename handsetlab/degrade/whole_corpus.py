"""A corpus through a chain."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from handsetlab.audio.encodings import Storage
from handsetlab.audio.files import choose_storage
from handsetlab.corpus.walk import walk
from handsetlab.degrade import journal
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.one_file import Recipe, copy_beside
from handsetlab.degrade.planning import Job, plan_corpus
from handsetlab.runtime.cluster import Cluster
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.results import to_json
from handsetlab.runtime.version import __version__
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.runtime.writing import (
    StrPath,
    WriteError,
    require_apart,
    require_empty,
    write_bytes,
)


@dataclass(frozen=True)
class DegradeSummary:
    """Counts of utterances, and a message for each file that failed. The details are in `log`."""

    made: int
    already_done: int
    duplicates: int
    clipped_files: int
    failures: tuple[str, ...]
    log: Path


class _Outcome(NamedTuple):
    line: bytes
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
    recipe = Recipe(load_chain(chain), seed, format, encoding)
    choose_storage(Storage(None), format, encoding)
    require_apart(out, [source, *recipe.chain.files()])
    if not journal.has_log(out):
        require_empty(out)
    plan = plan_corpus(source, out, format)
    fingerprint = _fingerprint(recipe)
    earlier = journal.earlier_lines(out)
    work = [(job, earlier.pop(job.output, b"")) for job in plan.jobs]
    leftovers = _leftovers(out, earlier, fingerprint)
    task = partial(_do, recipe, fingerprint, source.absolute(), out.absolute())
    made = already_done = clipped = 0
    failures = []
    with journal.logging_to(out, tidy=isinstance(jobs, Cluster)) as record:
        outcomes = parallel_map(task, work, jobs=jobs, label="degrading")
        for job, outcome in zip(plan.jobs, outcomes, strict=True):
            record(outcome.line, outcome.is_new)
            clipped += outcome.clipped
            if outcome.error:
                failures.append(outcome.error)
            elif not job.duplicate:
                made += outcome.is_new
                already_done += not outcome.is_new
        for line in leftovers:
            record(line, False)
        for name, content in plan.written.items():
            write_bytes(out / name, content)
        for name in plan.copies:
            if name not in (journal.LOG_FILE, journal.UNFINISHED_FILE):
                copy_beside(source / name, out / name)
    duplicates = sum(job.duplicate for job in plan.jobs)
    return DegradeSummary(
        made, already_done, duplicates, clipped, tuple(failures), out / journal.LOG_FILE
    )


def _do(
    recipe: Recipe, fingerprint: str, root: Path, out: Path, work: tuple[Job, bytes]
) -> _Outcome:
    job, earlier_line = work
    source, target = root / job.source, out / job.output
    line: dict[str, Any] = {
        "source": job.source,
        "output": job.output,
        "key": job.key,
        "seed": recipe.seed,
        "format_version": journal.FORMAT_VERSION,
        "recipe": fingerprint,
    }
    if job.duplicate:
        line["duplicate"] = True
    line["source_hash"] = journal.file_hash(source)
    try:
        done = _still_good(earlier_line, line, target)
        line = (
            json.loads(earlier_line)
            if done
            else line | recipe.make(source, target, job.key, job.channel)
        )
        for label in job.labels:
            copy_beside(root / label, out / label, (line["source_rate_hz"], line["rate_hz"]))
    except WriteError:
        raise
    except HandsetlabError as error:
        message = str(error).replace(str(source), job.source)
        if earlier_line and target.exists():
            message += " Its output from an earlier run is still there."
        return _Outcome(to_json(line | {"error": message}) + b"\n", error=message)
    return _Outcome(
        earlier_line if done else to_json(line) + b"\n", not done, line["clipped_samples"] > 0
    )


def _still_good(earlier_line: bytes, line: dict[str, Any], target: Path) -> bool:
    if not earlier_line:
        return False
    entry = journal.parse_entry(earlier_line)
    same_job = (entry.recipe, entry.source_hash) == (line["recipe"], line["source_hash"])
    return same_job and not entry.error and entry.output_hash == journal.file_hash(target)


def _fingerprint(recipe: Recipe) -> str:
    """Changes with the program, the options, the chain, and any file that the chain reads."""
    chain = recipe.chain
    options = (__version__, str(recipe.seed), recipe.container, recipe.encoding, chain.speech_db)
    digest = xxhash.xxh3_64(to_json([options, chain.to_table()["step"]]))
    for path in chain.files():
        digest.update(journal.file_hash(path).encode())
        for prefix, audio, _ in walk(path) if path.is_dir() else ():
            for name in audio:
                status = (path / (prefix + name)).stat()
                digest.update(repr((prefix, name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def _leftovers(out: Path, unclaimed: dict[str, bytes], fingerprint: str) -> list[bytes]:
    """The lines of earlier outputs that this run does not make, if they may stay beside its own."""
    kept = {name: line for name, line in unclaimed.items() if (out / name).is_file()}
    for name, line in kept.items():
        if journal.parse_entry(line).recipe != fingerprint:
            raise UsageError(
                f"{out}: it holds files such as {name}, made with other settings, that this run "
                "would not replace. Choose another folder, so that the two do not mix."
            )
    return list(kept.values())
