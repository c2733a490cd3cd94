"""One filter for all takes, in fine detail, and each take's phase brought into line with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import frames, rfft
from handsetlab.degrade.twin.handset import SHARES, Handset, Trace
from handsetlab.degrade.twin.line import LINE_TERMS
from handsetlab.degrade.twin.parts import LEVELS_DB, RATE_HZ, Fir, Response, Values
from handsetlab.measure.twin.frames import BIN_HZ, FRAME, Spectra, power, smoothed
from handsetlab.measure.twin.loss import NEGLIGIBLE, Target, difference, line_basis, line_precision
from handsetlab.measure.twin.setting import Setting
from handsetlab.measure.twin.solver import State
from handsetlab.measure.twin.takes import Take

TAPS = 1024
_HZ = np.fft.rfftfreq(TAPS, 1 / RATE_HZ)
_WINDOW = np.hanning(TAPS).astype(np.float32)
_PHASE_LOST_RAD = 0.55


@dataclass(frozen=True)
class Sums:
    """Cross-spectra of a take, with loud and quiet frames weighted much alike."""

    cross: Response
    sent: Values
    heard: Values
    frames: int


def _long_spectra(take: Take, samples: Samples) -> Spectra:
    return rfft(frames(samples[take.warm_up :], TAPS, TAPS // 2) * _WINDOW)


def cross_spectra(take: Take) -> Sums:
    sent, heard = (_long_spectra(take, side) for side in (take.clean, take.real))
    loudness = power(heard).mean(axis=1)
    weights = 1 / (loudness + 0.1 * loudness.mean() + 1e-12)
    cross = weights @ (heard * sent.conj())
    return Sums(cross.astype(complex), weights @ power(sent), weights @ power(heard), len(sent))


def phase_against(sums: Sums, reference: Response, setting: Setting) -> Values:
    """The smooth phase by which a take's line differs from `reference`.

    The fit starts in the middle of the band and widens, so that whole turns are not lost at the
    edges, where lines delay the most.
    """
    turned = smoothed(sums.cross * np.exp(-1j * np.angle(reference)), 7)
    coherence = np.abs(turned) ** 2 / (smoothed(sums.sent, 7) * smoothed(sums.heard, 7) + 1e-30)
    low, high = setting.band_hz
    weights = np.minimum(coherence.real, 0.9) / (1 - np.minimum(coherence.real, 0.9))
    weights *= (low <= _HZ) & (high >= _HZ)
    echo = np.fft.ifft(np.sqrt(weights) * np.exp(1j * np.angle(turned)), 4 * TAPS)
    peak = int(np.argmax(np.abs(echo)))
    lag_s = ((peak + 2 * TAPS) % (4 * TAPS) - 2 * TAPS) / (4 * RATE_HZ)
    phase = np.angle(echo[peak]) - 2 * np.pi * lag_s * _HZ
    basis = line_basis(setting, _HZ)[LINE_TERMS:].imag
    precision = np.diag(line_precision(setting)[LINE_TERMS:-1])
    terms = np.zeros(len(basis))
    for share in (0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 1.0, 1.0):
        near = 10 * weights * (np.abs(2 * _HZ - low - high) <= share * (high - low))
        left = np.angle(turned * np.exp(-1j * (phase + terms @ basis)))
        pull = basis @ (near * left) - precision @ terms
        terms += np.linalg.solve(basis * near @ basis.T + precision, pull)
    return phase + terms @ basis


def straightened(take: Take, reference: Response, setting: Setting) -> Take:
    """The take with its line's phase, polarity and last fraction of delay taken out."""
    phase = phase_against(cross_spectra(take), reference, setting)
    # Fading at both ends of the spectrum keeps the filter short whatever the phase is there.
    fade = np.minimum(1, np.minimum(_HZ, _HZ[-1] - _HZ) / 60)
    undone = np.exp(-1j * phase) * fade + np.cos(phase) * (1 - fade)
    return replace(take, real=Fir.from_response(undone)(take.real))


