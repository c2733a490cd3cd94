"""A corpus through a chain."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from handsetlab.audio.encodings import Storage
from handsetlab.audio.files import choose_storage, open_audio, uses_raw
from handsetlab.audio.headerless import Raw, unless_named
from handsetlab.corpus.decoders import converted_file, source_hash
from handsetlab.corpus.model import MAX_OVERSHOOT_S
from handsetlab.corpus.walk import link_fault
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.files import journal
from handsetlab.degrade.files.copying import stage_label, stage_other
from handsetlab.degrade.files.flows import Stretch, measured_flow, saturated_samples
from handsetlab.degrade.files.lists.paths import Outputs
from handsetlab.degrade.files.planning import Job, Plan, is_plain
from handsetlab.degrade.files.resuming import SOURCE_FACT, leftovers, require_resumable
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, WriteError, refuse_unused
from handsetlab.runtime.folders import HOW_TO_REPLACE, Folder, Staged, hold, scratch_path
from handsetlab.runtime.hashing import content_hash, file_hash
from handsetlab.runtime.lookup import Lookup
from handsetlab.runtime.randomness import side_seed
from handsetlab.runtime.record import Entry
from handsetlab.runtime.results import to_json
from handsetlab.runtime.version import __version__
from handsetlab.runtime.workers import Jobs, parallel_batches, worker_count
from handsetlab.runtime.writing import StrPath, writing_to

# Files are entered in the record this often, and not one by one, which would halve the speed.
_PLACING_S = 0.05
# So that memory stays level when a million files fail. The log names them all.
_MOST_NAMED = 1000
# Up to this many files of up to this many samples go through each stage together. Filtering a file
# empties the processor's cache, and then each line of Python around it costs several times as much.
# Going abreast saves a twentieth of the command.
_ABREAST, _SHORT_SAMPLES = 16, 1 << 18
# Lists round their times to this, or finer.
_ROUNDING_S = 0.01


@dataclass(frozen=True)
class DegradeSummary:
    """Counts of recordings, and a message for each failure. The details are in `log`."""

    made: int
    """Recordings that this run degraded."""
    already_done: int
    """Recordings whose output from an earlier run is still good."""
    duplicates: int
    """Second copies, such as `sa1.wav.wav` beside `sa1.wav`. They get their original's draws."""
    clipped_files: int
    """Outputs with samples that saturated at full scale, in a step or on being stored."""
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
    chain = load_chain(chain)
    choose_storage(Storage(None), format, encoding)
    options = (__version__, own_seed, format, encoding, chain.fingerprint())
    fingerprint = content_hash(repr((*options, raw and Raw.parse(raw), draw_per)).encode())
    with hold(out, "degrade", [source, *chain.files()], overwrite=overwrite) as folder:
        plan = Plan(source, out, format, raw is not None)
        if raw and not any(uses_raw(Path(job.recording.path)) for job in plan):
            refuse_unused("every file has a header", raw=raw)
        if is_rerun := not folder.record.is_empty():
            require_resumable(folder, plan, fingerprint)
        folder.record.set_fact(SOURCE_FACT, str(plan.home.resolve()))
        threads = max(1, worker_count(jobs) // len(plan)) if isinstance(jobs, int | None) else 1
        stamp = {"seed": seed, "recipe": fingerprint}
        by_segment = draw_per == "segment"
        task = _Task(
            chain, own_seed, format, encoding, raw, stamp, plan.home, plan.out, by_segment, threads
        )
        run = _Run(folder, plan, is_rerun)
        with journal.logging_to(folder, run.keep) as log:
            outcomes = parallel_batches(task, run, jobs=jobs, label="degrading")
            with closing(outcomes):
                run.place_audio(outcomes, log)
            run.place_others(Outputs(plan, run.failed, converts=bool(format or encoding)))
            for entry in leftovers(folder, plan) if is_rerun else ():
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

    chain: Chain
    seed: int
    container: str | None
    encoding: str | None
    raw: str | None
    stamp: dict[str, Any]
    home: Path
    out: Path
    by_segment: bool
    threads: int

    def __call__(self, batch: Sequence[_Work | None]) -> list[_Outcome | None]:
        outcomes: list[_Outcome | None] = [None] * len(batch)
        for first in range(0, len(batch), _ABREAST):
            waiting = deque(enumerate(map(self._stages, batch[first : first + _ABREAST]), first))
            while waiting:
                at, stages = waiting.popleft()
                try:
                    next(stages)
                    waiting.append((at, stages))
                except StopIteration as finished:
                    outcomes[at] = finished.value
        return outcomes

    def _stages(self, work: _Work | None) -> Generator[None, None, _Outcome | None]:
        """The work on one recording. A short one pauses once it is read and once it is degraded."""
        if work is None:
            return None
        job, earlier = work
        job = job if self.by_segment else job._replace(segments=())
        line = self._line(job)
        try:
            if fault := job.error or link_fault(job.recording.path):
                raise HandsetlabError(fault)
            return (yield from self._made(job, line, earlier))
        except WriteError:
            raise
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

    def _made(
        self, job: Job, line: dict[str, Any], earlier: Entry | None
    ) -> Generator[None, None, _Outcome]:
        files = []
        if (
            earlier
            and earlier.note
            and journal.provenance_of(earlier.note) == journal.provenance_of(to_json(line))
            and earlier.hash == file_hash(f"{self.out}/{job.output}")
        ):
            text, line = earlier.note, msgspec.json.decode(earlier.note)
        else:
            path = scratch_path(self.out)
            line |= yield from self._degraded(job, path)
            text = to_json(line) + b"\n"
            files.append(Staged(path, Entry(job.output, line["output_hash"], note=text)))
        is_new, rates_hz = bool(files), (line["source_rate_hz"], line["rate_hz"])
        labels = [stage_label(self.home, self.out, name, rates_hz) for name in job.labels]
        return _Outcome(
            job.output,
            job.duplicate,
            text,
            labels + files,
            is_new,
            saturated_samples(line) > 0,
            rates_hz,
            misplaced=_past_the_end(job, line["samples"] / line["rate_hz"]),
        )

    def _degraded(self, job: Job, scratch: str) -> Generator[None, None, dict[str, Any]]:
        """Write the recording's output at `scratch`, and return its part of the log."""
        listed, key, segments = job.recording, job.key, job.segments
        container, encoding = self.container, self.encoding
        # What came through a decoder is expected as plain WAV.
        if listed.decoder:
            encoding = encoding or "pcm16"
        if listed.decoder or _suffix(job.output) != _suffix(listed.path):
            container = container or "wav"
        is_as_listed = is_plain(listed) and not (listed.rate_hz or listed.mixed)
        with (
            nullcontext(listed.path) if is_as_listed else converted_file(listed) as source,
            open_audio(source, self.raw and unless_named(self.raw, _suffix(source))) as reader,
        ):
            # One segment that is its whole file need not be made twice.
            if len(segments) == 1 and segments[0].start_s == 0 and not segments[0].channel:
                length_s = (reader.frames or float("inf")) / reader.rate_hz
                if (segments[0].end_s or 0) > length_s - _ROUNDING_S:
                    key, segments = segments[0].key, ()
            recording = Stretch(reader, side=listed.channel)
            if is_short := recording.held is not None and recording.held.size <= _SHORT_SAMPLES:
                yield
            flow = measured_flow(recording, self.chain, self.seed, key, segments, self.threads)
            del recording
            if is_short:
                yield
            storage = choose_storage(reader.storage, container, encoding)
            with writing_to(f"{self.out}/{job.output}"), open(scratch, "wb") as file:  # noqa: PTH123
                return flow.save(file, storage)


def _suffix(path: StrPath) -> str:
    return os.path.splitext(path)[1]  # noqa: PTH122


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
    is_rerun: bool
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
        for job in self.plan.steps():
            yield job and (job, self.folder.record.get(job.output) if self.is_rerun else None)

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
