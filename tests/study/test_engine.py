"""Large models, several recognisers at once, resuming, and every recogniser in every command."""

import importlib
import json
import os
import signal
import subprocess
import sys
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import pytest
from in_process import invoke

import handsetlab as hl
from handsetlab.corpus.split import Sentence
from handsetlab.recognize.catalogue import built_in
from handsetlab.report.pages import page_of
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.user_objects import spelt_out
from handsetlab.study.core import engine as engine_module
from handsetlab.study.core.cache import MISSING, Shelf
from handsetlab.study.core.engine import Engine, Experiment
from handsetlab.study.core.recognizers import open_recognizers
from handsetlab.study.core.sources import CLEAN, Source

# `up` moves each whistler onto the next one's note, and `nudge` leaves them nearest their own.
CHAIN = hl.Chain(
    [hl.FrequencyShift(name="up", shift_hz=200), hl.FrequencyShift(name="nudge", shift_hz=20)]
)
PLUG_IN = """
import os, signal
import numpy as np

def note(text):
    with open("calls.log", "a") as log:
        log.write(f"{text} {os.getpid()}\\n")
    if os.environ.get("DIE_AFTER") == str(len(open("calls.log").readlines())):
        os.killpg(0, signal.SIGKILL)

def vector(audio):
    return np.abs(np.fft.rfft(audio.samples[:800])) + np.loadtxt("weights.txt")

def embed(audio):
    note("embed")
    return vector(audio)

def other(audio):
    note("other")
    return vector(audio) ** 2

class Large:
    batch_size = 6

    def __init__(self):
        note("load")

    def batch(self, audios):
        note(f"batch{len(audios)}")
        return [vector(audio) for audio in audios]

class Nearest:
    def enrol(self, audios):
        note("enrol")
        return {"pitch": (np.mean([vector(audio).argmax() for audio in audios]),)}

    def score(self, model, audio):
        note("score")
        return -abs(sum(model["pitch"] + (0,)) - vector(audio).argmax())
"""


@pytest.fixture(scope="module")
def whistlers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whistlers")
    for number, speaker in enumerate("abcd"):
        for take in range(3):
            tone = np.sin(2 * np.pi * (600 + 200 * number) * np.arange(800 * (take + 1)) / 8000)
            hl.write(folder / speaker / f"{take}.wav", hl.Audio(0.1 * tone, 8000))
            (folder / speaker / f"{take}.txt").write_text("one two")
    return folder


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """A folder with the plug-ins above. Each call gives what they noted since the last."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(PLUG_IN)
    (tmp_path / "weights.txt").write_text("0")

    def since():
        lines = (log := tmp_path / "calls.log").read_text().splitlines()
        log.unlink()
        return [tuple(line.split()) for line in lines]

    return since


def spectrum(audio):
    return np.abs(np.fft.rfft(audio.samples[:800]))


class Pitch:
    def features(self, audio):
        return spectrum(audio).argmax()

    enrol = staticmethod(np.mean)

    def score(self, model, pitch):
        return -abs(model - pitch)


class Deaf(Pitch):
    """Every speaker ties, so every trial is an error in every condition."""

    def score(self, model, pitch):
        return 0


TRIED = 2


def test_a_large_model_is_loaded_once_here_and_gets_batches(whistlers, calls):
    result = hl.study_steps(whistlers, CHAIN, recognizer="mine:Large", jobs=2)
    noted = calls()
    assert {pid for _, pid in noted} == {str(os.getpid())}
    # Three conditions of four training sentences, and then of eight tests.
    assert [what for what, _ in noted] == ["load", f"batch{TRIED}", *["batch6"] * 6]
    assert [condition.accuracy_pct for condition in result.conditions] == [100] * 3


def test_one_bad_utterance_does_not_spoil_its_batch(whistlers):
    class Picky:
        def batch(self, audios):
            if any(len(audio) == 2400 and spectrum(audio).argmax() == 80 for audio in audios):
                raise ValueError("too long")
            return [spectrum(audio) for audio in audios]

    result = hl.study_steps(whistlers, hl.Chain([]), recognizer=Picky(), jobs=1)
    assert (result.trials, [cause[:4] for cause in result.left_out]) == (7, ["b/2:"])


def test_a_rerun_does_only_what_is_new(whistlers, calls, tmp_path):
    def run(conditions, *names):
        recognizers = [f"mine:{name}" for name in names]
        result = hl.study_steps(
            whistlers, CHAIN, conditions=conditions, recognizer=recognizers, cache="kept", jobs=1
        )
        noted = [what for what, _ in calls()]
        return result, {name: noted.count(name) - TRIED for name in names}

    first, counts = run(["clean", "up"], "embed")
    assert counts == {"embed": 24}
    again, counts = run(["clean", "up"], "embed")
    assert (counts, again) == ({"embed": 0}, first)
    np.testing.assert_array_equal(again.run.scores, first.run.scores)
    assert run(["clean", "up", "nudge"], "embed")[1] == {"embed": 12}
    assert run(["clean"], "other", "embed")[1] == {"other": 12, "embed": 0}

    spoilt = [path for path in (tmp_path / "kept").rglob("*") if path.is_file()]
    for path in spoilt:
        path.write_bytes(path.read_bytes()[:-1])
    assert run(["clean", "up"], "embed") == (first, {"embed": 24})
    (tmp_path / "weights.txt").write_text("1")
    assert run(["clean"], "embed")[1] == {"embed": 12}
    (tmp_path / "mine.py").write_text(PLUG_IN + "# edited")
    assert run(["clean"], "embed")[1] == {"embed": 12}


@pytest.mark.parametrize("wander", [1e-7, 1e-3])
def test_a_plug_in_whose_answers_wander_resumes_until_they_change(
    whistlers, calls, tmp_path, monkeypatch, wander
):
    (tmp_path / "mine.py").write_text(
        f"""{PLUG_IN}
