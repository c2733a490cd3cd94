"""Random streams keyed by what they are for, so that no draw depends on any other."""

import os
from numbers import Integral

import numpy as np
import xxhash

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
    """The stream for one purpose, which `labels` name. The same labels give the same stream."""
    return np.random.Generator(np.random.SFC64(derive_seed(seed, *labels)))


def side_seed(seed: int, side: str) -> int:
    """The seed for one side of a comparison. The side with no name has the seed itself."""
    return derive_seed(seed, side) if side else seed
