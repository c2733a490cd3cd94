"""A bounded sample of a corpus's speech, spread over its speakers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice, zip_longest
from statistics import median
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio import g711
from handsetlab.audio.filter_design import resample
from handsetlab.audio.processors import Fifo
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import frames, power_spectra
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.model import Corpus, Speech, Utterance, with_left_out
from handsetlab.corpus.selection import Selection
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.codecs.catalogue import CODERS
from handsetlab.fit.calls.profiles import NARROW_HZ, WIDE_HZ, Profiles, band_powers
from handsetlab.fit.calls.tones import without_tones
from handsetlab.runtime.errors import HandsetlabError, because
from handsetlab.runtime.randomness import derive_seed
from handsetlab.runtime.workers import Jobs, parallel_map

Keep = Literal["profiles", "frames", "audio"]

NOT_SPEECH = {
    "short": "sound too short to measure",
    "silent": "silence",
    "steady": "steady sound, such as noise or a tone",
    "tones": "key presses, ringing or beeps",
    "music": "sound that holds its pitch or its level as music does",
}
_SHORTEST_S, _LONGEST_S = 0.75, 30.0
_MOST_EXCERPTS = 2000
# A few steps of 16 bits.
_SILENT_DBOV = -85.0
# Noise alone has a range of 2 to 5 dB.
_LEAST_RANGE_DB = 6.0
# Past this many times the median speaker's excerpts, one voice and one line would stand for all.
_MOST_OVER_MEDIAN, _ALWAYS_KEPT = 4, 10
_CODEC_NAMES = {
    **{"amr_nb": "amr-nb", "amr_wb": "amr-wb", "amrnb": "amr-nb", "amrwb": "amr-wb"},
    **{"gsm610": "gsm", "gsm_ms": "gsm", "adpcm_g722": "g722", "g723_1": "g723.1"},
}
# A file may have these at any rate, but as steps they pass only the telephone band.
_NARROW_CODECS = ("ulaw", "alaw", "gsm")


@dataclass(frozen=True, eq=False)
class Excerpt:
    """A recording, or a piece of a long one. `codec` is the one that it is known to have met."""

    key: str
    speaker: str
    duration_s: float
    profile: Profiles
    codec: str | None = None
    powers: Samples | None = None
    audio: Audio | None = None


@dataclass(frozen=True, eq=False)
class Sample:
    """Excerpts of speech, analysed at one rate. `set_aside_s` has the rest, by `NOT_SPEECH`."""

    name: str
    rate_hz: int
    excerpts: Sequence[Excerpt]
    set_aside_s: dict[str, float]
    left_out: tuple[str, ...] = ()

    @cached_property
    def profiles(self) -> Profiles:
        return Profiles.joined(excerpt.profile for excerpt in self.excerpts)

    @cached_property
    def speakers(self) -> list[str]:
        """The speaker of each excerpt."""
        return [excerpt.speaker for excerpt in self.excerpts]

    @property
    def speaker_count(self) -> int:
        return len(set(self.speakers))

    @property
    def duration_s(self) -> float:
        return sum(excerpt.duration_s for excerpt in self.excerpts)

    def through(self, chain: Chain, most_s: float, seed: int) -> "Sample":
        """Up to `most_s` of the audio that was kept, as the chain leaves it."""
        excerpts = []
        for excerpt in self.excerpts:
            assert excerpt.audio is not None
            audio = resample(chain(excerpt.audio, seed, excerpt.key), self.rate_hz)
            powers = band_powers(audio)
            profile = Profiles.of(audio, powers)
            excerpts.append(replace(excerpt, profile=profile, powers=powers, audio=None))
            if (most_s := most_s - excerpt.duration_s) <= 0:
                break
        return Sample(chain.name, self.rate_hz, excerpts, {})

    def where(self, chosen: NDArray[np.bool_]) -> "Sample":
        kept = [excerpt for excerpt, keep in zip(self.excerpts, chosen, strict=True) if keep]
        return Sample(self.name, self.rate_hz, kept, {})

    def halves(self, seed: int) -> tuple["Sample", "Sample"]:
        """Two samples with no speaker in common."""
        first = in_first_half(self.speakers, seed)
        return self.where(first), self.where(~first)

    def require_speech(self, least_s: float, unknown: str) -> None:
        """Raise unless there is `least_s` of speech, and it is not a chance among other sound."""
        aside_s = sum(self.set_aside_s.values()) - self.set_aside_s.get("short", 0)
        # Some music passes for speech, but not minutes of it.
        if self.excerpts and self.duration_s >= max(least_s, min(aside_s, 180)):
            return
        if self.left_out and not (self.excerpts or self.set_aside_s):
            raise because(f"{self.name}: none of its files can be used.", self.left_out)
        found = [f"{self.duration_s:.0f} s that may be speech" if self.excerpts else "no speech"]
        found += in_words(self.set_aside_s)
        if self.left_out:
            found.append(f"{len(self.left_out)} files that cannot be used ({self.left_out[0]})")
        raise HandsetlabError(
            f"{self.name}: cannot tell {unknown}, because it holds {', and '.join(found)}. A "
            "channel is told from what it does to speech, so give some minutes of that, from "
            "several speakers."
        )


@dataclass(eq=False)
class Excerpter:
    """Takes an utterance's first `count` pieces that are speech, and notes what it passes over.

    Audio that is kept stays at its own rate, up to 16 kHz, so that a chain meets it as it will meet
    the corpus. A change of rate would dull the top of the band, and a fit would make up for that.
    """

    utterance: Utterance
    rate_hz: int
    count: int
    longest_s: float
    keep: Keep
    excerpts: list[Excerpt] = field(default_factory=list)
    aside_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    pieces: int = 0

    @property
    def is_full(self) -> bool:
        return len(self.excerpts) == self.count

    def passing(self, speech: Speech) -> Iterator[Samples]:
        """The speech's blocks, cut on their way. The last piece is up to half as long again."""
        waiting, size = Fifo(), round(self.longest_s * speech.rate_hz)
        for block in speech.blocks:
            if not self.is_full:
                waiting.push(block)
            while len(waiting) > 1.5 * size and not self.is_full:
                self._take(Audio(waiting.pop(size), speech.rate_hz), speech.encoding)
            yield block
        if not self.is_full:
            self._take(Audio(waiting.pop(len(waiting)), speech.rate_hz), speech.encoding)

    def _take(self, piece: Audio, encoding: str) -> None:
        key, self.pieces = f"{self.utterance.key}#{self.pieces}", self.pieces + 1
        # Digital silence at either end is padding, and says nothing about the pauses.
        trimmed = piece.with_samples(np.trim_zeros(piece.samples))
        if trimmed.duration_s < _SHORTEST_S:
            self.aside_s["short" if len(trimmed) else "silent"] += piece.duration_s
            return
        whole = resample(trimmed, self.rate_hz)
        audio = without_tones(whole)
        if tones_s := whole.duration_s - audio.duration_s:
            self.aside_s["tones"] += tones_s
        if audio.duration_s < _SHORTEST_S:
            return
        powers = band_powers(audio)
        profile = Profiles.of(audio, powers)
        if why := _why_not_speech(audio, profile):
            self.aside_s[why] += piece.duration_s - tones_s
            return
        self.excerpts.append(
            Excerpt(
                key,
                self.utterance.speaker,
                audio.duration_s,
                profile,
                _codec(trimmed, encoding),
                None if self.keep == "profiles" else powers,
                resample(trimmed, min(piece.rate_hz, WIDE_HZ)) if self.keep == "audio" else None,
            )
        )


