"""A module for each command's page. It is named after the command, and has `page(result)`."""

import importlib.util

from handsetlab.report.page import Page
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.results import Result


def page_of(result: Result) -> Page:
    name = result.command.removeprefix("study ").replace(" ", "_").replace("analyse", "measure")
    if importlib.util.find_spec(f"{__name__}.{name}") is None:
        raise UsageError(f"the result of `{result.command}` has no report.")
    return importlib.import_module(f"{__name__}.{name}").page(result)
