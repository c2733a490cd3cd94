"""Every `sh` and `python` block of the docs runs, and every link leads somewhere."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import typer
from jack_loop import jack_loop

import handsetlab as hl
from handsetlab.cli import COMMANDS, GROUPS, build_app
from handsetlab.degrade.fields import field_types
from handsetlab.degrade.step import step_kinds

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands(group=None, words=()):
    for name, command in (group or typer.main.get_command(build_app())).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name), command


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """Synthetic voices under the names that the docs use."""
    root = tmp_path_factory.mktemp("stand-ins")
    hl.write_voices(root / "TIMIT", speakers=8, sentences=5, sentence_s=1.5, jobs=1)
    hl.degrade_corpus(root / "TIMIT", root / "NTIMIT", "ntimit", seed=99, jobs=1)
    for utterance in hl.open_corpus(root / "TIMIT").utterances:
        hl.write(
            root / "speech" / utterance.speaker / f"{utterance.sentence}.wav", utterance.read()
        )
    return root


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("```(sh|python)", page.read_text())],
    ids=lambda page: page.name,
)
def test_the_commands_of_a_page_run_in_order(page, stand_ins, tmp_path):
    folder = shutil.copytree(stand_ins, tmp_path / "work")
    shutil.copytree(ROOT / "examples", folder / "examples")
    blocks = [each for each in BLOCK.findall(page.read_text()) if each[0] in ("sh", "python")]
    for library in ("torch", "audiomentations", "datasets", "lhotse"):
        used = any(re.search(rf"(import|from) {library}\b", code) for _, code in blocks)
        if used and not importlib.util.find_spec(library):
            pytest.skip(f"{library} is not installed; .ci/run installs it")
    needs_card = any(re.search(r"dut\b|handsetlab devices", code) for _, code in blocks)
    with jack_loop() if needs_card else nullcontext() as loop:
        env = dict(loop.env if loop else os.environ)
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        for language, code in blocks:
            program = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
            done = subprocess.run(
                [*program, code],
                cwd=folder,
                env=env,
                capture_output=True,
                text=True,
                stdin=subprocess.DEVNULL,
            )
            assert done.returncode == 0, f"{code}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            }


def test_every_command_has_an_example_that_uses_its_own_options():
    found = dict(commands())
    assert {words[0] for words in found} == {*COMMANDS, *GROUPS}
    for words, command in found.items():
        example = re.search(
            rf"Example: handsetlab {' '.join(words)}\b(.*)", command.help, re.DOTALL
        )
        assert example, words
        used = {word for word in shlex.split(example[1]) if word.startswith("--")}
        assert used <= {name for option in command.params for name in option.opts}, words


def test_every_step_and_field_is_in_the_docs():
    text = "".join(page.read_text() for page in PAGES)
    for kind, step in step_kinds().items():
        if step.__module__.startswith("handsetlab"):
            for name in (kind, *field_types(step)):
                assert re.search(rf'[`"]{name}\b', text), f"{kind}: {name}"


def test_every_public_name_imports():
    assert all(getattr(hl, name) for name in hl.__all__)


def test_help_and_common_chains_import_nothing_heavy(stand_ins, tmp_path):
    for words, heavy in [
        (["--help"], {"numpy", "scipy", "matplotlib"}),
        (
            ["degrade", stand_ins / "speech", tmp_path, "--chain", "ntimit-carbon"],
            {"scipy", "matplotlib"},
        ),
    ]:
        command = [sys.executable, "-X", "importtime", "-m", "handsetlab", *words]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert not heavy & set(re.findall(r"\| +(\w+)", imports))
