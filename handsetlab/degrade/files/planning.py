"""Which output each recording of a corpus becomes, and which segments it has."""

import marshal
import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from handsetlab.corpus import kaldi
from handsetlab.corpus.decoders import Recording, archive_place
from handsetlab.corpus.labels import labels_by_key
from handsetlab.corpus.list_files import Locator, chunks_of
from handsetlab.corpus.manifests import BadRow, Manifest, manifests_among, require_manifest
from handsetlab.corpus.model import Listed, Utterance, key_of
from handsetlab.corpus.walk import is_unknown_binary, walk
from handsetlab.degrade.files.flows import Segment
from handsetlab.degrade.files.one_file import output_name
from handsetlab.runtime.errors import HandsetlabError, UsageError, noting
from handsetlab.runtime.folders import is_litter, require_apart
from handsetlab.runtime.hashing import content_hash
from handsetlab.runtime.inheriting import DEGRADE_LOGS
from handsetlab.runtime.lookup import Lookup, blob, temporary_database, unblob
from handsetlab.runtime.progress import tracked

# They describe the clean audio, and would be wrong beside the degraded audio.
_KALDI_DERIVED = (".scp", ".ark")
_BATCH = 256
# A place is a source's path, written backwards so that the index finds it by its last parts.
_TABLES = """
    CREATE TABLE jobs (output BLOB UNIQUE, job BLOB);
    CREATE TABLE places (place BLOB PRIMARY KEY, output BLOB) WITHOUT ROWID;
    CREATE TABLE segments (
        output BLOB, start_s REAL, channel INTEGER, end_s REAL, key BLOB,
        PRIMARY KEY (output, start_s, channel)
    ) WITHOUT ROWID;
    CREATE TABLE others (name BLOB);
    CREATE TABLE further (path BLOB UNIQUE);
"""


class Job(NamedTuple):
    """One recording. `source` is its name in the log, and `output` its path in the output folder.

    A row that cannot be used is a job too, with only an `error`, so that the log keeps its order.
    """

    source: str
    output: str = ""
    key: str = ""
    recording: Recording = Recording("")
    labels: tuple[str, ...] = ()
    duplicate: bool = False
    error: str = ""
    segments: tuple[Segment, ...] = ()


