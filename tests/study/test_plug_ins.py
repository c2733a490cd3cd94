from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import handsetlab as hl
from handsetlab.degrade.steps.carrier import FrequencyShift
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.study.plug_ins.words import plain_words, word_errors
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


def test_population_takes_an_embedding_and_refuses_text(whistlers):
    result = study_population(whistlers, SHIFT, recognizer=spectrum)
    assert {pct for curve in result.curves for pct in curve.accuracy_pct} == {100}
    with pytest.raises(UsageError, match="this study identifies speakers"):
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
    monkeypatch.setattr("handsetlab.study.core.engine.parallel_map", pytest.fail)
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
def test_a_wrong_recognizer_option_is_a_usage_error(cli, whistlers, tmp_path, options, message):
    arguments = ["study", "blame", whistlers, "--out", "out", "--recognizer", *options]
    assert message in cli(*arguments, status=2, cwd=tmp_path).stderr
    assert not (tmp_path / "out").exists()


def test_a_model_that_cannot_leave_its_worker_has_a_way_out(cli, whistlers, tmp_path):
    (tmp_path / "mine.py").write_text(
        "class Closure:\n"
        "    def enrol(self, audios): return lambda audio: 0.0\n"
        "    def score(self, model, audio): return model(audio)\n"
    )
    arguments = ["study", "blame", whistlers, "--out", "out", "--recognizer", "mine:Closure"]
    assert "--jobs 1" in cli(*arguments, "--jobs", 2, status=2, cwd=tmp_path).stderr


@given(*[st.lists(st.sampled_from("abc"), max_size=7).map(tuple)] * 2)
def test_word_errors_are_the_edit_distance(said, heard):
    @cache
    def distance(a, b):
        if not a or not b:
            return len(a) + len(b)
        swapped = distance(a[1:], b[1:]) + (a[0] != b[0])
        return min(swapped, distance(a[1:], b) + 1, distance(a, b[1:]) + 1)

    assert word_errors(said, heard) == distance(said, heard)


def test_case_and_punctuation_are_not_errors():
    assert plain_words(" \u201cDon\u2019t,\u201d she said\u2014'well-known'.") == plain_words(
        "DON'T SHE SAID WELL KNOWN"
    )
    assert plain_words("we'll") != plain_words("well")
