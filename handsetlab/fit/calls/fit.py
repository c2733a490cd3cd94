"""`fit_calls`: the fit, and its test on callers that it has not heard."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from handsetlab.audio.signal import Audio
from handsetlab.corpus.layouts import CorpusLike
from handsetlab.corpus.model import Corpus, whole_key
from handsetlab.corpus.selection import EVERYONE, Selection
from handsetlab.corpus.voices import is_synthetic
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.chain_file import load_chain, preset_names
from handsetlab.fit.calls.distance import (
    Likeness,
    distance,
    likeness_to,
    too_little,
)
from handsetlab.fit.calls.excerpts import Sample, analysis_rate_hz, open_calls, sample_of
from handsetlab.fit.calls.fitting import JUDGED_S, fit_chain
from handsetlab.fit.calls.profiles import TELEPHONE_BANDS
from handsetlab.fit.fitted import Fit
from handsetlab.fit.twin.chains import chain_files, saved_table
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import HandsetlabError, counted, unknown
from handsetlab.runtime.randomness import Seed, settled_seed
from handsetlab.runtime.results import attached
from handsetlab.runtime.workers import Jobs, parallel_map
from handsetlab.runtime.writing import StrPath

_MOST_CALLS, _MOST_CLEAN, _LONGEST_CLEAN_S = 600, 300, 8.0
_MODELS = ("auto", "steps")
_LEAST_SPEECH_S = 15.0
# Every preset is tried on a little speech, and the nearest few on more.
_SCREENING_SHARE, _FINALISTS, _FINAL_S = 0.2, 3, 240.0
_EXAMPLES = 3


@dataclass(frozen=True, kw_only=True)
class CallsFit(Fit):
    """What `fit_calls` gives. `fitted` is the chain, which was fitted to all the calls.

    To test the method, it was also fitted to half of the callers. `distance` is from that fit to
    the other half, and `real_distance` is from the first half itself to the other. Both are None
    if the calls are too few, and `likeness.doubt` then says so. `likeness.matches` has the
    clean speech, the nearest preset and the fit, in that order. By chance alone, the voices on the
    two sides put about `speakers_error_db` into the fitted response.

    `left_out` has the files that could not be used, each with its cause. A file's name may tell who
    called, so only their number is saved.
    """

    command: str = "fit calls"
    distance: float | None
    real_distance: float | None
    likeness: Likeness
    """The figures behind both distances."""
    callers: int
    """How many callers the calls that were used have."""
    duration_s: float
    """How much of their speech was used."""
    speakers_error_db: float | None
    is_synthetic: bool
    """Whether the clean speech is the synthetic voices."""
    left_out_count: int
    """How many files could not be used."""
    left_out: tuple[str, ...] = attached(())
    fitted: Chain = attached(Chain(()))
    examples: tuple[Audio, ...] = attached(())
    """One excerpt of the clean speech, and then that through the chain with several seeds."""

    @property
    def is_whole(self) -> bool:
        return bool(self.fitted.steps)

    def files(self, folder: StrPath) -> dict[str, bytes]:
        return chain_files(self.fitted, Path(folder))


@checked
def fit_calls(
    calls: CorpusLike,
    clean: CorpusLike,
    *,
    model: str = "auto",
    selection: Selection = EVERYONE,
    seed: Seed = 0,
    jobs: Jobs = None,
) -> CallsFit:
    """Fit a chain that makes the speech of `clean` sound like `calls`, which have no clean copies.

    The chain reproduces the calls' level, response, background, gating and codec, and how those
    vary from call to call. Calls of several kinds give a `choice`. Where all share one handset
    that distorts, the chain has a twin of it, unless `model` is `steps`. The chain holds
    statistics, and none of the callers' audio. `selection` chooses among the clean speech, but its
    `channel` also chooses the side of two-channel calls.

    Up to 600 calls are used, with their speakers taken in turn, and 300 clean excerpts of about
    8 s. A call of over 45 s is cut into pieces of 30 s. The fit then has these stages.

    - The calls are sorted into as many as four kinds, by their spectra and the level of their
      pauses. Each kind needs three callers.
    - Each kind starts as a response, a level and a noise. The steps are run on clean speech, and
      each is corrected by what its statistic still lacks, both in its mean and in its spread.
    - A `gate` is added if the calls' pauses are quieter than the clean speech allows. A `saturate`
      is added if their peaks are lower, and a gentle gate named `expansion` if they are higher.
      That often stands for the callers' way of speaking, so delete it if you want only the line. A
      small `room` is added if the pulses of the voice are blunter, and a `codec` if most files are
      stored in one or have the values of G.711.
    - Calls that may all share one line keep each utterance's own level, and vary only where they
      clearly vary more than the clean speakers do.
    - For such calls a twin is fitted, so that each class of sound has the calls' mean and
      covariance. It is kept if it removes 40% of the mismatch that the ordinary steps leave,
      without moving away in `distance`.

    ```py
    fit = hl.fit_calls("calls", "speech")
    print(fit.distance, fit.real_distance)
    fit.save("my-calls")
    ```
    """
    if model not in _MODELS:
        raise unknown("model", model, _MODELS)
    seed = settled_seed(seed)
    calls_corpus = open_calls(calls, selection)
    clean_corpus = selection.open(clean, anonymous=True)
    sample = partial(sample_of, rate_hz=analysis_rate_hz(calls_corpus), jobs=jobs)
    real = sample(calls_corpus, most=_MOST_CALLS, keep="frames")
    real.require_speech(_LEAST_SPEECH_S, "what channel these calls went through")
    speech = sample(clean_corpus, most=_MOST_CLEAN, longest_s=_LONGEST_CLEAN_S, keep="audio")
    speech.require_speech(_LEAST_SPEECH_S, "what this speech is like before the channel")

    source = calls_corpus.root
    if calls_corpus.layout == "file":
        # Its name is often the caller's name or number.
        real, source = replace(real, name="the recording"), source.with_name(f"*{source.suffix}")
    doubt = too_little(real)
    heard, held_out = (real, real) if doubt else real.halves(seed)
    fitting = partial(fit_chain, clean=speech, seed=seed, may_have_twin=model == "auto")
    chains = list(
        parallel_map(fitting, [real] if doubt else [real, heard], jobs=jobs, label="Fitting")
    )
    rivals = [_nearest_preset(heard, speech, seed, jobs), replace(chains[-1], name="the fit")]
    judging = partial(speech.through, most_s=JUDGED_S, seed=seed + 1)
    simulated = list(parallel_map(judging, rivals, jobs=jobs, label="Judging"))
    likeness = likeness_to(real, [speech, *simulated], (heard, held_out))
    description = (
        f"A simulation, fitted so that {speech.name} sounds like {real.duration_s / 60:.1f} "
        f"minutes of calls from {counted(real.speaker_count, 'caller')}"
    )
    if doubt:
        description += ", which are too few to tell whether it does"
    fitted = replace(chains[0], name="fitted-calls", description=description)
    left_out = tuple(dict.fromkeys((*real.left_out, *speech.left_out)))
    among_calls = _keys_among(clean_corpus, speech, calls_corpus)
    return CallsFit(
        seed=seed,
        chain=saved_table(fitted),
        settings={
            "calls": str(source),
            "clean": str(clean_corpus.root),
            "model": model,
            "selection": selection,
        },
        distance=None if doubt else likeness.matches[-1].distance,
        real_distance=likeness.real_distance,
        likeness=likeness,
        callers=real.speaker_count,
        duration_s=real.duration_s,
        speakers_error_db=_speakers_error_db(real, speech),
        is_synthetic=is_synthetic(clean_corpus.root),
        left_out_count=len(left_out),
        left_out=left_out,
        fitted=fitted,
        examples=() if calls is clean else _examples(fitted, speech, among_calls, seed),
    )


def _nearest_preset(calls: Sample, clean: Sample, seed: int, jobs: Jobs) -> Chain:
    names = preset_names()
    final_s = min(_FINAL_S, clean.duration_s)
    for most_s, kept in ((final_s * _SCREENING_SHARE, _FINALISTS), (final_s, 1)):
        trial = partial(_preset_distance, calls, clean, most_s, seed)
        found = list(parallel_map(trial, names, jobs=jobs, label="Trying presets"))
        names = [name for _, name in sorted(zip(found, names, strict=True))[:kept]]
    return load_chain(names[0])


def _preset_distance(calls: Sample, clean: Sample, most_s: float, seed: int, name: str) -> float:
    try:
        return distance(clean.through(load_chain(name), most_s, seed).profiles, calls.profiles)
    except HandsetlabError:
        return np.inf  # It needs a library that is not installed.


def _speakers_error_db(calls: Sample, clean: Sample) -> float | None:
    """The standard error of the difference between the mean spectra of two groups of voices."""
    if clean.speaker_count < 3:
        return None
    spectra_db, speakers = clean.profiles.speech_db[:, TELEPHONE_BANDS], np.array(clean.speakers)
    voices_db = np.array(
        [spectra_db[speakers == name].mean(axis=0) for name in np.unique(speakers)]
    )
    variance = voices_db.var(axis=0, ddof=1).mean()
    return float(np.sqrt(variance * (1 / calls.speaker_count + 1 / clean.speaker_count)))


def _keys_among(clean: Corpus, sample: Sample, calls: Corpus) -> set[str]:
    """Those of the sampled clean utterances whose files are calls too."""
    keys = {whole_key(excerpt.key) for excerpt in sample.excerpts}
    sampled = (spoken for spoken in clean.utterances if spoken.key in keys)
    files = {spoken.path.resolve() for spoken in calls.utterances if not spoken.load}
    return {spoken.key for spoken in sampled if spoken.path.resolve() in files}


def _examples(chain: Chain, clean: Sample, private: set[str], seed: int) -> tuple[Audio, ...]:
    """None come from an utterance whose key is `private`."""
    public = [excerpt for excerpt in clean.excerpts if whole_key(excerpt.key) not in private]
    if not public:
        return ()
    audio = max(public[:20], key=lambda excerpt: excerpt.duration_s).audio
    assert audio is not None
    return audio, *(chain(audio, seed, f"example {number}") for number in range(_EXAMPLES))
