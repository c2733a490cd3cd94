"""The codecs on offer. A new one is a subclass of `Coder` and a line in `CODERS`."""

import re
from collections.abc import Sequence
from functools import cache
from typing import ClassVar

import numpy as np

from handsetlab.audio import g711
from handsetlab.degrade.codecs.amr import AmrNb, AmrWb
from handsetlab.degrade.codecs.coder import Coder, Packets, Pcm
from handsetlab.degrade.codecs.ffmpeg import G722, G726, G7231, Aac, Mp3
from handsetlab.degrade.codecs.g729 import G729
from handsetlab.degrade.codecs.gsm import Gsm
from handsetlab.degrade.codecs.opus import Opus
from handsetlab.runtime.errors import UsageError, unknown


class MuLaw(Coder):
    bitrates_kbps = (64,)
    law: ClassVar[g711.Law] = "ulaw"
    frame = 1

    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        return [g711.compress(pcm, self.law).tobytes()]

    def decode(self, packets: Packets) -> Pcm:
        return g711.expand(np.frombuffer(b"".join(filter(None, packets)), np.uint8), self.law)


class ALaw(MuLaw):
    law = "alaw"


CODERS: dict[str, type[Coder]] = {
    "ulaw": MuLaw,
    "alaw": ALaw,
    "gsm": Gsm,
    "g726": G726,
    "g722": G722,
    "g723.1": G7231,
    "g729": G729,
    "amr-nb": AmrNb,
    "amr-wb": AmrWb,
    "opus": Opus,
    "mp3": Mp3,
    "aac": Aac,
}
_OTHER_NAMES = {"mulaw": "ulaw", "pcmu": "ulaw", "pcma": "alaw", "amr": "amrnb", "g729a": "g729"}


@cache
def find_coder(typed: str) -> type[Coder]:
    """The codec of that name, whatever its letter case and punctuation: `G.723.1`, `amr_nb`."""
    bare = _bare(typed)
    for name, coder in CODERS.items():
        if _OTHER_NAMES.get(bare, bare) == _bare(name):
            return coder
    if bare == "evs":
        raise UsageError("EVS has no packaged library, so it is not offered. amr-wb is nearest.")
    raise unknown("codec", typed, CODERS)


def _bare(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower())
