"""One file through a chain."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handsetlab.audio.files import (
    CONTAINER_OF_SUFFIX,
    READ_ONLY_SUFFIXES,
    choose_storage,
    create_audio,
    open_audio,
)
from handsetlab.corpus.labels import rescale_labels
from handsetlab.corpus.model import key_of
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.files.planning import output_name
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.folders import require_apart
from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.writing import StrPath, replacing, write_bytes


@dataclass(frozen=True)
class Recipe:
    """All that decides what a file becomes."""

    chain: Chain
    seed: int = 0
    container: str | None = None
    encoding: str | None = None

    def make(
        self, source: Path, target: Path, key: str | None, channel: int | None = None
    ) -> dict[str, Any]:
        """Write `target`, and return its part of the log. `channel` keeps one side, from 1."""
        with open_audio(source) as reader:
            audio, came = reader.read(), reader.storage
            if len(audio) == 0:
                raise HandsetlabError("it has a header but no samples.")
            if channel:
                audio = audio.mono(channel)
            source_rate_hz, whole = audio.rate_hz, [self.chain.impairments]
            run = self.chain.run_conditions(
                audio, whole, self.seed, key, channel=(channel or 1) - 1
            )
            # Letting go of the input before the chain starts saves a third of the memory.
            del audio
            degraded = next(run)
            # Where the name has changed, it says what the file should hold.
            renamed = target.suffix.lower() != source.suffix.lower()
            named = CONTAINER_OF_SUFFIX.get(target.suffix.lower()) if renamed else None
            storage = choose_storage(came, self.container or named, self.encoding)
        rate_hz, channels = degraded.audio.rate_hz, degraded.audio.channel_count
        with create_audio(target, rate_hz, channels, storage) as writer:
            writer.write(degraded.audio.samples)
        return {
            "source_rate_hz": source_rate_hz,
            "rate_hz": degraded.audio.rate_hz,
            "samples": len(degraded.audio),
            "clipped_samples": writer.clipped,
            "speech_gain_db": degraded.speech_gain_db,
            "steps": degraded.steps,
            "output_hash": file_hash(target),
        }


def copy_beside(source: Path, target: Path, rates_hz: tuple[int, int] | None = None) -> None:
    """Copy a file that is not audio. With two rates, it is a label file whose offsets follow."""
    try:
        file = source.open("rb")
    except OSError as error:
        raise HandsetlabError(f"{source}: cannot be read: {error.strerror}.") from None
    with file:
        if rates_hz:
            write_bytes(target, rescale_labels(file.read(), *rates_hz, source.suffix))
        else:
            with replacing(target) as copy:
                shutil.copyfileobj(file, copy)


def degrade_file(
    source: StrPath,
    target: StrPath,
    chain: ChainLike = "ntimit",
    *,
    seed: int = 0,
    format: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Degrade one file, and return the values drawn and achieved, with the path under `output`.

    Its draws are keyed by its samples, as for a bare array. If `target` is a folder, the file keeps
    its name. A different file that is already there is replaced only with `overwrite`.
    """
    source, target, chain = Path(source), Path(target), load_chain(chain)
    if str(target) == "-":
        raise UsageError("audio cannot go to standard output. Name a file.")
    if target.is_dir() or not target.suffix:
        target /= output_name(source.name, format)
    suffix = target.suffix.lower()
    like_source = suffix == source.suffix.lower() and suffix not in READ_ONLY_SUFFIXES
    if suffix not in CONTAINER_OF_SUFFIX and not like_source:
        raise UsageError(f"{target}: {suffix} cannot be written. End it in .wav, .flac or .sph.")
    # SPHERE under the name .WAV is TIMIT's own custom.
    if format not in (None, "sph", CONTAINER_OF_SUFFIX.get(suffix, format)):
        raise UsageError(f"{target}: the name does not go with --format {format}. Change one.")
    require_apart(target, [source, *chain.files()])
    key = key_of("/".join(source.resolve().parts[1:][-3:])) if chain.needs_key() else None
    recipe = Recipe(chain, seed, format, encoding)
    if overwrite or not target.exists():
        return {"output": target} | recipe.make(source, target, key)
    # It may be a recording. Only a rerun that would change nothing is let through.
    with tempfile.TemporaryDirectory() as scratch:
        log = recipe.make(source, Path(scratch) / target.name, key)
    if log["output_hash"] != file_hash(target):
        raise UsageError(
            f"{target}: a different file is there. Choose another name, or --overwrite."
        )
    return {"output": target} | log
