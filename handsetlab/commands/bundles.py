"""Groups of options that several commands share, and that reach the library as one value."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any


@dataclass(frozen=True)
class Bundle:
    """In `Annotated[T, Bundle(make)]`: stands for `make`'s options, and gets what it returns."""

    make: Callable[..., Any]

    @property
    def options(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.make).parameters.values())


def bundled(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command as typer should see it, with each bundle spelt out as its options."""
    bundles: dict[str, Bundle] = {}
    shown: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        marker = getattr(parameter.annotation, "__metadata__", [None])[0]
        if isinstance(marker, Bundle):
            bundles[parameter.name] = marker
        shown += marker.options if isinstance(marker, Bundle) else [parameter]

    @wraps(command)
    def run(**given: Any) -> Any:
        chosen = {
            name: {option.name: given.pop(option.name) for option in bundle.options}
            for name, bundle in bundles.items()
        }
        made = {name: bundles[name].make(**each) for name, each in chosen.items()}
        return command(**given, **made)

    run.__annotations__ = {each.name: each.annotation for each in shown}
    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in shown])
    run.__signature__ = signature  # type: ignore[attr-defined]
    return run
