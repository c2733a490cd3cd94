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


def test_old_whisper_example(follow, shared_data, tmp_path):
    """On two speakers and clean speech, since the page's own study takes a quarter of an hour."""
    pytest.importorskip("transformers", reason="transformers is not installed; .ci/run installs it")
    corpus = hl.open_corpus(shared_data / "librispeech-text")
    for speaker in list(corpus.speakers)[:2]:
        audio = corpus.speakers[speaker][0].path
        shutil.copytree(audio.parent, tmp_path / "speech" / speaker)
    whisper = RELEASE / "examples/whisper_blame.py:Whisper"
    options = f"--chain voip --conditions clean --recognizer '{whisper}' --jobs 1 --out whisper"
    follow([Block("sh", f"handsetlab study steps speech {options}")], tmp_path)
    [clean] = hl.load_result(tmp_path / "whisper", hl.StepsResult).conditions
    assert clean.wer_pct < 20
