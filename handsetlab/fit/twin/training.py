"""The passages of a fit, kept aligned with the model and rid of their lines as it improves."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from handsetlab.audio.signal import Band, Samples
from handsetlab.degrade.twin.blocks import Fir
from handsetlab.degrade.twin.handset import INPUT, Handset, Node
from handsetlab.fit.twin.batches import Batch, batch_of, memory_of
from handsetlab.fit.twin.frames import BIN_HZ, power, spectra
from handsetlab.fit.twin.lines import measure_line, own_shapes_db, with_gains
from handsetlab.fit.twin.optimiser import OUTPUT, loss_of, optimised
from handsetlab.fit.twin.passages import Passage, Split, by_pair, having
from handsetlab.fit.twin.realignment import common_fraction, realigned
from handsetlab.fit.twin.response import LEAD, LONG, SHORT, with_fitted_output
from handsetlab.fit.twin.threads import threaded

# The most audio on which parts are judged, and to which the output filter is fitted.
_VALIDATION_S = 20.0
_RESPONSE_S = 60.0
# 1 kHz: a narrower band is more likely a fault of the estimate than a channel.
_LEAST_BAND_BINS = 32


@dataclass(frozen=True, eq=False)
class Training:
    """With `one_line`, the passages are known to share a line, as on a bench."""

    passages: Sequence[Passage]
    band_hz: Band
    one_line: bool = False
    _batches: dict[tuple[object, ...], Batch] = field(default_factory=dict, init=False)

    @property
    def coherent(self) -> bool:
        # A sweep has no say, since a shift of frequency only delays it.
        votes = [passage.in_phase for passage in self.passages if passage.like_speech]
        return 2 * sum(votes) >= len(votes)

    def batch(self, memory: int, seconds: float, split: Split = Split.TRAIN) -> Batch:
        key = (split, seconds, memory)
        if key not in self._batches:
            self._batches[key] = batch_of(self.passages, split, seconds, memory)
        return self._batches[key]

    def validation_losses(self, *handsets: Handset) -> list[float]:
        batch = self.batch(max(map(memory_of, handsets)), _VALIDATION_S, Split.VALIDATION)
        return [loss_of(handset, batch) for handset in handsets]

    def predictions(self, handset: Handset) -> list[Samples]:
        return threaded(lambda passage: handset(passage.clean), self.passages)

    def against(self, handset: Handset, *, search: bool = False) -> "Training":
        """Realigned to the handset's predictions, and with the lines that it leaves."""
        predictions, moved = self.predictions(handset), self
        if self.coherent:
            moved = replace(
                self,
                passages=realigned(
                    self.passages, predictions, search=search, one_line=self.one_line
                ),
            )
        if not moved.coherent:
            # Where most have lost their phase, the rest keep it only by chance.
            moved = replace(self, passages=[replace(p, in_phase=False) for p in self.passages])
        if self.one_line:
            return moved
        predicted = dict(zip(moved.passages, predictions, strict=True))
        lines = threaded(
            lambda own: measure_line(own, [predicted[passage] for passage in own], self.band_hz),
            by_pair(moved.passages),
        )
        names = [line.name for line in lines]
        return replace(
            self, passages=with_gains(moved.passages, names, own_shapes_db(lines), self.band_hz)
        )

    def on_whole_samples(self, handset: Handset) -> tuple["Training", Handset]:
        """With any fraction of a sample that all the delays share moved into the output filter."""
        fraction, output = common_fraction(self.passages), handset.fir(OUTPUT)
        if not fraction:
            return self, handset
        size = 4 * LONG
        late = output.response(size) * np.exp(-2j * np.pi * fraction * np.fft.rfftfreq(size))
        return (
            replace(self, passages=[passage.delayed(-fraction) for passage in self.passages]),
            handset.with_blocks({OUTPUT: Fir.from_response(late, output.lead, len(output.taps))}),
        )

    def with_fitted_output(
        self, handset: Handset, length: int, split: Split = Split.TRAIN
    ) -> Handset:
        if not self.coherent:
            return handset
        longest = handset.with_blocks({OUTPUT: Fir(np.zeros(length))})
        return with_fitted_output(
            handset, self.batch(memory_of(longest), _RESPONSE_S, split), length
        )


def linear_fit(passages: Sequence[Passage], one_line: bool) -> tuple[Training, Handset]:
    """The best filter, and the passages as they stand against it."""
    band_hz, gain = _band_hz(passages), _typical_gain(having(passages, Split.FITTED))
    handset = Handset((Node(OUTPUT, (INPUT,), Fir(gain * np.eye(1, SHORT, LEAD)[0], LEAD)),))
    # Until there is a model to measure lines against, no pair is left louder than another.
    evened = [
        replace(p, gain_db=p.gain_db + 20 * np.log10(_typical_gain([p]) / gain)) for p in passages
    ]
    training = Training(passages if one_line else evened, band_hz, one_line)
    filtered = training.with_fitted_output(handset, SHORT)
    training = training.against(filtered, search=True)
    if not training.coherent:
        for _ in range(2):
            handset = optimised(handset, training.batch(SHORT, 30), 6)
            training = training.against(handset)
        return training, handset
    filtered = training.with_fitted_output(filtered, SHORT)
    training = training.against(filtered)
    short, long = (training.with_fitted_output(filtered, length) for length in (SHORT, LONG))
    short_loss, long_loss = training.validation_losses(short, long)
    # A long filter slows every later step, so it must gain a little more than a part does.
    return training, long if long_loss < short_loss - 0.02 else short


def _typical_gain(passages: Sequence[Passage]) -> float:
    gains = [np.linalg.norm(p.aligned) / np.linalg.norm(p.clean) + 1e-9 for p in passages]
    return float(np.exp(np.mean(np.log(gains))))


def _band_hz(passages: Sequence[Passage]) -> Band:
    """Where the real side is within 45 dB of its peak, and louder than in the pauses."""
    speech = [passage for passage in having(passages, Split.FITTED) if passage.like_speech][:100]
    heard = np.concatenate([power(spectra(p.aligned)[p.frames_in(Split.FITTED)]) for p in speech])
    order = np.argsort(np.concatenate([p.input_powers[p.frames_in(Split.FITTED)] for p in speech]))
    floor, loud = (
        heard[rows].mean(axis=0)
        for rows in (order[: len(order) // 10 + 1], order[len(order) // 2 :])
    )
    passed = loud > loud.max() * 10**-4.5
    clear = passed & (loud > 1.5 * floor)
    live = np.flatnonzero(clear if clear.sum() >= _LEAST_BAND_BINS else passed)
    low = int(np.clip(live[0], 3, 240 - _LEAST_BAND_BINS))
    return float(BIN_HZ[low]), float(BIN_HZ[np.clip(live[-1], low + _LEAST_BAND_BINS, 240)])
