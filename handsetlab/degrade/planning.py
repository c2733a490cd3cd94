"""Which output each file of a corpus becomes."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from handsetlab.audio.files import CONTAINER_OF_SUFFIX, READ_ONLY_SUFFIXES
from handsetlab.corpus import kaldi
from handsetlab.corpus.labels import labels_by_key
from handsetlab.corpus.model import key_of
from handsetlab.corpus.walk import walk
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.writing import require_apart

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


@dataclass(frozen=True)
class Plan:
    """The audio to degrade, the other files to copy, and the files to write anew."""

    jobs: list[Job]
    copies: list[str]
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
    return f"{name.rpartition('.')[0] or name}.{wanted}"


def _plan_tree(root: Path, out: Path, container: str | None) -> Plan:
    plan = Plan([], [], {})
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
        plan.copies.extend(prefix + name for name in others if prefix + name not in taken)
    return plan


def _plan_kaldi(root: Path, out: Path, container: str | None) -> Plan:
    recordings = kaldi.read_recordings(root)
    require_apart(out, {recording.path for recording in recordings.values()})
    jobs: dict[str, Job] = {}
    for name, recording in recordings.items():
        # Quoted, so that no recording's name can lead out of the folder.
        file = "audio/" + quote(name, safe="+=,@").replace("..", "%2E%2E").lstrip(".")
        is_command = recording.is_command and container is None
        output = output_name(
            file + (recording.path.suffix or ".wav"), "wav" if is_command else container
        )
        _add(jobs, Job(recording.path.as_posix(), output, name, (), recording.channel))
    _, _, lists = next(walk(root))
    copies = [name for name in lists if not name.endswith(_KALDI_DERIVED)]
    listing = _lines(f"{job.key} {out.resolve() / job.output}" for job in jobs.values())
    return Plan(list(jobs.values()), copies, {kaldi.RECORDINGS_FILE: listing})


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _add(jobs: dict[str, Job], job: Job) -> None:
    first = jobs.setdefault(job.output, job)
    if first is not job:
        raise UsageError(
            f"{first.source} and {job.source} would both become {job.output}. Rename one, or leave "
            "out --format."
        )
