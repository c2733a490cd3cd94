"""One kind of call as ordinary steps, and their fit by the method of simulated moments."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from handsetlab.audio.filter_design import gain_grid_hz, resample
from handsetlab.audio.levels import to_db
from handsetlab.audio.signal import Audio
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.step import Step
from handsetlab.degrade.steps.codec import Codec
from handsetlab.degrade.steps.gate import Gate
from handsetlab.degrade.steps.level import Level
from handsetlab.degrade.steps.noise import Noise
from handsetlab.degrade.steps.response import Modes, Points, Response, curve_db
from handsetlab.degrade.steps.room import Room
from handsetlab.degrade.steps.saturate import Saturate
from handsetlab.degrade.strength import Normal
from handsetlab.degrade.twin.blocks import Values
from handsetlab.fit.calls.excerpts import Sample
from handsetlab.fit.calls.profiles import (
    BAND_FLOOR,
    TELEPHONE_BANDS,
    Profiles,
    centres_hz,
    filterbank,
)
from handsetlab.runtime.errors import HandsetlabError

# Each round hears other clean speech, so after the first few, the steps shrink to average them.
_STEP_SIZES = (1, 1, 1, 1, 1 / 2, 1 / 3, 1 / 4)
_MODES, _LEVELS, _SPECTRA = 3, 12, ("speech_db", "pause_db")
# The response may lift what a change of rate has dulled, but not make a band out of nothing.
_MOST_LIFT_DB, _MOST_CUT_DB = 25.0, 80.0
# Reflections blunt the pulses of the voice. How long they last cannot be told, so they are brief.
_RT60_S, _LEAST_REFLECTED, _REFLECTED_FOR_KURTOSIS = 0.1, 0.05, 0.7
_GATES = ((1.5, -20), (2, -20), (3, -20), (5, -20), (5, -15), (10, -10))
"""Ratios and thresholds, from the gentlest. The last are for clean speech that is itself noisy."""
# Peaks that are too low are raised by widening the top 30 dB of the speech, by a half at most.
# That gate holds for a syllable, so that it leaves the changes within one alone.
_EXPANDED_DB, _LEAST_EXPANSION, _MOST_EXPANSION = 30.0, 0.05, 0.5
# Speech at -26 dBov has peaks near -8, so less drive than this hardly bends them.
_LEAST_DRIVE_DB, _MOST_DRIVE_DB = 0.0, 40.0


@dataclass(frozen=True)
class BandLevels:
    """Decibels in each band, and how they vary from call to call.

    `modes` have unit variance in each band. `variance` is negative where the clean speech varies
    more than the calls do by itself.
    """

    mean_db: Values
    variance: Values
    modes: Values

    @staticmethod
    def varying_as(spectra_db: Values, mean_db: Values) -> "BandLevels":
        """With no spread yet, and the principal components of these spectra's correlations."""
        centred = spectra_db - spectra_db.mean(axis=0)
        _, sizes, shapes = np.linalg.svd(centred / (centred.std(axis=0) + 0.1), False)
        modes = sizes[:_MODES, None] * shapes[:_MODES]
        return BandLevels(mean_db, np.zeros_like(mean_db), modes / (np.hypot.reduce(modes) + 1e-9))

    def fields(self, rate_hz: int, reference_db: float) -> tuple[Points, Modes | None]:
        gains_db = (self.mean_db - reference_db).round(1) + 0
        points = tuple(zip(centres_hz(rate_hz).tolist(), gains_db.tolist(), strict=True))
        modes_db = (self.modes * np.sqrt(self.variance.clip(0))).clip(-20, 20).round(1) + 0
        return points, tuple(tuple(mode) for mode in modes_db.tolist() if any(mode)) or None


