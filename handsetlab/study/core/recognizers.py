"""A study's recognisers: opening those that were asked for, and setting them side by side."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import combinations, islice
from typing import Any, TypeVar

from handsetlab.audio.signal import TELEPHONE_BAND_HZ, Audio
from handsetlab.corpus.model import Corpus
from handsetlab.recognize.catalogue import RecognizerLike, open_recognizer
from handsetlab.recognize.interface import Recognizer, SpeakerRecognizer
from handsetlab.recognize.plug_ins import PlugIn
from handsetlab.runtime.errors import UsageError, because
from handsetlab.runtime.writing import StrPath, unique_name
from handsetlab.study.core.cache import resuming
from handsetlab.study.core.intervals import Estimate
from handsetlab.study.core.scores import Difference, StudyResult
from handsetlab.study.core.shapley import Share
from handsetlab.study.core.sources import Remarks
from handsetlab.study.core.takes import Take, audible

R = TypeVar("R", bound=StudyResult)
Estimates = Mapping[str, Estimate]
Figures = Callable[[Estimates], Mapping[str, Sequence[Share]]]
"""From the error in each experiment to a study's figures of each kind, which are linear in them."""

# Two show whether embeddings keep their length, and more would be slow with a large model.
_TRIED_SENTENCES = 2


def recognizer_list(given: RecognizerLike) -> list[RecognizerLike]:
    """One recogniser stands for a list of one, and none for the default."""
    return (list(given) or [None]) if isinstance(given, list | tuple) else [given]


def open_recognizers(
    given: RecognizerLike, corpus: Corpus, front_end: str = "plain", cache: StrPath | None = None
) -> list[Recognizer[Any]]:
    """One recogniser or a list of them, with users' own tried out on the corpus's first sentences.

    `front_end` is the study's own choice for `gmm` and `ubm`, and `cache` is where it keeps work.
    """
    wanted, speech, run = (
        recognizer_list(given),
        lru_cache(partial(_first_speech, corpus)),
        unique_name(),
    )
    for first, second in combinations(wanted, 2):
        if first is second or (type(first) is type(second) and first == second):
            name = getattr(first, "family", getattr(first, "name", first))
            raise UsageError(f"--recognizer {name} is given twice. Give it once.")
    opened = (open_recognizer(one, speech, front_end, run) for one in wanted)
    return [
        resuming(one, cache, speech) if cache is not None and isinstance(one, PlugIn) else one
        for one in opened
    ]


def _first_speech(corpus: Corpus) -> list[Audio]:
    remarks = Remarks()
    takes = (Take(spoken, "") for own in corpus.speakers.values() for spoken in own)
    if heard := list(islice(audible(takes, 0, remarks), _TRIED_SENTENCES)):
        return [audio for _, audio in heard]
    raise because("no sentence can be used.", remarks.problems)


def require_speakers(recognizers: Sequence[Recognizer[Any]], job: str = "this study") -> None:
    for recognizer in recognizers:
        if not isinstance(recognizer, SpeakerRecognizer):
            raise UsageError(
                f"--recognizer {recognizer.name} enrols nobody, so {job} cannot use it. "
                "Word error rates and quality come from study steps, study blame and study sweep."
            )


def follows_band(recognizer: Recognizer[Any]) -> bool:
    """Whether it can be confined to a band. Any other hears audio whole."""
    return recognizer.within(TELEPHONE_BAND_HZ) is not recognizer


def errors_alone(errors: Estimates) -> dict[str, list[Share]]:
    return {"error": [Share.of(name, error) for name, error in errors.items()]}


def side_by_side(results: Sequence[R], figures: Figures = errors_alone) -> R:
    """The first recogniser's result, holding the others' and the paired differences among them."""
    names = _unique([result.settings["recognizer"]["name"] for result in results])
    results = [
        replace(result, settings=result.settings | {"recognizer": described | {"name": name}})
        for result, name in zip(results, names, strict=True)
        for described in [result.settings["recognizer"]]
    ]
    runs = {name: result.run for name, result in zip(names, results, strict=True) if result.run}

    def all_figures(errors: Estimates, costs: Estimates) -> Mapping[str, Sequence[Share]]:
        return {**figures(errors), "min_dcf": errors_alone(costs)["error"]}

    differences = []
    for (than, base), (name, run) in combinations(runs.items(), 2):
        if run.measure != base.measure:
            continue
        gaps = all_figures(_less(run.errors, base.errors), _less(run.costs, base.costs))
        own, other = all_figures(run.errors, run.costs), all_figures(base.errors, base.costs)
        differences += [
            Difference(
                name, than, kind, gap.name, mine.loss_pts, theirs.loss_pts, gap.loss_pts, span
            )
            for kind in gaps
            for gap, mine, theirs in zip(gaps[kind], own[kind], other[kind], strict=True)
            if (span := gap.interval_pts)
        ]
    left_out = tuple(dict.fromkeys(cause for result in results for cause in result.left_out))
    return replace(
        results[0], others=tuple(results[1:]), differences=tuple(differences), left_out=left_out
    )


def _less(first: Estimates, second: Estimates) -> Estimates:
    return {name: first[name] - second[name] for name in first}


def _unique(names: Sequence[str]) -> list[str]:
    """Two objects of one class, say, are told apart by their places."""
    counts = Counter(names)
    return [
        f"{name} ({place})" if counts[name] > 1 else name
        for place, name in enumerate(names, start=1)
    ]