def dithered(audio):
    own = embed(audio)
    rng = np.random.default_rng([int(os.environ["RUN"]), len(open("calls.log").read())])
    return (own + {wander} * own.max() * rng.normal(size=len(own))) * float(os.environ["GAIN"])
"""
    )

    def embedded(run, gain):
        monkeypatch.setenv("RUN", str(run))
        monkeypatch.setenv("GAIN", str(gain))
        hl.study_steps(whistlers, hl.Chain([]), recognizer="mine:dithered", cache="kept", jobs=1)
        return len(calls())

    assert [embedded(0, 1), embedded(1, 1), embedded(2, 1)] == [TRIED + 12, 2 * TRIED, 2 * TRIED]
    assert embedded(3, 1.5) == 2 * TRIED + 12


@pytest.mark.parametrize("kind", ["float32", "bfloat16"])
def test_tensors_are_kept_and_come_back_as_tensors(whistlers, calls, tmp_path, kind):
    pytest.importorskip("torch")
    (tmp_path / "mine.py").write_text(
        f"""{PLUG_IN}
import torch

class Tensors:
    def features(self, audio):
        return torch.tensor(embed(audio), dtype=torch.{kind}, requires_grad=True)

    def enrol(self, features):
        return torch.stack(features).mean(0)

    def score(self, model, features):
        assert model.dtype == features.dtype == torch.{kind}
        return torch.cosine_similarity(model, features, 0).item()
