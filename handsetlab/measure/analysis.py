"""From a folder of recordings to a measurement: the one analysis behind `measure` and `analyse`."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import TypeVar

from handsetlab.audio.signal import Audio
from handsetlab.measure import repeats
from handsetlab.measure.align import Alignment
from handsetlab.measure.faults import find_dropout, is_clipped
from handsetlab.measure.frequency_shift import Detuning, detuning_of, unshifted
from handsetlab.measure.linearity import linearity
from handsetlab.measure.recordings import (
    Session,
    Take,
    TakeFile,
    find_recordings,
    load_session,
    recordings_folder,
)
from handsetlab.measure.results import (
    HarmonicCurve,
    MeasuredResponse,
    Measurement,
    Recheck,
    ToneReading,
    TwoTone,
)
from handsetlab.measure.rig import Rig, load_rig
from handsetlab.measure.signals import SLOW_SWEEP, SWEEPS, calibration_signals
from handsetlab.measure.sweeps import analyse_expsweep, analyse_sweep
from handsetlab.measure.tones import LineSpectrum, NotFoundError, tone_of, two_tone_of
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.runtime.writing import StrPath

ANALYSED = ("tone", "twotone", *SWEEPS)
T = TypeVar("T")

# Lines are looked for within this distance, so tones that stray further fit no one detuning.
_MISFIT_HZ = 3.0


@dataclass(frozen=True)
class Reading:
    """Each kind of signal fills its own fields. With a `problem`, all are empty."""

    take: Take
    tone: ToneReading | None = None
    heard_hz: tuple[tuple[float, float], ...] = ()
    """Each steady tone's frequency as sent and as heard."""
    two_tone: TwoTone | None = None
    response: MeasuredResponse | None = None
    curves: tuple[HarmonicCurve, ...] = ()
    alignment: Alignment | None = None
    is_steady: bool = True
    problem: str | None = None
    warning: str | None = None


def read_recording(
    recording: TakeFile, channel: int | None, checked: bool, shifts_hz: Mapping[int, float]
) -> Reading:
    """`checked` recordings were looked over for clipping and dropouts when they were made.

    `shifts_hz` has the frequency shift to take out of each repeat.
    """
    take, name = recording.take, recording.path.name
    try:
        audio = recording.read(channel)
        with concerning(recording.path):
            if not (checked or audio.samples.any()):
                raise HandsetlabError("it is silent. Record it again.")
            in_tune = unshifted(audio, shifts_hz.get(take.repeat, 0.0))
            reading = _reading(take, in_tune)
    except NotFoundError as error:
        return Reading(take, warning=f"{error} It is left out.")
    except HandsetlabError as error:
        return Reading(take, problem=str(error))
    if checked or not reading.alignment:
        return reading
    if is_clipped(audio):
        doubt = "the recorder clipped, so its distortion is not the device's alone"
    elif dropout := find_dropout(take.signal.audio(), in_tune, reading.alignment, take.signal):
        doubt = f"it breaks off {dropout.time_s:.2f} s into the signal, as after a dropout"
    else:
        return reading
    return replace(reading, warning=f"{name}: {doubt}. Record it again.")


def _reading(take: Take, audio: Audio) -> Reading:
    signal = take.signal
    if signal.kind in SWEEPS:
        response, impulse = analyse_sweep(audio, signal)
        return Reading(
            take,
            response=response,
            curves=tuple(analyse_expsweep(audio, signal)) if signal.kind == "expsweep" else (),
            alignment=Alignment(impulse.delay_s(audio)),
        )
    lines = LineSpectrum(audio, signal)
    reading = Reading(
        take, heard_hz=lines.heard_hz, alignment=Alignment(lines.start_s), is_steady=lines.is_steady
    )
    if signal.kind == "twotone":
        return replace(reading, two_tone=two_tone_of(lines, signal))
    return replace(reading, tone=tone_of(lines, signal))


