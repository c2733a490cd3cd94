"""Each pair's own line: the gain, shape and noise level that its input does not explain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from handsetlab.audio.signal import Band, Samples
from handsetlab.degrade.twin.blocks import Values
from handsetlab.degrade.twin.line import LINE_TERMS, Line, line_shapes
from handsetlab.degrade.twin.model import Twin
from handsetlab.fit.twin.frames import BAND_HZ, BANDS, BIN_HZ, NEPER_DB, Mask, power, spectra
from handsetlab.fit.twin.passages import Passage, Split

_LEAST_LINES = 4  # With fewer, a line cannot be told from the model's error on that file.
# Lines must differ by this much, and by this share of the model's own error, to be real.
_LEAST_SPREAD_DB = 0.5
_LEAST_SHARE_OF_ERROR = 0.35
_FEW_FILES_DB = 5.0  # Over the root of their number: a model errs on few files in ways that last.
# Twice the error with which one file's noise level is read.
_LEAST_NOISE_SPREAD_DB = 0.8
# The prior standard deviation of each term: gain is free, and finer ripple is ever smaller.
_PRIOR_DB = np.append(30, 4 / np.arange(1, LINE_TERMS))


@dataclass(frozen=True, eq=False)
class MeasuredLine:
    """How one pair differs from a model, before anything is made of it.

    `shape_db` weighs `line_shapes`. `split_half_db` is its error: half the difference between
    the shapes of the pair's two halves. `error_db` is the RMS of what no shape accounts for.
    `mean_level_db` is the input's, over the frames that the shape rests on.
    """

    name: str
    peak_dbov: float
    mean_level_db: float
    shape_db: Values
    split_half_db: Values
    error_db: float
    held_out: bool
    noise_db: float = 0.0

    def gains_db(self, band_hz: Band) -> Values:
        return self.shape_db @ line_shapes(BIN_HZ, band_hz)


def measure_line(
    passages: Sequence[Passage], predictions: Sequence[Samples], band_hz: Band
) -> MeasuredLine:
    """A robust regression of the difference between log mel spectra, over a pair's passages.

    Each cell of the real side is modelled as the prediction times the line's gain, plus the noise
    of the pauses. Five Gauss-Newton steps, reweighted for a Charbonnier loss with a knee at 2 dB,
    give the most probable shape under a Gaussian prior.
    """
    split = Split.FITTED if any(p.frames_in(Split.FITTED).any() for p in passages) else Split.ANY
    sides = []
    for passage, predicted in zip(passages, predictions, strict=True):
        rows = passage.frames_in(split)
        real = passage.aligned_bands[rows]
        pauses = passage.aligned_bands[passage.pauses]
        noise = np.median(pauses, axis=0) if len(pauses) else 0
        floor = np.full_like(real, 1e-4 * passage.aligned_bands.max() + 1e-18)
        sides.append([real + floor, power(spectra(predicted)[rows]) @ BANDS, floor + noise])
    real, made, rest = np.concatenate(sides, axis=1)
    shapes = line_shapes(BAND_HZ, band_hz)
    shape_db = np.zeros(LINE_TERMS)
    shape_db[0] = 10 * np.log10(real.sum() / (made.sum() + 1e-18))

    def step_db(rows: slice) -> Values:
        # Cells that overlap, and errors that last, make about ten cells one piece of evidence.
        weights = (robust * jacobian)[rows] / (10 * variance)
        normal = shapes * (weights * jacobian[rows]).sum(axis=0) @ shapes.T + np.diag(_PRIOR_DB**-2)
        gradient = shapes @ (weights * errors_db[rows]).sum(axis=0) - shape_db / _PRIOR_DB**2
        return np.linalg.solve(normal, gradient)

    for _ in range(5):
        speech = made * 10 ** (shape_db @ shapes / 10)
        errors_db = NEPER_DB * np.log(real / (speech + rest))
        jacobian = (speech / (speech + rest)) ** 2
        robust = 1 / np.sqrt(1 + (errors_db / 2) ** 2)
        variance = float(np.sum(jacobian * errors_db**2) / (jacobian.sum() + 1e-9)) + 1e-4
        shape_db = shape_db + step_db(slice(None))
    middle = int(np.searchsorted(np.cumsum(jacobian.sum(axis=1)), jacobian.sum() / 2))
    split_half_db = (step_db(slice(middle)) - step_db(slice(middle, None))) / 2
    peak_dbov = max(passage.peak_dbov for passage in passages)
    powers = np.concatenate(
        [passage.input_powers[passage.frames_in(split)] for passage in passages]
    )
    mean_level_db = float(
        np.average(NEPER_DB * np.log(powers + 1e-12), weights=jacobian.sum(axis=1) + 1e-9)
    )
    return MeasuredLine(
        passages[0].name,
        peak_dbov,
        mean_level_db,
        shape_db,
        split_half_db,
        variance**0.5,
        split == Split.ANY,
    )


def own_shapes_db(measured: Sequence[MeasuredLine], by_level: bool = True) -> Values:
    """What is left to each line: zeros, unless the lines differ by more than the model's errors.

    The mean belongs to the handset, and so does anything that goes with the input's level. Pairs
    that are held out have no say in any of this.
    """
    shapes_db = np.array([line.shape_db for line in measured])
    fitted = [line for line in measured if not line.held_out]
    voting = np.array([not line.held_out for line in measured])
    if len(fitted) < _LEAST_LINES:
        return 0 * shapes_db
    shapes_db -= shapes_db[voting].mean(axis=0)
    if by_level:
        shapes_db -= _explained(
            np.array([line.mean_level_db for line in measured]), shapes_db, voting
        )
    error_variances = np.mean([line.split_half_db**2 for line in fitted], axis=0)
    shapes_db *= np.sqrt(
        np.maximum(0, 1 - error_variances / (shapes_db[voting].var(axis=0) + 1e-12))
    )
    error_db = np.median([line.error_db for line in fitted])
    least_db = max(
        _LEAST_SPREAD_DB, _LEAST_SHARE_OF_ERROR * error_db, _FEW_FILES_DB / len(fitted) ** 0.5
    )
    return shapes_db if spread_db(shapes_db[voting]) > least_db else 0 * shapes_db


def spread_db(shapes_db: Values) -> float:
    """The RMS of the lines' gains over their band. Legendre's P_n has a mean square of 1/(2n+1)."""
    return float(np.sqrt(np.mean(shapes_db**2, axis=0) @ (1 / (2 * np.arange(LINE_TERMS) + 1))))


def _explained(levels_db: Values, shapes_db: Values, voting: Mask) -> Values:
    """Each term's regression on level, where an F test puts it beyond chance."""
    known_db, count = levels_db[voting], int(voting.sum())
    if known_db.std() < 1:
        return 0 * shapes_db
    # A parabola through fewer files would leave too little over to test it.
    degree = 1 if count < 6 else 2
    powers = np.vander(levels_db.clip(known_db.min(), known_db.max()) - known_db.mean(), degree + 1)
    fitted = powers @ np.linalg.lstsq(powers[voting], shapes_db[voting])[0]
    spare = count - degree - 1
    left = (shapes_db - fitted)[voting].var(axis=0) / spare + 1e-12
    chance = special.fdtrc(degree, spare, fitted[voting].var(axis=0) / degree / left)
    # The gain is tested at 5%. The other nine terms share about as much among them.
    return fitted * (chance < np.append(0.05, [0.005] * (LINE_TERMS - 1)))


