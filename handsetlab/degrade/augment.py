"""A chain as a transform for training: arrays and tensors in, and the same kind out."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filter_design import resampler
from handsetlab.audio.filters import apply_filters
from handsetlab.audio.signal import Audio, join_channels
from handsetlab.degrade.chain import key_of_samples
from handsetlab.degrade.chain_file import ChainLike, load_chain
from handsetlab.runtime import limits
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, concerning
from handsetlab.runtime.randomness import generator, settled_seed
from handsetlab.runtime.tensors import is_tensor


class Augment:
    """A preset, a chain file or a `Chain`, applied to a share `p` of what it is given.

    With no `seed`, every call draws anew from the system's entropy, so workers and epochs differ
    however they were started. With one, the draws follow from it and the call's `key` alone.
    Audio comes back at its own rate and length, even through a chain that resamples.

        augment = Augment("call-centre")
        call = augment(samples, 16000)
    """

    @checked
    def __init__(self, chain: ChainLike, seed: int | None = None, *, p: float = 1.0) -> None:
        if not 0 <= p <= 1:
            raise UsageError(f"p is a probability from 0 to 1, not {p}.")
        self.chain, self.seed, self.p = load_chain(chain), seed, p
        self._latest: tuple[int, str] | None = None
        self._frozen = False

    def __repr__(self) -> str:
        return f"Augment({self.chain.name!r}, seed={self.seed}, p={self.p:g})"

    def __call__(
        self,
        samples: Any,
        sample_rate: int | None = None,
        key: object = None,
        *,
        seed: int | None = None,
    ) -> Any:
        """An array or a tensor shaped (frames,) or (channels, frames), as a new one of its kind.

        `key` names the utterance, and by default is a hash of its samples. A `seed`, such as the
        epoch, stands in for the transform's own. `Audio` and a row of a `datasets.Dataset` carry
        their own rate.
        """
        if isinstance(samples, Audio):
            if sample_rate not in (None, samples.rate_hz):
                raise UsageError(f"the audio is at {samples.rate_hz} Hz, not {sample_rate}.")
            return self._degraded(samples, key, seed)
        if isinstance(samples, Mapping):
            return self.row(samples, key=key, seed=seed)
        return _like(samples, self._array(_as_numpy(samples), sample_rate, key, seed))

    def batch(
        self,
        samples: Any,
        sample_rate: Any,
        lengths: Any = None,
        keys: Sequence[object] | None = None,
        *,
        seed: int | None = None,
    ) -> Any:
        """Each item of (batch, frames), (batch, channels, frames) or a list, with its own draws.

        Only the first `lengths` frames of each are heard. The padding comes back as it was.
        """
        is_list = isinstance(samples, list | tuple)
        out: Any = (
            [_as_numpy(item).copy() for item in samples] if is_list else _as_numpy(samples).copy()
        )
        if (not is_list and out.ndim < 2) or any(item.ndim == 0 for item in out):
            raise UsageError("a batch is shaped (batch, frames) or (batch, channels, frames).")
        frames = _checked_lengths(lengths, [item.shape[-1] for item in out])
        names = [None] * len(out) if keys is None else keys
        if isinstance(names, str) or not hasattr(names, "__len__") or len(names) != len(out):
            raise UsageError(f"keys must be a list with one for each of the {len(out)} items.")
        items = zip(out, frames, _rates_hz(sample_rate, len(out)), names, strict=True)
        for number, (item, length, rate_hz, key) in enumerate(items):
            with concerning(f"item {number}"):
                item[..., :length] = self._array(item[..., :length], rate_hz, key, seed)
        return list(map(_like, samples, out)) if is_list else _like(samples, out)

    def row(
        self,
        row: Mapping[str, Any],
        key: object = None,
        *,
        column: str = "audio",
        seed: int | None = None,
    ) -> dict[str, Any]:
        """For `datasets.Dataset.map`: a row whose `column` has an `array` and a `sampling_rate`."""
        try:
            sound = row[column]
            samples, rate_hz = sound["array"], sound["sampling_rate"]
        except (KeyError, TypeError, IndexError):
            raise UsageError(
                f"the row has no column '{column}' with an array and a sampling_rate. Name another "
                "with fn_kwargs={'column': ...} on augment.row, and map one row at a time."
            ) from None
        # The path is dropped, since it leads to the clean audio.
        return {column: {"array": self(samples, rate_hz, key, seed=seed), "sampling_rate": rate_hz}}

    def lhotse(self, manifest: Any) -> Any:
        """lhotse's cuts or recordings, one or a set, degraded when their audio is loaded.

        Each segment of a recording has its own draws, and a cut's padding stays silent.
        """
        from handsetlab.lhotse import with_transform

        return with_transform(manifest, self)

    def randomize_parameters(self, *_: object, **__: object) -> None:
        """For audiomentations: forget the latest draws."""
        self._latest = None

    def freeze_parameters(self) -> None:
        """For audiomentations: repeat the latest call's draws, as for a second take of it."""
        self._frozen = True

    def unfreeze_parameters(self) -> None:
        """For audiomentations: give each call its own draws again."""
        self._frozen = False

    def to_dict_private(self) -> dict[str, Any]:
        """For audiomentations, which cannot print a composition without it."""
        return {"__class_fullname__": "handsetlab.Augment", "chain": self.chain.name, "p": self.p}

    def __getstate__(self) -> dict[str, Any]:
        # `datasets` reuses an earlier result if the function pickles the same. It must not do so
        # when new draws are wanted, or when a file that the chain reads has changed.
        identity = os.urandom(8).hex() if self.seed is None else self.chain.fingerprint()
        latest = self._latest if self._frozen else None
        return vars(self) | {"_identity": identity, "_latest": latest}

    def _array(self, array: NDArray[Any], rate_hz: Any, key: object, seed: int | None) -> Any:
        if rate_hz is None:
            raise UsageError("give the sample rate too, as in augment(samples, 16000).")
        if array.ndim not in (1, 2) or (array.ndim == 2 and len(array) > limits.MAX_CHANNELS):
            raise UsageError(
                f"samples shaped {array.shape} are not (frames,) or (channels, frames). Transpose "
                "them if frames come first, or give a batch to augment.batch."
            )
        out = self._degraded(Audio(array.T, _plain(rate_hz)), key, seed).samples.T
        if array.dtype.kind == "i":
            out = np.rint(out * 32768).clip(-32768, 32767)
        return np.ascontiguousarray(out, array.dtype)

    def _degraded(self, audio: Audio, key: object, seed: int | None) -> Audio:
        origin = self._latest if self._frozen else None
        if origin is None:
            seed = self.seed if seed is None else _plain(seed)
            if key is None:
                key = "" if seed is None else key_of_samples(audio.samples)
            origin = self._latest = settled_seed(seed), str(_plain(key))
        if self.p < 1 and generator(*origin, "augment").random() >= self.p:
            return audio.with_samples(audio.samples.copy())
        # A channel at a time, since each may be drawn a rate of its own.
        sides = [
            _restored(self.chain.run(side, *origin, channel=number).audio, side)
            for number, side in enumerate(audio.channels())
        ]
        return sides[0] if audio.samples.ndim == 1 else join_channels(sides)


