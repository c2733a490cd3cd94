"""A module for each command's page. It is named after the command, and has `page(result)`."""

import importlib.util

from handsetlab.report.page import Page
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.results import Result


def page_of(result: Result) -> Page:
    # A result that was loaded as a plainer kind gets that kind's page.
    own = result.command if isinstance(result, Result) else ""
    name = getattr(type(result), "command", own).removeprefix("study ").replace(" ", "_")
    module = f"{__name__}.{name.replace('analyse', 'measure')}"
    if not name or importlib.util.find_spec(module) is None:
        raise UsageError(
            f"a {type(result).__name__} has no report. Give the result of a study, a measurement "
            "or a fit, and then the folder."
        )
    page = importlib.import_module(module).page
    if getattr(result, "others", ()):
        from handsetlab.report.side_by_side import side_by_side_page

        return side_by_side_page(result, page)  # type: ignore[arg-type]
    return page(result)
