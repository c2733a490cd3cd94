"""Random streams keyed by what they are for, so that no draw depends on any other."""

import os
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import xxhash
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import DTypeLike, NDArray

from handsetlab.runtime.errors import UsageError

Seed = int | np.random.Generator | None

# Small enough to be exact wherever a log's JSON is read, and to be typed again.
_NEW_SEEDS = 1 << 48


def settled_seed(seed: Seed) -> int:
    """A whole number as it is, a new one for None, and the next one from a `Generator`."""
    if isinstance(seed, int | Integral):
        return int(seed)
    if seed is None:
        return int.from_bytes(os.urandom(8)) % _NEW_SEEDS
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(_NEW_SEEDS))
    raise UsageError(
        f"seed must be a whole number, a numpy Generator, or None for new draws, not {seed!r}."
    )


def derive_seed(seed: int, *labels: object) -> int:
    """A seed that is independent of `seed` itself and of the seed for any other labels."""
    return xxhash.xxh3_128_intdigest("\0".join(map(str, (seed, *labels))).encode(errors="replace"))


def generator(seed: int, *labels: object) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(derive_seed(seed, *labels)))


def quick_generator(seed: int, *labels: object) -> np.random.Generator:
    """For the streams of each utterance: like `generator`, but it starts in a fifth of the time."""
    state: Any = _Hashed(derive_seed(seed, *labels))
    return np.random.Generator(np.random.SFC64(state))


class _Hashed(ISpawnableSeedSequence):
    """A seed that is a hash already, and so needs none of SeedSequence's mixing."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> NDArray[Any]:
        return np.frombuffer(2 * self._seed.to_bytes(16, "little"), dtype, n_words)

    def spawn(self, n_children: int) -> list[Any]:
        return self._parent.spawn(n_children)

    @cached_property
    def _parent(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self._seed)


def side_seed(seed: int, side: str) -> int:
    """The seed for one side of a comparison. The side with no name has the seed itself."""
    return derive_seed(seed, side) if side else seed