def _restored(out: Audio, given: Audio) -> Audio:
    """`out` at the rate and the length of `given`."""
    if out.rate_hz == given.rate_hz and len(out) == len(given):
        return out
    return apply_filters(out, (resampler(out.rate_hz, given.rate_hz),), len(given))


def _rates_hz(sample_rate: Any, count: int) -> list[Any]:
    """One rate for all, or one for each item, as a loader collates them."""
    if not np.ndim(given := _as_numpy(sample_rate)):
        return [sample_rate] * count
    if given.shape != (count,):
        raise UsageError(f"give one sample rate, or one for each of the {count} items.")
    return list(given)


def _checked_lengths(lengths: Any, frames: list[int]) -> list[int]:
    if lengths is None:
        return frames
    given = _as_numpy(lengths)
    if given.shape != (len(frames),) or given.dtype.kind not in "iuf":
        raise UsageError(f"lengths must have one number for each of the {len(frames)} items.")
    if given.dtype.kind == "f" and len(given) and ((given % 1).any() or given.max() <= 1):
        raise UsageError(
            "lengths are whole numbers of frames. If yours are shares, multiply them by the "
            "batch's frames and round them."
        )
    if ((given < 0) | (given > frames)).any():
        raise UsageError(f"a length lies outside its item, which has at most {max(frames)} frames.")
    return [int(length) for length in given]


def _plain(value: Any) -> Any:
    """A number as Python's own, since a loader makes tensors of rates and indices."""
    return value.item() if getattr(value, "shape", None) == () else value


def _as_numpy(samples: Any) -> NDArray[Any]:
    if is_tensor(samples):
        has_no_numpy_type = samples.dtype == sys.modules["torch"].bfloat16
        array: NDArray[Any] = (samples.float() if has_no_numpy_type else samples).numpy(force=True)
        return array
    try:
        return np.asarray(samples)
    except ValueError as error:
        raise UsageError(f"the samples cannot be made into an array: {error}") from None


def _like(given: Any, array: NDArray[Any]) -> Any:
    if is_tensor(given):
        return sys.modules["torch"].from_numpy(array).to(given.device, given.dtype)
    return array