"""
    )
    options = {"recognizer": "mine:Tensors", "jobs": 1}
    for count in (TRIED + 12, TRIED):
        result = hl.study_steps(whistlers, hl.Chain([]), cache="kept", **options)
        assert (len(calls()), result.conditions[0].accuracy_pct) == (count, 100)
    path = hl.enrol(whistlers, **options).save(tmp_path / "models")
    assert hl.identify(path, [whistlers / "c/1.wav"], **options).matches[0].speaker == "c"


def test_models_and_scores_are_kept_too(whistlers, calls):
    def run(*conditions):
        options = {"recognizer": "mine:Nearest", "cache": "kept", "enrol": "clean", "jobs": 1}
        scores = hl.study_steps(whistlers, CHAIN, conditions=conditions, **options).run.scores
        noted = [what for what, _ in calls()]
        # Trying it out takes one of each.
        return scores, (noted.count("enrol") - 1, noted.count("score") - 1)

    (first, made), (second, added) = run("clean"), run("clean", "up")
    assert (made, added) == ((4, 8 * 4), (0, 8 * 4))
    np.testing.assert_array_equal(second[:1], first)


@pytest.mark.parametrize("name", ["gmm", "ubm", "robust"])
def test_a_built_in_recogniser_resumes_with_the_same_scores(voices, tmp_path, monkeypatch, name):
    few = hl.Selection(speakers=3)
    options = {"conditions": ["band"], "recognizer": name, "selection": few, "jobs": 1}
    first = hl.study_steps(voices, cache=tmp_path, **options)
    np.testing.assert_array_equal(first.run.scores, hl.study_steps(voices, **options).run.scores)
    kind = built_in(name)[0]
    for method in ("fit", "score"):
        monkeypatch.setattr(kind, method, pytest.fail)
    again = hl.study_steps(voices, cache=tmp_path, **options)
    np.testing.assert_array_equal(again.run.scores, first.run.scores)


@pytest.mark.parametrize("name", ["ubm", "robust"])
def test_a_built_in_recogniser_enrols_identifies_and_verifies(voices, tmp_path, name):
    corpus = hl.Selection(speakers=4).open(voices)
    tests = {speaker: own[-1] for speaker, own in corpus.speakers.items()}
    training = corpus.where(lambda spoken: spoken not in tests.values())
    path = hl.enrol(training, recognizer=name, jobs=1).save(tmp_path / "models")
    files = [spoken.path for spoken in tests.values()]
    assert [match.speaker for match in hl.identify(path, files, jobs=1).matches] == list(tests)
    for options in ({}, {"against": "bkg", "norm": "znorm"}, {"norm": "tnorm"}):
        own, *others = hl.verify(path, next(iter(tests)), files, jobs=1, **options).decisions
        assert own.score > max(other.score for other in others)


@pytest.mark.skipif(sys.platform == "win32", reason="it kills a process group")
def test_a_killed_study_goes_on_to_the_same_results(whistlers, calls, tmp_path):
    options = ["study", "steps", whistlers, "--conditions", "clean,band"]
    options += ["--recognizer", "mine:embed", "--out", "out"]
    killed = subprocess.run(
        [sys.executable, "-m", "handsetlab", *map(str, options), "--jobs", "1"],
        env=os.environ | {"DIE_AFTER": str(TRIED + 16)},
        start_new_session=True,
    )
    assert (killed.returncode, len(calls())) == (-signal.SIGKILL, TRIED + 16)
    invoke(*options, "--jobs", 2)
    assert len(calls()) == TRIED + 24 - 15
    unbroken = hl.study_steps(whistlers, conditions=["clean", "band"], recognizer="mine:embed")
    assert (tmp_path / "out/results.json").read_bytes() == unbroken.to_json()
    np.testing.assert_array_equal(np.load("out/scores.npz")["scores"], unbroken.run.scores)


def test_enrolling_clean_shows_what_matched_enrolment_hides(whistlers):
    matched, clean = (
        hl.study_blame(whistlers, CHAIN, recognizer=Pitch(), enrol=enrol, jobs=1)
        for enrol in ("matched", "Clean")
    )
    assert matched.total_loss_pts == 0
    # Only the highest whistler has nobody above to be taken for.
    assert [share.loss_pts for share in clean.shares] == [75, 0]
    options = {"vary": "up.shift_hz=0,200", "recognizer": Pitch(), "enrol": "clean", "jobs": 1}
    points = hl.study_sweep(whistlers, CHAIN, **options).points
    assert [point.accuracy_pct for point in points] == [100, 25]
    with pytest.raises(UsageError, match="Did you mean 'clean'"):
        hl.study_blame(whistlers, enrol="claen")
    with pytest.raises(UsageError, match="--enrol would do nothing"):
        hl.study_blame(whistlers, recognizer=lambda audio: "one two", enrol="clean")


def test_several_recognisers_get_their_own_results_and_paired_differences(whistlers, tmp_path):
    recognizers = [Pitch(), Deaf(), lambda audio: "one"]
    result = hl.study_blame(whistlers, CHAIN, recognizer=recognizers, enrol="clean", jobs=1)
    deaf, words = result.others
    assert deaf == hl.study_blame(whistlers, CHAIN, recognizer=Deaf(), enrol="clean", jobs=1)
    assert (words.words, words.start_pct) == (24, 50)
    gaps = {(gap.figure, gap.name): gap for gap in result.differences}
    assert {(gap.recognizer, gap.than) for gap in gaps.values()} == {("Deaf", "Pitch")}
    shares = [gaps["share", name].difference_pts for name in ("up", "nudge", "total")]
    assert (shares, gaps["error", "clean"].difference_pts) == ([-75, 0, -75], 100)

    assert page_of(result).finding.endswith("enrolled on clean speech throughout.")
    hl.write_report(result, tmp_path)
    assert {"shares.csv", "2-Deaf/shares.csv", "2-Deaf/scores.npz", "differences.png"} <= {
        path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")
    }
    assert json.loads((tmp_path / "results.json").read_text())["others"][0]["end_pct"] == 0
    loaded = hl.load_result(tmp_path, hl.BlameResult)
    assert (loaded.differences, loaded.others[0].shares) == (result.differences, deaf.shares)
    with pytest.raises(UsageError, match="gmm is given twice"):
        hl.study_steps(whistlers, recognizer=["gmm", "gmm"])


def test_paired_differences_are_surer_than_each_figure(whistlers):
    result = hl.study_steps(whistlers, CHAIN, recognizer=[Pitch(), Pitch()], enrol="clean", jobs=1)
    gap = next(gap for gap in result.differences if gap.name == "up")
    assert (gap.recognizer, gap.than, gap.difference_pts) == ("Pitch (2)", "Pitch (1)", 0)
    assert np.ptp(gap.interval_pts) < np.ptp(result.conditions[1].interval_pct)


@dataclass(frozen=True)
class Spy(hl.SpeakerRecognizer):
    """Its features are lengths, and its scores show what its background has heard."""

    background_utterances = 8
    heard: frozenset = frozenset()
    made: list = field(default_factory=list, compare=False)

    def features(self, audios):
        self.made.extend(map(len, audios))
        return [len(audio) for audio in audios]

    def fit(self, speakers, seed):
        return Spy(frozenset(length for own in speakers.values() for length in own))

    def enrol(self, speaker, features, seed):
        return 0

    def score(self, models, tests):
        return np.array([[test in self.heard] * len(models) for test in tests], float)


def test_no_fold_learns_its_background_from_its_own_tests(whistlers):
    spy = Spy()
    run = hl.study_steps(whistlers, hl.Chain([]), recognizer=spy, rotate=True, jobs=1).run
    assert (len(run.trials), run.scores.any()) == (12, False)
    # Each sentence is heard once for the backgrounds and models of both folds, and once as a test.
    assert len(spy.made) == 24


@pytest.mark.parametrize("models_at_once", [12, 100])
def test_listed_trials_embed_each_utterance_once_for_each_condition(
    whistlers, calls, monkeypatch, models_at_once
):
    monkeypatch.setattr(engine_module, "_EMBEDDINGS_AT_ONCE", models_at_once)
    corpus = hl.open_corpus(whistlers)
    [system] = open_recognizers("mine:embed", corpus)
    items = [Sentence(spoken.sentence, (spoken,)) for spoken in corpus.utterances]
    shifted = Source(0, CHAIN)
    experiments = [Experiment(source, source, system) for source in (CLEAN, shifted)]
    model_index, test_index = np.random.default_rng(0).integers(12, size=(2, 60))
    models = {item.key: [item] for item in items}
    scores = Engine(jobs=1).score_trials(experiments, models, items, model_index, test_index)
    assert len(calls()) == TRIED + 24
    vectors = np.array([spectrum(spoken.read()) for spoken in corpus.utterances])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(scores[0], (vectors @ vectors.T)[model_index, test_index], atol=1e-6)


@pytest.mark.parametrize("name", ["mine:embed", "mine:Nearest"])
def test_a_plug_in_enrols_and_is_named_again_to_identify_and_verify(whistlers, calls, name):
    hl.enrol(whistlers, recognizer=name, jobs=1).save("models")
    calls()
    files = sorted(whistlers.glob("*/1.wav"))
    with pytest.raises(UsageError, match=f"never runs code.*--recognizer {name}"):
        hl.identify("models", files)
    assert not os.path.exists("calls.log")  # noqa: PTH110
    with pytest.raises(UsageError, match="and not by mine:other"):
        hl.identify("models", files, recognizer="mine:other")
    matches = hl.identify("models", files, recognizer=name).matches
    assert [match.speaker for match in matches] == list("abcd")
    claims = hl.verify("models", "b", files, recognizer=name, threshold=0.5).decisions
    assert [claim.accepted for claim in claims] == [False, True, False, False]


def test_a_model_that_is_not_plain_data_is_not_stored(whistlers, tmp_path):
    class Closure(Pitch):
        def enrol(self, pitches):
            return range(int(np.mean(pitches)), 1000)

        def score(self, model, pitch):
            return -abs(model.start - pitch)

    models = hl.enrol(whistlers, recognizer=Closure(), jobs=1)
    assert models.identify(hl.read(whistlers / "c/1.wav")) == "c"
    with pytest.raises(UsageError, match="never holds code"):
        models.save(tmp_path / "models")


DEAF_BY_TELEPHONE = """
import os
import numpy as np

