"""Writing a result and its page into a folder."""

import re
from collections.abc import Mapping
from pathlib import Path

from handsetlab.degrade.chain_file import table_text
from handsetlab.report.page import Chart, Clips, Page, Table
from handsetlab.report.pages import page_of
from handsetlab.report.tables import to_csv
from handsetlab.report.templates import template
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.folders import hold
from handsetlab.runtime.results import RESULTS_FILE, Result, to_json
from handsetlab.runtime.writing import StrPath

PAGE_FILE = "report.html"


@checked
def write_report(result: Result, out: StrPath, *, overwrite: bool = False) -> Path:
    """Write what the result's command would into the folder `out`, and return the page's path.

    A file there that the user has changed or added is replaced only with `overwrite`.
    """
    return write_page(result, page_of(result), Path(out), overwrite=overwrite)


def write_page(result: Result, page: Page, out: Path, *, overwrite: bool = False) -> Path:
    """Write `results.json`, `report.html`, and the page's tables, figures and audio.

    They replace an earlier report of the same command, and only once all of them are whole.
    """
    for source in filter(
        None, map(result.settings.get, ("corpus", "clean", "real", "calls", "against"))
    ):
        # The page's clips would pass for one more speaker.
        if out.resolve().is_relative_to(Path(source).resolve()):
            raise UsageError(f"{out}: this lies inside the input {source}. Choose another place.")
    with hold(out, result.command, overwrite=overwrite) as folder:
        files = _files(result, page, out)
        lost = [entry.name for entry in folder.record.together() if entry.name not in files]
        if lost and not result.is_whole:
            raise UsageError(
                f"{out}: a loaded result cannot replace this report, since it lacks files such as "
                f"{lost[0]}. Choose another folder."
            )
        folder.write_together(files)
    return out / PAGE_FILE


def _files(result: Result, page: Page, out: Path) -> dict[str, bytes]:
    from handsetlab.report.clips import render_clips

    files = {**page.files, **(result.files(out) if result.is_whole else {})}
    drawn: dict[str, object] = {}
    for block in (*page.blocks, *page.data):
        if isinstance(block, Table):
            files[f"{block.name}.csv"] = to_csv(block)
        elif isinstance(block, Chart):
            from handsetlab.report.figures import render

            files[f"{block.name}.png"], files[f"{block.name}.svg"] = render(block.figure)
            drawn[block.name] = files[f"{block.name}.png"]
        elif isinstance(block, Clips):
            drawn[block.name] = clips = render_clips(block)
            for number, clip in enumerate(clips, start=1):
                label = re.sub(r"[^\w+]+", "-", clip.label)[:60].strip("-")
                files[f"{block.name}/{number}-{label}.wav"] = clip.wav
    files[PAGE_FILE] = _html(result, page, drawn).encode(errors="backslashreplace")
    files[RESULTS_FILE] = result.to_json()
    return files


def _html(result: Result, page: Page, drawn: Mapping[str, object]) -> str:
    return template("page.html").render(
        page=page,
        result=result,
        drawn=drawn,
        settings={name: to_json(value).decode() for name, value in result.settings.items()},
        chain=table_text(result.chain) if result.chain else "",
    )
