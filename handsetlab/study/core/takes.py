"""One utterance through one handset, whether recorded so or simulated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from handsetlab.audio.signal import Audio
from handsetlab.corpus.model import Utterance
from handsetlab.corpus.split import Sentence
from handsetlab.degrade.chain import Chain
from handsetlab.runtime.errors import noting
from handsetlab.study.core.sources import Remarks, Source, hear_alone


@dataclass(frozen=True, eq=False)
class Take:
    utterance: Utterance
    handset: str
    chain: Chain | None = None

    @property
    def speaker(self) -> str:
        return self.utterance.speaker


def takes_of(sentence: Sentence, handset: str, source: Source) -> list[Take]:
    """The sentence through this handset; nothing if the handset lacks it."""
    utterance = sentence.recordings[source.corpus]
    return [Take(utterance, handset, source.chain)] if utterance else []


def audible(takes: Sequence[Take], seed: int, remarks: Remarks) -> Iterator[tuple[Take, Audio]]:
    """Each take that can be heard. The others are added to the problems in `remarks`."""
    for take in takes:
        source = Source(0, take.chain, side=take.handset)
        with noting(remarks.problems):
            yield take, hear_alone(take.utterance, source, seed, remarks)
