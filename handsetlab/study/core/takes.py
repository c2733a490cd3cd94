"""One utterance through one handset, whether recorded so or simulated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from handsetlab.audio.signal import Audio
from handsetlab.corpus.model import Utterance
from handsetlab.corpus.split import Sentence
from handsetlab.degrade.chain import Chain
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.study.core.sources import Source, hear


@dataclass(frozen=True, eq=False)
class Take:
    utterance: Utterance
    handset: str
    chain: Chain | None = None

    @property
    def speaker(self) -> str:
        return self.utterance.speaker

    def audio(self, seed: int) -> Audio:
        sentence = Sentence(self.utterance.sentence, (self.utterance,))
        return next(hear(sentence, [Source(0, self.chain, side=self.handset)], seed))[1]


def takes_of(sentence: Sentence, handset: str, source: Source) -> list[Take]:
    """The sentence through this handset; nothing if the handset lacks it."""
    utterance = sentence.recordings[source.corpus]
    return [Take(utterance, handset, source.chain)] if utterance else []


def audible(takes: Sequence[Take], seed: int, problems: list[str]) -> Iterator[tuple[Take, Audio]]:
    """Each take that can be heard. The others are added to `problems`."""
    for take in takes:
        try:
            yield take, take.audio(seed)
        except UsageError:
            raise
        except HandsetlabError as error:
            problems.append(str(error))
