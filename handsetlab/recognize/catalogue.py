"""What `--recognizer` takes: the built-in recognisers by name, and users' own."""

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from handsetlab.audio.signal import Audio
from handsetlab.recognize.interface import Judge, Recognizer, SpeakerRecognizer
from handsetlab.recognize.mixtures import FAMILIES, MixtureOptions
from handsetlab.runtime.errors import UsageError, concerning

BUILT_IN = {
    "gmm": "mixtures:GmmRecognizer",
    "ubm": "mixtures:UbmRecognizer",
    "robust": "robust.recognizer:RobustRecognizer",
    "hf:": "pretrained:load_model",
    "stoi": "quality:Stoi",
    "si-sdr": "quality:SiSdr",
    "pesq": "quality:Pesq",
}
"""Each is a class or a function in a module of this package, which is imported only when named.

It is called with no arguments. If its name ends in a colon, it is called with what follows that.
"""

RecognizerLike = Any
"""A built-in recogniser's name; a `Recognizer`; a function from `Audio` to an embedding or to text;
an object with `enrol` and `score`; or the `module:name` of one of those. None stands for `gmm`."""


def built_in(name: str) -> tuple[Any, list[str]] | None:
    """What makes the built-in recogniser of this name, and its arguments; None if there is none."""
    prefix, colon, argument = name.strip().partition(":")
    place = BUILT_IN.get(prefix.lower() + colon)
    # A user's own module may have the name of a prefix.
    if place is None or (colon and Path(f"{prefix}.py").is_file()):
        return None
    module, _, attribute = place.partition(":")
    maker = getattr(import_module(f"{__package__}.{module}"), attribute)
    return maker, [argument] if colon else []


def mixture_options(given: RecognizerLike) -> MixtureOptions | None:
    """The choices that `given` makes, if it leaves the rest of `gmm` or `ubm` to the study."""
    if given is None:
        return MixtureOptions()
    if isinstance(given, str) and given.strip().lower() in FAMILIES:
        return MixtureOptions(given.strip().lower())
    return given if isinstance(given, MixtureOptions) else None


def open_recognizer(
    given: RecognizerLike,
    speech: Callable[[], Sequence[Audio]] | None = None,
    front_end: str = "plain",
    run: str | None = None,
) -> Recognizer[Any]:
    """The recogniser that `given` stands for. A user's own is tried out on `speech`.

    `front_end` is the default for `gmm` and `ubm`. A module is imported once for each `run`.
    """
    if options := mixture_options(given):
        return options.over(front_end)
    if isinstance(given, Recognizer):
        return _complete(given)
    from handsetlab.recognize.plug_ins import adapted
    from handsetlab.recognize.user_code import Reference

    if isinstance(given, str):
        with concerning(f"--recognizer {given}"):
            if found := built_in(given):
                return found[0](*found[1])
            given = Reference.parse(given, run, known=list(BUILT_IN))
    return _complete(adapted(given, speech))


def _complete(recognizer: Recognizer[Any]) -> Recognizer[Any]:
    """Refuse a user's subclass that lacks what Python's abstract classes cannot ask for."""
    with concerning(f"--recognizer {recognizer.name}"):
        if not isinstance(recognizer, SpeakerRecognizer | Judge):
            raise UsageError("subclass hl.SpeakerRecognizer or hl.Judge.")
        if isinstance(recognizer, Judge) and not hasattr(recognizer, "measure"):
            raise UsageError('give its class a `measure`, such as measure = "loudness".')
        try:
            hash(recognizer)
        except TypeError:
            raise UsageError("it must be hashable. Declare it with @dataclass(eq=False).") from None
    return recognizer