def with_gains(
    passages: Sequence[Passage], names: Sequence[str], shapes_db: Values, band_hz: Band
) -> list[Passage]:
    """The passages, each with its pair's line to undo."""
    gains_db = dict(zip(names, shapes_db @ line_shapes(BIN_HZ, band_hz), strict=True))
    return [
        p
        if np.array_equal(p.gain_db, gains_db.get(p.name, p.gain_db))
        else replace(p, gain_db=gains_db[p.name])
        for p in passages
    ]


def with_lines(twin: Twin, measured: Sequence[MeasuredLine], by_level: bool = True) -> Twin:
    """The twin with a line for each pair, or with just one if they are all alike."""
    peaks = np.array([line.peak_dbov for line in measured])
    noises_db = np.array([line.noise_db for line in measured])
    voting = np.array([not line.held_out for line in measured])
    twin = replace(twin, noise_slope=_sure_slope(peaks[voting], noises_db[voting]))
    noises_db -= [twin.noise_shift_db(peak) for peak in peaks]
    shapes_db, middle_db = (
        own_shapes_db(measured, by_level).round(3),
        float(noises_db[voting].mean()),
    )
    spread = noises_db[voting].std() if voting.sum() >= _LEAST_LINES else 0.0
    least_db = max(_LEAST_NOISE_SPREAD_DB, 2 * _FEW_FILES_DB / voting.sum() ** 0.5)
    if spread < least_db and not shapes_db.any():
        return replace(
            twin, lines=(Line(noise_db=round(middle_db, 2) if twin.noise_slope else 0.0),)
        )
    # Without the part of their spread that errors of measurement would give on a single line.
    noises_db = middle_db + (noises_db - middle_db) * np.sqrt(max(0, 1 - 0.16 / (spread**2 + 1e-9)))
    lines = zip(measured, shapes_db.tolist(), noises_db.round(2).tolist(), strict=True)
    return replace(
        twin, lines=tuple(Line(m.name, tuple(shape), noise) for m, shape, noise in lines)
    )


def _sure_slope(x: Values, y: Values) -> float:
    """The slope of y against x, from -1 to 1, if it is beyond chance."""
    # Fewer or closer points give no slope that three standard errors could confirm.
    if len(x) < 6 or x.std() < 0.5:
        return 0.0
    (slope, _), covariance = np.polyfit(x, y, 1, cov=True)
    sure = (
        abs(slope) > 3 * np.sqrt(covariance[0, 0]) and abs(slope) * x.std() > _LEAST_NOISE_SPREAD_DB
    )
    return float(np.clip(slope, -1, 1)) if sure else 0.0
