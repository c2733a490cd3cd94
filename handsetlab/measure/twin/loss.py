"""What a fit minimises, and each take's own line, which is fitted under the same measure.

The error is taken in cells 32 ms by 250 Hz, and the loss is the sum of the logs of their powers.
A quiet valley between formants thus counts as much as a peak, as it does in a cepstrum, while
noise, crackle and dropouts weigh little where they are strong.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.line import LINE_TERMS, line_shapes
from handsetlab.degrade.twin.parts import RATE_HZ, Values
from handsetlab.measure.twin.frames import BIN_HZ, CELL_BINS, FRAME, Spectra, power, spectra
from handsetlab.measure.twin.setting import Setting
from handsetlab.measure.twin.takes import Take

NEGLIGIBLE = 0.003
"""An error this far under the cell's own power is not worth trading for any other."""
NEPER_DB = 10 / np.log(10)
LINE_SIZE = 2 * LINE_TERMS + 2
"""A line's numbers: log gain by shape, phase by shape, delay and clock drift."""


def _cells(values: Samples) -> Samples:
    return values.reshape(len(values), -1, CELL_BINS) @ np.full(CELL_BINS, 1 / CELL_BINS, "f")


def line_basis(setting: Setting, hz: Values) -> NDArray[np.complex128]:
    """The complex log gain that each of a line's numbers but the drift stands for."""
    shapes = line_shapes(hz, setting.band_hz)
    return np.vstack([shapes, 1j * shapes, 1j * hz / 2000])


def line_precision(setting: Setting) -> Values:
    """How firmly each of a line's numbers is drawn towards zero."""
    spread = 0.5 / (1 + np.arange(LINE_TERMS))
    tight = np.full(LINE_TERMS, 1e-4)
    gains, phases = (tight, np.append(0.5, tight[1:])) if setting.one_line else (spread, 2 * spread)
    return np.concatenate([gains, phases, [1.0, 0.3]]) ** -2


@dataclass(frozen=True, eq=False)
class Target:
    """Chosen frames of a take's real side, within the band."""

    take: Take
    setting: Setting
    rows: NDArray[np.intp]
    hop: int = FRAME

    def spectra(self, samples: Samples) -> Spectra:
        return spectra(samples, self.hop)[self.rows, self.setting.bins]

    @cached_property
    def real(self) -> Spectra:
        return self.spectra(self.take.real)

    @cached_property
    def _negligible(self) -> Samples:
        return NEGLIGIBLE * _cells(power(self.real)) + np.float32(1e-12)

    @cached_property
    def _basis(self) -> Spectra:
        return line_basis(self.setting, BIN_HZ[self.setting.bins]).astype(np.complex64)

    @cached_property
    def _times_s(self) -> Samples:
        return ((self.rows - self.rows.mean()) * self.hop / RATE_HZ).astype(np.float32)[:, None]

    def line_gains(self, line: Values) -> Spectra:
        """The line's complex gain in each frame and bin."""
        slip = self._times_s * (self._basis[-1].imag * np.float32(line[-1]))
        steady = np.exp(line[:-1] @ self._basis).astype(np.complex64)
        return steady * (np.cos(slip) + 1j * np.sin(slip))

    def line_columns(
        self, predicted: Spectra, part: NDArray[np.intp] | slice = slice(None)
    ) -> Spectra:
        """How the prediction moves with each of the line's numbers."""
        columns = self._basis[:, None, :] * predicted
        return np.concatenate([columns, columns[-1:] * self._times_s[part]])

    def error(self, predicted: Spectra) -> Spectra:
        floor = None if self.setting.coherent else self.setting.floor[self.setting.bins]
        return difference(self.real, predicted, floor)

    def weights(self, error: Spectra) -> Samples:
        """The weight of each squared error in a step that lowers the loss."""
        return np.repeat(1 / (_cells(power(error)) + self._negligible), CELL_BINS, axis=1)

    def loss(self, predicted: Spectra) -> float:
        cells = _cells(power(self.error(predicted))) + self._negligible
        return CELL_BINS * float(np.log(cells).sum(dtype=np.float64))

    def weighing(self, predicted: Spectra) -> tuple[Spectra, Spectra]:
        """What to multiply errors by, so that least squares lowers the loss; and the error so."""
        error = self.error(predicted)
        turn = np.sqrt(self.weights(error)).astype(np.complex64)
        if not self.setting.coherent:
            turn *= direction(predicted).conj()
        return turn, error * turn

    def equations(self, columns: Spectra, wanted: Spectra) -> tuple[Values, Values]:
        """The normal equations for a step along weighted `columns`."""
        rows, goal = self._reals(columns).reshape(len(columns), -1), self._reals(wanted).reshape(-1)
        pull = rows @ goal
        live = np.flatnonzero(pull)
        normal, rows = np.zeros((len(pull), len(pull))), rows[live]
        normal[np.ix_(live, live)] = rows @ rows.T
        return normal, pull.astype(float)

    def _reals(self, values: Spectra) -> Samples:
        return (
            np.ascontiguousarray(values).view(np.float32) if self.setting.coherent else values.real
        )

    def fit_line(self, plain: Spectra, start: Values | None = None, steps: int = 4) -> Values:
        """The line that best takes `plain`, the handset's own output, to the real side."""
        line = np.zeros(LINE_SIZE) if start is None else start.copy()
        precision = line_precision(self.setting)
        for _ in range(steps):
            predicted = plain * self.line_gains(line)
            turn, wanted = self.weighing(predicted)
            normal, pull = self.equations(self.line_columns(predicted * turn), wanted)
            damped = normal + np.diag(precision + 1e-5 * normal.diagonal())
            step = np.linalg.solve(damped, pull - precision * line)
            line += step / max(1.0, float(np.abs(step[:-1] @ self._basis).mean()))
        return line


def direction(values: Spectra) -> Spectra:
    return values / (np.abs(values) + np.float32(1e-12))


def difference(real: Spectra, predicted: Spectra, floor: NDArray[np.floating] | None) -> Spectra:
    """Real minus predicted; or, given the noise `floor`, the gap in magnitude alone."""
    if floor is None:
        return real - predicted
    expected = np.sqrt(power(predicted) + floor.astype(np.float32) * (np.pi / 4))
    return (np.abs(real) - expected) * direction(predicted)
