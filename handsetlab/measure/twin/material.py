"""Getting takes ready for a fit: sharing them out, and learning what kind of channel made them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from handsetlab.audio.levels import FULL_SCALE_DB, gain_to_active_db, mean_square
from handsetlab.audio.signal import Audio
from handsetlab.degrade.twin.parts import RATE_HZ, Response
from handsetlab.measure.twin.frames import power
from handsetlab.measure.twin.linear import (
    keeps_phase,
    linear_handset,
    shared_response,
    straightened,
)
from handsetlab.measure.twin.loss import Target
from handsetlab.measure.twin.setting import Setting, survey
from handsetlab.measure.twin.takes import Take
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.randomness import derive_seed

LEAST_S = 8.0
_WORKING_RMS = 0.04
_NARROW_HZ = 4500
_EXCERPT_S = 3.5
_HELD_OUT_S = 25.0


@dataclass(frozen=True, eq=False)
class Material:
    """Takes to `fit` to, takes to `choose` the model's size on, and takes only to `check` it.

    All have been through `prepared`, which any further take of the channel needs too.
    """

    fit: list[Take]
    choose: list[Take]
    check: list[Take]
    setting: Setting
    response: Response
    input_gain: float
    speech_db: float | None = None
    unlike_speech: frozenset[str] = frozenset()

    @property
    def speech(self) -> list[Take]:
        """What noise is fitted to: all but the takes that check, and any sweeps beside a probe."""
        return [take for take in (*self.fit, *self.choose) if take.name not in self.unlike_speech]

    def prepared(self, take: Take) -> Take:
        take = _levelled(take, self.speech_db).scaled(self.input_gain, 1)
        kept = _in_phase([take], self.response, self.setting) if self.setting.coherent else []
        return kept[0] if kept else replace(take, in_phase=False)

    def targets(self, takes: Sequence[Take]) -> list[Target]:
        coherent = self.setting.coherent and all(take.in_phase for take in takes)
        setting = replace(self.setting, coherent=coherent)
        return [Target(take, setting, take.rows()) for take in takes]

    def excerpts(self, takes: Sequence[Take], seconds: float, turn: int = 0) -> list[Target]:
        """About `seconds` of the takes, the loudest passages among them, with pauses thinned."""
        pieces = [piece for take in takes for piece in take.pieces(_EXCERPT_S)]
        pieces.sort(key=lambda piece: -float(np.abs(piece.clean[piece.warm_up :]).max()))
        mean_s = sum(piece.duration_s for piece in pieces) / len(pieces)
        # A wider band gives more numbers to fit for each second, and costs as much more.
        seconds *= min(1, _NARROW_HZ / self.setting.band_hz[1])
        count = min(len(pieces), round(seconds / mean_s))
        ranks = np.linspace(0, 1, count) ** 1.3 * (len(pieces) - count) + np.arange(count)
        chosen = [pieces[(round(rank) + turn) % len(pieces)] for rank in ranks]
        return [_thinned(target) for target in self.targets(chosen)]


def _thinned(target: Target) -> Target:
    loudness = (power(target.real) / (target.setting.floor[target.setting.bins] + 1e-14)).mean(
        axis=1
    )
    pause = loudness < min(3, np.median(loudness))
    return replace(target, rows=target.rows[~pause | (target.rows % 4 == 0)])


def _levelled(take: Take, speech_db: float | None) -> Take:
    if speech_db is None:
        return take
    gain = 10 ** (gain_to_active_db(Audio(take.clean, RATE_HZ), speech_db - FULL_SCALE_DB) / 20)
    return take.scaled(gain, gain)


def gather(
    takes: Sequence[Take],
    only_fitted: Sequence[Take] = (),
    *,
    speech_db: float | None = None,
    most_s: float = np.inf,
    one_line: bool = False,
    seed: int = 0,
    threads: int = 1,
) -> Material:
    total_s = sum(take.duration_s for take in takes)
    if total_s < LEAST_S:
        raise HandsetlabError(
            f"only {total_s:.1f} s of usable audio, and a fit needs {LEAST_S:g} s. Give more: a "
            "few minutes of speech are best."
        )
    used_s = min(total_s, most_s)
    longest_s = min(20.0, max(2.5, used_s / 10))
    pieces = [piece for take in takes for piece in _levelled(take, speech_db).pieces(longest_s)]
    if total_s > most_s:
        kept = np.linspace(0, len(pieces) - 1, max(3, round(len(pieces) * most_s / total_s)))
        pieces = [pieces[round(index)] for index in kept]
    check, choose, fit = _share_out(pieces, min(_HELD_OUT_S, used_s / 8), seed)
    gain = _WORKING_RMS / float(np.sqrt(np.mean([mean_square(take.clean) for take in fit])) + 1e-9)
    groups = [[t.scaled(gain, 1) for t in each] for each in ([*fit, *only_fitted], choose, check)]
    setting = replace(survey(groups[0]), one_line=one_line, threads=threads)
    response = shared_response(groups[0], setting)
    in_phase = [_in_phase(each, response, setting) for each in groups]
    if all(in_phase) and 2 * len(in_phase[0]) >= len(groups[0]):
        groups = in_phase
    else:
        setting = replace(setting, coherent=False)
    response = shared_response(groups[0], setting)
    unlike = frozenset(take.name for take in only_fitted)
    return Material(groups[0], groups[1], groups[2], setting, response, gain, speech_db, unlike)


def _in_phase(takes: Sequence[Take], response: Response, setting: Setting) -> list[Take]:
    """The takes whose lines keep phase, straightened."""
    straight = setting.each(lambda take: straightened(take, response, setting), takes)
    kept = setting.each(partial(keeps_phase, linear_handset(response), setting), straight)
    return list(compress(straight, kept))


def _share_out(takes: list[Take], held_s: float, seed: int) -> list[list[Take]]:
    """Two held-out sets of about `held_s`, then the rest. Speakers stay whole if they are many."""
    speakers = [take.name.partition("/")[0] for take in takes]
    by_speaker = len(set(speakers)) >= 8
    groups: dict[str | int, list[Take]] = {}
    for index, (speaker, take) in enumerate(zip(speakers, takes, strict=True)):
        groups.setdefault(speaker if by_speaker else index, []).append(take)
    waiting = [groups[name] for name in sorted(groups, key=lambda name: derive_seed(seed, name))]
    shares: list[list[Take]] = [[], []]
    for share in shares:
        share += waiting.pop()
        while len(waiting) > 3 and sum(take.duration_s for take in share) < 0.75 * held_s:
            share += waiting.pop()
    return [*shares, [take for group in waiting for take in group]]
