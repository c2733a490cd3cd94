"""`fit filter`: FIR filters from recorded sweeps, as in section 4.1 of the 1995 paper."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from handsetlab.audio.files import wav_bytes
from handsetlab.audio.signal import Audio
from handsetlab.corpus.model import key_of
from handsetlab.corpus.walk import audio_under
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import CHAIN_FILE, chain_text
from handsetlab.degrade.steps.fir import Fir
from handsetlab.fit.filter.magnitude import design_filter, measure_magnitude, smoothed_db
from handsetlab.fit.filter.sweep_law import SweepLaw, find_sweep
from handsetlab.fit.fitted import Fit
from handsetlab.measure.align import align
from handsetlab.measure.recordings import read_take
from handsetlab.measure.results import rounded
from handsetlab.measure.rig import Rig, load_rig
from handsetlab.measure.signals import Signal, signal_named
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning
from handsetlab.runtime.results import attached
from handsetlab.runtime.tables import read_text
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.runtime.writing import StrPath

FILTERS_FOLDER = "filters"
# The coherence under which a sweep is another one, and not just heard in a room.
_SAME_SWEEP_MATCH = 0.3
# Every 24th of an octave from 50 Hz to 20 kHz.
_GRID_HZ = 1000 * 2 ** (np.arange(-103, 104) / 24)


@dataclass(frozen=True, kw_only=True)
class FittedFilter:
    """One filter. Its curves are smoothed over a twelfth of an octave."""

    name: str
    """The line's name, from its recording's file or folder."""
    recording: str
    """That recording's path."""
    sweep: SweepLaw | None
    """The sweep that was worked out, or None if it was given."""
    rate_hz: int
    """The filter's sample rate, which is the recording's."""
    taps: int
    """Its length."""
    error_db: float
    """The RMS difference between the two curves, where the measured one is clear of the noise."""
    frequency_hz: list[float]
    """The frequencies of those curves."""
    measured_db: list[float]
    """The channel's gain."""
    fitted_db: list[float]
    """The filter's gain."""


@dataclass(frozen=True, kw_only=True)
class FilterFit(Fit):
    """The result of `fit filter`."""

    filters: list[FittedFilter]
    """A filter for each recording."""
    frequency_hz: list[float]
    """The frequencies that all the sweeps cover."""
    mean_db: list[float]
    """The mean gain of the filters there."""
    deviation_db: list[float] | None
    """Their standard deviation, if there are several."""
    problems: list[str]
    """The recordings that were left out, with the causes."""
    impulse_responses: Mapping[str, Audio] = attached({})
    """Each filter's taps, by its name."""

    def files(self, folder: StrPath) -> dict[str, bytes]:
        """The filters as float WAV files, and the chain that uses them from `folder`."""
        files = {
            f"{FILTERS_FOLDER}/{name}.wav": wav_bytes(taps, "float")
            for name, taps in self.impulse_responses.items()
        }
        folder, table = Path(folder).absolute(), self.settings["table"]
        source = FILTERS_FOLDER if len(files) > 1 or table else next(iter(files))
        step = Fir(name="line", file=folder / source, table=table and Path(table), normalise=False)
        chain = Chain([step], name=folder.name, description="FIR filters fitted to recorded sweeps")
        return files | {CHAIN_FILE: chain_text(chain, folder).encode()}


@dataclass(frozen=True)
class _Stimulus:
    """The sweep that was played, with what its name and its audio say that it is."""

    audio: Audio
    named: Signal | None
    found: SweepLaw | None

    @classmethod
    def read(cls, path: Path, channel: int | None) -> "_Stimulus":
        audio, found = _read_sweep(path, channel), None
        with suppress(HandsetlabError):
            found = find_sweep(audio)
        return cls(audio, signal_named(path.name), found)


