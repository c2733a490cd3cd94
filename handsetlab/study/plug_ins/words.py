"""The engine still imports word errors from here."""

from handsetlab.recognize.words import (
    Phrase,
    Word,
    WordErrors,
    counted_words,
    phrases_of,
    word_errors,
)

__all__ = ["Phrase", "Word", "WordErrors", "counted_words", "phrases_of", "word_errors"]
