"""Dividing paired corpora into speakers to fit a channel on and speakers to score."""

from dataclasses import replace

from handsetlab.corpus.model import Corpus
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.randomness import derive_seed

MOST_FITTED_SPEAKERS = 40


def divide_speakers(clean: Corpus, real: Corpus, selection: Selection) -> tuple[Corpus, Corpus]:
    """The speakers to fit on and those to score, who are never the same."""
    shared = [name for name in clean.speakers if name in real.speakers]
    subsets = {each.subset for each in clean.utterances if each.speaker in real.speakers}
    if selection.subset is None and {"train", "test"} <= subsets:
        selection = replace(selection, subset="test")
    selected = selection.open(clean)
    scored = [name for name in shared if name in selected.speakers]
    others = [name for name in shared if name not in selected.speakers]
    if selection.subset == "test" and "train" in subsets:
        others = [name for name in others if clean.speakers[name][0].subset == "train"]
    wanted = min(MOST_FITTED_SPEAKERS, max(1, round(len(shared) / 4)))
    if not others or (selection == replace(EVERYONE, channel=selection.channel)):
        others = sorted(scored, key=lambda name: derive_seed(0, "fitted", name))[:wanted]
        scored = [name for name in scored if name not in others]
    if len(scored) < 2 or not others:
        raise HandsetlabError(
            f"{clean.root} and {real.root} have {len(shared)} speakers in common, and the "
            "study needs one to fit on and two to score. Give them the same speaker names."
        )
    return clean.of_speakers(others), selected.of_speakers(scored)
