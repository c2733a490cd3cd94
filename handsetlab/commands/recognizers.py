"""The options that choose a recogniser."""

from typing import TYPE_CHECKING, Annotated, Any

from handsetlab.commands.options import option

if TYPE_CHECKING:
    from handsetlab.recognize.recognizer import Recognizer

FrontEnd = Annotated[
    str | None,
    option("1995, 1995-ntimit, 1996, 1997, plain, or parts such as cep+dcep-bl-cms+rasta.", "NAME"),
]
Band = Annotated[str | None, option("The band to analyse, such as 300-3400, or full.", "LOW-HIGH")]
Components = Annotated[int | None, option("Gaussians in each model.  [default: 32]", "N", min=1)]


def recognizer(
    front_end: str | None, band: str | None, components: int | None
) -> "Recognizer[Any, Any] | None":
    """The recogniser that the options ask for; None leaves the choice to the study."""
    from handsetlab.recognize.front_end import parse_front_end
    from handsetlab.recognize.recognizer import COMPONENTS, GmmRecognizer

    if front_end is band is components is None:
        return None
    return GmmRecognizer(parse_front_end(front_end or "plain", band), components or COMPONENTS)
