"""Material from bench recordings of the calibration signals."""

from dataclasses import dataclass, replace

from handsetlab.audio.files import rate_of
from handsetlab.audio.signal import Audio
from handsetlab.degrade.steps.twin_parts import RATE_HZ
from handsetlab.measure.recordings import Recording, aligned_recordings, find_recordings
from handsetlab.measure.rig import Rig
from handsetlab.measure.signals import SPEAKING_DB, SWEEPS
from handsetlab.measure.twin.material import Material, gather
from handsetlab.measure.twin.pairs import Pair, Typical, join
from handsetlab.measure.twin.takes import Take
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.writing import StrPath

_FOUND = 0.2


@dataclass(frozen=True, eq=False)
class Bench:
    """`tones` take no part in the fit, and so can check it."""

    material: Material
    pairs: list[Pair]
    tones: list[Recording]
    rate_hz: int


def heard_by_handset(sent: Audio, rig: Rig | None) -> Audio:
    return rig.filter(sent.rate_hz)(sent) if rig else sent


def open_bench(
    folder: StrPath, rig: Rig | None, *, channel: int | None, seed: int, threads: int
) -> Bench:
    """The probe stands in for speech. Sweeps and noise add the levels and bands that it lacks."""
    recordings = [each for each in find_recordings(folder) if not each.take.recheck]
    pairs, speech, others = [], [], []
    for recording in recordings:
        if recording.take.signal.kind == "probe":
            sent = heard_by_handset(recording.take.signal.audio(), rig)
            named = Pair(recording.take.name, str(recording.path))
            found, take = join(named, sent, recording.read(channel))
            pairs.append(Typical(0, 0).judged(found))
            speech += [take] * (not pairs[-1].left_out)
    for each in aligned_recordings(folder, (*SWEEPS, "noise"), channel=channel):
        way = each.alignment
        found = Pair(each.signal.name, str(each.path), None, way.delay_s, way.polarity)
        found = replace(found, drift_ppm=way.drift_ppm, coherence=way.match)
        if way.match < _FOUND:
            found = replace(found, left_out=f"{each.path}: {each.signal.name} was not found in it.")
        elif not speech or each.signal.kind in ("sweep", "noise"):
            sent = heard_by_handset(each.sent, rig)
            others.append(Take(each.signal.name, sent.samples, each.recorded.samples))
        else:
            continue
        pairs.append(found)
    if not speech and not others:
        causes = [each.left_out or "" for each in pairs[:5]]
        raise HandsetlabError(
            "\n  ".join(
                [f"{folder}: a twin needs a recording of the probe, or of sweeps.", *causes]
            )
        )
    with concerning(folder):
        groups = (speech, others) if speech else (others, [])
        material = gather(*groups, one_line=True, seed=seed, threads=threads)
    tones = [r for r in recordings if r.take.signal.kind == "tone" and r.take.repeat == 1]
    rate_hz = min(RATE_HZ, *(rate_of(each.path) for each in recordings))
    return Bench(replace(material, speech_db=SPEAKING_DB), pairs, tones, rate_hz)