class Plan:
    """The jobs of a tree, a Kaldi directory or a manifest, and its files that are not audio.

    It is kept on disk. A manifest is read only as its jobs are taken, so that work starts at once,
    unless a recording's segments lie scattered through it. Planning pauses, at each `yield`, only
    where every job so far is whole.
    """

    def __init__(self, source: Path, out: Path, container: str | None, raw: bool) -> None:
        self.manifest = require_manifest(source) if source.is_file() else None
        self.home = Path(os.path.abspath(source.parent if self.manifest else source))  # noqa: PTH100
        self.out = Path(os.path.abspath(out))  # noqa: PTH100
        self.bad_rows = Lookup()
        self.outside: str | None = None
        """Where the first file from outside a manifest's folder is to go."""
        self._container, self._raw = container, raw
        # Only an output that has files already can hold an input.
        is_used = any(not is_litter(path.name) for path in out.iterdir())
        self._real_out = f"{out.resolve()}{os.sep}" if is_used else None
        self._run = temporary_database(self, _TABLES).execute
        self._count = self._rows = 0
        self._has_segments = False
        if self.manifest:
            self._planning = self._listed(self.manifest)
        else:
            self._planning = self._kaldi() if kaldi.is_kaldi(source) else self._tree()
        files = (
            self.manifest.grouped_files() if self.manifest and self.manifest.has_segments else None
        )
        if self.manifest:
            self._rows = files or sum(chunk.count(b"\n") + 1 for chunk in chunks_of(source))
        if not self.manifest or files == 0:
            self.complete()
            if not self._count:
                raise HandsetlabError(f"{source}: no audio files here. {kaldi.advice_for(source)}")

    def complete(self) -> None:
        for _ in tracked(self._planning, "listing", self._rows):
            pass
        self._rows = 0

    def __len__(self) -> int:
        """Until the plan is complete, the number of its steps stands in for that of its jobs."""
        return self._rows or self._count

    def __iter__(self) -> Iterator[Job]:
        return filter(None, self.steps())

    def steps(self) -> Iterator[Job | None]:
        """The jobs, with None for a row that adds none, so that no job waits for the next."""
        query, done = "SELECT job FROM jobs WHERE rowid > ? LIMIT ?", 0
        for _ in chain(self._planning, [None]):
            if done == self._count and self._rows:
                yield None
            while done < self._count:
                for (saved,) in self._run(query, (done, _BATCH)).fetchall():
                    done += 1
                    source, output, key, listed, labels, duplicate, error = marshal.loads(saved)
                    segments = self.segments_of(output) if self._has_segments else ()
                    yield Job(
                        source, output, key, Recording(*listed), labels, duplicate, error, segments
                    )

    def others(self) -> Iterator[str]:
        """The files that are not audio, or its labels, by their paths from `home`."""
        return (unblob(name) for (name,) in self._run("SELECT name FROM others"))

    def has_output(self, output: str) -> bool:
        return bool(self._run("SELECT 1 FROM jobs WHERE output = ?", [blob(output)]).fetchone())

    def segments_of(self, output: str) -> tuple[Segment, ...]:
        query = "SELECT key, start_s, end_s, channel FROM segments WHERE output = ?"
        return tuple(
            Segment(unblob(key), start_s, end_s, channel or None)
            for key, start_s, end_s, channel in self._run(query, [blob(output)])
        )

    def is_segmented(self, output: str) -> bool:
        return bool(self._run("SELECT 1 FROM segments WHERE output = ?", [blob(output)]).fetchone())

    def converted_output_of(self, recording: Recording) -> str | None:
        """The output that is just what a list's line asks for, with its channel and its rate."""
        return self._output_at(_by_name(recording)) or self._output_at(_converted(recording))

    def output_of(self, path: str) -> str | None:
        return self._output_at(path) or self._output_at(os.path.realpath(path))

    def output_ending(self, parts: list[str]) -> str | None:
        """An output whose source's path has these last parts."""
        first = blob(os.sep.join(parts)[::-1])  # noqa: PTH118
        query = "SELECT output FROM places WHERE place >= ? AND place < ? LIMIT 1"
        bounds = first + blob(os.sep), first + blob(chr(ord(os.sep) + 1))
        return next((unblob(output) for (output,) in self._run(query, bounds)), None)

    def _output_at(self, place: str) -> str | None:
        found = self._run("SELECT output FROM places WHERE place = ?", [blob(place[::-1])])
        return next((unblob(output) for (output,) in found), None)

    def _add(self, job: Job, *places: str) -> None:
        self._count += 1
        output = blob(job.output) or None
        saved = marshal.dumps((*job[:3], tuple(job.recording), *job[4:-1]))
        self._run("INSERT INTO jobs VALUES (?, ?)", (output, saved))
        for place in places:
            self._run("INSERT OR IGNORE INTO places VALUES (?, ?)", (blob(place[::-1]), output))

    def _add_segment(self, output: str | None, spoken: Utterance | None) -> None:
        if output and spoken and spoken.is_segment:
            self._has_segments = True
            row = blob(output), spoken.start_s, spoken.channel or 0, spoken.end_s, blob(spoken.key)
            self._run("INSERT OR IGNORE INTO segments VALUES (?, ?, ?, ?, ?)", row)

    def _add_others(self, prefix: str, names: Iterable[str]) -> None:
        """wav.scp goes first, since what it has to leave out is then left out of Kaldi's others."""
        names = [name for name in names if prefix + name not in DEGRADE_LOGS]
        if kaldi.RECORDINGS_FILE in names:
            names = [kaldi.RECORDINGS_FILE, *(n for n in names if not n.endswith(_KALDI_DERIVED))]
        for name in names:
            self._run("INSERT INTO others VALUES (?)", [blob(prefix + name)])

    def _free_name(self, name: str) -> str:
        """Of two files that would have one output, as a.wav and a.mp3, the later is a.mp3.wav."""
        output = output_name(name, self._container)
        suffix = output[output.rfind(".") :]
        if self.has_output(output):
            output = name + suffix
        while self.has_output(output):
            output = f"{key_of(name)}-{content_hash(blob(output))[:6]}{suffix}"
        return output

    def _tree(self) -> Iterator[None]:
        unread: list[str] = []
        for prefix, audio, others in walk(self.home, unread):
            if (self.home / prefix).is_symlink():
                require_apart(self.out, [self.home / prefix])
            unknown = (name for name in others if is_unknown_binary(self.home / (prefix + name)))
            headerless = set(unknown) if self._raw else set()
            others = [name for name in others if name not in headerless]
            labels = self._add_folder(prefix, {*audio, *headerless}, headerless, others)
            self._add_others(prefix, (name for name in others if prefix + name not in labels))
        for listed in self._lists_in_tree(unread):
            if listed.utterance and listed.utterance.is_segment:
                self._add_segment(self.output_of(listed.recording.path), listed.utterance)
        for message in unread:
            self._add(Job(message.partition(": ")[0], error=message))
        yield

    def _add_folder(
        self, prefix: str, audio: set[str], headerless: set[str], others: list[str]
    ) -> set[str]:
        """Add one folder's audio, and return the label files that go with it."""
        folder = os.fspath(self.home / prefix)
        labels, real = labels_by_key(others), os.path.realpath(folder)
        jobs: dict[str, Job] = {}
        keys: set[str] = set()
        for name in sorted(audio, key=_claim):
            container = self._container or ("wav" if name in headerless else None)
            key, output = key_of(name), output_name(name, container)
            if self._container and output != name and key in keys and _suffixes(name) > 1:
                continue
            if first := jobs.get(output):
                if self._container:
                    raise UsageError(
                        f"{first.source} and {prefix}{name} would both become {first.output}. "
                        "Rename one, or leave out --format."
                    )
                output = name + output[output.rfind(".") :]
            while output in jobs or (output != name and output in audio and not self._container):
                output += ".wav"
            beside = tuple(prefix + label for label in labels.pop(key.lower(), ()))
            file = Recording(os.path.join(folder, name))  # noqa: PTH118
            jobs[output] = Job(
                prefix + name, prefix + output, prefix + key, file, beside, key in keys
            )
            keys.add(key)
        for job in sorted(jobs.values()):
            path = job.recording.path
            if os.path.islink(path):  # noqa: PTH114
                self._add(job, path, os.path.realpath(path))
            else:
                self._add(job, *{path, real + path[path.rfind(os.sep) :]})
        return {label for job in jobs.values() for label in job.labels}

    def _lists_in_tree(self, unread: list[str]) -> Iterator[Listed]:
        """The lists that may have segments. Wrong rows are named when their lists are copied."""
        for name in self.others():
            path = self.home / name
            if path.name == kaldi.RECORDINGS_FILE and path.with_name("segments").is_file():
                with noting(unread):
                    yield from kaldi.read_kaldi(path.parent, problems=[])
        for manifest in manifests_among(self.home / name for name in self.others()):
            with noting(unread):
                if manifest.has_segments:
                    yield from (row for row in manifest.read() if isinstance(row, Listed))

    def _kaldi(self) -> Iterator[None]:
        problems: list[str] = []
        for recording, utterance in kaldi.read_kaldi(self.home, problems):
            if (output := self._output_at(_by_name(recording))) is None:
                # Escaped, so that no recording's name can lead out of the folder.
                name = re.sub(r"^\.|[/\\:%\0]", lambda bad: f"%{ord(bad[0]):02X}", recording.name)
                suffix = Path(recording.path).suffix if is_plain(recording) else ""
                output = self._free_name(f"audio/{name}{suffix or '.wav'}")
                job = Job(Path(recording.path).as_posix(), output, recording.name, recording)
                self._add(job, _by_name(recording), _converted(recording))
            self._add_segment(output, utterance)
        if problems and not self._count:
            raise HandsetlabError(problems[0])
        for message in dict.fromkeys(problems):
            self._add(Job(kaldi.RECORDINGS_FILE, error=message))
        self._add_others("", next(walk(self.home))[2])
        yield

    def _listed(self, manifest: Manifest) -> Iterator[None]:
        locate = Locator(self.home)
        self._add_others("", [part.path.name for part in manifest.parts])
        latest = None
        for row in manifest.read():
            if isinstance(row, BadRow):
                self.bad_rows.add(f"{row.number}:{row.path.name}")
                self._add(Job(row.path.name, error=str(row)))
                continue
            if row.utterance is None and manifest.kind in ("table", "json"):
                self._run("INSERT OR IGNORE INTO further VALUES (?)", [blob(row.recording.path)])
                continue
            if latest != (latest := row.recording.path) or not manifest.has_segments:
                yield
            output = self._output_at(_converted(row.recording)) or self._add_file(row, locate)
            self._add_segment(output, row.utterance)
        # A row's second file comes last, since it may have a row, and so an id, of its own.
        for (path,) in self._run("SELECT path FROM further"):
            if not self._output_at(unblob(path)):
                self._add_file(Listed(Recording(unblob(path))), locate)

    def _add_file(self, row: Listed, locate: Locator) -> str:
        recording, spoken = row
        if self._real_out and os.path.realpath(recording.path).startswith(self._real_out):
            require_apart(self.out, [recording.path])
        name = source = locate.name_of(recording.path)
        if not is_plain(recording):
            name = key_of(name) + (f"-{recording.channel}" if recording.channel else "") + ".wav"
        is_whole = spoken and not (spoken.is_segment or spoken.channel)
        key = spoken.key if spoken and is_whole else recording.name or key_of(name)
        output = self._free_name(name)
        if not recording.path.startswith(locate.folder.rstrip(os.sep) + os.sep):
            source = Path(recording.path).as_posix()
            self.outside = self.outside or f"{source} became {self.out / output}"
        self._add(Job(source, output, key, recording), _converted(recording))
        return output


def _claim(name: str) -> tuple[int, bool, int, str]:
    """A file comes before its converted copies, and one that keeps its name before the others."""
    return _suffixes(name), name != output_name(name, None), len(name), name


def _suffixes(name: str) -> int:
    return name.count(".") - key_of(name).count(".")


def is_plain(recording: Recording) -> bool:
    return not recording.decoder and archive_place(recording.path)[1] is None


def _converted(recording: Recording) -> str:
    conversion = recording.channel, recording.rate_hz, recording.mixed
    return f"{recording.path}\0{conversion}" if any(conversion) else recording.path


def _by_name(recording: Recording) -> str:
    return f"{recording.path}\0{recording.name}"