def in_words(set_aside_s: Mapping[str, float]) -> list[str]:
    return [f"{s:,.0f} s of {NOT_SPEECH[why]}" for why, s in set_aside_s.items() if round(s)]


def in_first_half(speakers: Sequence[str], seed: int) -> NDArray[np.bool_]:
    """For each recording, whether its speaker is among an arbitrary half of them."""
    shuffled = sorted(set(speakers), key=lambda name: derive_seed(seed, "half", name))
    return np.isin(speakers, shuffled[::2])


def analysis_rate_hz(calls: Corpus) -> int:
    """8 kHz if nine in ten of the calls are stored at that rate or less, and otherwise 16 kHz."""
    rates_hz = []
    for utterance in _spread(calls, 40):
        try:
            rates_hz.append(utterance.read_rate())
        except HandsetlabError:
            continue  # It is listed when the audio is read.
    return NARROW_HZ if np.percentile(rates_hz or [0], 90) <= NARROW_HZ else WIDE_HZ


def open_calls(calls: CorpusLike, selection: Selection) -> Corpus:
    """Of a selection among the other speech, only its `channel` applies to the calls."""
    return Selection(channel=selection.channel).open(calls, anonymous=True)


def sample_of(
    corpus: Corpus,
    rate_hz: int,
    *,
    most: int = _MOST_EXCERPTS,
    longest_s: float = _LONGEST_S,
    keep: Keep = "profiles",
    jobs: Jobs,
) -> Sample:
    """About `most` excerpts of about `longest_s` or less."""
    work = list(excerpters(corpus, rate_hz, most, longest_s, keep).values())
    done = list(parallel_map(_read, work, jobs=jobs, label=f"Reading {corpus.name}"))
    problems = [outcome for outcome in done if isinstance(outcome, str)]
    return gathered(corpus, rate_hz, [one for one in done if isinstance(one, Excerpter)], problems)