{load}

def listen(audio):
    is_clean = np.abs(np.fft.rfft(audio.samples[:800])).argmax() % 20 == 0
    return "one two" if is_clean else WORDS

def other(audio):
    return "one"
"""


@pytest.mark.parametrize(
    ("file", "load"),
    [
        ("words.txt", 'WORDS = open(os.environ["WORDS"]).read()'),
        # As a compiled library does, this never opens the file through Python.
        ("model/w.onnx", 'WORDS = "one two"[: os.path.getsize(os.path.join("model", "w.onnx"))]'),
    ],
)
def test_new_weights_start_afresh_though_clean_speech_gets_the_same_answers(
    whistlers, calls, tmp_path, monkeypatch, file, load
):
    monkeypatch.setenv("WORDS", file)
    (tmp_path / "model").mkdir()
    (tmp_path / "asr.py").write_text(DEAF_BY_TELEPHONE.format(load=load))
    for words, wer_pct in (("one", 50), ("one two", 0)):
        (tmp_path / file).write_text(words)
        options = {"recognizer": ["asr:other", "asr:listen"], "cache": "kept", "jobs": 1}
        result = hl.study_steps(whistlers, CHAIN, conditions=["nudge"], **options)
        assert result.others[0].conditions[0].wer_pct == wer_pct


READS_LATE = """
import functools, importlib
import numpy as np

