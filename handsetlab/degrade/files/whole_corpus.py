"""A corpus through a chain."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from handsetlab.audio.encodings import Storage
from handsetlab.audio.files import choose_storage, open_audio, uses_raw
from handsetlab.audio.headerless import Raw
from handsetlab.corpus.decoders import converted_file, source_hash
from handsetlab.corpus.model import MAX_OVERSHOOT_S
from handsetlab.corpus.walk import link_fault
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.files import journal
from handsetlab.degrade.files.copying import stage_label, stage_other
from handsetlab.degrade.files.lists.paths import Outputs
from handsetlab.degrade.files.one_file import Recipe
from handsetlab.degrade.files.planning import Job, Plan
from handsetlab.degrade.files.resuming import SOURCE_FACT, leftovers, require_resumable
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, refuse_unused
from handsetlab.runtime.folders import HOW_TO_REPLACE, Folder, Staged, hold, scratch_path
from handsetlab.runtime.hashing import content_hash, file_hash
from handsetlab.runtime.lookup import Lookup
from handsetlab.runtime.randomness import side_seed
from handsetlab.runtime.record import Entry
from handsetlab.runtime.results import to_json
from handsetlab.runtime.version import __version__
from handsetlab.runtime.workers import Jobs, parallel_map, worker_count
from handsetlab.runtime.writing import StrPath, WriteError

# Files are entered in the record this often, and not one by one, which would halve the speed.
_PLACING_S = 0.05
_MOST_NAMED = 1000
# Lists round their times to this, or finer.
_ROUNDING_S = 0.01


@dataclass(frozen=True)
class DegradeSummary:
    """Counts of recordings, and a message for each failure. The details are in `log`."""

    made: int
    already_done: int
    duplicates: int
    clipped_files: int
    leftovers: int
    """Outputs of earlier runs that are kept although their inputs are gone."""
    failures: tuple[str, ...]
    """Past the first thousand, the last one counts the rest, which the log names."""
    log: Path
    notes: tuple[str, ...] = ()
    """What is no failure but should be known, such as a file that the user changed."""


@checked
def degrade_corpus(
    source: StrPath,
    out: StrPath,
    chain: ChainLike = "ntimit",
    *,
    seed: int = 0,
    format: str | None = None,
    encoding: str | None = None,
    raw: str | None = None,
    draw_per: Literal["segment", "recording"] = "segment",
    overwrite: bool = False,
    jobs: Jobs = None,
) -> DegradeSummary:
    """Mirror a folder or a manifest in `out`, with its audio degraded and its lists leading there.

    Each segment that a list names has its own draws and levels, unless `draw_per` is `recording`.
    A bad file is reported and the rest are done. Run again, it makes only what is missing or out
    of date, and replaces a file that the user has changed only with `overwrite`.
    """
    source, out = Path(source), Path(out)
    own_seed = side_seed(seed, journal.made_by(source))
    recipe = Recipe(load_chain(chain), own_seed, format, encoding, raw)
    choose_storage(Storage(None), format, encoding)
    options = (__version__, own_seed, format, encoding, recipe.chain.fingerprint())
    fingerprint = content_hash(repr((*options, raw and Raw.parse(raw), draw_per)).encode())
    with hold(out, "degrade", [source, *recipe.chain.files()], overwrite=overwrite) as folder:
        plan = Plan(source, out, format, raw is not None)
        if raw and not any(uses_raw(Path(job.recording.path)) for job in plan):
            refuse_unused("every file has a header", raw=raw)
        if not folder.record.is_empty():
            require_resumable(folder, plan, fingerprint)
        folder.record.set_fact(SOURCE_FACT, str(plan.home.resolve()))
        threads = max(1, worker_count(jobs) // len(plan)) if isinstance(jobs, int | None) else 1
        stamp = {"seed": seed, "recipe": fingerprint}
        task = _Task(recipe, stamp, plan.home, plan.out, draw_per == "segment", threads)
        run = _Run(folder, plan)
        with journal.logging_to(folder, run.keep) as log:
            with closing(parallel_map(task, run, jobs=jobs, label="degrading")) as outcomes:
                run.place_audio(outcomes, log)
            run.place_others(Outputs(plan, run.failed, converts=bool(format or encoding)))
            for entry in leftovers(folder, plan):
                log(entry.note or b"")
                run.leftovers += 1
    return run.summary()


_Work = tuple[Job, Entry | None]
"""A job, and what the record has of its output."""


class _Outcome(NamedTuple):
    output: str
    duplicate: bool
    line: bytes
    files: list[Staged]
    is_new: bool = False
    clipped: bool = False
    rates_hz: tuple[int, int] | None = None
    error: str | None = None
    misplaced: str | None = None
    """What is wrong with the file's segments, although it was made."""


