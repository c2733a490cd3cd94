"""Quick checks of the manual, today's and 0.1.0's. tests/manual runs their code."""

import re
import shlex

import pytest
from old_manual import OLD_NAMES, OLD_PAGES

import handsetlab as hl
from benchmarks.__main__ import catalogue
from docs.tools import reference
from docs.tools.pages import FENCED, PAGES, ROOT, blocks
from handsetlab.cli import COMMANDS, GROUPS

TEXTS = {page.name: page.read_text() for page in PAGES}
TEXTS |= {f"0.1.0/{name}": text for name, text in OLD_PAGES.items()}


@pytest.fixture(scope="module")
def options():
    """Each command's options, by the command's words."""
    return {
        words: {name for parameter in command.params for name in parameter.opts}
        for words, command in reference.commands()
    }


def require_known(line, options):
    words = shlex.split(line, comments=True)
    command = " ".join(words[:2]) if words[0] in GROUPS else words[0]
    assert {word for word in words if word.startswith("--")} <= options[command], line


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere_on_a_git_host(page):
    prose = FENCED.sub("", page.read_text())
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCED.sub("", path.read_text()), re.MULTILINE)
            assert anchor in map(reference.anchor, headings), f"{target}#{anchor}"


def test_the_generated_pages_are_up_to_date():
    for path, text in reference.generate().items():
        assert path.read_text() == text, "run `make reference`"


def test_commands_that_are_only_shown_use_real_options(options):
    for text in TEXTS.values():
        for block in blocks(text, ["console"]):
            joined = block.code.replace("\\\n", " ")
            for line in re.findall(r"(?:^|[$|] )handsetlab ([^|>\n]+)", joined, re.MULTILINE):
                require_known(line, options)


def test_chains_that_are_only_shown_load(tmp_path, voices):
    (tmp_path / "speech").symlink_to(voices)
    for text in TEXTS.values():
        for block in blocks(text, ["toml"]):
            if "[[step]]" in block.code:
                (tmp_path / "chain.toml").write_text(block.code)
                assert hl.load_chain(tmp_path / "chain.toml").steps


def test_the_names_that_release_0_1_0_showed_are_still_there(options):
    for command, shown in OLD_NAMES["options"].items():
        assert set(shown.split()) <= options[command], command
    assert set(OLD_NAMES["presets"].split()) <= set(reference.preset_names())
    assert set(OLD_NAMES["names"].split()) <= set(hl.__all__)


def test_every_command_has_an_example_that_uses_its_own_options(options):
    assert {words.split()[0] for words in options} == {*COMMANDS, *GROUPS}
    for words, command in reference.commands():
        example = re.search(rf"Example: handsetlab ({words}\b.*)", command.help, re.DOTALL)
        assert example, words
        require_known(example[1], options)


def test_the_evidence_names_every_benchmark_and_no_other():
    cited = re.findall(r"python -m\s+benchmarks\s+([a-z][\w-]*)", TEXTS["evidence.md"])
    assert set(cited) == {entry.name for entry in catalogue()}


def test_the_headlines_quote_the_evidence():
    headlines = re.search(r"## How well it works(.*?)\n## ", TEXTS["README.md"], re.DOTALL)[1]
    figure = r"\d+(?:[.,]\d+)*"
    assert set(re.findall(figure, headlines)) <= set(re.findall(figure, TEXTS["evidence.md"]))


def test_the_architecture_names_files_that_exist():
    for name in re.findall(r"`(\w+/[\w/.]+|\w+\.pyi?)`", TEXTS["architecture.md"]):
        assert (ROOT / "handsetlab" / name).exists() or (ROOT / name).exists(), name
