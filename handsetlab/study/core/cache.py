"""What slow recognisers have done, kept on disk by the content that they did it on."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from handsetlab import audio, recognize
from handsetlab.audio.signal import Audio
from handsetlab.recognize.archive import is_plain, sealed, unsealed, untyped
from handsetlab.recognize.catalogue import built_in
from handsetlab.recognize.interface import Embedder, Recognizer, Scores, SpeakerRecognizer
from handsetlab.recognize.mixtures import MixtureRecognizer
from handsetlab.recognize.plug_ins import Answers, PlugIn, tried_out
from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.writing import StrPath, unique_name, write_bytes

MISSING: Any = object()
# Sums in float32 that are taken in another order differ by less than this.
_ROUNDING = 1e-5
# Two random answers are seldom this many times as far apart as two others.
_SPREAD = 3


def audio_key(heard: Audio) -> str:
    return xxhash.xxh3_128_hexdigest(heard.samples.tobytes(), seed=heard.rate_hz)


@lru_cache(maxsize=1)
def _own_code() -> list[str]:
    """A hash of each of our files that lies between audio and a score.

    The version would not do, since it stays the same from one commit to the next.
    """
    folders = (Path(package.__path__[0]) for package in (audio, recognize))
    return [file_hash(file) for folder in folders for file in sorted(folder.rglob("*.py"))]


def key_of(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


@dataclass(eq=False)
class Shelf:
    """One recogniser's part of the cache.

    Each entry is a file that takes its name only when whole and carries a checksum. So workers on
    any machine share it with no lock, and an entry that a power cut spoilt is just done again.

    A `plug_in` may first read a file in the middle of a study. Before any work is kept, each such
    file is entered in the folder `inputs` with its hash. While one differs from its entry, the
    plug-in has another `folder`. So it has in another `working_folder`, where the same name may
    lead to another file.
    """

    folder: Path
    inputs: Path
    plug_in: PlugIn | None
    working_folder: bytes
    entered: int = 0

    @classmethod
    def of(
        cls, cache: StrPath | None, recognizer: Recognizer[Any], fingerprint: str | None = None
    ) -> "Shelf | None":
        """None if nothing can be kept. `fingerprint` stands in for the recogniser's own."""
        if cache is None or not (fingerprint := fingerprint or recognizer.fingerprint()):
            return None
        inputs = Path(cache, key_of(_own_code(), fingerprint), "inputs")
        changed = [found for entry in sorted(inputs.glob("[!.]*")) if (found := _change(entry))]
        plug_in = recognizer if isinstance(recognizer, PlugIn) else None
        return cls(inputs.with_name(key_of(changed)), inputs, plug_in, bytes(Path.cwd()))

    def get(self, key: str, kind: Any = Any) -> Any:
        return _read(self.folder / key[:2] / key[2:], kind)

    def put(self, key: str, value: Any, kind: Any = Any) -> None:
        """Keep `value`, unless it could not be read back as `kind`."""
        if self.plug_in:
            self._enter_inputs(self.plug_in)
        if kind is not Any or is_plain(value):
            content = sealed(untyped(value) if kind is Any else value)
            write_bytes(self.folder / key[:2] / key[2:], content)

    def _enter_inputs(self, plug_in: PlugIn) -> None:
        opened, cache = plug_in.code.opened, self.inputs.parents[1]
        start, self.entered = self.entered, len(opened.read)
        for file in set(opened.inputs(start)) - plug_in.files:
            entry = self.inputs / key_of(str(file))
            # Where workers are threads, one may read the cache while another runs the plug-in.
            if not (entry.exists() or file.is_relative_to(cache)):
                write_bytes(
                    entry, sealed([os.fsencode(file), file_hash(file), self.working_folder])
                )


def _change(entry: Path) -> str | None:
    """What tells an entered file's present content from its first, if they may differ."""
    if (entered := _read(entry)) is MISSING:
        return unique_name()
    now = [file_hash(os.fsdecode(entered[0])), bytes(Path.cwd())]
    return None if now == entered[1:] else f"{entry.name} {now}"


def _read(file: Path, kind: Any = Any) -> Any:
    try:
        return unsealed(file.read_bytes(), kind)
    except (OSError, ValueError):
        return MISSING


