"""Counting a transcription's word errors."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np


def plain_words(text: str) -> str:
    """Text without letter case or punctuation, except an apostrophe inside a word."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    spaced = "".join(
        " " if unicodedata.category(sign).startswith("P") and sign != "'" else sign for sign in text
    )
    return " ".join(re.sub(r"(?<!\w)'|'(?!\w)", " ", spaced).split())


def word_errors(said: Sequence[str], heard: Sequence[str]) -> int:
    """The fewest substitutions, deletions and insertions that turn one into the other."""
    words = np.array(heard, dtype=object)
    places = np.arange(len(heard) + 1)
    costs = places.copy()
    for word in said:
        costs[1:] = np.minimum(costs[:-1] + (words != word), costs[1:] + 1)
        costs[0] += 1
        # An insertion carries a cost along the row, one dearer at each place.
        costs = np.minimum.accumulate(costs - places) + places
    return int(costs[-1])
