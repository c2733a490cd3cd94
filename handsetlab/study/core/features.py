"""From a study's sentences to each recogniser's features of them, in workers or in batches here."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, NamedTuple, Protocol, TypeVar

from handsetlab.audio.signal import Audio
from handsetlab.recognize.front_end import features_together
from handsetlab.recognize.interface import Recognizer, SpeakerRecognizer
from handsetlab.recognize.mixtures import MixtureRecognizer
from handsetlab.runtime.cluster import Cluster
from handsetlab.runtime.errors import HandsetlabError, UsageError, WriteError, noting
from handsetlab.runtime.sequences import distinct
from handsetlab.runtime.workers import Jobs, worker_count
from handsetlab.runtime.writing import StrPath
from handsetlab.study.core.cache import MISSING, Shelf, audio_key, key_of
from handsetlab.study.core.sources import Remarks, Source

# Degraded audio waits in memory for a large model. These bound it, and keep any model fed.
_UTTERANCES_PER_MESSAGE = 32
_MOST_FEEDING_WORKERS = 16

Hear = Callable[[Any, Sequence[Source], int, Remarks], Iterator[tuple[int, Audio]]]
"""Gives an item, such as a `Sentence`, from each source, with that source's position."""

Found = Sequence[Any] | None
"""An item's features in each view; None if it cannot be used in one of them."""


class View(NamedTuple):
    """One recogniser's features of the speech from one source."""

    source: Source
    recognizer: Any


class Unit(Protocol):
    """A piece of work that needs the features of some `items`, each of which has a `key`."""

    @property
    def items(self) -> Sequence[Any]: ...


U = TypeVar("U", bound=Unit)
R = TypeVar("R")


class _Heard(NamedTuple):
    """One item from one source. With no `audio`, the item could not be heard."""

    position: int
    key: str
    source: int
    audio: Audio | None


