"""Wrong kinds of argument get advice, and options are never dropped."""

import inspect

import numpy as np
import pytest
import typer

import handsetlab as hl
from handsetlab.cli import build_app
from handsetlab.runtime.errors import UsageError

LAYERS = tuple(f"handsetlab.{name}." for name in ("study", "fit", "measure", "report", "recognize"))
FUNCTIONS = [
    function
    for function in (getattr(hl, name) for name in hl.__all__)
    if inspect.isfunction(function) and function.__module__.startswith(LAYERS)
]
AUDIO = hl.Audio(np.ones(800), 8000)
USUAL = {"sent": AUDIO, "recorded": AUDIO, "targets": [1], "impostors": [0], "name": "plain"}
USUAL["card"] = object.__new__(hl.SoundCard)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_every_argument_of_the_wrong_kind_is_named(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameters = inspect.signature(function).parameters
    required = {
        name: USUAL.get(name, hl.Measurement if name == "kind" else "x")
        for name, parameter in parameters.items()
        if parameter.default is parameter.empty
    }
    for name in parameters.keys() - {"recognizer"}:
        if name == "result" or "result" not in required:
            with pytest.raises(hl.HandsetlabError, match=f"{name}.* should be"):
                function(**required | {name: object()})


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: hl.GmmRecognizer("1997"), "front_end should be a FrontEnd, not '1997'"),
        (lambda: hl.FrontEnd(band_hz=300), "band_hz should be a list of 2"),
        (lambda: hl.Signal("beep", 88), "kind should be one of"),
        (lambda: hl.study_steps("x", seed=1.5), "seed should be a whole number"),
        (lambda: hl.study_steps("x", rotate="no"), "rotate should be True or False"),
        (lambda: hl.study_population("x", sizes="10,20"), "each a whole number"),
        (lambda: hl.Signal("tone", 88), "a tone takes 1 frequencies_hz"),
        (lambda: hl.GmmRecognizer().features(np.ones(800)), "each an Audio"),
        (lambda: hl.GmmRecognizer().score([1], [AUDIO]), "each a Gmm"),
        (lambda: hl.GmmRecognizer().within(300), "band_hz should be a list of 2"),
        (lambda: hl.Apportioning(["a"]).shares({(): [1], ("a",): [2]}, [9]), "frozenset"),
        (lambda: hl.enrol_robust({"ann": [np.ones(800)]}), "Give it as Audio"),
    ],
)
def test_the_advice_says_what_to_give(call, advice):
    with pytest.raises(hl.HandsetlabError, match=advice):
        call()


def test_what_plainly_stands_for_the_right_kind_works():
    signals = hl.calibration_signals(np.int64(1000), np.array([78, 88]), kinds="tone")
    assert [signal.name for signal in signals] == ["tone_1000hz_078db", "tone_1000hz_088db"]
    assert hl.FrontEnd([300, 3400]) == hl.parse_front_end("1995")


def commands(group, words=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name), command


def test_no_option_of_any_command_can_be_given_twice_and_lose_a_value():
    app, tried = typer.main.get_command(build_app()), 0
    for words, command in commands(app):
        for option in command.params:
            if option.opts[0].startswith("--") and not option.multiple:
                once = [option.opts[0]] if option.is_flag else [option.opts[0], "1"]
                with pytest.raises(UsageError, match=f"{option.opts[0]} is given 2 times"):
                    app.main([*words, *once, *once], standalone_mode=False)
                tried += 1
    assert tried > 100
