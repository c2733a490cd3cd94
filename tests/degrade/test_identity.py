"""A chain's identity covers all that it does, and users' steps keep theirs."""

import importlib
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from sounds import put, tone

import handsetlab as hl
from handsetlab.degrade import step as step_module

PLUG_IN = """
from dataclasses import dataclass
from functools import lru_cache
import numpy as np
import handsetlab as hl
import plug_helper

TAPS = np.array([1.0])
SETTINGS = {"gain": 1.0}

@lru_cache
def factor():
    return 1.0

@dataclass(frozen=True, kw_only=True)
class Scale(hl.Step):
    kind = "test-scale"
    trim = 1.0

    def apply(self, audio, draw):
        gain = TAPS[0] * SETTINGS["gain"] * factor() * self.trim * plug_helper.gain() * 0.5
        return audio.with_samples(audio.samples * gain)
"""
HELPER = "def gain():\n    return 4 / 4\n"


@pytest.fixture(autouse=True)
def own_kinds(monkeypatch):
    monkeypatch.setattr(step_module, "_USERS_KINDS", {})


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "c.toml").write_text(
        '[[step]]\nkind = "choice"\noption = [{ step = [{ kind = "test-scale" }] }]'
    )

    def install(old="", new=""):
        for name, text in (("plug_helper", HELPER), ("plug", PLUG_IN)):
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        importlib.import_module("plug")
        return hl.load_chain(tmp_path / "c.toml")

    return install


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("* 0.5", "* 0.25"),
        ("[1.0]", "[0.5]"),
        (": 1.0", ": 0.5"),
        ("return 1.0", "return 0.5"),
        ("trim = 1.0", "trim = 0.5"),
        ("4 / 4", "2 / 4"),
    ],
)
def test_a_rerun_follows_an_edit_to_a_step(install, tmp_path, old, new):
    put(tmp_path, "in/a/1.wav")

    def made(chain):
        return hl.degrade_corpus(tmp_path / "in", tmp_path / "out", chain, jobs=1).made

    assert [made(install()), made(install("import hand", "# a remark\nimport hand"))] == [1, 0]
    assert made(install(old, new)) == 1
    assert hl.read(tmp_path / "out/a/1.wav").samples.max() == pytest.approx(0.025, abs=1e-4)


def test_a_users_step_has_one_fingerprint_in_every_process_and_after_use(install, tmp_path):
    chain = install()
    chain(tone(500))
    code = "import plug, handsetlab; print(handsetlab.load_chain('c.toml').fingerprint())"
    elsewhere = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert elsewhere.strip() == chain.fingerprint()


def test_a_subclass_with_no_kind_is_not_its_parent(tmp_path):
    class LoudEcho(hl.Echo):
        def apply(self, audio, draw):
            return super().apply(audio, draw).scaled(20)

    class Bare(hl.Step):
        def apply(self, audio, draw):
            return audio

    chain, parent = hl.Chain([LoudEcho(), Bare()]), hl.Chain([hl.Echo(), Bare()])
    assert chain != parent
    assert chain.fingerprint() != parent.fingerprint()
    hl.save_chain(chain, tmp_path / "c.toml")
    assert hl.load_chain(tmp_path / "c.toml") == chain
    np.testing.assert_allclose(chain(tone(500)).samples, 10 * parent(tone(500)).samples, 1e-5)


def test_fields_that_no_file_can_hold_count_and_are_not_saved(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Shaped(hl.Step):
        shape: object

    shapes = [np.tanh, np.sin, lambda x: x, lambda x: -x, np.zeros(3000), np.eye(1, 3000, 1500)[0]]
    chains = [hl.Chain([Shaped(shape=shape)]) for shape in shapes]
    assert len({chain.fingerprint() for chain in chains}) == len(shapes)
    with pytest.raises(hl.HandsetlabError, match="cannot be saved"):
        hl.save_chain(chains[0], tmp_path / "c.toml")
    assert not (tmp_path / "c.toml").exists()


def test_a_users_kind_wins_in_their_files_but_not_in_presets(tmp_path):
    class Mine(hl.Step):
        kind = "bandlimit"

    (tmp_path / "c.toml").write_text('[[step]]\nkind = "bandlimit"')
    assert hl.load_chain(tmp_path / "c.toml").steps == (Mine(),)
    assert type(hl.load_chain("ntimit").steps[0]) is hl.Bandlimit
    with pytest.raises(hl.HandsetlabError, match=r"would load as .*Mine"):
        hl.save_chain(hl.load_chain("ntimit"), tmp_path / "d.toml")


def test_an_installed_package_adds_a_step_to_the_command_line(install, tmp_path, cli, monkeypatch):
    install()
    put(tmp_path, "in.wav")
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[handsetlab.steps]\ntest-scale = plug:Scale\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    cli("degrade", tmp_path / "in.wav", tmp_path / "out.wav", "--chain", tmp_path / "c.toml")
    assert hl.read(tmp_path / "out.wav").samples.max() == pytest.approx(0.05, abs=1e-4)


@pytest.mark.parametrize("step", [lambda file: hl.Noise(file=file, snr_db=0), hl.Fir, hl.Room])
def test_a_file_added_in_a_subfolder_is_seen(tmp_path, step):
    put(tmp_path, "bank/deep/a.wav", audio=tone(1000, seconds=0.1))
    chain = hl.Chain([step(file=tmp_path / "bank")])

    def drawn():
        return {chain.run(tone(500, seconds=0.1), seed).steps[0]["file"] for seed in range(16)}

    before = chain.fingerprint(), drawn()
    put(tmp_path, "bank/deep/b.wav", audio=tone(1010, seconds=0.1))
    assert chain.fingerprint() != before[0]
    assert (len(before[1]), len(drawn())) == (1, 2)
