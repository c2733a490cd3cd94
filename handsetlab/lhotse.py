"""A chain as a lazy transform of lhotse's. Import this before reading a manifest that has one."""

import tomllib
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from lhotse import CutSet, Recording, RecordingSet
from lhotse.augmentation import AudioTransform
from lhotse.cut import Cut, MixedCut, PaddingCut
from lhotse.utils import fastcopy

from handsetlab.audio.signal import Samples
from handsetlab.degrade.augment import Augment
from handsetlab.degrade.chain import Chain, key_of_samples
from handsetlab.degrade.chain_file import chain_from_table, chain_text, load_chain, preset_names
from handsetlab.degrade.step import step_kinds
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.randomness import derive_seed, settled_seed


@dataclass
class HandsetlabAugment(AudioTransform):  # type: ignore[misc]
    """`chain` is a preset's name or a chain file's text, so a manifest holds all that it needs."""

    chain: str
    seed: int
    key: str
    p: float = 1.0

    def __call__(self, samples: Samples, sampling_rate: int) -> Samples:
        # Segments of one recording share this transform. Draws that they shared would be a clue to
        # their speaker, so each has a seed of its own.
        seed = derive_seed(self.seed, key_of_samples(np.ascontiguousarray(samples)))
        kinds: tuple[type, ...] = tuple(step_kinds().values())
        augment = _augment(self.chain, self.p, kinds)
        return augment(samples, sampling_rate, self.key, seed=seed)

    def reverse_timestamps(
        self, offset: float, duration: float | None, sampling_rate: int
    ) -> tuple[float, float | None]:
        return offset, duration


@lru_cache(maxsize=32)
def _augment(stored: str, p: float, kinds: tuple[type, ...]) -> Augment:
    """`kinds` is here so that a step which is defined anew is loaded anew."""
    if stored in preset_names():
        return Augment(stored, p=p)
    return Augment(chain_from_table(tomllib.loads(stored), Path()), p=p)


def with_transform(manifest: Any, augment: Augment) -> Any:
    """What `Augment.lhotse` does."""
    add = partial(_with_transform, augment, _stored(augment.chain))
    return manifest.map(add) if isinstance(manifest, CutSet | RecordingSet) else add(manifest)


def _stored(chain: Chain) -> str:
    if chain.name in preset_names() and chain == _preset(chain.name):
        return chain.name
    return chain_text(chain, None)


_preset = lru_cache(load_chain)


def _with_transform(augment: Augment, stored: str, item: Any) -> Any:
    if not isinstance(item, Cut | Recording):
        raise UsageError(
            f"a cut, a recording or a set of either is needed, not {type(item).__name__}."
        )
    transform = HandsetlabAugment(stored, settled_seed(augment.seed), item.id, augment.p)
    return _appended(item, transform)


def _appended(item: Any, transform: HandsetlabAugment) -> Any:
    if isinstance(item, Recording):
        return fastcopy(item, transforms=[*(item.transforms or ()), transform])
    if isinstance(item, PaddingCut):
        return item
    if not item.has_recording:
        raise UsageError(f"the cut {item.id} has no recording, so there is no audio to degrade.")
    if not isinstance(item, MixedCut):
        return fastcopy(item.drop_features(), recording=_appended(item.recording, transform))
    item = item.drop_features() if not item.transforms else item
    if item.transforms or sum(not isinstance(track.cut, PaddingCut) for track in item.tracks) > 1:
        return fastcopy(item, transforms=[*(item.transforms or ()), transform])
    # Speech with padding, which is neither heard nor filled.
    tracks = [fastcopy(track, cut=_appended(track.cut, transform)) for track in item.tracks]
    return fastcopy(item, tracks=tracks)
