import sys

import numpy as np
import pytest
from in_process import invoke

import handsetlab as hl
from handsetlab.degrade.steps.carrier import FrequencyShift
from handsetlab.recognize.user_code import Reference
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.study.population import study_population
from handsetlab.study.steps import study_steps

# It moves each whistler onto the next one's note: harmless if retrained, and ruinous if not.
SHIFT = hl.Chain([FrequencyShift(shift_hz=200)])


@pytest.fixture(scope="module")
def whistlers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whistlers")
    for number, speaker in enumerate("abcd"):
        (folder / speaker).mkdir()
        for take in range(3):
            tone = np.sin(2 * np.pi * (600 + 200 * number) * np.arange(800 * (take + 1)) / 8000)
            hl.write(folder / speaker / f"{take}.wav", hl.Audio(0.1 * tone, 8000))
    return folder


def spectrum(audio):
    return np.abs(np.fft.rfft(audio.samples[:800]))


def pitch(audio):
    return np.argmax(spectrum(audio))


def destructive(audio):
    vector = spectrum(audio)
    audio.samples[:] = 0
    return vector[None]


class Nearest:
    def enrol(self, audios):
        return np.mean([pitch(audio) for audio in audios])

    def score(self, model, audio):
        return -abs(model - pitch(audio))


class WithFeatures:
    features = staticmethod(pitch)
    enroll = staticmethod(np.mean)

    def score(self, model, features):
        return -abs(model - features)


@pytest.mark.parametrize(
    "recognizer", [lambda audio: list(spectrum(audio)), destructive, Nearest(), WithFeatures()]
)
def test_each_form_of_speaker_recogniser_is_enrolled_and_scored(whistlers, recognizer):
    clean, shifted = study_steps(whistlers, SHIFT, recognizer=recognizer).conditions
    assert (clean.accuracy_pct, shifted.accuracy_pct) == (100, 100)
    assert shifted.clean_trained_pct <= 25


def test_an_installed_package_adds_a_recogniser_by_name(whistlers, tmp_path, monkeypatch):
    code = "import numpy\ndef embed(audio): return abs(numpy.fft.rfft(audio.samples[:800]))\n"
    (tmp_path / "whistle_system.py").write_text(code)
    (info := tmp_path / "whistle_system-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: whistle-system\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[handsetlab.recognizers]\near = whistle_system:embed\n")
    monkeypatch.syspath_prepend(tmp_path)
    _, shifted = study_steps(whistlers, SHIFT, recognizer="ear", jobs=1).conditions
    assert shifted.accuracy_pct == 100
    assert shifted.clean_trained_pct <= 25


def test_population_takes_an_embedding_and_refuses_text(whistlers):
    result = study_population(whistlers, SHIFT, recognizer=spectrum)
    assert {pct for curve in result.curves for pct in curve.accuracy_pct} == {100}
    with pytest.raises(UsageError, match="this study cannot use it"):
        study_population(whistlers, recognizer=lambda audio: "words")


