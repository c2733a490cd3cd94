"""Reading a whole corpus once, to say what it holds and which of its files are bad or odd."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from handsetlab.audio.processors import Fifo
from handsetlab.audio.signal import Audio, Samples
from handsetlab.corpus.copies import Fingerprint, find_duplicates
from handsetlab.corpus.model import Corpus, Speech, Utterance, with_left_out
from handsetlab.corpus.pauses import PauseSpectrum, PauseTest, identify_by_pauses
from handsetlab.corpus.quality import Measures, QualityMeter
from handsetlab.corpus.split import piece_count
from handsetlab.runtime.errors import HandsetlabError, UsageError, because
from handsetlab.runtime.workers import Jobs, parallel_map

FAULTS = {
    "empty": "has no samples",
    "silent": "holds only digital silence",
    "no speech": "holds only a steady sound, or a click",
    "duplicate": "is the same recording as another",
    "clipped": "has flat tops on 0.1% of its samples or more",
    "over full scale": "peaks 3 dB or more above full scale, as floats can",
    "dropouts": "has gaps that cut into the speech",
    "hum": "has mains hum within 30 dB of the speech",
    "DC offset": "rests 1% of full scale or more from zero",
    "digital silence": "is mostly digital silence, or has it for its pauses",
    "noisy": "has an SNR under 10 dB, or far under the others'",
    "quiet": "is under -55 dBov, or far quieter than the others",
    "loud": "is far louder than the others",
    "narrow band": "has far less bandwidth than the others",
    "short": "lasts under 0.2 s, or far less than the others",
    "long": "lasts far longer than the others",
    "odd format": "has a rate, an encoding or channels that few others have",
}
"""Each kind of fault, the gravest first, and what it says of a file."""

# Clipping starts to be heard at about this share, and so does hum at this level.
_CLIPPED_PCT, _HUM_DB = 0.1, -30.0
# A lossy codec's ripple passes full scale by less than this.
_OVER_DBOV = 3.0
# An offset this large is as strong as soft speech, and misleads any tool that does not remove it.
_DC_OFFSET = 0.01
_MOSTLY_PCT = 50.0
# Under these, recognisers fail, 16 bits leave little range, and no word fits.
_NOISY_DB, _QUIET_DBOV, _SHORT_S = 10.0, -55.0, 0.2
# An outlier has a modified z-score past 3.5 (Iglewicz and Hoaglin, 1993), and is far enough from
# the median to matter: 10 dB, 0.6 of the bandwidth, or 5 times the duration.
_OUTLIER_Z, _MAD_TO_SD, _LEAST_FOR_OUTLIERS = 3.5, 1.4826, 5
_FAR_DB, _FAR_BANDWIDTH, _FAR_DURATION = 10.0, 0.6, 5.0
# Above this SNR no file is noisy, however clean the rest are.
_CLEAN_DB = 25.0
# A format is odd if it has a third as many files as the commonest, or fewer, and that has half.
_FEW_SHARE = 1 / 3


@dataclass(frozen=True, slots=True)
class InspectedFile:
    """The utterance `key` of a `speaker`, and what its `quality` measures.

    `rate_hz`, `channels` and `encoding` say how it is stored. `channel` is the side that was
    measured, where the sides differ.
    """

    key: str
    speaker: str
    rate_hz: int
    channels: int
    encoding: str
    quality: Measures
    channel: int | None = None

    @property
    def name(self) -> str:
        """Its key and its side, as a `Fault` names it."""
        return f"{self.key}, channel {self.channel}" if self.channel else self.key

    @property
    def format(self) -> str:
        """Its rate, encoding and channels, in words."""
        sides = "mono" if self.channels == 1 else f"{self.channels} channels"
        return f"{self.rate_hz:,} Hz, {self.encoding}, {sides}"


@dataclass(frozen=True, slots=True)
class Fault:
    """Something wrong or odd in one `file`, with the `detail` in words. Of one `kind`, a higher
    `severity` is worse."""

    kind: str
    file: str
    detail: str
    severity: float = 0.0


class Listener(Protocol):
    """Further work on an utterance, which is done as its blocks pass on their way to the meter."""

    def passing(self, speech: Speech) -> Iterator[Samples]: ...


class Findings(NamedTuple):
    """`listeners` are those that heard their utterance whole, as one channel."""

    files: dict[Utterance, InspectedFile]
    faults: list[Fault]
    pauses: PauseTest | None
    left_out: tuple[str, ...]
    listeners: list[Any]


class _Reading(NamedTuple):
    file: InspectedFile
    fingerprint: Fingerprint
    pauses: list[PauseSpectrum | None]
    listener: Listener | None


def inspect_files(
    corpus: Corpus, knows_speakers: bool, jobs: Jobs, listeners: Mapping[Utterance, Listener]
) -> Findings:
    """Measure every utterance, then compare them. One that cannot be read is left out."""
    # In this order, a worker decodes each recording once for all its segments.
    utterances = sorted(corpus.utterances, key=lambda spoken: (str(spoken.path), spoken.start_s))
    pieces = {name: piece_count(len(own)) for name, own in corpus.speakers.items()}
    work = [
        (spoken, pieces[spoken.speaker] if knows_speakers else 1, listeners.get(spoken))
        for spoken in utterances
    ]
    outcomes = parallel_map(_read, work, jobs=jobs, label="inspecting")
    readings: dict[Utterance, _Reading] = {}
    problems = []
    for spoken, outcome in zip(utterances, outcomes, strict=True):
        if isinstance(outcome, str):
            problems.append(outcome)
            continue
        for reading in outcome:
            side = reading.file.channel
            readings[replace(spoken, channel=side) if side else spoken] = reading
    left_out = with_left_out(list(dict.fromkeys(problems)), [corpus])
    if not readings:
        raise because(f"{corpus.root}: none of its files can be read.", left_out)
    files = {spoken: reading.file for spoken, reading in readings.items()}
    fingerprints = {
        spoken: reading.fingerprint
        for spoken, reading in readings.items()
        if reading.fingerprint.signature.any()
    }
    originals = find_duplicates(fingerprints, jobs)
    faults = [*_duplicates(originals, files, knows_speakers), *_faults(list(files.values()))]
    faults.sort(key=lambda fault: (list(FAULTS).index(fault.kind), -fault.severity, fault.file))
    # The far side of a call is somebody else.
    pauses = identify_by_pauses(
        (spoken, spectrum)
        for spoken, reading in readings.items()
        if spoken not in originals and reading.file.channel in (None, 1)
        for spectrum in reading.pauses
    )
    heard = [readings[spoken].listener for spoken in listeners if spoken in readings]
    return Findings(files, faults, pauses if knows_speakers else None, left_out, heard)


def excerpt_to_hear(spoken: Utterance, quality: Measures, duration_s: float) -> Audio:
    """Its opening, or the stretch round a fault that comes later."""
    start_s = max(0.0, (quality.fault_s or 0) - duration_s / 2)
    with spoken.open() as speech:
        waiting, skipped = Fifo(), round(start_s * speech.rate_hz)
        wanted = round(duration_s * speech.rate_hz)
        for block in speech.blocks:
            waiting.push(block[skipped:])
            skipped = max(0, skipped - len(block))
            if len(waiting) >= wanted:
                break
    return Audio(waiting.pop(min(wanted, len(waiting))), speech.rate_hz)


def _read(work: tuple[Utterance, int, Listener | None]) -> list[_Reading] | str:
    """A reading of each side that has a sound of its own, or why there is none."""
    spoken, pieces, listener = work
    try:
        try:
            return [_read_side(spoken, None, pieces, listener)]
        except UsageError:
            with spoken.open() as speech:
                if speech.channels == 1 or spoken.channel:
                    raise
            return [_read_side(spoken, side + 1, pieces) for side in range(speech.channels)]
    except HandsetlabError as error:
        return str(error)


def _read_side(
    spoken: Utterance, side: int | None, pieces: int, listener: Listener | None = None
) -> _Reading:
    with (replace(spoken, channel=side) if side else spoken).open() as speech:
        meter = QualityMeter(
            listener.passing(speech) if listener else speech.blocks, speech.rate_hz
        )
    file = InspectedFile(spoken.key, spoken.speaker, *speech[:3], meter.quality(), side)
    return _Reading(file, meter.fingerprint(), meter.pause_spectra(pieces), listener)


def _duplicates(
    originals: dict[Utterance, Utterance],
    files: dict[Utterance, InspectedFile],
    knows_speakers: bool,
) -> Iterator[Fault]:
    for copy, original in originals.items():
        is_another = knows_speakers and copy.speaker != original.speaker
        whose = ", which is listed under another speaker" if is_another else ""
        detail = f"the same recording as {files[original].name}{whose}"
        yield Fault("duplicate", files[copy].name, detail, float(is_another))


class _Usual(NamedTuple):
    """The median of a measure over a corpus, and the values past which a file is an outlier."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float | None], far: float) -> "_Usual":
        known = np.array([value for value in values if value is not None])
        median = float(np.median(known)) if len(known) else 0.0
        if len(known) < _LEAST_FOR_OUTLIERS:
            return cls(median, -np.inf, np.inf)
        reach = max(far, _OUTLIER_Z * _MAD_TO_SD * float(np.median(np.abs(known - median))))
        return cls(median, median - reach, median + reach)

    @classmethod
    def of_ratios(cls, values: Sequence[float | None], far: float) -> "_Usual":
        logs = cls.of([np.log(value) for value in values if value], abs(np.log(far)))
        return cls(*map(float, np.exp(logs)))


