"""`measure`: play the calibration signals through a channel, keep each take, and analyse them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from handsetlab.audio.files import read, write
from handsetlab.audio.signal import Channel
from handsetlab.degrade.chain_file import ChainLike
from handsetlab.measure.analysis import analyse
from handsetlab.measure.readings import ANALYSED
from handsetlab.measure.recorder import Recorder, joined_notes, require_same_level
from handsetlab.measure.recordings import (
    RECORDINGS_FOLDER,
    SESSION_FILE,
    Session,
    Take,
    load_session,
)
from handsetlab.measure.results import Measurement
from handsetlab.measure.rig import load_rig
from handsetlab.measure.signals import (
    MARKER_HZ,
    SPEAKING_DB,
    Signal,
    calibration_signals,
    signal_named,
)
from handsetlab.measure.tones import analyse_tone
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, concerning
from handsetlab.runtime.folders import check_folder, claim_folder
from handsetlab.runtime.progress import Say, silently, tracked
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath, write_bytes

MAX_REPEATS = 100
_HARMFUL_DB = 85


@checked
def measure_channel(
    channel: Channel | ChainLike,
    out: StrPath,
    *,
    signals: Sequence[Signal] | None = None,
    repeats: int = 1,
    rig: StrPath | None = None,
    name: str | None = None,
    notes: str | None = None,
    seed: int = 0,
    jobs: Jobs = 1,
    say: Say = silently,
) -> Measurement:
    """Measure a `SoundCard`, a chain or any function from `Audio` to `Audio`.

    Each take goes to `out/recordings` as soon as it is made, and a later call goes on from there.
    A chain draws its random values once for each repeat, so that one repeat sees one device.
    """
    if not 1 <= repeats <= MAX_REPEATS:
        raise UsageError(f"--repeats {repeats}: choose from 1 to {MAX_REPEATS}.")
    chosen = sorted(calibration_signals() if signals is None else signals, key=lambda s: s.level_db)
    if not any(signal.kind in ANALYSED for signal in chosen):
        raise UsageError(f"--only: there would be nothing to analyse. Add {' or '.join(ANALYSED)}.")
    loudspeaker = None if rig is None else load_rig(rig)
    recorder = Recorder(channel, seed, say)
    inputs = [*([] if rig is None else [rig]), *(recorder.chain.files() if recorder.chain else [])]
    check_folder(Path(out), "measure", inputs)
    folder = Path(out) / RECORDINGS_FOLDER
    plan = _plan(chosen, repeats)
    earlier = _earlier_session(folder, recorder, plan)
    session = Session(
        command="measure",
        seed=seed if recorder.chain else None,
        chain=recorder.chain.to_table() if recorder.chain else None,
        settings={"signals": [signal.name for signal in chosen], "repeats": repeats}
        | ({} if recorder.chain else recorder.source()),
        name=name or (earlier.name if earlier else recorder.name),
        source=recorder.source(),
        simulated=recorder.chain is not None,
        lead_s=recorder.lead_s,
        calibrated=recorder.source().get("meter_db") is not None,
        notes=joined_notes(earlier.notes if earlier else "", notes),
        warnings=earlier.warnings if earlier else [],
    )
    claim_folder(Path(out), "measure")
    _record(recorder, plan, folder, session, say)
    # A process that holds a sound card open cannot safely fork.
    measured = analyse(folder, rig=loudspeaker, jobs=jobs if recorder.chain else 1)
    return replace(measured, command="measure")


def _plan(signals: Sequence[Signal], repeats: int) -> list[Take]:
    """From quiet to loud, and at the end the tone nearest to speaking level once more."""
    takes = [
        Take(signal, repeat)
        for signal in signals
        for repeat in range(1, (repeats if signal.kind in ANALYSED else 1) + 1)
    ]
    reference = _reference(signals)
    return [*takes, Take(reference, recheck=True)] if reference else takes


def _reference(signals: Sequence[Signal]) -> Signal | None:
    return min(
        (signal for signal in signals if signal.kind == "tone"),
        key=lambda s: (abs(s.level_db - SPEAKING_DB), abs(s.frequencies_hz[0] - MARKER_HZ)),
        default=None,
    )


def _path(folder: Path, take: Take) -> Path:
    return folder / f"{take.name}.wav"


def _earlier_session(folder: Path, recorder: Recorder, plan: Sequence[Take]) -> Session | None:
    """The session to go on with. Simulated takes that no longer belong are cleared away."""
    earlier = load_session(folder)
    takes = [path for path in folder.glob("*.wav") if signal_named(path.name)]
    if not takes:
        return None
    if earlier and earlier.simulated and recorder.chain:
        same = earlier.source == recorder.source()
        for path in set(takes).difference(_path(folder, take) for take in plan if same):
            path.unlink()
        return earlier if same else None
    with concerning(folder):
        recorder.go_on_from(earlier.source if earlier else {})
    return earlier


def _record(
    recorder: Recorder, plan: Sequence[Take], folder: Path, session: Session, say: Say
) -> None:
    done = [take for take in plan if _path(folder, take).exists()]
    waiting = [take for take in plan if take not in done]
    if not waiting:
        say(f"All {len(plan)} takes are already in {folder}. For new ones, choose another --out.")
    elif not recorder.chain:
        say(_announcement(waiting, len(done), session.calibrated))
        _replay_earlier_tone(recorder, folder)
    write_bytes(folder / SESSION_FILE, session.to_json())
    for take in tracked(waiting, "Recording", len(waiting)):
        with concerning(take.name):
            made = recorder.take(take.signal.audio(), f"take{take.repeat}", take.signal)
        if made.warning:
            session = replace(session, warnings=[*session.warnings, f"{take.name}: {made.warning}"])
            write_bytes(folder / SESSION_FILE, session.to_json())
        write(_path(folder, take), made.audio, encoding="float")


def _announcement(waiting: Sequence[Take], done: int, calibrated: bool) -> str:
    levels_db = [take.signal.level_db for take in waiting]
    seconds = sum(take.signal.duration_s + 0.7 for take in waiting)
    return (
        (f"Going on after {done} takes. " if done else "")
        + f"Playing {len(waiting)} takes in about {seconds:.0f} s, from quiet to loud, up to "
        + f"{max(levels_db):g} dB SPL{'' if calibrated else ' (nominal: not calibrated)'}."
        + (" Protect your ears." if max(levels_db) > _HARMFUL_DB else "")
        + " Ctrl-C stops, and loses no finished take."
    )


def _replay_earlier_tone(recorder: Recorder, folder: Path) -> None:
    signal = _reference([s for path in folder.glob("*db.wav") if (s := signal_named(path.name))])
    if signal is None:
        return
    with concerning(signal.name):
        now = analyse_tone(recorder.take(signal.audio(), "", signal).audio, signal)
    before = analyse_tone(read(_path(folder, Take(signal))), signal)
    with concerning(folder):
        require_same_level(now.fundamental_db - before.fundamental_db)
