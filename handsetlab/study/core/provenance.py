"""What a result says about its speech and its recogniser."""

from collections.abc import Sequence
from typing import Any

from handsetlab.corpus.model import Corpus, with_left_out
from handsetlab.corpus.split import Copy, SpeakerSplit
from handsetlab.corpus.voices import is_synthetic
from handsetlab.measure.collect.collection import is_simulated
from handsetlab.runtime.errors import counted
from handsetlab.study.core.clipping import clipping_note, summed_up
from handsetlab.study.core.sources import Remarks

_NAMED_COPIES = 3


def findings(
    corpora: Sequence[Corpus], remarks: Remarks, copies: Sequence[Copy], caveats: Sequence[str]
) -> dict[str, Any]:
    """The fields of a StudyResult that say what was amiss with its speech."""
    clipping = summed_up(remarks.overloads)
    return {
        "left_out": with_left_out(list(dict.fromkeys(remarks.problems)), corpora),
        "copies": tuple(copies),
        "clipping": clipping,
        "caveats": (*caveats, *_copies_note(copies), *clipping_note(clipping)),
    }


def _copies_note(copies: Sequence[Copy]) -> list[str]:
    if not copies:
        return []
    named = [f"{copy.key} (of {copy.of})" for copy in copies[:_NAMED_COPIES]]
    if len(copies) > _NAMED_COPIES:
        named.append(f"and {len(copies) - _NAMED_COPIES:,} more, listed in copies.csv")
    return [f"Kept out of training for being a copy of a test: {', '.join(named)}."]


def synthetic_note(corpora: Sequence[Corpus]) -> list[str]:
    if any(is_synthetic(corpus.root) for corpus in corpora):
        return ["The voices are synthetic: these figures say nothing about real speech."]
    return []


def simulated_notes(corpora: Sequence[Corpus]) -> list[str]:
    return [
        f"The corpus {corpus.name} is itself a simulation."
        for corpus in corpora
        if is_simulated(corpus.root)
    ]


def unpaired_notes(why: str, absent_speakers: int, splits: Sequence[SpeakerSplit]) -> list[str]:
    partial = sum(not all(sentence.recordings) for split in splits for sentence in split.sentences)
    counts = {"speaker": absent_speakers, "sentence": partial}
    return [f"Left out {why}: {counted(count, what)}." for what, count in counts.items() if count]