@dataclass(frozen=True, kw_only=True)
class Channel:
    """The numbers of one kind of call.

    With `levelled`, each call draws its level, and `level_db` is that. Otherwise speech keeps its
    own, and `level_db` is a gain. `noise` is the power in each band, in dBov, at the mean level.
    A level is drawn from `level_scores`, which are the calls' own percentiles in deviations from
    their mean: a normal distribution would now and then be far louder than any line can carry.
    `expansion` is the share by which the speech's own range is widened.
    `reflected` is the energy of a small room's reflections over that of the direct sound.
    """

    rate_hz: int
    reflected: float = 0.0
    response: BandLevels
    gate: Gate | None = None
    expansion: float = 0.0
    drive_db: float | None = None
    levelled: bool = False
    level_db: float = 0.0
    level_spread_db: float = 0.0
    level_scores: tuple[float, ...] = (0.0,)
    noise: BandLevels | None
    noise_spread_db: float = 0.0
    noise_follows_level: bool = False
    codec: Codec | None = None

    @property
    def backgrounds_vary(self) -> bool:
        """Whether the noise was given a colour that differs from call to call."""
        return self.noise is not None and bool(self.noise.variance.any())

    def steps(self) -> list[Step]:
        middle_db = float(np.interp(1000, centres_hz(self.rate_hz), self.response.mean_db))
        middle_db = max(middle_db, float(self.response.mean_db.max()) - _MOST_LIFT_DB)
        points, modes = self.response.fields(self.rate_hz, middle_db)
        gain = None if self.levelled else _drawn(self.level_db + middle_db, self.level_spread_db)
        steps: list[Step] = []
        if self.reflected > _LEAST_REFLECTED:
            steps.append(Room(rt60_s=_RT60_S, direct_db=round(-to_db(self.reflected), 1) + 0))
        if modes or self.response.mean_db.any():
            steps.append(Response(name="line", points=points, modes=modes, gain_db=gain))
        elif gain:
            steps.append(Response(name="line", gain_db=gain))
        if self.gate:
            steps.append(self.gate)
        if self.expansion >= _LEAST_EXPANSION:
            ratio, range_db = round(1 + self.expansion, 2), round(_EXPANDED_DB * self.expansion, 1)
            steps.append(
                Gate(name="expansion", threshold_db=12, ratio=ratio, range_db=range_db, hold_ms=150)
            )
        if self.drive_db is not None:
            steps.append(Level(name="limiting"))
            steps.append(Saturate(name="limiting", drive_db=round(self.drive_db, 1), oversample=2))
        if self.levelled:
            levels_dbov = self.level_db + self.level_spread_db * np.array(self.level_scores)
            levels = tuple(levels_dbov.clip(-120, 0).round(1).tolist())
            steps.append(Level(active_dbov=levels if len(set(levels)) > 1 else levels[0]))
        return [*steps, *self._noise_steps(), *filter(None, [self.codec])]

    def _noise_steps(self) -> list[Step]:
        if self.noise is None:
            return []
        widths = filterbank(self.rate_hz).sum(axis=0)
        density = replace(self.noise, mean_db=self.noise.mean_db - 10 * np.log10(widths))
        top_db = float(density.mean_db.max())
        points, modes = density.fields(self.rate_hz, top_db)
        shape = 10 ** (curve_db(points, gain_grid_hz(self.rate_hz)) / 10)
        level_dbov = top_db + 10 * float(np.log10(shape.mean()))
        if self.noise_follows_level:
            snr = _drawn(self.level_db - level_dbov, self.noise_spread_db)
            return [Noise(snr_db=snr, reference="active", points=points, modes=modes)]
        level = _drawn(level_dbov, self.noise_spread_db)
        return [Noise(level_dbov=level, points=points, modes=modes)]


def _drawn(mean: float, spread: float) -> float | Normal:
    # Less than half a decibel from call to call is not worth a reader's attention.
    return Normal(round(mean, 1), round(spread, 1)) if spread >= 0.5 else round(mean, 1)


