"""A fit to bench recordings of the calibration signals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from handsetlab.audio.files import rate_of
from handsetlab.audio.filter_design import WIDE_SHARE, resample
from handsetlab.audio.levels import centred
from handsetlab.audio.signal import Audio
from handsetlab.degrade.twin.blocks import RATE_HZ, Values
from handsetlab.degrade.twin.model import Twin
from handsetlab.fit.twin.alignment import DelayTrack
from handsetlab.fit.twin.fitter import Fitted, Fitter
from handsetlab.fit.twin.frames import BIN_HZ, power, spectra
from handsetlab.fit.twin.lines import with_lines
from handsetlab.fit.twin.pairs import Pair, join
from handsetlab.fit.twin.passages import Passage, by_pair, cut
from handsetlab.fit.twin.realignment import with_own_phase
from handsetlab.measure.recordings import (
    AlignedRecording,
    TakeFile,
    aligned_recordings,
    find_recordings,
)
from handsetlab.measure.rig import Rig
from handsetlab.measure.signals import SPEAKING_DB, SWEEPS
from handsetlab.runtime.errors import because, concerning
from handsetlab.runtime.writing import StrPath

# The coherence under which a file holds something other than its signal.
_FOUND = 0.2
# Two sweeps over one line agree within this, noise and all.
_ONE_LINE_DB = 1.0
# As for any recording on the bench.
_LONGEST_PROBE_S = 120.0
# Inside the band of every line, and away from its steep edges.
_COMPARED = (BIN_HZ >= 500) & (BIN_HZ <= 3000)


@dataclass(frozen=True, eq=False)
class Bench:
    """`tones` take no part in the fit, and so can check it.

    `calls` are recordings that seem each to have come over a line of its own.
    """

    fitter: Fitter
    pairs: list[Pair]
    tones: list[TakeFile]
    calls: list[Passage]
    rate_hz: int

    def twin(self, fitted: Fitted) -> Twin:
        shared = fitted.shared
        calls = [with_own_phase(call, shared.handset(call.clean)) for call in self.calls]
        lines = [shared.line_of(call) for call in by_pair(calls)]
        return with_lines(fitted.twin, lines, by_level=False) if lines else fitted.twin


def heard_by_handset(sent: Audio, rig: Rig | None) -> Audio:
    return rig.filter(sent.rate_hz)(sent) if rig else sent


def open_bench(folder: StrPath, rig: Rig | None, *, channel: int | None, seed: int) -> Bench:
    """The probe stands in for speech. Sweeps and noise add the levels and bands that it lacks."""
    recordings = [found for found in find_recordings(folder) if not found.take.recheck]
    probes = [_probe(r, rig, channel) for r in recordings if r.take.signal.kind == "probe"]
    wide = list(aligned_recordings(folder, (*SWEEPS, "noise"), channel=channel))
    pairs = [*(pair for pair, _ in probes), *map(_pair, wide)]
    wide = [found for found in wide if found.alignment.match >= _FOUND]
    speech = [passage for _, passages in probes for passage in passages]
    others: list[Passage] = []
    calls: list[Passage] = []
    if not speech:
        speech = _passages(wide, rig, like_speech=True)
    elif _lines_differ(wide):
        # Under white noise or a loud sweep, a line's own noise cannot be told from model error.
        quiet = [r for r in wide if r.signal.kind in SWEEPS and r.signal.level_db <= SPEAKING_DB]
        speech, calls = by_pair(speech)[0], [*speech, *_passages(quiet, rig)]
    else:
        others = _passages([found for found in wide if found.signal.kind != "expsweep"], rig)
    if not speech:
        causes = [pair.left_out or "" for pair in pairs]
        raise because(f"{folder}: a twin needs a recording of the probe, or of sweeps.", causes)
    with concerning(folder):
        fitter = Fitter([*speech, *others], seed, one_line=True)
        if others and not fitter.training.coherent:
            # Fitted by their spectra alone, sweeps and noise hide the distortion that speech shows.
            fitter = Fitter(speech, seed, one_line=True)
    tones = [r for r in recordings if r.take.signal.kind == "tone" and r.take.repeat == 1]
    rate_hz = min(RATE_HZ, *(rate_of(found.path) for found in recordings))
    return Bench(fitter, pairs, tones, calls, rate_hz)


def _passages(
    recordings: Sequence[AlignedRecording], rig: Rig | None, like_speech: bool = False
) -> list[Passage]:
    passages = []
    for found in recordings:
        sides = heard_by_handset(found.sent, rig), centred(found.recorded)
        sent, heard = (resample(side, RATE_HZ, WIDE_SHARE).samples for side in sides)
        passages += cut(found.path.stem, sent, heard, DelayTrack.steady(0, len(sent)))
    return [replace(passage, like_speech=like_speech) for passage in passages]


def _probe(recording: TakeFile, rig: Rig | None, channel: int | None) -> tuple[Pair, list[Passage]]:
    sent = heard_by_handset(recording.take.signal.audio(), rig)
    return join(
        Pair(recording.take.name, str(recording.path)),
        sent,
        recording.read(channel),
        _LONGEST_PROBE_S,
    )


def _pair(found: AlignedRecording) -> Pair:
    way, name = found.alignment, found.signal.name
    cause = f"{found.path}: {name} was not found in it." if way.match < _FOUND else None
    return Pair(name, str(found.path), cause, way.delay_s, way.polarity, way.drift_ppm, way.match)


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
    sent, heard = (power(spectra(s.samples)) for s in (sweep.sent, sweep.recorded))
    # Weighing each frame by what was sent in that bin keeps harmonics and noise out.
    return 10 * np.log10((sent * heard).sum(axis=0) / (sent * sent).sum(axis=0) + 1e-20)[_COMPARED]
