"""Random streams keyed by what they are for, so that no draw depends on any other."""

import numpy as np
import xxhash


def derive_seed(seed: int, *labels: object) -> int:
    """A seed that is independent of `seed` itself and of the seed for any other labels."""
    return xxhash.xxh3_128_intdigest("\0".join(map(str, (seed, *labels))).encode(errors="replace"))


def generator(seed: int, *labels: object) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(derive_seed(seed, *labels)))


def side_seed(seed: int, side: str) -> int:
    """The seed for one side of a comparison. The side with no name has the seed itself."""
    return derive_seed(seed, side) if side else seed