def _faults(files: Sequence[InspectedFile]) -> Iterator[Fault]:
    qualities = [file.quality for file in files]
    level = _Usual.of([quality.level_dbov for quality in qualities], _FAR_DB)
    snr = _Usual.of([quality.snr_db for quality in qualities], _FAR_DB)
    band = _Usual.of_ratios([quality.high_hz for quality in qualities], _FAR_BANDWIDTH)
    duration = _Usual.of_ratios([quality.duration_s for quality in qualities], _FAR_DURATION)
    formats = Counter(file.format for file in files)
    usual_format, most = formats.most_common(1)[0]
    for file in files:
        found = [*_unusable(file.quality)] or [
            *_damage(file.quality),
            *_outliers(file.quality, level, snr, band, duration),
        ]
        if formats[file.format] <= _FEW_SHARE * most and 2 * most >= len(files):
            found.append(("odd format", f"{file.format}; the commonest is {usual_format}", 0.0))
        yield from (Fault(kind, file.name, detail, severity) for kind, detail, severity in found)


_Found = Iterator[tuple[str, str, float]]
"""The kind, the detail and the severity of each of a file's faults."""


def _unusable(quality: Measures) -> _Found:
    if not quality.duration_s:
        yield "empty", "no samples", 0.0
    elif quality.silence_pct == 100:
        yield "silent", f"{quality.duration_s:.1f} s of digital silence", quality.duration_s
    elif quality.duration_s < _SHORT_S:
        yield "short", f"{1000 * quality.duration_s:.3g} ms", -quality.duration_s
    elif quality.high_hz is None and quality.snr_db is None:
        yield "no speech", "nothing lasts that is 3 dB above its background", quality.duration_s