@dataclass(frozen=True)
class _Task:
    """A worker's part: it makes one recording's files in the scratch folder, if they are needed."""

    recipe: Recipe
    stamp: dict[str, Any]
    home: Path
    out: Path
    by_segment: bool
    threads: int

    def __call__(self, work: _Work | None) -> _Outcome | None:
        if work is None:
            return None
        job, earlier = work
        job = job if self.by_segment else job._replace(segments=())
        line = self._line(job)
        try:
            if fault := job.error or link_fault(job.recording.path):
                raise HandsetlabError(fault)
            return self._made(job, line, earlier)
        except WriteError as error:
            cause = str(error).partition(": cannot be written")[2]
            raise WriteError(f"{self.out / job.output}: cannot be written{cause}") from None
        except (HandsetlabError, MemoryError) as error:
            path = job.recording.path
            too_large = f"{path}: out of memory. Try fewer --jobs, or cut it into shorter files."
            message = too_large if isinstance(error, MemoryError) else str(error)
            message = message.replace(path, job.source) if path else message
            if earlier and (self.out / job.output).exists():
                message += " Its output from an earlier run is still there."
            text = to_json(line | {"error": message}) + b"\n"
            return _Outcome(job.output, job.duplicate, text, [], error=message)

    def _line(self, job: Job) -> dict[str, Any]:
        line = {
            "format_version": journal.FORMAT_VERSION,
            "source": job.source,
            "output": job.output,
            "key": job.key,
            **self.stamp,
            "source_hash": source_hash(job.recording.path),
        }
        if job.duplicate:
            line["duplicate"] = True
        if job.recording.channel:
            line["source_channel"] = job.recording.channel
        listing = job.segments, job.recording.rate_hz, job.recording.mixed, job.recording.decoder
        if any(listing):
            line["listing_hash"] = content_hash(ascii(listing).encode())
        return line

    def _made(self, job: Job, line: dict[str, Any], earlier: Entry | None) -> _Outcome:
        files = []
        if (
            earlier
            and earlier.note
            and journal.origin_of(earlier.note) == journal.origin_of(to_json(line))
            and earlier.hash == file_hash(f"{self.out}/{job.output}")
        ):
            text, line = earlier.note, msgspec.json.decode(earlier.note)
        else:
            path = scratch_path(self.out)
            line |= self._degrade(job, Path(path))
            text = to_json(line) + b"\n"
            files.append(Staged(path, Entry(job.output, line["output_hash"], note=text)))
        is_new, rates_hz = bool(files), (line["source_rate_hz"], line["rate_hz"])
        files[:0] = (stage_label(self.home, self.out, name, rates_hz) for name in job.labels)
        clipped = line["clipped_samples"] > 0
        outcome = _Outcome(job.output, job.duplicate, text, files, is_new, clipped, rates_hz)
        return outcome._replace(misplaced=_past_the_end(job, line["samples"] / line["rate_hz"]))

    def _degrade(self, job: Job, target: Path) -> dict[str, Any]:
        recipe, key, segments = self.recipe, job.key, job.segments
        # What came through a decoder is expected as plain WAV.
        if job.recording.decoder:
            recipe = replace(recipe, encoding=recipe.encoding or "pcm16")
        if job.recording.decoder or Path(job.output).suffix != Path(job.recording.path).suffix:
            recipe = replace(recipe, container=recipe.container or "wav")
        with converted_file(job.recording) as source:
            # One segment that is its whole file need not be made twice.
            if len(segments) == 1 and segments[0].start_s == 0 and not segments[0].channel:
                with open_audio(source, recipe.raw) as file:
                    length_s = (file.frames or float("inf")) / file.rate_hz
                if (segments[0].end_s or 0) > length_s - _ROUNDING_S:
                    key, segments = segments[0].key, ()
            return recipe.make(
                source, target, key, job.recording.channel, segments=segments, threads=self.threads
            )


def _past_the_end(job: Job, length_s: float) -> str | None:
    for part in job.segments:
        if part.start_s >= length_s or (part.end_s or 0) > length_s + MAX_OVERSHOOT_S:
            return (
                f"{job.source}: it ends at {length_s:.2f} s, before its segment {part.key} does. "
                "Mend the list, whose times are in seconds."
            )
    return None


