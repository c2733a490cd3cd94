"""One file through a chain, in blocks. Either side may be a pipe."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from handsetlab.audio.encodings import Storage
from handsetlab.audio.files import (
    AUDIO_SUFFIXES,
    CONTAINER_OF_SUFFIX,
    READ_ONLY_SUFFIXES,
    as_path,
    choose_storage,
    open_audio,
    uses_raw,
)
from handsetlab.audio.pipes import ClosedPipe, create_pipe, is_pipe, is_same_file, open_pipe
from handsetlab.degrade.chain import key_of_path
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.files.flows import Flow, Stretch, live_flow, measured_flow
from handsetlab.runtime.errors import UsageError, refuse_unused
from handsetlab.runtime.folders import hold_file
from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.progress import Say, silently
from handsetlab.runtime.workers import worker_count
from handsetlab.runtime.writing import StrPath, replacing, writing_to


def degrade_file(
    source: StrPath,
    target: StrPath,
    chain: ChainLike = "ntimit",
    *,
    seed: int = 0,
    format: str | None = None,
    encoding: str | None = None,
    raw: str | None = None,
    speech_dbov: float | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    say: Say = silently,
) -> dict[str, Any]:
    """Degrade one file, and return the values drawn and achieved, with the path under `output`.

    Its draws are keyed by its samples, as for a bare array. If `target` is a folder, the file keeps
    its name. A different file that is already there is replaced only with `overwrite`. `raw`, such
    as `ulaw:8000`, is the form of a source with no header. A long file uses up to `jobs` cores.

    Either name may be that of a pipe, or `-`. From a pipe to a pipe, audio goes out as it comes in,
    so its level cannot be measured: `speech_dbov` states it, by default as -26.
    """
    source, target, chain = as_path(source), as_path(target), load_chain(chain)
    threads = worker_count(jobs)
    choose_storage(Storage(None), format, encoding)
    from_pipe, to_pipe = is_pipe(source), is_pipe(target)
    if is_same_file(source, target):
        raise UsageError(f"{target}: the output is the input {source}. Choose another place.")
    refuse_unused(f"{source} has a header", raw=raw and not (from_pipe or uses_raw(source)))
    if is_live := speech_dbov is not None or (from_pipe and to_pipe):
        chain.require_live()
    key = key_of_path(source) if chain.needs_key() else None

    @contextmanager
    def flowing() -> Iterator[Flow]:
        opened = open_pipe(source, raw, one_pass=is_live) if from_pipe else open_audio(source, raw)
        with opened as reader:
            if is_live:
                yield live_flow(reader, chain, seed, speech_dbov, say)
            else:
                yield measured_flow(Stretch(reader), chain, seed, key, threads=threads)

    if to_pipe:
        if format not in (None, "wav"):
            raise UsageError(f"only WAV can go to a pipe. For --format {format}, name a file.")
        with suppress(ClosedPipe), flowing() as flow:
            storage = choose_storage(flow.source.storage, "wav", encoding)
            frames = None if flow.whole is None else len(flow.whole)
            with create_pipe(target, flow.rate_hz, flow.channels, storage, frames) as writer:
                return {"output": target} | flow.send(writer)
        return {"output": target}
    target = _file_name(source, target, format)
    inputs = [*([] if from_pipe else [source]), *chain.files()]
    # Where the suffix has changed, it says what the file should hold.
    if target.suffix.lower() != source.suffix.lower():
        format = format or CONTAINER_OF_SUFFIX.get(target.suffix.lower())
    with hold_file(target, inputs, ours=lambda _: True), replacing(target) as file:
        with flowing() as flow, writing_to(target):
            log = flow.save(file, choose_storage(flow.source.storage, format, encoding))
        # What is there may be a recording. Only a rerun that changes nothing is let through.
        if not overwrite and target.exists() and log["output_hash"] != file_hash(target):
            raise UsageError(
                f"{target}: a different file is there. Choose another name, or --overwrite."
            )
    return {"output": target} | log


def _file_name(source: Path, target: Path, container: str | None) -> Path:
    """`target`, or the source's name in it if it is a folder. Its suffix must say what it holds."""
    if target.is_dir() or not target.suffix:
        if is_pipe(source):
            raise UsageError(f"{target}: a pipe has no name to keep. Name a file, as in out.wav.")
        target /= output_name(source.name, container)
    suffix = target.suffix.lower()
    like_source = suffix == source.suffix.lower() and suffix not in READ_ONLY_SUFFIXES
    if suffix not in CONTAINER_OF_SUFFIX and not like_source:
        raise UsageError(f"{target}: {suffix} cannot be written. End it in .wav, .flac or .sph.")
    # SPHERE under the name .WAV is TIMIT's own custom.
    if container not in (None, "sph", CONTAINER_OF_SUFFIX.get(suffix, container)):
        raise UsageError(f"{target}: the name does not go with --format {container}. Change one.")
    return target


def output_name(name: str, container: str | None) -> str:
    """The name as it came, unless another format is asked for or its own cannot be written."""
    suffix = name[name.rfind(".") :].lower()
    wanted = container or ("wav" if suffix in READ_ONLY_SUFFIXES else None)
    if wanted is None or CONTAINER_OF_SUFFIX.get(suffix) == wanted:
        return name
    return f"{name.rpartition('.')[0] if suffix in AUDIO_SUFFIXES else name}.{wanted}"
