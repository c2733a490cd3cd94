"""The built-in recognisers, by the names that `--recognizer` takes and that models files hold."""

from importlib import import_module
from typing import Any

BUILT_IN = {
    "gmm": "recognizer:GmmRecognizer",
    "hf:": "pretrained:load_model",
    "stoi": "quality:Stoi",
    "si-sdr": "quality:SiSdr",
    "pesq": "quality:Pesq",
}
"""Each is a class or a function in a module of this package, which is imported only when named.

It is called with no arguments. If its name ends in a colon, it is called with what follows that.
"""


def built_in(name: str) -> Any:
    """The class or function for one of the names in `BUILT_IN`."""
    module, _, attribute = BUILT_IN[name].partition(":")
    return getattr(import_module(f"{__package__}.{module}"), attribute)