def excerpters(
    corpus: Corpus,
    rate_hz: int,
    most: int = _MOST_EXCERPTS,
    longest_s: float = _LONGEST_S,
    keep: Keep = "profiles",
) -> dict[Utterance, Excerpter]:
    """The work of `sample_of`, for a caller that reads the corpus anyway."""
    chosen = _spread(corpus, most)
    count = max(1, most // max(1, len(chosen)))
    return {spoken: Excerpter(spoken, rate_hz, count, longest_s, keep) for spoken in chosen}


def gathered(
    corpus: Corpus, rate_hz: int, done: Sequence[Excerpter], problems: Sequence[str]
) -> Sample:
    aside_s: dict[str, float] = defaultdict(float)
    for excerpter in done:
        for why, duration_s in excerpter.aside_s.items():
            aside_s[why] += duration_s
    excerpts = _balanced([excerpt for excerpter in done for excerpt in excerpter.excerpts])
    left_out = with_left_out(list(dict.fromkeys(problems)), [corpus])
    return Sample(corpus.name, rate_hz, excerpts, dict(aside_s), left_out)


def _read(excerpter: Excerpter) -> Excerpter | str:
    try:
        with excerpter.utterance.open() as speech:
            for _ in excerpter.passing(speech):
                if excerpter.is_full:
                    break
    except HandsetlabError as error:
        return str(error)
    return excerpter


def _balanced(excerpts: Sequence[Excerpt]) -> list[Excerpt]:
    """Without the later excerpts of any speaker who has far more than the others."""
    counts = Counter(excerpt.speaker for excerpt in excerpts)
    most = max(_ALWAYS_KEPT, _MOST_OVER_MEDIAN * median(counts.values() or [0]))
    taken: Counter[str] = Counter()
    kept = []
    for excerpt in excerpts:
        taken[excerpt.speaker] += 1
        if taken[excerpt.speaker] <= most:
            kept.append(excerpt)
    return kept


def _spread(corpus: Corpus, count: int) -> list[Utterance]:
    """Utterances from each speaker in turn, in an arbitrary order that never changes."""
    names = sorted(corpus.speakers, key=partial(derive_seed, 0))[:count]
    speakers = [
        sorted(corpus.speakers[name], key=lambda utterance: derive_seed(0, utterance.key))
        for name in names
    ]
    in_turn = (utterance for turn in zip_longest(*speakers) for utterance in turn if utterance)
    return list(islice(in_turn, count))


def _why_not_speech(audio: Audio, profile: Profiles) -> str | None:
    if profile.level_dbov[0] < _SILENT_DBOV:
        return "silent"
    if profile.range_db[0] < _LEAST_RANGE_DB:
        return "steady"
    # From 100 to 2,500 Hz, in frames of 64 ms that resolve the harmonics.
    size = round(0.064 * audio.rate_hz)
    spectra = power_spectra(frames(audio.samples, size, size))[:, 6:160] + np.float32(1e-20)
    levels_db = 10 * np.log10(spectra.sum(axis=1))
    is_loud = levels_db >= np.quantile(levels_db, 0.6)
    swing_db = np.abs(np.diff(levels_db))[is_loud[1:] | is_loud[:-1]].mean()
    logs = np.log(spectra + 1e-4 * spectra.max(axis=1, keepdims=True))
    sums = np.cumsum(logs, axis=1)
    harmonics = logs[:, 9:-8] - (sums[:, 17:] - sums[:, :-17]) / 17
    harmonics /= np.linalg.norm(harmonics, axis=1, keepdims=True) + 1e-9
    pairs = is_loud[2:] & is_loud[:-2]
    held = np.vecdot(harmonics[2:], harmonics[:-2])[pairs].sum() / max(1, pairs.sum())
    # In speech the level swings by 5 dB or more from frame to frame, and harmonics 128 ms apart
    # correlate by 0.2, or by 0.6 in a drawl. In music these are about 2 dB, and 0.4 to 1.
    is_music = swing_db < 2.5 or held > 0.8 or (swing_db < 4.5 and held > 0.45)
    return "music" if is_music else None


def _codec(audio: Audio, encoding: str) -> str | None:
    """The codec in which a file is stored, or G.711 if every sample has one of its 256 values."""
    stored = encoding.rpartition(" ")[2]
    if (stored := _CODEC_NAMES.get(stored, stored)) in CODERS:
        return None if stored in _NARROW_CODECS and audio.rate_hz > NARROW_HZ else stored
    values = np.unique(np.rint(audio.samples[: 10 * NARROW_HZ] * 32768))
    laws: tuple[g711.Law, ...] = ("ulaw", "alaw")
    for law in laws if audio.rate_hz == NARROW_HZ and len(values) > 16 else ():
        if np.isin(values, g711.expand(np.arange(256, dtype=np.uint8), law)).all():
            return law
    return None
