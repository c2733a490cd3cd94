"""Random streams keyed by what they are for, so that no draw depends on any other."""

from typing import Any

import numpy as np
import xxhash
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import DTypeLike, NDArray


def derive_seed(seed: int, *labels: object) -> int:
    """A seed that is independent of `seed` itself and of the seed for any other labels."""
    return xxhash.xxh3_128_intdigest("\0".join(map(str, (seed, *labels))).encode(errors="replace"))


def generator(seed: int, *labels: object) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(derive_seed(seed, *labels)))


def quick_generator(seed: int, *labels: object) -> np.random.Generator:
    """For the streams of each utterance: it starts in a fifth of the time, but cannot spawn."""
    state: Any = _Hashed(derive_seed(seed, *labels))
    return np.random.Generator(np.random.SFC64(state))


class _Hashed(ISeedSequence):
    """A seed that is a hash already, and so needs none of SeedSequence's mixing."""

    def __init__(self, seed: int) -> None:
        self._state = 2 * seed.to_bytes(16, "little")

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> NDArray[Any]:
        return np.frombuffer(self._state, dtype, n_words)


def side_seed(seed: int, side: str) -> int:
    """The seed for one side of a comparison. The side with no name has the seed itself."""
    return derive_seed(seed, side) if side else seed
