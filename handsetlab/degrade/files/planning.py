"""Which output each file of a corpus becomes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from handsetlab.audio.files import AUDIO_SUFFIXES, CONTAINER_OF_SUFFIX, READ_ONLY_SUFFIXES
from handsetlab.corpus import kaldi
from handsetlab.corpus.labels import labels_by_key
from handsetlab.corpus.model import key_of
from handsetlab.corpus.walk import walk
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.folders import require_apart
from handsetlab.runtime.spool import Spool

# They describe the clean audio, and would be wrong beside the degraded audio.
_KALDI_DERIVED = (".scp", ".ark")


class Job(NamedTuple):
    """One audio file. Its paths are relative to the input and output folders."""

    source: str
    output: str
    key: str
    labels: tuple[str, ...] = ()
    channel: int | None = None
    duplicate: bool = False
    decoded: bool = False
    """Whether a Kaldi list had it through a decoder, and so expects plain WAV."""
    earlier_line: bytes = b""
    """What the log of an earlier run says of it."""


@dataclass(frozen=True)
class Plan:
    """The audio to degrade, the other files to copy, and the files to write anew."""

    jobs: Spool[Job]
    copies: Spool[str]
    written: dict[str, bytes]


def plan_corpus(root: Path, out: Path, container: str | None) -> Plan:
    plan = (
        _plan_kaldi(root, out, container)
        if kaldi.is_kaldi(root)
        else _plan_tree(root, out, container)
    )
    if not plan.jobs:
        raise HandsetlabError(f"{root}: no audio files here. Check the path.")
    return plan


def output_name(name: str, container: str | None) -> str:
    """The name as it came, unless another format is asked for or its own cannot be written."""
    suffix = name[name.rfind(".") :].lower()
    wanted = container or ("wav" if suffix in READ_ONLY_SUFFIXES else None)
    if wanted is None or CONTAINER_OF_SUFFIX.get(suffix) == wanted:
        return name
    return f"{name.rpartition('.')[0] if suffix in AUDIO_SUFFIXES else name}.{wanted}"


def _plan_tree(root: Path, out: Path, container: str | None) -> Plan:
    plan = Plan(Spool(), Spool(), {})
    lists: list[str] = []
    for prefix, audio, others in walk(root):
        if (root / prefix).is_symlink():
            require_apart(out, [root / prefix])
        labels = labels_by_key(others)
        jobs: dict[str, Job] = {}
        keys: set[str] = set()
        for name in sorted(audio, key=len):
            key, output = key_of(name), output_name(name, container)
            converted_copy = key in keys and name.count(".") > key.count(".") + 1
            if converted_copy and container and output != name:
                continue
            beside = tuple(prefix + label for label in labels.pop(key.lower(), ()))
            job = Job(prefix + name, prefix + output, prefix + key, beside, None, key in keys)
            keys.add(key)
            _add(jobs, job)
        plan.jobs.extend(sorted(jobs.values()))
        taken = {label for job in jobs.values() for label in job.labels}
        derived = _KALDI_DERIVED if kaldi.RECORDINGS_FILE in others else ()
        kept = (prefix + name for name in others if not name.endswith(derived))
        plan.copies.extend(name for name in kept if name not in taken)
        lists += [prefix] * bool(derived)
    if lists:
        outputs = {(root / job.source).resolve(): job.output for job in plan.jobs}
        for prefix in lists:
            plan.written[prefix + kaldi.RECORDINGS_FILE] = _relisted(root / prefix, out, outputs)
    return plan


def _relisted(data: Path, out: Path, outputs: dict[Path, str]) -> bytes:
    """A wav.scp inside the tree, made to list the degraded audio in place of the clean."""
    lines = []
    for name, recording in kaldi.read_recordings(data).items():
        if recording.path.resolve() not in outputs:
            raise UsageError(
                f"{data / kaldi.RECORDINGS_FILE}: {recording.path} is not part of the corpus, so "
                f"it would stay clean. Degrade {data} by itself."
            )
        lines.append((name, recording.entry_for(out.resolve() / outputs[recording.path.resolve()])))
    return _listing(lines)


def _plan_kaldi(root: Path, out: Path, container: str | None) -> Plan:
    recordings = kaldi.read_recordings(root)
    require_apart(out, {recording.path for recording in recordings.values()})
    jobs: dict[str, Job] = {}
    for name, recording in recordings.items():
        # Escaped, so that no recording's name can lead out of the folder.
        file = "audio/" + re.sub(r"^\.|[/\\:%\0]", lambda bad: f"%{ord(bad[0]):02X}", name)
        decoded = bool(recording.command)
        output = output_name(
            file + (".wav" if decoded else recording.path.suffix or ".wav"), container
        )
        _add(
            jobs,
            Job(recording.path.as_posix(), output, name, (), recording.channel, decoded=decoded),
        )
    _, _, lists = next(walk(root))
    copies = [name for name in lists if not name.endswith(_KALDI_DERIVED)]
    listing = _listing((job.key, out.resolve() / job.output) for job in jobs.values())
    return Plan(Spool(jobs.values()), Spool(copies), {kaldi.RECORDINGS_FILE: listing})


def _listing(entries: Iterable[tuple[str, object]]) -> bytes:
    return "".join(f"{name} {entry}\n" for name, entry in entries).encode(errors="surrogateescape")


def _add(jobs: dict[str, Job], job: Job) -> None:
    first = jobs.setdefault(job.output, job)
    if first is not job:
        raise UsageError(
            f"{first.source} and {job.source} would both become {job.output}. Rename one, or leave "
            "out --format."
        )