@checked
def fit_filter(
    recordings: StrPath | Sequence[StrPath],
    *,
    stimulus: StrPath | None = None,
    table: StrPath | None = None,
    rig: StrPath | None = None,
    taps: int | None = None,
    channel: int | None = None,
    jobs: Jobs = 1,
) -> FilterFit:
    """Design a filter for each recorded sweep, or for each file in a folder of them.

    The recording is deconvolved, which sets its harmonics apart. Up to half a second of the impulse
    response is kept, at each frequency for as long as it stands above the noise. The filter is the
    linear-phase FIR with the least mean square error against that magnitude spectrum, as in section
    4.1 of the 1995 paper. Unless `taps` is given, its length doubles until the error is 0.1 dB, up
    to 1 s.

    With the `stimulus` that was played, the filters have the channel's true gain, which is held
    beyond the ends of the sweep. Without it, a linear or exponential sweep is worked out from the
    time at which each frequency is loudest. The filters then pass only what was heard, and their
    mean gain is made 0 dB at 1 kHz.

    `table` gives each utterance its line. Without one, the saved chain draws a line for each.
    """
    given = [recordings] if isinstance(recordings, str | os.PathLike) else recordings
    paths = list(dict.fromkeys(path for source in given for path in audio_under(Path(source))))
    if stimulus is not None:
        paths = [path for path in paths if path.resolve() != Path(stimulus).resolve()] or paths
    if not paths or (taps is not None and taps < 1):
        raise UsageError("give one or more recordings, and --taps of 1 or more.")
    if table is not None:
        read_text(Path(table))
    task = partial(
        _fit_or_explain,
        played=None if stimulus is None else _Stimulus.read(Path(stimulus), channel),
        rig=None if rig is None else load_rig(rig),
        taps=taps,
        channel=channel,
    )
    named = list(zip(_names(paths), paths, strict=True))
    outcomes = list(parallel_map(task, named, jobs=jobs, label="Fitting"))
    fits = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    problems = [outcome for outcome in outcomes if isinstance(outcome, str)]
    if not fits:
        raise HandsetlabError("\n  ".join(problems))

    shift_db = 0.0
    if stimulus is None:
        at_1_khz = [np.interp(1000, fit.frequency_hz, fit.fitted_db) for fit, _ in fits]
        shift_db = -float(np.mean(at_1_khz))
    filters = [
        replace(
            fit,
            measured_db=rounded(np.add(fit.measured_db, shift_db)),
            fitted_db=rounded(np.add(fit.fitted_db, shift_db)),
        )
        for fit, _ in fits
    ]
    shared_hz = sorted(set.intersection(*(set(fit.frequency_hz) for fit in filters)))
    if not shared_hz:
        raise HandsetlabError("the sweeps have no frequencies in common. Fit them one at a time.")
    gains_db = np.array([np.interp(shared_hz, fit.frequency_hz, fit.fitted_db) for fit in filters])
    return FilterFit(
        command="fit filter",
        settings={
            "recordings": [str(source) for source in given],
            "stimulus": stimulus and str(stimulus),
            "table": table and str(Path(table).absolute()),
            "rig": rig and str(rig),
            "taps": taps,
            "channel": channel,
        },
        filters=filters,
        frequency_hz=shared_hz,
        mean_db=rounded(gains_db.mean(axis=0)),
        deviation_db=rounded(gains_db.std(axis=0, ddof=1)) if len(filters) > 1 else None,
        problems=problems,
        impulse_responses={fit.name: audio.scaled(shift_db) for fit, audio in fits},
    )


def _names(paths: Sequence[Path]) -> list[str]:
    """Each file's name, with as many of its folders as it takes to tell all of them apart."""
    parts = [key_of(path.absolute().as_posix()).split("/") for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        # Lines often have a folder each, with one name for the sweep inside.
        for names in (
            [own[-min(depth, len(own))] for own in parts],
            ["-".join(own[-depth:]) for own in parts],
        ):
            if len({name.lower() for name in names}) == len(names):
                return names
    raise UsageError("two recordings differ only in suffix or letter case. Give one of each.")


def _read_sweep(path: Path, channel: int | None) -> Audio:
    audio = read_take(path, channel)
    # Too short for the frames in which noise is measured.
    if audio.duration_s < 0.1 or np.ptp(audio.samples) == 0:
        raise HandsetlabError(f"{path}: it is silent or too short to hold a sweep.")
    return audio


def _require_same_sweep(played: _Stimulus, recorded: Audio, named: Signal | None) -> None:
    """Any sweep deconvolves any other, into nonsense that a filter can match perfectly."""
    differ = bool(played.named and named and played.named != named)
    with suppress(HandsetlabError):
        # A law can be misjudged and a room can spoil the match, so it takes both.
        differ = differ or (
            played.found is not None
            and played.found.law != find_sweep(recorded).law
            and align(played.audio, recorded).match < _SAME_SWEEP_MATCH
        )
    if differ:
        raise HandsetlabError(
            "it is not a recording of --stimulus. Give the sweep that was played."
        )


def _fit_or_explain(
    named: tuple[str, Path],
    played: _Stimulus | None,
    rig: Rig | None,
    taps: int | None,
    channel: int | None,
) -> tuple[FittedFilter, Audio] | str:
    name, path = named
    try:
        recorded = _read_sweep(path, channel)
        with concerning(path):
            sweep = None
            if played is None:
                sweep = find_sweep(recorded)
                stimulus = sweep.stimulus(recorded)
            else:
                _require_same_sweep(played, recorded, signal_named(path.name))
                stimulus = played.audio
            target = measure_magnitude(stimulus, recorded, sweep.clear_s if sweep else 0.0)
    except HandsetlabError as error:
        return str(error)
    if rig:
        target = target.scaled(-rig.gain_db(target.hz))
    coefficients, gain, error_db = design_filter(target, taps)
    low_hz, high_hz = sorted((sweep.start_hz, sweep.end_hz)) if sweep else target.range_hz
    shown_hz = _GRID_HZ[(low_hz <= _GRID_HZ) & (high_hz >= _GRID_HZ)]
    fit = FittedFilter(
        name=name,
        recording=str(path),
        sweep=sweep,
        rate_hz=recorded.rate_hz,
        taps=len(coefficients),
        error_db=round(error_db, 3),
        frequency_hz=rounded(shown_hz),
        measured_db=rounded(smoothed_db(target.gain, shown_hz)),
        fitted_db=rounded(smoothed_db(gain, shown_hz)),
    )
    return fit, recorded.with_samples(coefficients)
