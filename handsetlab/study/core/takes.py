"""One utterance through one handset, whether recorded so or simulated."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from handsetlab.audio.signal import Audio
from handsetlab.corpus.model import Utterance
from handsetlab.corpus.split import Sentence
from handsetlab.degrade.chain import Chain
from handsetlab.recognize.speech import leading_speech
from handsetlab.runtime.errors import noting
from handsetlab.study.core.sources import Remarks, Source, hear


@dataclass(frozen=True, eq=False)
class Take:
    """Only the start of it is heard, up to `limit_s` seconds of detected speech."""

    utterance: Utterance
    handset: str
    chain: Chain | None = None
    limit_s: float = math.inf

    @property
    def speaker(self) -> str:
        return self.utterance.speaker

    @property
    def key(self) -> str:
        return self.utterance.key

    def heard(self, seed: int, remarks: Remarks) -> Audio:
        sentence = Sentence(self.utterance.sentence, (self.utterance,))
        [(_, audio)] = hear(sentence, [Source(0, self.chain, side=self.handset)], seed, remarks)
        return audio if self.limit_s == math.inf else leading_speech(audio, self.limit_s)[0]


def audible(takes: Iterable[Take], seed: int, remarks: Remarks) -> Iterator[tuple[Take, Audio]]:
    """Each take that can be heard. The others are added to the problems in `remarks`."""
    for take in takes:
        with noting(remarks.problems):
            yield take, take.heard(seed, remarks)
