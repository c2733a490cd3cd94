"""A program that follows the manual of release 0.1.0 keeps working."""

import shutil

import pytest
from old_manual import OLD_PAGES, RELEASE

import handsetlab as hl
from docs.tools.pages import Block, blocks


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """Synthetic voices under the names that those pages use."""
    root = tmp_path_factory.mktemp("corpora")
    hl.write_voices(root / "TIMIT", speakers=8, sentences=5, sentence_s=1.5, jobs=1)
    hl.degrade_corpus(root / "TIMIT", root / "NTIMIT", "ntimit", seed=99, jobs=1)
    for spoken in hl.open_corpus(root / "TIMIT").utterances:
        hl.write(root / "speech" / spoken.speaker / f"{spoken.sentence}.wav", spoken.read())
    shutil.copytree(RELEASE / "examples", root / "examples")
    return root


@pytest.fixture
def folder(corpora, tmp_path):
    return shutil.copytree(corpora, tmp_path / "work")


@pytest.mark.parametrize("page", [page for page, text in OLD_PAGES.items() if blocks(text)])
def test_old_page(page, follow, folder):
    follow(blocks(OLD_PAGES[page]), folder)


def test_old_step_example(follow, folder):
    """The pages run the other examples themselves."""
    follow([Block("sh", "python examples/own_step.py speech")], folder)
