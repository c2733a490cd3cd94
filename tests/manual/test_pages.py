"""Every `sh` and `python` block of the manual runs."""

import shutil

import pytest

from docs.tools.pages import DOCS, PAGES, ROOT, blocks


@pytest.fixture(scope="module")
def speech(tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("voices") / "speech"
    cli("voices", folder)
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page.read_text())], ids=lambda page: page.name
)
def test_page(page, follow, tmp_path, request):
    """The README and the five jobs start with nothing, and the other pages with voices."""
    if page.parent not in (ROOT, DOCS):
        shutil.copytree(request.getfixturevalue("speech"), tmp_path / "speech")
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
    follow(blocks(page.read_text()), tmp_path)
