"""H-norm's handset detector, for a study that is given none."""

from collections.abc import Sequence

from handsetlab.audio.signal import Band
from handsetlab.corpus.handset_trees import PAPER_HANDSETS
from handsetlab.degrade.chain_file import load_chain
from handsetlab.degrade.steps.carbon import Carbon
from handsetlab.recognize.detector.fit import DETECTOR_COMPONENTS
from handsetlab.recognize.detector.model import FRONT_END, Detector
from handsetlab.runtime.workers import Jobs
from handsetlab.study.compensation.protocol import Protocol
from handsetlab.study.core.handset_corpus import HandsetCorpus
from handsetlab.study.core.takes import Take
from handsetlab.study.detector.training import detector_from, types_by_name


def own_detector(
    protocol: Protocol,
    speech: HandsetCorpus,
    band_hz: Band,
    notes: list[str],
    seed: int,
    jobs: Jobs,
) -> Detector:
    """A detector from training sentences alone: through the study's handsets where both types are
    known among them, and else through the stand-ins."""
    takes: Sequence[Take] = protocol.cohort
    types = types_by_name(list({take.handset for take in takes}))
    for name, chain in speech.chains.items():
        if name not in PAPER_HANDSETS:
            types.setdefault(name, any(isinstance(step, Carbon) for step in chain.steps))
    heard = [
        {take.speaker for take in takes if types.get(take.handset) is kind}
        for kind in (True, False)
    ]
    if len(heard[0] & heard[1]) < 2:
        types = types_by_name(PAPER_HANDSETS)
        chains = [(name, load_chain(name)) for name in types]
        kinds = [[named for named in chains if types[named[0]] is kind] for kind in (True, False)]
        takes = [
            Take(take.utterance, *kind[at % len(kind)])
            for at, take in enumerate(takes)
            for kind in kinds
        ]
        notes.append(
            "The handsets' names do not say which are carbon and which electret, so H-norm's "
            "detector was trained on simulated ones. Give --detector to use your own."
        )
    detector, _ = detector_from(
        takes, types, FRONT_END.within(band_hz), DETECTOR_COMPONENTS, seed, jobs
    )
    return detector
