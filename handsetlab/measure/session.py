"""`measure`: play the calibration signals through a channel, keep each take, and analyse them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from handsetlab.audio.files import read, wav_bytes
from handsetlab.audio.signal import Channel
from handsetlab.degrade.chain_file import ChainLike
from handsetlab.measure.analysis import ANALYSED, analyse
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
    PAIR_HZ,
    SPEAKING_DB,
    Signal,
    calibration_signals,
    signal_named,
)
from handsetlab.measure.tones import analyse_tone
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError, concerning
from handsetlab.runtime.folders import Folder, hold
from handsetlab.runtime.progress import Say, silently, tracked
from handsetlab.runtime.workers import Jobs
from handsetlab.runtime.writing import StrPath

# Hours of playing.
MAX_REPEATS = 100
# Where rules on noise at work begin to ask for hearing protection.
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
    overwrite: bool = False,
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
    plan = _plan(chosen, repeats)
    with hold(out, "measure", inputs, overwrite=overwrite) as held:
        earlier = _earlier_session(held, recorder, plan)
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
        _record(recorder, plan, held, session, say)
        # A process that holds a sound card open cannot safely fork.
        measured = analyse(
            held.path / RECORDINGS_FOLDER, rig=loudspeaker, jobs=jobs if recorder.chain else 1
        )
    return replace(measured, command="measure")


def _plan(signals: Sequence[Signal], repeats: int) -> list[Take]:
    """From quiet to loud, and at the end the tone nearest to speaking level once more.

    To a sweep, a frequency shift looks like a delay. So two markers go before sweeps that have no
    tones beside them: one frequency could not tell a shift from a clock's drift.
    """
    pilots = []
    if not any(signal.frequencies_hz for signal in signals if signal.kind in ANALYSED):
        pilots = [Signal("marker", signals[0].level_db, (hz,)) for hz in PAIR_HZ]
    takes = [
        Take(signal, repeat)
        for signal in (*pilots, *signals)
        for repeat in range(1, (repeats if signal.kind in ANALYSED or signal in pilots else 1) + 1)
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


def _name(take: Take) -> str:
    return f"{RECORDINGS_FOLDER}/{take.name}.wav"


def _earlier_session(held: Folder, recorder: Recorder, plan: Sequence[Take]) -> Session | None:
    """The session to go on with. Our simulated takes that no longer belong are cleared away."""
    folder = held.path / RECORDINGS_FOLDER
    earlier = load_session(folder)
    found = (path.name for path in folder.glob("*") if signal_named(path.name))
    takes = [f"{RECORDINGS_FOLDER}/{name}" for name in sorted(found)]
    if not takes:
        return None
    if earlier and earlier.simulated and recorder.chain:
        planned = set(map(_name, plan))
        _require_simulated(held, takes, planned)
        same = earlier.source == recorder.source() and not held.overwrite
        for name in takes:
            if not (same and name in planned):
                held.remove(name)
        return earlier if same else None
    with concerning(folder):
        recorder.go_on_from(earlier.source if earlier else {})
    return earlier


def _require_simulated(held: Folder, takes: Sequence[str], planned: Collection[str]) -> None:
    """A user's recording would be analysed as one of the chain's takes."""
    for name in takes:
        if name not in planned and held.record.get(name) is None:
            raise UsageError(
                f"{held.path / name}: this is no take of the simulation, so it is kept. Move it "
                "to a folder of its own, and run `analyse` on that."
            )
    held.refuse(list(filter(held.is_users, takes)))


def _record(
    recorder: Recorder, plan: Sequence[Take], held: Folder, session: Session, say: Say
) -> None:
    folder, session_name = held.path / RECORDINGS_FOLDER, f"{RECORDINGS_FOLDER}/{SESSION_FILE}"
    done = [take for take in plan if _path(folder, take).exists()]
    waiting = [take for take in plan if take not in done]
    if not waiting:
        say(f"All {len(plan)} takes are already in {folder}. For new ones, choose another --out.")
    elif not recorder.chain:
        say(_announcement(waiting, len(done), session.calibrated))
        _replay_earlier_tone(recorder, folder)
    held.write(session_name, session.to_json())
    for take in tracked(waiting, "Recording", len(waiting)):
        with concerning(take.name):
            made = recorder.take(take.signal.audio(), f"take{take.repeat}", take.signal)
        if made.warning:
            session = replace(session, warnings=[*session.warnings, f"{take.name}: {made.warning}"])
            held.write(session_name, session.to_json())
        held.write(_name(take), wav_bytes(made.audio, "float"))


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