def test_a_file_on_which_the_plug_in_fails_is_named_and_left_out(whistlers):
    def picky(audio):
        if len(audio) == 2400 and pitch(audio) == 80:
            raise ValueError("too long")
        return spectrum(audio)

    result = study_steps(whistlers, hl.Chain([]), recognizer=picky)
    assert result.trials == 7
    assert result.left_out[0].startswith("b/2: the recogniser raised ValueError: too long")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def f(:", "importing it raised SyntaxError"),
        ("import surely_not_installed", "imports surely_not_installed, which is not installed"),
        ("raise SystemExit(3)", "importing it raised SystemExit"),
        ("def ff(audio): pass", "Did you mean 'ff'"),
        ("f = 3", "not a function, and lacks enrol or score"),
        ("def f(audio): pass", "returned None, not one vector or text"),
        ("def f(audio): return {'text': 'a'}", "returned dict"),
        ("def f(audio): return [[1, 2], [3, 4]]", r"shaped \(2, 2\)"),
        ("def f(audio): return [1, float('nan')]", "NaN"),
        ("def f(audio): return audio.samples", "different lengths"),
        ("def f(samples, rate): pass", "missing 1 required positional.*takes one Audio"),
        ("def f(audio):\n    return 1 / 0", r"ZeroDivisionError.*\.py, line 2"),
        ("class f:\n    def __init__(self, size): pass", r"f\(\) with no arguments raised"),
        (
            "class f:\n    enrol = len\n    def score(s, m, a): pass",
            r"score\(model, audio\) raised",
        ),
    ],
)
def test_a_broken_plug_in_is_reported_before_any_work(
    whistlers, tmp_path, monkeypatch, code, message
):
    monkeypatch.setattr("handsetlab.study.core.sources.parallel_map", pytest.fail)
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / f"{tmp_path.name}.py"
    path.write_text(code)
    with pytest.raises(HandsetlabError, match=f"--recognizer .*{message}"):
        study_steps(whistlers, SHIFT, recognizer=f"{path}:f")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["mine"], "write module:name"),
        (["absent:embed"], "no module absent"),
        (["absent.py:embed"], "there is no file"),
        (["mine:embed", "--band", "300-3400"], "set the built-in recogniser"),
    ],
)
def test_a_wrong_recognizer_option_is_a_usage_error(
    whistlers, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    arguments = ["study", "blame", whistlers, "--out", "out", "--recognizer", *options]
    with pytest.raises(UsageError, match=message):
        invoke(*arguments)
    assert not (tmp_path / "out").exists()


def test_a_model_that_cannot_leave_its_worker_has_a_way_out(cli, whistlers, tmp_path):
    (tmp_path / "mine.py").write_text(
        "class Closure:\n"
        "    def enrol(self, audios): return lambda audio: 0.0\n"
        "    def score(self, model, audio): return model(audio)\n"
    )
    arguments = ["study", "blame", whistlers, "--out", "out", "--recognizer", "mine:Closure"]
    assert "--jobs 1" in cli(*arguments, "--jobs", 2, status=2, cwd=tmp_path).stderr


SCORES = """
import numpy as np
import handsetlab as hl
from {helper} import SIGN

class Mine(hl.SpeakerRecognizer):
    def features(self, audios): return [abs(np.fft.rfft(a.samples[:800])).argmax() for a in audios]
    def enrol(self, speaker, features, seed): return np.mean(features)
    def score(self, models, tests): return SIGN * {sign} * np.abs(np.subtract.outer(tests, models))
"""


def accuracy_of(corpus, recognizer, jobs=1):
    result = study_steps(corpus, hl.Chain([]), recognizer=recognizer, jobs=jobs)
    return result.conditions[0].accuracy_pct


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    return tmp_path


def write_scores(folder, sign, helpers_sign):
    """Both texts keep their length whatever the signs, as the edits that bytecode hides do."""
    folder.mkdir(exist_ok=True)
    (folder / "scorer.py").write_text(SCORES.format(helper="scorer_sign", sign=sign))
    (folder / "scorer_sign.py").write_text(f"SIGN = {helpers_sign}")
    return f"{folder / 'scorer.py'}:Mine"


def test_a_plug_in_or_its_helper_edited_between_runs_is_the_new_one(whistlers, own_folder):
    assert accuracy_of(whistlers, write_scores(own_folder, "-1", "+1")) == 100
    assert accuracy_of(whistlers, write_scores(own_folder, "+1", "+1")) == 0
    assert accuracy_of(whistlers, write_scores(own_folder, "+1", "-1")) == 100
    assert accuracy_of(whistlers, write_scores(own_folder / "other", "-1", "-1")) == 0


def test_a_clusters_workers_meet_the_edited_plug_in(whistlers, own_folder):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    sys.path.insert(0, str(own_folder))
    write_scores(own_folder, "-1", "+1")
    with distributed.LocalCluster(host="127.0.0.1", **options) as local:
        cluster = hl.Cluster(local.scheduler_address)
        for signs, pct in [(("-1", "+1"), 100), (("-1", "-1"), 0)]:
            assert accuracy_of(whistlers, write_scores(own_folder, *signs), cluster) == pct
        # An object travels as the name of its class, which the worker must also read again.
        for signs, pct in [(("+1", "-1"), 100), (("-1", "-1"), 0)]:
            mine = Reference.parse(write_scores(own_folder, *signs)).load()
            assert accuracy_of(whistlers, mine, cluster) == pct


def test_a_plug_in_named_like_a_loaded_module_is_not_mistaken_for_it(whistlers, own_folder):
    (own_folder / "json.py").write_text("def loads(audio): return [1, 2]")
    with pytest.raises(UsageError, match="another module named json"):
        accuracy_of(whistlers, f"{own_folder / 'json.py'}:loads")