@functools.cache
def words():
    open("calls.log", "a").write("read 0\\n")
    return {read}

def listen(audio):
    return "one two" if np.abs(np.fft.rfft(audio.samples[:800])).argmax() % 20 == 0 else words()

def other(audio):
    return listen(audio)
"""


@pytest.mark.parametrize(
    ("file", "form", "read", "jobs"),
    [
        ("words.txt", "{}", 'open("words.txt").read()', 1),
        ("words.txt", "{}", 'open("words.txt").read()', 2),
        ("late.py", "WORDS = '{}'", 'importlib.import_module("late").WORDS', 1),
    ],
)
def test_a_file_that_is_first_read_for_degraded_speech_is_watched_too(
    whistlers, calls, tmp_path, file, form, read, jobs
):
    def word_error_rates(words):
        (tmp_path / file).write_text(form.format(words))
        options = {"recognizer": ["asr:other", "asr:listen"], "cache": "kept", "jobs": jobs}
        result = hl.study_steps(whistlers, CHAIN, conditions=["nudge"], **options)
        return [one.conditions[0].wer_pct for one in (result, *result.others)]

    (tmp_path / "asr.py").write_text(READS_LATE.format(read=read))
    assert word_error_rates("one") == [50, 50]
    assert word_error_rates("one two") == [0, 0]
    calls()
    assert word_error_rates("one two") == [0, 0]
    assert word_error_rates("one") == [50, 50]
    assert not (tmp_path / "calls.log").exists()


@pytest.mark.parametrize("place", ["", "__file__[:-6] + "])
def test_the_same_code_reads_another_folders_file_afresh(
    whistlers, calls, tmp_path, monkeypatch, place
):
    code = READS_LATE.format(read=f'open({place}"words.txt").read()')
    (tmp_path / "asr.py").write_text(code)
    for folder, words, wer_pct in (("a", "one", 50), ("b", "one two", 0)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "words.txt").write_text(words)
        if place:
            (file := tmp_path / folder / "asr.py").write_text(code)
        else:
            file = tmp_path / "asr.py"
            monkeypatch.chdir(tmp_path / folder)
        options = {"recognizer": f"{file}:listen", "cache": tmp_path / "kept", "jobs": 1}
        result = hl.study_steps(whistlers, CHAIN, conditions=["nudge"], **options)
        assert result.conditions[0].wer_pct == wer_pct


def test_modules_of_one_name_in_two_folders_stay_apart(whistlers, calls, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "model.py").write_text(f"f = g = lambda audio: {folder!r}")
    names = ["a/model.py:f", "b/model.py:f", "a/model.py:g"]
    systems = open_recognizers(names, hl.open_corpus(whistlers))
    assert [system.target(None) for system in systems] == list("aba")


@pytest.mark.parametrize("late", ["import helper", "from . import helper"])
def test_a_late_import_that_could_get_the_other_folders_module_is_refused(
    whistlers, calls, tmp_path, late
):
    for folder in "ab":
        (package := tmp_path / folder / "system").mkdir(parents=True)
        (package / "__init__.py").write_text(f"def f(audio):\n  {late}\n  return helper.WORD")
        for place in (package, package.parent):
            (place / "helper.py").write_text(f"WORD = {folder!r}")
        (package.parent / f"use_{folder}.py").write_text("from system import f")
    with pytest.raises(UsageError, match="would run the other's code"):
        open_recognizers(["a/use_a.py:f", "b/use_b.py:f"], hl.open_corpus(whistlers))


def test_only_the_callers_modules_that_a_plug_in_uses_are_imported_afresh(
    whistlers, calls, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("bystander", "wording"):
        (tmp_path / f"{name}.py").write_text("WORD = 'old'")
    (tmp_path / "speaks.py").write_text("import wording\nf = lambda audio: wording.WORD")
    bystander, _ = map(importlib.import_module, ("bystander", "wording"))
    for word in ("new", "newer"):
        (tmp_path / "wording.py").write_text(f"WORD = {word!r}")
        _, system = open_recognizers(["mine:embed", "speaks:f"], hl.open_corpus(whistlers))
        assert system.target(None) == word
    assert sys.modules["bystander"] is bystander


class Centred(hl.SpeakerRecognizer):
    """Its `fit` changes it, as scikit-learn's does. Its scores are the pitch that it learnt."""

    background_utterances = 8

    def features(self, audios):
        return [spectrum(audio).argmax() for audio in audios]

    def fit(self, speakers, seed):
        self.centre = np.mean(list(speakers.values()))
        return self

    def enrol(self, speaker, features, seed):
        return 0

    def score(self, models, tests):
        return np.full((len(tests), len(models)), self.centre)