@dataclass(frozen=True, eq=False)
class Extraction:
    """Makes the features of some views. Each item is read once, and degraded once for a source."""

    hear: Hear
    seed: int
    training: bool
    recognizers: Sequence[Recognizer[Any]]
    shelves: Sequence[Shelf | None]
    sources: Sequence[Source]
    views: Sequence[tuple[int, int]]
    """For each view, the positions of its source and its recogniser."""

    @classmethod
    def of(
        cls, views: Sequence[View], hear: Hear, seed: int, cache: StrPath | None, training: bool
    ) -> "Extraction":
        sources, source_of = distinct(view.source for view in views)
        recognizers, recognizer_of = distinct(view.recognizer for view in views)
        shelves = [Shelf.of(cache, recognizer) for recognizer in recognizers]
        pairs = list(zip(source_of, recognizer_of, strict=True))
        return cls(hear, seed, training, recognizers, shelves, sources, pairs)

    def map(
        self,
        use: Callable[[U, list[Found], Remarks], R],
        units: Sequence[U],
        remarks: Remarks,
        *,
        jobs: Jobs,
        label: str,
    ) -> Iterator[R]:
        """`use(unit, features, remarks)` for each unit, in order.

        All of it runs in workers, so that audio and features never leave them. With a large
        recogniser, the workers only read and degrade, and the rest runs here.
        """
        if not stays_here(self.recognizers, jobs):
            yield from remarks.map(partial(self._do, use), units, jobs=jobs, label=label)
            return
        items = list(enumerate(item for unit in units for item in unit.items))
        listen = partial(_listen_whole, self.hear, self.sources, self.seed)
        jobs = min(worker_count(None), _MOST_FEEDING_WORKERS) if jobs is None else jobs
        size = max(1, _UTTERANCES_PER_MESSAGE // len(self.sources))
        with closing(remarks.map(listen, items, jobs=jobs, label=label, batch=size)) as messages:
            found = self._by_item(chain.from_iterable(messages), remarks)
            for unit in units:
                yield use(unit, list(islice(found, len(unit.items))), remarks)

    def _do(self, use: Callable[[U, list[Found], Remarks], R], unit: U, remarks: Remarks) -> R:
        heard = (
            sound
            for numbered in enumerate(unit.items)
            for sound in _listen(self.hear, self.sources, self.seed, numbered, remarks)
        )
        return use(unit, list(self._by_item(heard, remarks)), remarks)

    def _by_item(self, heard: Iterator[_Heard], remarks: Remarks) -> Iterator[Found]:
        def in_batches() -> Iterator[tuple[int, dict[int, Any]]]:
            # Batches are cut before the cache is asked, so that a resumed run makes the same ones.
            size = max(recognizer.batch_size for recognizer in self.recognizers)
            while batch := list(islice(heard, size)):
                found = self._of_batch(batch, remarks)
                yield from zip((sound.position for sound in batch), found, strict=True)

        for _, group in groupby(in_batches(), key=lambda pair: pair[0]):
            merged = {view: features for _, part in group for view, features in part.items()}
            is_whole = len(merged) == len(self.views)
            yield [merged[view] for view in range(len(merged))] if is_whole else None

    def _of_batch(self, batch: Sequence[_Heard], remarks: Remarks) -> list[dict[int, Any]]:
        """For each utterance, its features in the views that can use it."""
        found: list[dict[int, Any]] = [{} for _ in batch]
        wanted = defaultdict(list)
        for at, (_, key, source, audio) in enumerate(batch):
            if audio is None:
                continue
            cepstral = {}
            for view, (its_source, number) in enumerate(self.views):
                if its_source != source:
                    continue
                recognizer: Any = self.recognizers[number]
                if type(recognizer).features is MixtureRecognizer.features:
                    cepstral[view] = recognizer.front_end
                else:
                    wanted[number].append((at, view, key, audio))
            # Our own front ends share their spectra.
            with _naming(key, remarks):
                made = features_together(list(cepstral.values()), audio)
                found[at].update(zip(cepstral, made, strict=True))
        for number, entries in wanted.items():
            size = self.recognizers[number].batch_size
            for first in range(0, len(entries), size):
                self._fill(found, number, entries[first : first + size], remarks)
        return found

    def _fill(
        self,
        found: list[dict[int, Any]],
        number: int,
        entries: Sequence[tuple[int, int, str, Audio]],
        remarks: Remarks,
    ) -> None:
        with _naming(entries[0][2], remarks if len(entries) == 1 else Remarks()):
            made = self._features(number, [audio for *_, audio in entries])
            for (at, view, *_), features in zip(entries, made, strict=True):
                found[at][view] = features
            return
        for entry in entries if len(entries) > 1 else ():
            self._fill(found, number, [entry], remarks)

    def _features(self, number: int, audios: Sequence[Audio]) -> Sequence[Any]:
        recognizer, shelf = self.recognizers[number], self.shelves[number]
        extract, role = recognizer.features, ""
        if self.training and _trains_on_more(recognizer):
            extract = partial(recognizer.training_features, seed=self.seed)  # type: ignore[attr-defined]
            role = f"training with seed {self.seed}"
        if shelf is None:
            return extract(audios)
        keys = [key_of(role, audio_key(audio)) for audio in audios]
        known = {key: shelf.get(key) for key in keys}
        new = {key: audio for key, audio in zip(keys, audios, strict=True) if known[key] is MISSING}
        for key, features in zip(new, extract(list(new.values())) if new else (), strict=True):
            shelf.put(key, features)
            known[key] = features
        return [known[key] for key in keys]


def stays_here(recognizers: Iterable[Recognizer[Any]], jobs: Jobs) -> bool:
    """Whether one is too large for local workers. A cluster's workers each load their own."""
    return not isinstance(jobs, Cluster) and any(system.is_large for system in recognizers)


def _trains_on_more(recognizer: Recognizer[Any]) -> bool:
    own = getattr(type(recognizer), "training_features", SpeakerRecognizer.training_features)
    return own is not SpeakerRecognizer.training_features


def _listen(
    hear: Hear, sources: Sequence[Source], seed: int, numbered: tuple[int, Any], remarks: Remarks
) -> Iterator[_Heard]:
    position, item = numbered
    with noting(remarks.problems):
        for source, audio in hear(item, sources, seed, remarks):
            yield _Heard(position, item.key, source, audio)
        return
    yield _Heard(position, item.key, 0, None)


def _listen_whole(*arguments: Any) -> list[_Heard]:
    return list(_listen(*arguments))


@contextmanager
def _naming(key: str, remarks: Remarks) -> Iterator[None]:
    """Note a failure under the item's key, and go on. Wrong usage or a full disk stops the work."""
    try:
        yield
    except (UsageError, WriteError):
        raise
    except HandsetlabError as error:
        remarks.problems.append(f"{key}: {error}")