class Simulator:
    """Sends clean speech through steps, `round_s` of it at a time, and other speech each time."""

    def __init__(self, clean: Sample, round_s: float, seed: int) -> None:
        self._round_s, self._seed, self._count = round_s, seed, 0
        self._speech = cycle(
            resample(excerpt.audio, clean.rate_hz) for excerpt in clean.excerpts if excerpt.audio
        )

    def draw(self) -> list[Audio]:
        drawn: list[Audio] = []
        while sum(audio.duration_s for audio in drawn) < self._round_s:
            drawn.append(next(self._speech))
        return drawn

    def profiles(self, steps: Sequence[Step], speech: Sequence[Audio]) -> Profiles:
        chain, first = Chain(steps), self._count
        self._count += len(speech)
        return Profiles.joined(
            Profiles.of(chain(audio, self._seed, str(key)))
            for key, audio in enumerate(speech, start=first)
        )


def fit_channel(calls: Sample, clean: Sample, simulator: Simulator, *, alone: bool) -> Channel:
    """Run the steps on clean speech, and correct each by what its statistic still lacks.

    So the noise and the colour that the clean speech already has are allowed for. Calls that are
    the one kind, `alone`, may all be one line. They vary only in ways in which they clearly vary
    more than the clean speech does, since the rest of their spread is their speakers'.
    """
    real, own = calls.profiles, clean.profiles
    chance = variance_ratio_by_chance(calls, clean)
    level_ratio = (real.level_dbov.var() + 1) / (own.level_dbov.var() + 1)
    levelled = not (alone and 1 / chance < level_ratio < chance)
    level_db = float(real.level_dbov.mean())
    gains_db = real.speech_bands_dbov.mean(axis=0) - own.speech_bands_dbov.mean(axis=0)
    channel = Channel(
        rate_hz=calls.rate_hz,
        response=_limited(
            BandLevels.varying_as(real.speech_db, real.speech_db.mean(0) - own.speech_db.mean(0))
        ),
        levelled=levelled,
        level_db=level_db if levelled else float(gains_db[TELEPHONE_BANDS].mean()),
        level_spread_db=float(real.level_dbov.std()) if levelled else 0.0,
        level_scores=_scores(real.level_dbov),
        noise=BandLevels.varying_as(real.pause_db, real.pause_bands_dbov.mean(axis=0)),
        noise_follows_level=levelled and real.range_db.var() < real.pause_dbov.var(),
        codec=_commonest_codec(calls),
    )
    channel = _with_gate(channel, real, simulator)
    varying = set() if alone else set(_SPECTRA)
    for turn, size in enumerate(_STEP_SIZES):
        simulated = simulator.profiles(channel.steps(), simulator.draw())
        for name in _SPECTRA if turn == 1 else ():
            wanted, got = (getattr(side, name).var(axis=0).sum() for side in (real, simulated))
            # Bands vary in several independent ways, so their sum is known better than one is.
            if wanted > np.sqrt(chance) * got:
                varying.add(name)
        channel = _corrected(channel, real, simulated, size, varying)
    assert channel.noise is not None
    if 10 * np.log10(BAND_FLOOR) + 3 > (real.pause_bands_dbov.mean(axis=0)).max():
        return replace(channel, noise=None)
    return channel


def _scores(values: Values) -> tuple[float, ...]:
    points = np.quantile(values, (np.arange(_LEVELS) + 0.5) / _LEVELS)
    return tuple(((points - points.mean()) / (points.std() + 1e-9)).tolist())


def variance_ratio_by_chance(first: Sample, second: Sample) -> float:
    """The 97.5th percentile, near enough, of the ratio of two estimates of one variance.

    It stops at 5, or with a handful of speakers no difference would ever count.
    """
    return min(5.0, np.exp(2 * np.sqrt(2 / first.speaker_count + 2 / second.speaker_count)))


def _commonest_codec(calls: Sample) -> Codec | None:
    """Where fewer than half of the calls show one, it is left out."""
    name, count = Counter(excerpt.codec for excerpt in calls.excerpts).most_common(1)[0]
    if name is None or count < len(calls.excerpts) / 2:
        return None
    try:
        (codec := Codec(codec=name)).check()
    except HandsetlabError:
        return None  # FFmpeg decodes some codecs that need a further library to encode.
    return codec


