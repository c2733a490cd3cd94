"""Making one good take through any channel, real or simulated."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from handsetlab.audio.signal import Audio, Channel, require_audio
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.measure.align import Alignment
from handsetlab.measure.card.devices import is_same_device
from handsetlab.measure.card.soundcard import SoundCard
from handsetlab.measure.faults import Dropout, find_dropout, locate, reaches_full_scale
from handsetlab.measure.frequency_shift import detuning_of, unshifted
from handsetlab.measure.signals import Signal
from handsetlab.measure.tones import CutShortError, LineSpectrum, NotFoundError
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning
from handsetlab.runtime.progress import Say, silently

# A busy machine spoils a take now and then. Four in a row are no accident.
ATTEMPTS = 4
# Room for a call over the internet, with its buffers.
MAX_LATENCY_S = 3.0
# Putting a handset back on its stand changes less than this.
MAX_LEVEL_CHANGE_DB = 2.0
# Silence before a signal, in which a card settles.
_LEAD_S, _SIMULATED_LEAD_S = 0.25, 0.05
# Resampling to the card's rate raises peaks by about a decibel.
_HIGHEST_PEAK_DBOV = -1.5
# Recorded after the signal, for a room's echoes to die away.
_RINGING_S = 0.3
# The first take waits this long, and later ones as long as the last needed.
_USUAL_LATENCY_S = 1.2


@dataclass(frozen=True)
class Recorded:
    """A take with the silence around it, where the signal lies in it, and any doubt about it."""

    audio: Audio
    alignment: Alignment
    warning: str | None = None


class Recorder:
    """Sends audio through a chain, a sound card or any other function from `Audio` to `Audio`.

    A chain keeps its timing and has no accidents. Every other channel's takes are checked, and
    repeated when they fail.
    """

    def __init__(self, channel: Channel | ChainLike, seed: int = 0, say: Say = silently) -> None:
        self.channel = channel if callable(channel) else load_chain(channel)
        self.chain = self.channel if isinstance(self.channel, Chain) else None
        self.lead_s = _SIMULATED_LEAD_S if self.chain else _LEAD_S
        self._seed, self._say = seed, silently if self.chain else say
        self._latency_s = _USUAL_LATENCY_S
        self._heard_hz: list[tuple[float, float]] = []

    @property
    def name(self) -> str:
        if isinstance(self.channel, SoundCard):
            return self.channel.input.name
        return self.chain.name if self.chain else getattr(self.channel, "__name__", "channel")

    @property
    def highest_peak_dbov(self) -> float:
        """The largest sample that may be sent, with room for the peaks between samples."""
        if isinstance(self.channel, SoundCard):
            return _HIGHEST_PEAK_DBOV - self.channel.trim_db
        return math.inf if self.chain else _HIGHEST_PEAK_DBOV

    def source(self) -> dict[str, Any]:
        """What takes must share to belong together."""
        if isinstance(self.channel, SoundCard):
            return self.channel.wiring()
        if self.chain:
            return {"chain": self.chain.fingerprint(), "seed": self._seed}
        return {"function": self.name}

    def go_on_from(self, earlier: dict[str, Any]) -> None:
        """Refuse to add to takes from another source, and carry on with their calibration."""
        card, meter_db = self.channel, earlier.get("meter_db")
        if isinstance(card, SoundCard) and meter_db is not None:
            moved_db = abs((card.meter_db or meter_db) - meter_db)
            self.channel = card if moved_db > 1 else replace(card, meter_db=meter_db)
        now = self.source()
        for side in ("input", "output"):
            if side in now and side in earlier and is_same_device(now[side], earlier[side]):
                now[side] = earlier[side]
        if now != earlier:
            changed = next(key for key in (*now, *earlier) if now.get(key) != earlier.get(key))
            raise UsageError(
                f"the takes here were made with another {changed.replace('meter_db', '--meter-db')}"
                ". Repeat the earlier options to go on, or choose another folder."
            )

    def take(self, sent: Audio, key: str, signal: Signal | None = None) -> Recorded:
        """Record `sent`, which is `signal` or else speech. `key` keys a chain's random draws."""
        if self.chain:
            audio = self.chain.unlevelled()(self._padded(sent, 0.1), self._seed, key)
            return Recorded(audio, Alignment(self.lead_s))
        earlier: Dropout | None = None
        flags = 0
        for _ in range(ATTEMPTS):
            audio, found, flagged = self._heard_whole(sent, signal)
            dropout = find_dropout(sent, self._in_tune(audio, signal), found, signal)
            flags += flagged
            if dropout is None and not flagged:
                return Recorded(audio, found)
            if dropout is None and flags > 1:
                doubt = "the driver reported lost samples, though none show in the recording."
                return Recorded(audio, found, doubt)
            if dropout and earlier and dropout.recurs(earlier, signal):
                doubt = f"it breaks off {dropout.time_s:.2f} s in, on every take."
                return Recorded(audio, found, doubt)
            earlier = dropout
            self._say("Samples were lost; playing that again.")
        raise HandsetlabError(
            f"dropouts spoilt {ATTEMPTS} takes in a row. Close other programs, give the card a "
            "larger buffer, such as --buffer-ms 250, and use one card for input and output; then "
            "run again to go on."
        )

    def _in_tune(self, audio: Audio, signal: Signal | None) -> Audio:
        """A take less the frequency shift that earlier tones showed, so that it can be aligned."""
        detuning = None if signal and signal.frequencies_hz else detuning_of(self._heard_hz)
        return unshifted(audio, detuning.shift_hz) if detuning else audio

    def _padded(self, sent: Audio, tail_s: float) -> Audio:
        padding = round(self.lead_s * sent.rate_hz), round(tail_s * sent.rate_hz)
        return sent.with_samples(np.pad(sent.samples, padding))

    def _heard_whole(self, sent: Audio, signal: Signal | None) -> tuple[Audio, Alignment, bool]:
        """Play, and wait as long as the last take needed; failing that, as long as any may."""
        for latency_s in (self._latency_s, MAX_LATENCY_S):
            padded = self._padded(sent, latency_s + _RINGING_S)
            if isinstance(self.channel, SoundCard):
                audio, flagged = self.channel.play(padded)
            else:
                returned = self.channel(padded)
                with concerning("what the channel returned"):
                    audio, flagged = require_audio(returned).mono(), False
            if reaches_full_scale(audio):
                raise HandsetlabError(
                    "the input clipped. Turn the input gain down and start again in a new folder, "
                    "or keep the gain and go on with lower levels only."
                )
            try:
                found = locate(sent, self._in_tune(audio, signal), signal)
            except (NotFoundError, CutShortError) as error:
                failure = error
                continue
            if signal and signal.frequencies_hz:
                self._heard_hz += LineSpectrum(audio, signal).heard_hz
            self._latency_s = max(0.0, found.delay_s - self.lead_s)
            return audio, found, flagged
        if isinstance(failure, CutShortError) and audio.samples.any():
            raise HandsetlabError(
                f"it did not come back whole within {MAX_LATENCY_S:g} s. Take out what delays or "
                "interrupts it, and run again to go on."
            )
        heard = "only noise was recorded" if audio.samples.any() else "the input is silent"
        raise HandsetlabError(
            f"{heard}. Check the cables, the amplifier, the handset's power, and the channels "
            "(--input-channel, --output-channel); then run again to go on."
        )


def require_same_level(change_db: float) -> None:
    """Takes from before a break are only of use if no gain has been touched since."""
    if abs(change_db) > MAX_LEVEL_CHANGE_DB:
        raise UsageError(
            f"the level has changed by {change_db:+.1f} dB since the takes here were made. Put "
            "the gains and the handset back as they were, or choose another folder."
        )


def joined_notes(earlier: str, new: str | None) -> str:
    return earlier if not new or new in earlier else f"{earlier}\n{new}".strip()
