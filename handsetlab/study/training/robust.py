"""`robust`: enrolment from one handset, and from copies of that speech through simulated ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from handsetlab.audio.levels import gain_to_active_db
from handsetlab.audio.signal import Audio
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.model import Utterance
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.degrade.chain import Chain
from handsetlab.recognize.filterbank import Features
from handsetlab.recognize.robust.features import (
    RobustFeatures,
    band_powers,
    features_of,
    narrowband,
)
from handsetlab.recognize.robust.models import (
    EnrolmentSpeech,
    RobustModels,
    require_cohort,
    train_robust,
)
from handsetlab.recognize.robust.pitch_profile import BINS
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, because, concerning
from handsetlab.runtime.randomness import generator
from handsetlab.runtime.sequences import spread
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.study.training.random_handsets import random_handset

COPIES = 4
HANDSETS = 128
PIECE_S = 3.0
MAX_COPIED_PIECES = 40
_SPEECH_DBOV = -26.0
_BATCH = 24

Recordings = Sequence[Audio | Utterance]


@checked
def enrol_robust(
    speech: CorpusLike,
    *,
    selection: Selection = EVERYONE,
    seed: int = 0,
    jobs: Jobs = None,
) -> RobustModels:
    """Models that hold up on other handsets, from a corpus or from each speaker's `Audio`.

    `selection` chooses among a corpus's speakers. `save` stores the result.
    """
    corpus = selection.open(speech)
    if corpus.left_out:
        raise because("some of the speech cannot be read.", corpus.left_out)
    recordings = corpus.speakers
    if isinstance(speech, Mapping):
        if unheard := [
            name for name, own in speech.items() if isinstance(own, Sized) and not len(own)
        ]:
            raise HandsetlabError(f"speaker {unheard[0]}: no speech. Give some, or leave them out.")
        # The caller's own spelling of each name is the one to answer with.
        spelt = {str(name).lower(): str(name) for name in speech}
        recordings = {spelt.get(name, name): own for name, own in recordings.items()}
    require_cohort(len(recordings))
    speakers = list(recordings.items())
    batches = [speakers[at : at + _BATCH] for at in range(0, len(speakers), _BATCH)]
    done = parallel_map(partial(_prepared, seed=seed), batches, jobs=jobs, label="simulating")
    return train_robust({name: own for batch in done for name, own in batch.items()}, seed)


@dataclass(frozen=True)
class RobustMethod:
    """`robust` as `study compensation` runs it."""

    def features(self, audio: Audio) -> RobustFeatures:
        return features_of(audio)

    def train(
        self, speech: Mapping[str, Sequence[Audio]], groups: Sequence[Sequence[str]], seed: int
    ) -> list[RobustModels]:
        """Models for each group of speakers, which owe nothing to anyone outside that group."""
        prepared = _prepared(list(speech.items()), seed)
        return [train_robust({name: prepared[name] for name in group}, seed) for group in groups]


def _prepared(speakers: Sequence[tuple[str, Recordings]], seed: int) -> dict[str, EnrolmentSpeech]:
    """Each speaker's speech, with copies of it through `COPIES` of the random handsets."""
    utterances: dict[str, list[Features]] = {}
    pitch: dict[str, Features] = {}
    queues = defaultdict(list)
    for name, recordings in speakers:
        with concerning(f"speaker {name}"):
            pieces = [piece for recording in recordings for piece in _pieces(recording)]
        heard = [features_of(piece) for piece in pieces]
        utterances[name] = [each.powers for each in heard]
        pitch[name] = sum((each.pitch_counts for each in heard), np.zeros(BINS, np.float32))
        rng = generator(seed, "robust copies", name)
        for index, piece in enumerate(spread(pieces, MAX_COPIED_PIECES)):
            for number in rng.choice(HANDSETS, COPIES, replace=False).tolist():
                queues[number].append((name, f"{name}/{index}/{number}", piece))
    # One handset at a time, so that its filters are designed once.
    for number, queue in sorted(queues.items()):
        for name, key, piece in queue:
            utterances[name].append(band_powers(_handset(seed, number)(piece, seed, key)))
    return {name: EnrolmentSpeech(utterances[name], pitch[name]) for name in utterances}


@lru_cache(maxsize=HANDSETS)
def _handset(seed: int, number: int) -> Chain:
    return random_handset(generator(seed, "robust handset", number))


def _pieces(recording: Audio | Utterance) -> list[Audio]:
    """Stretches about as long as a short test, at the speaking level, leaving out silent ones."""
    audio = narrowband(recording.read() if isinstance(recording, Utterance) else recording)
    audio = audio.scaled(gain_to_active_db(audio, _SPEECH_DBOV))
    parts = np.array_split(audio.samples, max(1, round(audio.duration_s / PIECE_S)))
    return [audio.with_samples(part) for part in parts if part.any()]