def _with_gate(channel: Channel, real: Profiles, simulator: Simulator) -> Channel:
    """With the gentlest gate that lets the clean speech's pauses be as quiet as the calls'."""
    speech, shares = simulator.draw(), np.linspace(0.1, 0.9, 9)
    gates = (Gate(ratio=r, threshold_db=db, range_db=min(20 * r, 120)) for r, db in _GATES)
    for gate in (None, *gates):
        bare = replace(channel, gate=gate, noise=None, codec=None)
        quiet = simulator.profiles(bare.steps(), speech)
        floors_db = quiet.pause_dbov + real.level_dbov.mean() - quiet.level_dbov.mean()
        excess_db = np.quantile(floors_db, shares) - np.quantile(real.pause_dbov, shares)
        # A gate leaves room for the noise to give the pauses their colour. But calls that may be
        # this very kind of speech on one line get none unless they must.
        room_db = 6 if channel.levelled or gate else 0
        if np.maximum(excess_db + room_db, 0).mean() < 1:
            break
    return replace(channel, gate=gate)


def _corrected(
    channel: Channel, real: Profiles, simulated: Profiles, size: float, varying: Collection[str]
) -> Channel:
    def mean_step(name: str) -> Values:
        return size * (getattr(real, name).mean(axis=0) - getattr(simulated, name).mean(axis=0))

    def variance(now: float | Values, name: str) -> Values:
        wanted = getattr(real, name).var(axis=0)
        lacking = wanted - getattr(simulated, name).var(axis=0)
        return np.clip(now + size * lacking, -wanted / 2, 1.5 * wanted)

    def spread(now_db: float, name: str) -> float:
        return float(np.sqrt(variance(now_db**2, name).clip(0)))

    response, noise = channel.response, channel.noise
    assert noise is not None
    response = replace(response, mean_db=response.mean_db + mean_step("speech_db"))
    noise_db = noise.mean_db + mean_step("pause_bands_dbov")
    # Where the clean speech's own pauses are too loud, no less noise would help.
    ceiling_db = real.pause_bands_dbov.mean(axis=0)
    noise = replace(noise, mean_db=noise_db.clip(ceiling_db - 15, ceiling_db + 10))
    if "speech_db" in varying:
        response = replace(response, variance=variance(response.variance, "speech_db"))
    if "pause_db" in varying:
        noise = replace(noise, variance=variance(noise.variance, "pause_db"))
    follows = "range_db" if channel.noise_follows_level else "pause_dbov"
    channel = replace(
        channel,
        response=_limited(response),
        level_db=channel.level_db + float(mean_step("level_dbov")),
        noise=noise,
        noise_spread_db=spread(channel.noise_spread_db, follows),
    )
    if not channel.levelled:
        return channel
    excess_db = -float(mean_step("crest_db"))
    # The drive starts only for peaks that are clearly too high. It takes 3 dB to lower them by 1.
    drive_db = channel.drive_db
    expansion = channel.expansion
    if expansion or (drive_db is None and excess_db < -0.75):
        expansion = min(max(expansion - 0.2 * excess_db, 0), _MOST_EXPANSION)
    elif drive_db is not None or excess_db > 1:
        drive_db = min((drive_db or _LEAST_DRIVE_DB) + 3 * excess_db, _MOST_DRIVE_DB)
    reflected = channel.reflected - _REFLECTED_FOR_KURTOSIS * float(mean_step("kurtosis"))
    return replace(
        channel,
        expansion=expansion,
        reflected=min(max(reflected, 0), 1),
        drive_db=drive_db if drive_db and drive_db > _LEAST_DRIVE_DB else None,
        level_spread_db=spread(channel.level_spread_db, "level_dbov"),
    )


def _limited(response: BandLevels) -> BandLevels:
    middle_db = np.median(response.mean_db[TELEPHONE_BANDS])
    held_db = response.mean_db.clip(middle_db - _MOST_CUT_DB, middle_db + _MOST_LIFT_DB)
    return replace(response, mean_db=held_db)
