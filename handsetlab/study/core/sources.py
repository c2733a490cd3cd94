"""The ways in which a study hears a sentence: as recorded in some corpus, or through a chain."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from handsetlab.audio.signal import Audio
from handsetlab.audio.spectra import FRAME_S
from handsetlab.corpus.model import Utterance
from handsetlab.corpus.split import Sentence
from handsetlab.degrade.chain import Chain
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.randomness import side_seed
from handsetlab.runtime.workers import parallel_map
from handsetlab.study.core.clipping import Overload, overloads_in

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Source:
    """Speech from the split's corpus number `corpus`, through some `impairments` of a `chain`.

    With no `impairments` named, all apply. With no `side`, the audio is what `degrade` gives for
    the same seed. Sources with different sides never share a draw.
    """

    corpus: int = 0
    chain: Chain | None = None
    impairments: frozenset[str] | None = None
    side: str = ""

    @property
    def name(self) -> str:
        """The impairments in their order, or the chain's name for all of them."""
        if self.chain is None:
            return "real" if self.corpus else "clean"
        if self.impairments is None:
            return self.chain.name
        return "+".join(name for name in self.chain.impairments if name in self.impairments)


CLEAN = Source()


@dataclass(eq=False)
class Remarks:
    """What hearing some sentences turned up: those that could not be used, and any clipping."""

    problems: list[str] = field(default_factory=list)
    overloads: set[Overload] = field(default_factory=set)

    def map(
        self, task: Callable[[T, "Remarks"], R], items: Sequence[T], **spreading: Any
    ) -> Generator[R, None, None]:
        """`parallel_map` of `task(item, remarks)`. What the workers remark is gathered here."""
        with closing(parallel_map(partial(_remarking, task), items, **spreading)) as results:
            for result, noted in results:
                self.problems += noted.problems
                self.overloads |= noted.overloads
                yield result


def _remarking(task: Callable[[T, Remarks], R], item: T) -> tuple[R, Remarks]:
    remarks = Remarks()
    return task(item, remarks), remarks


def hear(
    sentence: Sentence, sources: Sequence[Source], seed: int, remarks: Remarks | None = None
) -> Iterator[tuple[int, Audio]]:
    """The sentence from each source, with that source's position. Shared work is done once."""
    groups: dict[tuple[int, int, str], list[int]] = defaultdict(list)
    for index, source in enumerate(sources):
        groups[source.corpus, id(source.chain), source.side].append(index)
    recorded: dict[int, Audio] = {}
    for (corpus, _, side), members in groups.items():
        utterance, chain = sentence.recordings[corpus], sources[members[0]].chain
        if utterance is None:
            raise HandsetlabError(f"{sentence.key} is missing from one of the corpora.")
        if corpus not in recorded:
            recorded[corpus] = _speech(utterance)
        if chain is None:
            yield from ((index, recorded[corpus]) for index in members)
            continue
        named = (sources[index].impairments for index in members)
        outputs = chain.run_conditions(
            recorded[corpus],
            [chain.impairments if names is None else names for names in named],
            side_seed(seed, side),
            utterance.key,
            channel=(utterance.channel or 1) - 1,
        )
        for index in members:
            with concerning(utterance.path):
                degraded = next(outputs)
            if remarks:
                remarks.overloads.update(overloads_in(degraded, sources[index].name, utterance.key))
            yield index, degraded.audio


def _speech(utterance: Utterance) -> Audio:
    audio = utterance.read()
    if audio.duration_s < FRAME_S or not audio.samples.any():
        cause = "it is too short" if audio.duration_s < FRAME_S else "it is silent"
        raise HandsetlabError(f"{utterance.path}: no speech: {cause}.")
    return audio
