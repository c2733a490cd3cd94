"""Material from bench recordings of the calibration signals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress

import numpy as np

from handsetlab.audio.files import rate_of
from handsetlab.audio.signal import Audio
from handsetlab.degrade.twin.model import Twin
from handsetlab.degrade.twin.parts import RATE_HZ, Values
from handsetlab.measure.recordings import (
    AlignedRecording,
    Recording,
    aligned_recordings,
    find_recordings,
)
from handsetlab.measure.rig import Rig
from handsetlab.measure.signals import SPEAKING_DB, SWEEPS
from handsetlab.measure.twin.frames import BIN_HZ, FRAME, power, spectra
from handsetlab.measure.twin.lines import assemble, measure_line, with_lines
from handsetlab.measure.twin.material import Material, gather
from handsetlab.measure.twin.model import Model
from handsetlab.measure.twin.pairs import Pair, Typical, join
from handsetlab.measure.twin.takes import Take
from handsetlab.runtime.errors import because, concerning
from handsetlab.runtime.writing import StrPath

_FOUND = 0.2
_ONE_LINE_DB = 1.0
_COMPARED = (BIN_HZ >= 500) & (BIN_HZ <= 3000)


@dataclass(frozen=True, eq=False)
class Bench:
    """`tones` take no part in the fit, and so can check it.

    `calls` are recordings that seem each to have come over a line of its own.
    """

    material: Material
    pairs: list[Pair]
    tones: list[Recording]
    calls: list[Take]
    rate_hz: int

    def twin(self, model: Model) -> Twin:
        material = self.material
        twin = assemble(material, model, material.fit)
        free = replace(material, setting=replace(material.setting, one_line=False))
        lines = [measure_line(free, model, free.prepared(take)) for take in self.calls]
        gains_db = [
            20 * np.log10(each.line.gains(BIN_HZ[_COMPARED], twin.band_hz)) for each in lines
        ]
        # What the handset's own level dependence explains is no difference between lines.
        if lines and np.sqrt(np.var(gains_db, axis=0).mean()) > _ONE_LINE_DB:
            return with_lines(twin, lines)
        return twin


def heard_by_handset(sent: Audio, rig: Rig | None) -> Audio:
    return rig.filter(sent.rate_hz)(sent) if rig else sent


def open_bench(
    folder: StrPath, rig: Rig | None, *, channel: int | None, seed: int, threads: int
) -> Bench:
    """The probe stands in for speech. Sweeps and noise add the levels and bands that it lacks."""
    recordings = [each for each in find_recordings(folder) if not each.take.recheck]
    probes = [_probe(r, rig, channel) for r in recordings if r.take.signal.kind == "probe"]
    wide = list(aligned_recordings(folder, (*SWEEPS, "noise"), channel=channel))
    pairs = [*(pair for pair, _ in probes), *map(_pair, wide)]
    wide = [each for each in wide if each.alignment.match >= _FOUND]
    others = [
        Take(each.signal.name, heard_by_handset(each.sent, rig).samples, each.recorded.samples)
        for each in wide
    ]
    speech = [take for pair, take in probes if not pair.left_out]
    calls: list[Take] = []
    if not speech:
        speech, others = others, []
    elif _lines_differ(wide):
        # Under white noise or a loud sweep, a line's own noise cannot be told from model error.
        quiet = [r.signal.kind in SWEEPS and r.signal.level_db <= SPEAKING_DB for r in wide]
        speech, calls, others = speech[:1], [*speech, *compress(others, quiet)], []
    else:
        others = [t for t, each in zip(others, wide, strict=True) if each.signal.kind != "expsweep"]
    if not speech:
        causes = [each.left_out or "" for each in pairs]
        raise because(f"{folder}: a twin needs a recording of the probe, or of sweeps.", causes)
    with concerning(folder):
        material = gather(speech, others, most_s=300, one_line=True, seed=seed, threads=threads)
    tones = [r for r in recordings if r.take.signal.kind == "tone" and r.take.repeat == 1]
    rate_hz = min(RATE_HZ, *(rate_of(each.path) for each in recordings))
    return Bench(material, pairs, tones, calls, rate_hz)


def _probe(recording: Recording, rig: Rig | None, channel: int | None) -> tuple[Pair, Take]:
    sent = heard_by_handset(recording.take.signal.audio(), rig)
    pair, take = join(Pair(recording.take.name, str(recording.path)), sent, recording.read(channel))
    return Typical(0, 0).judged(pair), take


def _pair(each: AlignedRecording) -> Pair:
    way, name = each.alignment, each.signal.name
    cause = f"{each.path}: {name} was not found in it." if way.match < _FOUND else None
    return Pair(name, str(each.path), cause, way.delay_s, way.polarity, way.drift_ppm, way.match)


def _lines_differ(recordings: Sequence[AlignedRecording]) -> bool:
    """Whether sweeps of one level came back with different responses."""
    sweeps = [(r.signal.level_db, _gains_db(r)) for r in recordings if r.signal.kind in SWEEPS]
    gaps_db = [
        np.sqrt(np.mean((first - second) ** 2))
        for (level_db, first), (other_db, second) in combinations(sweeps, 2)
        if level_db == other_db >= SPEAKING_DB - 10
    ]
    return bool(gaps_db) and bool(np.mean(gaps_db) > _ONE_LINE_DB)


def _gains_db(sweep: AlignedRecording) -> Values:
    sent, heard = (power(spectra(s.samples, FRAME // 4)) for s in (sweep.sent, sweep.recorded))
    # Weighing each frame by what was sent in that bin keeps harmonics and noise out.
    return 10 * np.log10((sent * heard).sum(axis=0) / (sent * sent).sum(axis=0) + 1e-20)[_COMPARED]
