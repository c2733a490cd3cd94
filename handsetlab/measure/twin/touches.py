"""The last, linear step of a fit: a filter for each touch, solved frequency by frequency."""

from dataclasses import replace
from functools import partial

import numpy as np

from handsetlab.degrade.twin.handset import TOUCH_LEVELS_DB, Handset
from handsetlab.degrade.twin.parts import Fir
from handsetlab.measure.twin.frames import BIN_HZ, FRAME
from handsetlab.measure.twin.solver import State, onward

LEVEL_TOUCHES = len(TOUCH_LEVELS_DB)
_POOLED = np.array([1, 2, 3, 2, 1]) / 3


class Touches:
    """Least-squares sums for the touches of a handset that has none yet, gathered take by take."""

    def __init__(self, state: State) -> None:
        self._handset, self._bins = state.handset, state.setting.bins
        self._sums = sum(
            state.setting.each(partial(self._gather, state), range(len(state.predicted)))
        )

    @staticmethod
    def _gather(state: State, index: int) -> np.ndarray:
        target = state.targets[index]
        error, gains = target.error(state.predicted[index]), onward(state, index)
        sources = state.handset.touch_sources(state.traces[index])
        columns = np.stack([*(target.spectra(source) * gains for source in sources), error])
        columns = np.ascontiguousarray(
            (columns * np.sqrt(target.weights(error))).transpose(2, 0, 1)
        )
        return (columns.conj() @ columns.transpose(0, 2, 1)).astype(complex)

    def solve(self, level: bool, distortion: bool) -> Handset:
        """The handset with the touches that follow level, those that distort, or both."""
        pooled = np.apply_along_axis(np.convolve, 0, self._sums, _POOLED, "same")
        count = pooled.shape[1] - 1 if distortion else LEVEL_TOUCHES
        used = np.arange(0 if level else LEVEL_TOUCHES, count)
        normal = pooled[:, used[:, None], used]
        ridge = 300 + 1e-4 * np.diagonal(normal, axis1=1, axis2=2).real
        gains = np.linalg.solve(normal + ridge[..., None] * np.eye(len(used)), pooled[:, used, -1:])
        responses = np.zeros((count, len(BIN_HZ)), complex)
        responses[used, self._bins] = gains[..., 0].T
        taper = np.hanning(FRAME // 2 + 1)[:-1] ** 0.5
        middle = slice(FRAME // 4, 3 * FRAME // 4)
        firs = tuple(Fir(Fir.from_response(each).taps[middle] * taper) for each in responses)
        return replace(self._handset, touches=firs)