def test_a_fit_that_changes_the_recogniser_is_not_shared_among_conditions(whistlers):
    options = {"conditions": ["clean", "up"], "jobs": 1}
    scores = hl.study_steps(whistlers, CHAIN, recognizer=Centred(), **options).run.scores
    # The notes average 900 Hz, or 200 Hz more, and a bin is 10 Hz wide.
    assert [set(one.ravel()) for one in scores[:2]] == [{90}, {110}]
    large = type("Large", (Centred,), {"is_large": True})()
    with pytest.raises(UsageError, match="must return a new recogniser"):
        hl.study_steps(whistlers, CHAIN, recognizer=large, **options)


@pytest.mark.parametrize(
    ("opening", "features", "message"),
    [
        ("class Own(hl.Judge):", "audios", "give its class a `measure`"),
        ("@dataclass\nclass Own(hl.Judge):\n  measure = 'x'", "audios", "must be hashable"),
        ("class Own(hl.Judge):", "1 / 0", r"raised ZeroDivisionError.*own\.py, line 4"),
    ],
)
def test_a_faulty_subclass_is_refused_with_the_cause(
    whistlers, calls, tmp_path, opening, features, message
):
    (tmp_path / "own.py").write_text(
        f"import handsetlab as hl\nfrom dataclasses import dataclass\n{opening}\n"
        f"  def features(self, audios): return {features}\n  def mark(self, *given): return 1, 1"
    )
    with pytest.raises(hl.HandsetlabError, match=message):
        hl.study_steps(whistlers, hl.Chain([]), recognizer="own:Own", jobs=1)


