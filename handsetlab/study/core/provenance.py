"""What a result says about its speech and its recogniser."""

from collections.abc import Sequence
from typing import Any

from handsetlab.corpus.model import Corpus
from handsetlab.corpus.voices import is_synthetic
from handsetlab.measure.collect.collection import is_simulated
from handsetlab.recognize.recognizer import GmmRecognizer, Recognizer


def synthetic_note(corpora: Sequence[Corpus]) -> list[str]:
    if any(is_synthetic(corpus.root) for corpus in corpora):
        return ["The voices are synthetic: these figures say nothing about real speech."]
    return []


def simulated_notes(corpora: Sequence[Corpus]) -> list[str]:
    return [
        f"The corpus {corpus.root.resolve().name} is itself a simulation."
        for corpus in corpora
        if is_simulated(corpus.root)
    ]


def describe(recognizer: Recognizer[Any, Any]) -> dict[str, Any]:
    if isinstance(recognizer, GmmRecognizer):
        return {"front_end": recognizer.front_end.name, "components": recognizer.components}
    return {"name": str(recognizer)}