def shared_response(takes: Sequence[Take], setting: Setting) -> Response:
    """The least-squares filter, or where phase is lost, the one that matches the mean power."""
    sums = [cross_spectra(take) for take in takes]
    sent, heard = np.sum([(each.sent, each.heard) for each in sums], axis=0)
    sent = sent + 1e-7 * np.max(sent)
    if not setting.coherent:
        low, high = setting.band_hz
        inside = np.interp(_HZ, [low - 150, low, high, high + 300], [0, 1, 1, 0])
        return np.sqrt(smoothed(heard / sent, 9)) * inside + 0j
    cross = max(
        sums, key=lambda each: np.sum(np.abs(each.cross) ** 2 / (each.sent * each.heard + 1e-30))
    ).cross
    for _ in range(2):
        turns = [np.exp(-1j * phase_against(each, smoothed(cross, 5), setting)) for each in sums]
        cross = np.sum([each.cross * turn for each, turn in zip(sums, turns, strict=True)], axis=0)
    # Where the two sides agree no better than by chance, nothing is known to pass.
    chance = 8 * sent * heard / sum(each.frames for each in sums)
    trust = np.clip(1 - smoothed(chance / (np.abs(cross) ** 2 + chance / 8 + 1e-30), 5).real, 0, 1)
    return trimmed(Fir.from_response(cross / sent * trust)).response()


def trimmed(fir: Fir) -> Fir:
    """Without the taps that are no larger than the noise at the filter's far ends."""
    energy = smoothed(fir.taps**2, 41)
    floor = np.median(np.roll(energy, TAPS // 8)[: TAPS // 4])
    return Fir(fir.taps * np.clip(1 - 2 * floor / (energy + 1e-40), 0, 1))


def refined_output(state: State) -> Handset:
    """The handset with the fine detail of its output filter fitted anew.

    The first estimate took all that a filter cannot do for noise, and has ripple from it.
    """
    setting, output, traces = state.setting, state.handset.output, state.traces
    basis = line_basis(setting, _HZ)
    floor = np.interp(_HZ, BIN_HZ, setting.floor) * np.mean(_WINDOW**2)

    def sums(target: Target, trace: Trace, line: Values) -> tuple[Response, Values]:
        signals = trace.inner, state.handset.finish(trace), target.take.real
        inner, predicted, real = (_long_spectra(target.take, each) for each in signals)
        gains = np.exp(line[:-1] @ basis).astype(np.complex64)
        error = difference(real, predicted * gains, None if setting.coherent else floor)
        weights = 1 / (smoothed(power(error) + NEGLIGIBLE * power(real), 31) + 1e-12)
        inner *= gains
        return (weights * error * inner.conj()).sum(axis=0), (weights * power(inner)).sum(axis=0)

    pull, firmness = map(
        sum, zip(*setting.each(sums, state.targets, traces, state.lines), strict=True)
    )
    response = output.response()
    allowed = 0.1 * np.abs(response) ** 2
    refined = Fir.from_response(response + pull * allowed / (1 + firmness * allowed))
    return replace(state.handset, output=trimmed(refined))


def linear_handset(response: Response) -> Handset:
    flat = Fir.from_response(np.ones(FRAME // 2 + 1))
    return Handset(flat, Fir.from_response(response), np.zeros((SHARES, 0, len(LEVELS_DB))))


def keeps_phase(handset: Handset, setting: Setting, take: Take) -> bool:
    """Whether the loudest bins come out at the phase that the filter predicts.

    Noise and distortion turn them by a tenth of a radian or so; a carrier system or a vocoder
    turns them by anything.
    """
    take = take.part(0, take.warm_up + 20 * RATE_HZ)
    target = Target(take, setting, take.rows())
    plain = target.spectra(handset(take.clean))
    predicted = plain * target.line_gains(target.fit_line(plain, steps=2))
    loud = power(target.real) >= np.quantile(power(target.real), 0.95)
    return bool(np.median(np.abs(np.angle(target.real * predicted.conj())[loud])) < _PHASE_LOST_RAD)