def resuming(plug_in: PlugIn, cache: StrPath, speech: Callable[[], Sequence[Audio]]) -> PlugIn:
    """The plug-in with the last run's fingerprint, if its answers on trial differ only by chance.

    A GPU's sums round differently from run to run, and some front ends dither. How far its answers
    wander is seen by trying it on the `speech` again.
    """
    assert plug_in.tried
    now, entry = plug_in.tried, Path(cache, key_of(plug_in.made_of))
    earlier = _read(entry, tuple[str, Any])
    if earlier is not MISSING and earlier[0] != now.hash:
        before, again = Answers(*earlier), tried_out(plug_in, speech()).tried or now
        if 0 < _apart(now, before) <= max(_ROUNDING, _SPREAD * _apart(now, again)):
            return replace(plug_in, tried=before)
    write_bytes(entry, sealed(now))
    return plug_in


def _apart(first: Answers, second: Answers) -> float:
    """As a share of the first's size; NaN if they cannot be compared."""
    if first.numbers.shape != second.numbers.shape or not first.numbers.any():
        return np.nan
    return float(np.linalg.norm(first.numbers - second.numbers) / np.linalg.norm(first.numbers))


class _Keyed(NamedTuple):
    """A model, and a key for all that it was made from; None if that could not be told."""

    key: str | None
    model: Any


@dataclass(frozen=True, eq=False)
class Remembering:
    """A speaker recogniser whose backgrounds, models and scores are taken from a shelf if there.

    `background` is the key of what it was fitted to.
    """

    inner: SpeakerRecognizer[Any, Any]
    shelf: Shelf
    background: str | None = ""

    @classmethod
    def around(cls, recognizer: SpeakerRecognizer[Any, Any], cache: StrPath | None) -> Any:
        """The recogniser itself where nothing can be kept, or where only its features are slow."""
        if cache is None or isinstance(recognizer, Embedder):
            return recognizer
        fingerprint = None
        if (found := built_in(recognizer.name)) and type(recognizer) is found[0]:
            fingerprint = f"{recognizer.name} {sealed(recognizer.stored()).hex()}"
        shelf = Shelf.of(cache, recognizer, fingerprint)
        return cls(recognizer, shelf) if shelf else recognizer

    def fit(self, speakers: Mapping[str, Sequence[Any]], seed: int) -> "Remembering":
        key = self._key("fit", list(speakers.values()), seed, *speakers)
        # Only our own backgrounds are known to be all in their fields.
        kept = key if built_in(self.inner.name) else None
        fitted = self._once(kept, lambda: self.inner.fit(speakers, seed).stored(), type(self.inner))
        return replace(self, inner=fitted, background=key)

    def enrol(self, speaker: str, features: Sequence[Any], seed: int) -> _Keyed:
        key = self._key("enrol", features, seed, speaker)
        # A mixture takes as long to store as to make.
        kept = None if isinstance(self.inner, MixtureRecognizer) else key
        make = partial(self.inner.enrol, speaker, features, seed)
        return _Keyed(key, self._once(kept, make, self.inner.model_type))

    def score(self, models: Sequence[_Keyed], tests: Sequence[Any]) -> Scores:
        keys, own = zip(*models, strict=True)
        key = self._key("score", tests, *keys) if all(keys) else None
        return self._once(key, lambda: np.asarray(self.inner.score(own, tests), np.float32), Any)

    def for_workload(self, scores: int) -> "Remembering":
        return replace(self, inner=self.inner.for_workload(scores))

    def _key(self, job: str, features: Sequence[Any], *given: object) -> str | None:
        if self.background is None or (self.inner.feature_type is Any and not is_plain(features)):
            return None
        content = xxhash.xxh3_128_hexdigest(sealed(features))
        return key_of(job, type(self.inner).__name__, self.background, content, *given)

    def _once(self, key: str | None, make: Callable[[], Any], kind: Any) -> Any:
        if key is None:
            return make()
        if (value := self.shelf.get(key, kind)) is MISSING:
            value = make()
            # A bare number or name stands for state in the recogniser, which a new run would lack.
            if not isinstance(value, int | str | None):
                self.shelf.put(key, value, kind)
        return value