@checked
def analyse(
    recordings: StrPath,
    *,
    rig: StrPath | Rig | None = None,
    channel: int | None = None,
    name: str | None = None,
    notes: str | None = None,
    calibrated: bool = False,
    jobs: Jobs = 1,
) -> Measurement:
    """Analyse a folder of recordings that are named as the calibration signals are.

    Each may have its own rate, delay, polarity and drift, and any may be missing. `calibrated`
    says that the playing level was set against a sound level meter.
    """
    folder = recordings_folder(recordings)
    loudspeaker = rig if rig is None or isinstance(rig, Rig) else load_rig(rig)
    session = load_session(folder)
    files = find_recordings(folder)
    found = [file for file in files if file.take.signal.kind in ANALYSED]
    task = partial(read_recording, channel=channel, checked=session is not None, shifts_hz={})
    # The tones come first, since they show any frequency shift, which would smear a sweep.
    steady = [file for file in found if file.take.signal.frequencies_hz]
    everything = list(parallel_map(task, steady, jobs=jobs, label="Analysing tones"))
    markers = (task(file) for file in files if file.take.signal.kind == "marker")
    detunings = _detunings(everything or markers)
    shifts_hz = {repeat: detuning.shift_hz for repeat, detuning in detunings.items()}
    swept = [file for file in found if not file.take.signal.frequencies_hz]
    task = partial(task, shifts_hz=shifts_hz)
    everything += parallel_map(task, swept, jobs=jobs, label="Analysing sweeps")
    detuning = max(detunings.values(), key=lambda own: abs(own.shift_hz), default=None)
    problems = [reading.problem for reading in everything if reading.problem]
    warnings = [reading.warning for reading in everything if reading.warning]
    readings = [reading for reading in everything if not reading.take.recheck]
    if not any(reading.alignment for reading in readings):
        cause = [*problems, *warnings, "it holds no tones or sweeps."][0]
        raise HandsetlabError(f"{folder}: no recording can be analysed. {cause}")

    tones = _merged(
        (reading.tone for reading in readings),
        repeats.merge_tones,
        lambda t: (t.frequency_hz, t.input_db),
    )
    pairs = _merged(
        (reading.two_tone for reading in readings),
        repeats.merge_two_tones,
        lambda pair: (*pair.frequencies_hz, pair.input_db),
    )
    curves = _merged(
        (curve for reading in readings for curve in reading.curves),
        repeats.merge_curves,
        lambda curve: (curve.input_db, curve.order),
    )
    responses = _responses(readings)
    if loudspeaker:
        responses = [loudspeaker.divide_response(response) for response in responses]
        tones = [loudspeaker.divide_tone(tone, responses) for tone in tones]
        pairs = [loudspeaker.divide_two_tone(pair, responses) for pair in pairs]
        curves = [loudspeaker.divide_curve(curve, responses) for curve in curves]

    sweeps = [reading.alignment for reading in readings if reading.response and reading.alignment]
    timed = sweeps or [reading.alignment for reading in readings if reading.alignment]
    made = session or Session(command="", name=folder.resolve().name, source={}, simulated=False)
    rig_path = str(loudspeaker.path) if loudspeaker else None
    return Measurement(
        command="analyse",
        seed=made.seed,
        chain=made.chain,
        settings={"recordings": str(folder), "rig": rig_path, "channel": channel} | made.settings,
        name=name or made.name,
        tones=tones,
        responses=responses,
        harmonic_curves=curves,
        two_tones=pairs,
        linearity=linearity(tones, responses),
        simulated=made.simulated,
        calibrated=calibrated or made.calibrated,
        rig=rig_path,
        notes=notes or made.notes,
        latency_s=round(median(alignment.delay_s for alignment in timed) - made.lead_s, 5),
        drift_ppm=detuning.drift_ppm if detuning else None,
        frequency_shift_hz=detuning.shift_hz if detuning else None,
        recheck=_recheck(everything),
        missing=_missing(found, session),
        problems=problems,
        warnings=[*_tuning_warnings(detuning, readings), *made.warnings, *warnings],
    )


def _merged(
    takes: Iterable[T | None],
    merge: Callable[[Sequence[T]], T],
    key: Callable[[T], tuple[Hashable, ...]],
) -> list[T]:
    groups: dict[tuple[Hashable, ...], list[T]] = {}
    for take in takes:
        if take is not None:
            groups.setdefault(key(take), []).append(take)
    return [merge(groups[shared]) for shared in sorted(groups)]


def _responses(readings: Sequence[Reading]) -> list[MeasuredResponse]:
    """At each level the paper's linear sweep, or else another that was recorded there."""
    by_level: dict[float, MeasuredResponse] = {}
    for kind in reversed(SWEEPS):
        takes = (reading.response for reading in readings if reading.take.signal.kind == kind)
        for response in _merged(takes, repeats.merge_responses, lambda r: (r.input_db,)):
            by_level[response.input_db] = response
    return [by_level[level_db] for level_db in sorted(by_level)]


def _detunings(readings: Iterable[Reading]) -> dict[int, Detuning]:
    """For each repeat, since a chain draws its shift anew for each."""
    heard_hz: dict[int, list[tuple[float, float]]] = {}
    for reading in readings:
        if not (reading.tone and reading.tone.fundamental_db <= reading.tone.noise_floor_db):
            heard_hz.setdefault(reading.take.repeat, []).extend(reading.heard_hz)
    return {repeat: found for repeat, pairs in heard_hz.items() if (found := detuning_of(pairs))}


def _tuning_warnings(detuning: Detuning | None, readings: Sequence[Reading]) -> list[str]:
    warnings = []
    if detuning and detuning.misfit_hz > _MISFIT_HZ:
        warnings.append(
            "The tones came back at other frequencies, which neither one frequency shift nor a "
            "clock explains. Each is read where it came back."
        )
    elif detuning and detuning.shift_hz:
        warnings.append(
            f"The channel has a frequency shift of {detuning.shift_hz:+.1f} Hz. Each reading is "
            "given against the frequency that was sent."
        )
    if wavering := sum(not (reading.is_steady or reading.warning) for reading in readings):
        warnings.append(
            f"In {wavering} of the takes the tone wavers, as with flutter, jitter or lost packets. "
            "Its level there includes its sidebands, and the sweeps may read low."
        )
    return warnings


def _recheck(readings: Sequence[Reading]) -> Recheck | None:
    for last in readings:
        for first in readings:
            again = last.take.recheck and not first.take.recheck
            if again and first.take.signal == last.take.signal and first.tone and last.tone:
                return Recheck(
                    frequency_hz=last.tone.frequency_hz,
                    input_db=last.tone.input_db,
                    change_db=round(last.tone.fundamental_db - first.tone.fundamental_db, 3),
                )
    return None


def _missing(found: Sequence[TakeFile], session: Session | None) -> list[str]:
    """The signals of the session's plan, or of the standard set, that have no recording."""
    present = {recording.take.signal.name for recording in found}
    planned = [s.name for s in calibration_signals(kinds=ANALYSED) if s != SLOW_SWEEP]
    if session:
        planned = [name for name in session.settings["signals"] if name.startswith(ANALYSED)]
    elif present.difference(planned, [SLOW_SWEEP.name]):
        return []
    return [name for name in planned if name not in present]