def test_a_torch_model_passed_from_python_is_known_by_its_weights():
    torch = pytest.importorskip("torch")
    first = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.BatchNorm1d(2)).bfloat16()
    second = deepcopy(first)
    assert list(spelt_out(first)) == list(spelt_out(second))
    second[0].weight.data[0, 0] += 1
    assert list(spelt_out(first)) != list(spelt_out(second))


def test_models_refuse_a_plug_in_whose_weights_have_changed(whistlers, calls, tmp_path):
    hl.enrol(whistlers, recognizer="mine:embed", jobs=1).save("models")
    (tmp_path / "mine.py").write_text(PLUG_IN + "# only a comment")
    assert hl.SpeakerModels.load("models", "mine:embed").speakers == list("abcd")
    (tmp_path / "weights.txt").write_text("1")
    with pytest.raises(UsageError, match="no longer gives what it gave"):
        hl.SpeakerModels.load("models", "mine:embed")


def test_a_class_named_as_a_built_in_recogniser_is_the_users_own(whistlers, tmp_path):
    class GMM(Pitch):
        pass

    path = hl.enrol(whistlers, recognizer=GMM(), jobs=1).save(tmp_path / "models")
    assert hl.SpeakerModels.load(path, GMM()).identify(hl.read(whistlers / "c/1.wav")) == "c"


def test_no_test_is_normalised_by_the_model_that_it_enrolled(whistlers):
    class Lengths(Spy):
        background_utterances, needs_cohort = 0, True

        def enrol(self, speaker, features, seed):
            return features[0]

        def score(self, models, tests):
            return np.where(np.equal.outer(tests, models), 1e6, models)

    own = hl.open_corpus(whistlers).speakers["a"]
    items = [Sentence(spoken.sentence, (spoken,)) for spoken in own]
    models, experiments = (
        {item.key: [item] for item in items},
        [Experiment(CLEAN, CLEAN, Lengths())],
    )
    scores = Engine(jobs=1).score_trials(
        experiments, models, items, np.arange(1, 3), np.zeros(2, int)
    )
    # Of two scores, each lies one deviation from their mean.
    assert scores.tolist() == [[-1, 1]]


def test_a_subclass_of_a_built_in_recogniser_is_asked_for_its_own_features(voices):
    class Blind(hl.GmmRecognizer):
        def features(self, audios):
            return [np.random.default_rng(0).normal(size=(99, 2)).astype("f4") for _ in audios]

    options = {"conditions": ["clean"], "selection": hl.Selection(speakers=4), "jobs": 1}
    [clean] = hl.study_steps(voices, recognizer=Blind(components=2), **options).conditions
    assert clean.accuracy_pct <= 25


def test_kept_work_is_not_used_after_our_own_code_changes(tmp_path, monkeypatch):
    def shelf():
        return Shelf.of(tmp_path, hl.GmmRecognizer(), "a fingerprint")

    shelf().put("abcd", [1])
    assert shelf().get("abcd") == [1]
    monkeypatch.setattr("handsetlab.study.core.cache._own_code", lambda: ["edited"])
    assert shelf().get("abcd") is MISSING