def _damage(quality: Measures) -> _Found:
    if quality.clipped_pct >= _CLIPPED_PCT:
        yield "clipped", f"{quality.clipped_pct:.2g}% of its samples", quality.clipped_pct
    if quality.peak_dbov is not None and quality.peak_dbov >= _OVER_DBOV:
        yield "over full scale", f"a peak of {quality.peak_dbov:+.0f} dBov", quality.peak_dbov
    if quality.dropouts:
        detail = f"{quality.dropouts:,}, the first at {quality.fault_s:.2f} s"
        yield "dropouts", detail, quality.dropouts / quality.duration_s
    if quality.hum_db is not None and quality.hum_db >= _HUM_DB:
        detail = f"{quality.hum_hz} Hz and harmonics, at {quality.hum_db:.0f} dB against the speech"
        yield "hum", detail, quality.hum_db
    if abs(quality.dc_offset) >= _DC_OFFSET:
        yield "DC offset", f"{quality.dc_offset:+.3f} of full scale", abs(quality.dc_offset)
    if quality.gated or quality.silence_pct > _MOSTLY_PCT:
        where = ", in place of its pauses" if quality.gated else ""
        yield "digital silence", f"{quality.silence_pct:.0f}% of it{where}", quality.silence_pct


def _outliers(
    quality: Measures, level: _Usual, snr: _Usual, band: _Usual, duration: _Usual
) -> _Found:
    snr_db, level_dbov, high_hz = quality.snr_db, quality.level_dbov, quality.high_hz
    is_noisy = snr_db is not None and snr_db < max(_NOISY_DB, min(_CLEAN_DB, snr.low))
    if snr_db is not None and is_noisy:
        yield "noisy", f"an SNR of {snr_db:.0f} dB; the median is {snr.median:.0f}", -snr_db
    if level_dbov is not None and not max(_QUIET_DBOV, level.low) <= level_dbov <= level.high:
        kind = "loud" if level_dbov > level.high else "quiet"
        detail = f"{level_dbov:.0f} dBov; the median is {level.median:.0f}"
        yield kind, detail, abs(level_dbov - level.median)
    # Noise hides the top of the band, and is then the fault to name.
    if high_hz is not None and high_hz < band.low and not is_noisy:
        detail = f"speech up to {high_hz:,.0f} Hz; the median is {band.median:,.0f}"
        yield "narrow band", detail, -high_hz
    if not duration.low <= quality.duration_s <= duration.high:
        detail = f"{quality.duration_s:,.1f} s; the median is {duration.median:,.1f}"
        is_long = quality.duration_s > duration.high
        yield (
            ("long", detail, quality.duration_s)
            if is_long
            else ("short", detail, -quality.duration_s)
        )