@dataclass
class _Run:
    """The holder's part: it hands out the jobs, gives files their names, and keeps count."""

    folder: Folder
    plan: Plan
    made: int = 0
    already_done: int = 0
    duplicates: int = 0
    clipped: int = 0
    leftovers: int = 0
    failure_count: int = 0
    rates_hz: set[tuple[int, int]] = field(default_factory=set)
    failed: Lookup = field(default_factory=Lookup)
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.plan)

    def __iter__(self) -> Iterator[_Work | None]:
        return (job and (job, self.folder.record.get(job.output)) for job in self.plan.steps())

    def place_audio(
        self, outcomes: Iterator[_Outcome | None], log: Callable[[bytes], object]
    ) -> None:
        waiting: list[_Outcome] = []

        def place() -> None:
            batch, waiting[:] = waiting[:], []
            kept = self._place([file for outcome in batch for file in outcome.files])
            log(b"".join(outcome.line for outcome in batch))
            for outcome in batch:
                self._count(outcome._replace(is_new=False) if outcome.output in kept else outcome)

        due = 0.0
        for outcome in outcomes:
            waiting.extend([outcome] if outcome else [])
            if waiting and time.monotonic() > due:
                place()
                due = time.monotonic() + _PLACING_S
        place()

    def place_others(self, outputs: Outputs) -> None:
        waiting: list[Staged] = []
        for name in self.plan.others():
            problems: list[str] = []
            try:
                if name.lower().endswith((".phn", ".wrd")):
                    waiting.append(
                        stage_label(self.plan.home, self.plan.out, name, self._rates(name))
                    )
                elif file := stage_other(outputs, name, problems):
                    waiting.append(file)
                else:
                    self._note(f"{name} is left out, since it may hold clean audio or features.")
            except WriteError:
                raise
            except HandsetlabError as error:
                problems.append(str(error))
            for problem in problems:
                self._fail(problem)
            if len(waiting) == 256:
                self._place(waiting)
                waiting.clear()
        self._place(waiting)

    def _rates(self, label: str) -> tuple[int, int]:
        """For a label file that is not beside its audio: the change of rate that all files had."""
        changes = {(old, new) if old != new else (1, 1) for old, new in self.rates_hz}
        if len(changes) > 1:
            raise HandsetlabError(
                f"{label}: its offsets cannot follow the new rate, since the corpus has several. "
                "Put it beside its audio."
            )
        return min(changes, default=(1, 1))

    def keep(self, name: str, is_stale: bool = False) -> None:
        """Name a file of the user's. It is a failure only if it keeps out something new."""
        message = f"{name}: this is not as handsetlab wrote it, so it is kept. {HOW_TO_REPLACE}"
        (self._fail if is_stale else self._note)(message)

    def _place(self, files: list[Staged]) -> list[str]:
        kept, hashes = (
            self.folder.place(files),
            {file.entry.name: file.entry.hash for file in files},
        )
        for name in kept:
            earlier = self.folder.record.get(name)
            self.keep(name, is_stale=earlier is None or earlier.hash != hashes[name])
        return kept

    def _count(self, outcome: _Outcome) -> None:
        self.clipped += outcome.clipped
        if outcome.rates_hz:
            self.rates_hz.add(outcome.rates_hz)
        self.duplicates += outcome.duplicate
        if outcome.misplaced:
            self._fail(outcome.misplaced)
        if outcome.error:
            self.failed.add(outcome.output)
            self._fail(outcome.error)
        elif not outcome.duplicate:
            self.made += outcome.is_new
            self.already_done += not outcome.is_new

    def _fail(self, message: str) -> None:
        self.failure_count += 1
        if len(self.failures) < _MOST_NAMED:
            self.failures.append(message)

    def _note(self, message: str) -> None:
        if len(self.notes) < _MOST_NAMED:
            self.notes.append(message)

    def summary(self) -> DegradeSummary:
        more = self.failure_count - len(self.failures)
        rest = [f"and {more:,} more, which the log names."] if more else []
        if self.plan.outside:
            self.notes.append(f"Some files lie outside the manifest's folder: {self.plan.outside}.")
        return DegradeSummary(
            self.made,
            self.already_done,
            self.duplicates,
            self.clipped,
            self.leftovers,
            (*self.failures, *rest),
            self.folder.path / journal.LOG_FILE,
            tuple(self.notes),
        )
