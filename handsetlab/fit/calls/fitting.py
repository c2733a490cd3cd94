"""From samples of calls and of clean speech to a chain."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from handsetlab.degrade.chain import Chain
from handsetlab.degrade.steps.choice import Choice, Option
from handsetlab.degrade.steps.resample import Resample
from handsetlab.degrade.steps.twin import TwinStep
from handsetlab.degrade.twin.blocks import RATE_HZ
from handsetlab.fit.calls.blind_twin import fit_blind_twin, log_frames, matched_bands
from handsetlab.fit.calls.channel import Channel, Simulator, fit_channel, variance_ratio_by_chance
from handsetlab.fit.calls.distance import between_halves, distance, distances, too_little
from handsetlab.fit.calls.excerpts import Sample
from handsetlab.fit.calls.kinds import kinds_of, surely_several
from handsetlab.fit.calls.moments import MomentLoss
from handsetlab.runtime.randomness import generator

JUDGED_S = 600.0
"""The clean speech that is sent through a whole chain to judge it."""
_ROUND_S, _MOST_FRAMES = 720.0, 60_000
# A choice is fitted to the distance more freely than one kind is, and that more than a twin, so
# each must beat the next by this factor.
_SLACK = 1.2
_TWIN_MUST_LEAVE = 0.6
"""Of the ordinary steps' loss. On a linear device, a twin leaves more than this."""
_MOST_LEFT_BY_ONE_HANDSET = 0.8
"""One handset leaves a loss of 0.1 to 0.4, and calls from many leave over 1. So may other words,
so this counts only where the calls' backgrounds differ too."""


def fit_chain(calls: Sample, clean: Sample, seed: int, may_have_twin: bool) -> Chain:
    """A choice among kinds of call; or for one kind, its steps, with a twin if that helps."""
    kinds, candidates = kinds_of(calls), []
    simulator = Simulator(clean, min(_ROUND_S / max(2, len(kinds)), clean.duration_s), seed)
    to_rate = Resample(name="band", rate_hz=calls.rate_hz)
    if len(kinds) > 1:
        options = tuple(
            Option(
                name=f"kind {number}",
                weight=len(kind.excerpts),
                step=tuple(fit_channel(kind, clean, simulator, alone=False).steps()),
            )
            for number, kind in enumerate(kinds, start=1)
        )
        candidates.append(Chain([to_rate, Choice(name="call", option=options, split=True)]))
        if surely_several(calls, clean):
            return candidates[0]
    channel = fit_channel(calls, clean, simulator, alone=True)
    candidates.append(Chain([to_rate, *channel.steps()]))
    # Pauses of digital silence have no moments to match.
    tries_twin = may_have_twin and channel.noise is not None
    if len(candidates) == 1 and not tries_twin:
        return candidates[0]
    samples = [clean.through(chain, JUDGED_S, seed) for chain in candidates]
    apart = [distance(sample.profiles, calls.profiles) for sample in samples]
    chosen = 0 if (1 if channel.levelled else _SLACK) * apart[0] < apart[-1] else -1
    ordinary, plain = candidates[chosen], samples[chosen]
    # Kinds that differ in the colour of their backgrounds are not one handset.
    if not tries_twin or (chosen == 0 and len(kinds) > 1 and channel.backgrounds_vary):
        return ordinary
    return _with_twin(calls, clean, channel, plain, seed) or ordinary


def _with_twin(
    calls: Sample, clean: Sample, channel: Channel, plain: Sample, seed: int
) -> Chain | None:
    """A chain with a twin, if its frames are clearly more like the calls' than those of `plain`,
    which ordinary steps made, and its recordings are about as like them."""
    rng = generator(seed, "blind twin")
    bands = matched_bands(calls)
    loss = MomentLoss(log_frames(calls, bands, _MOST_FRAMES), rng)
    twin, rest = fit_blind_twin(calls, clean, channel, loss, rng)
    handset = [
        Resample(name="handset", rate_hz=RATE_HZ),
        TwinStep(name="handset", text=twin.json.decode()),
        *([Resample(name="band", rate_hz=calls.rate_hz)] if calls.rate_hz < RATE_HZ else []),
    ]
    twinned = clean.through(Chain([*handset, *rest.steps()]), JUDGED_S, seed)
    left = _loss_of(twinned, bands, loss)
    if left > _TWIN_MUST_LEAVE * _loss_of(plain, bands, loss):
        return None
    if left > _MOST_LEFT_BY_ONE_HANDSET and channel.backgrounds_vary:
        return None
    real, own = (sample.profiles.level_dbov.var() for sample in (calls, twinned))
    if real > own * variance_ratio_by_chance(calls, clean):
        rest = replace(rest, level_spread_db=float(np.sqrt(real - own)))
        twinned = clean.through(Chain([*handset, *rest.steps()]), JUDGED_S, seed)
    if not too_little(calls) and _strays(twinned, plain, calls):
        return None
    return Chain([*handset, *rest.steps()])


def _strays(twinned: Sample, plain: Sample, calls: Sample) -> bool:
    """Whether a twin's recordings are much less like the calls than ordinary steps' or other
    callers' are. It has then bent the speech to imitate the callers' words or their many lines.

    The spectra show that best. A compressor leaves levels and peaks so little spread that a sound
    twin may miss them by a large part of it.
    """
    ours, theirs = (distances(sample.profiles, calls.profiles) for sample in (twinned, plain))
    usual = between_halves(calls)

    def excess(names: Iterable[str]) -> float:
        own, *others = (sum(parts[name] for name in names) for parts in (ours, theirs, usual))
        return own / max(others)

    return excess(("speech spectrum", "pause spectrum")) > _SLACK or excess(ours) > 2


def _loss_of(sample: Sample, bands: NDArray[np.intp], loss: MomentLoss) -> float:
    groups = log_frames(sample, bands, _MOST_FRAMES // 4)
    return loss(np.concatenate(groups[::2]), np.concatenate(groups[1::2]))[0]
