"""Sizes past which input is refused at once. docs/reference/results.md lists them."""

from handsetlab.runtime.errors import HandsetlabError

MIN_RATE_HZ = 1_000
MAX_RATE_HZ = 768_000
MAX_CHANNELS = 64
MAX_DURATION_S = 12 * 3600
MAX_SAMPLES = 2_000_000_000
MAX_FILTER_S = 30
MAX_STEPS = 200
MAX_CHAIN_BYTES = 16_000_000
MAX_COMPONENTS = 4096


def require_at_most(amount: float, limit: float, unit: str) -> None:
    if amount > limit:
        raise HandsetlabError(f"{amount:,.0f} {unit} is past the limit of {limit:,.0f}.")
