"""What one recording of one calibration signal shows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from handsetlab.audio.signal import Audio
from handsetlab.measure.align import Alignment
from handsetlab.measure.faults import find_dropout, is_clipped
from handsetlab.measure.frequency_shift import unshifted
from handsetlab.measure.recordings import Recording, Take
from handsetlab.measure.results import HarmonicCurve, Response, Tone, TwoTone
from handsetlab.measure.signals import SWEEPS
from handsetlab.measure.sweeps import analyse_expsweep, analyse_sweep
from handsetlab.measure.tones import Lines, NotFoundError, tone_of, two_tone_of
from handsetlab.runtime.errors import HandsetlabError, concerning

ANALYSED = ("tone", "twotone", *SWEEPS)


@dataclass(frozen=True)
class Reading:
    """Each kind of signal fills its own fields. With a `problem`, all are empty."""

    take: Take
    tone: Tone | None = None
    heard_hz: tuple[tuple[float, float], ...] = ()
    """Each steady tone's frequency as sent and as heard."""
    two_tone: TwoTone | None = None
    response: Response | None = None
    curves: tuple[HarmonicCurve, ...] = ()
    alignment: Alignment | None = None
    is_steady: bool = True
    problem: str | None = None
    warning: str | None = None


def read_recording(
    recording: Recording, channel: int | None, checked: bool, shifts_hz: Mapping[int, float]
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
    lines = Lines(audio, signal)
    reading = Reading(
        take, heard_hz=lines.heard_hz, alignment=Alignment(lines.start_s), is_steady=lines.is_steady
    )
    if signal.kind == "twotone":
        return replace(reading, two_tone=two_tone_of(lines, signal))
    return replace(reading, tone=tone_of(lines, signal))
