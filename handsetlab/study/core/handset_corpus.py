"""The same speakers through several handsets: recorded in a tree, or simulated."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from handsetlab.audio.signal import Band, common_band
from handsetlab.corpus.handset_trees import (
    LAYOUT_HINT,
    PAPER_HANDSETS,
    paired_by_order,
    recorded_handsets,
)
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.model import Corpus
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.split import SpeakerSplit
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.degrade.steps.resample import Resample
from handsetlab.measure.collect.collection import is_simulated
from handsetlab.recognize.filterbank import full_band
from handsetlab.recognize.speech import shared_band
from handsetlab.runtime.errors import UsageError, unknown
from handsetlab.study.core.provenance import simulated_notes, synthetic_note, unpaired_notes
from handsetlab.study.core.sources import Source

RATE_HZ = 8000


@dataclass(frozen=True, eq=False)
class HandsetCorpus:
    """`handsets` says for each name which of the `corpora` it is heard in, and through what."""

    root: Path
    corpora: Sequence[Corpus]
    handsets: dict[str, Source]
    absent_speakers: int = 0

    @property
    def chains(self) -> dict[str, Chain]:
        return {name: source.chain for name, source in self.handsets.items() if source.chain}

    @property
    def sexes(self) -> dict[str, str]:
        known = (spoken for corpus in self.corpora for spoken in corpus.utterances)
        return {spoken.speaker: spoken.sex for spoken in known if spoken.sex}

    def settings(self) -> dict[str, Any]:
        chains = {name: chain.to_table() for name, chain in self.chains.items()}
        return {"corpus": str(self.root), "simulate": bool(chains), "chains": chains}

    def caveats(self, splits: Sequence[SpeakerSplit] = ()) -> list[str]:
        """What is simulated, and what is left out because some handset lacks it."""
        notes = synthetic_note(self.corpora)
        homes = {name: self.corpora[source.corpus].root for name, source in self.handsets.items()}
        if self.chains:
            first = "The handsets are simulated: none of these figures is a real handset's."
            notes = [first, *notes, *simulated_notes(self.corpora)]
        elif made := [name for name, home in homes.items() if is_simulated(home)]:
            notes.append(f"These handsets are simulations, not recordings: {', '.join(made)}.")
        why = "everywhere because some handset lacks them"
        return notes + unpaired_notes(why, self.absent_speakers, splits)


def open_handsets(
    corpus: CorpusLike,
    *,
    simulate: bool | Sequence[ChainLike] = False,
    handsets: Sequence[str] | None = None,
    selection: Selection = EVERYONE,
    speech_db: float | None = None,
) -> HandsetCorpus:
    """A tree's handsets; or, with `simulate`, clean speech through the stand-ins or these chains.

    `handsets` keeps only those named, in that order.
    """
    if simulate:
        given = PAPER_HANDSETS if simulate is True else simulate
        chains = _named([load_chain(chain, speech_db=speech_db) for chain in given])
        clean = selection.open(corpus)
        sources = {name: Source(0, chains[name], side=name) for name in chosen(chains, handsets)}
        return HandsetCorpus(clean.root, [clean], sources)
    if speech_db is not None:
        raise UsageError("--speech-db sets the level into simulated handsets. Add --simulate.")
    given_root = corpus.root if isinstance(corpus, Corpus) else corpus
    if not isinstance(given_root, str | PathLike) or (root := Path(given_root)).is_file():
        raise UsageError(f"only folders tell recorded handsets apart. {LAYOUT_HINT}")
    found = recorded_handsets(root)
    names = chosen(found, handsets)
    heard = [set(found[name].speakers) for name in names]
    common = set.intersection(*heard)
    if not common:
        raise UsageError(f"{root}: no speaker is in all of {', '.join(names[:10])}. {LAYOUT_HINT}")
    first = selection.open(found[names[0]].of_speakers(common))
    rest = [selection.with_channel(found[name].of_speakers(first.speakers)) for name in names[1:]]
    sources = {name: Source(index) for index, name in enumerate(names)}
    return HandsetCorpus(
        root, paired_by_order([first, *rest]), sources, len(set.union(*heard) - common)
    )


def analysed_band(
    corpora: Sequence[Corpus], chains: Sequence[Chain], rate_hz: int = RATE_HZ
) -> Band:
    """The band of `rate_hz`, by default a telephone's; or less if a file or a chain has less."""
    steps = [step for chain in chains for step in chain.steps if isinstance(step, Resample)]
    rates_hz = [rate_hz, *(step.rate_hz for step in steps)]
    stored = shared_band(spoken for corpus in corpora for spoken in corpus.utterances)
    return common_band([stored, full_band(min(rates_hz))]) or stored


def chosen(present: Sequence[str] | dict[str, Any], wanted: Sequence[str] | None) -> list[str]:
    """The wanted handsets as they are spelt in the corpus; by default all of them."""
    spelling = {name.lower(): name for name in present}
    for name in wanted or ():
        if name.lower() not in spelling:
            raise unknown("handset", name, present)
    return list(dict.fromkeys(spelling[name.lower()] for name in wanted or present))


def _named(chains: Sequence[Chain]) -> dict[str, Chain]:
    for name, count in Counter(chain.name.lower() for chain in chains).items():
        if count > 1:
            raise UsageError(f"--chain: {count} chains are named '{name}'. Give each its own name.")
    return {chain.name: chain for chain in chains}
