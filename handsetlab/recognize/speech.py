"""What speech some audio holds: in which band, and for how long."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from handsetlab.audio.signal import Audio, Band
from handsetlab.audio.spectra import HOP_S
from handsetlab.corpus.model import Utterance
from handsetlab.recognize.filterbank import WINDOW_S, frame_totals, full_band, mel_powers
from handsetlab.recognize.speech_detector import speech_mask
from handsetlab.runtime.errors import HandsetlabError


def shared_band(utterances: Iterable[Utterance]) -> Band:
    """The band that the sample rates of all these files allow."""
    rates = {16_000}
    for utterance in {utterance.path: utterance for utterance in utterances}.values():
        # A bad file is reported when its turn comes.
        with suppress(HandsetlabError):
            rates.add(utterance.read_rate())
    return full_band(min(rates))


def no_speech(audio: Audio) -> HandsetlabError:
    cause = "too short" if audio.duration_s < WINDOW_S else "silent"
    return HandsetlabError(f"no speech: it is {cause}.")


def leading_speech(audio: Audio, seconds: float) -> tuple[Audio, float]:
    """The start of `audio` that holds this much detected speech, and how much it does hold."""
    totals = frame_totals(mel_powers(audio, full_band(audio.rate_hz)))
    spoken = np.flatnonzero(speech_mask(10 * np.log10(totals + 1e-20)) & (totals > 0))
    if len(spoken) * HOP_S <= seconds:
        return audio, len(spoken) * HOP_S
    end = round((spoken[max(1, round(seconds / HOP_S)) - 1] * HOP_S + WINDOW_S) * audio.rate_hz)
    return audio.with_samples(audio.samples[:end]), seconds
