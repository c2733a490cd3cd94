import csv
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from urllib.parse import unquote

import pytest
from sounds import needs, put, tree

import handsetlab as hl

HOSTILE = "=1+<img src=x onerror=\"document.title='hacked'\">$_$"
PROBE = """<script>
addEventListener("load", () => {
  const found = {
    title: document.title,
    images: [...document.images].map(image => image.naturalWidth),
    seconds: [...document.querySelectorAll("audio")].map(audio => audio.duration),
    outside: [...document.querySelectorAll("[src], [href]")].filter(
      each => !(each.src || each.href).startsWith("data:")).length,
    overflow: document.documentElement.scrollWidth - innerWidth,
    cells: [...document.querySelectorAll("#conditions td:first-child")].map(td => td.textContent),
  };
  document.body.textContent = "FOUND" + encodeURIComponent(JSON.stringify(found)) + "END";
});
</script>"""


@pytest.fixture(scope="module")
def report(voices, tmp_path_factory, cli):
    """A study whose speaker and impairment names try to be markup and formulas."""
    root = tmp_path_factory.mktemp("report")
    speakers = list(hl.open_corpus(voices).speakers.values())
    for name, utterances in zip((HOSTILE, "b", "c"), speakers, strict=False):
        for number, utterance in enumerate(utterances):
            put(root, f"in/{name}/{number}.wav", audio=utterance.read())
    (root / "c.toml").write_text(f"[[step]]\nkind = 'bandlimit'\nname = {json.dumps(HOSTILE)}\n")
    cli("study", "steps", root / "in", "--chain", root / "c.toml", "--out", root / "out")
    return root / "out"


@needs("chromium")
def test_the_page_stands_alone_in_a_browser(report, tmp_path):
    (tmp_path / "page.html").write_text((report / "report.html").read_text() + PROBE)
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    flags += ["--disable-component-update", "--disable-sync", "--window-size=500,900"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [shutil.which("chromium"), *flags, f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--dump-dom", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    found = json.loads(unquote(re.search(r"FOUND(%.*)END", dom)[1]))
    assert found["title"].startswith("What each impairment costs")
    assert found["cells"] == ["clean", HOSTILE]
    assert len(found["images"]) == 3
    assert min(found["images"]) > 100
    assert found["seconds"] == pytest.approx([2.1, 2.1], abs=0.3)
    assert found["outside"] == 0
    assert found["overflow"] <= 0


def test_names_are_not_formulas_in_any_table(report):
    for name in ("conditions.csv", "trials.csv", "train.csv"):
        cells = [
            cell for row in csv.reader((report / name).read_text().splitlines()) for cell in row
        ]
        assert any(cell.startswith("'=1+") for cell in cells)
        assert not any(cell.startswith("=") for cell in cells)


def test_a_rerun_replaces_its_own_files_and_no_others(voices, tmp_path, cli):
    words = ["study", "steps", voices, "--components", 2, "--out", tmp_path, "--conditions"]
    cli(*words, "clean,band")
    (tmp_path / "notes.txt").write_text("mine")
    cli(*words, "clean,noise")
    kept = tree(tmp_path)
    assert {"notes.txt", "audio/2-noise.wav"} <= set(kept)
    assert "audio/2-band.wav" not in kept
    assert "did not write" in cli("study", "population", voices, "--out", tmp_path, status=2).stderr
    assert tree(tmp_path) == kept


def test_the_library_writes_the_report_that_the_command_does(report, tmp_path):
    result = hl.study_steps(report.parent / "in", report.parent / "c.toml")
    assert hl.write_report(result, tmp_path) == tmp_path / "report.html"
    assert tree(tmp_path) == tree(report)


def test_a_loaded_result_never_replaces_the_report_that_holds_its_scores(report, tmp_path):
    before, loaded = tree(report), hl.load_result(report, hl.StepsResult)
    with pytest.raises(hl.HandsetlabError, match="lacks files such as"):
        hl.write_report(replace(loaded, caveats=("A pilot.",)), report)
    assert tree(report) == before
    for _ in range(2):
        hl.write_report(loaded, tmp_path)
    assert tree(tmp_path)["conditions.csv"] == before["conditions.csv"]


def test_a_report_is_never_written_into_its_corpus_nor_for_anything_else(report):
    with pytest.raises(hl.HandsetlabError, match="inside the input"):
        hl.write_report(hl.load_result(report, hl.StepsResult), report.parent / "in/report")
    with pytest.raises(hl.HandsetlabError, match="should be a Result"):
        hl.write_report("folder", report)
