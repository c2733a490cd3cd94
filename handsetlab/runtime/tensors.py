"""Knowing a torch tensor without importing torch."""

import sys


def is_tensor(value: object) -> bool:
    # Whoever has a tensor has imported torch.
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)
