"""What one release stored opens, whole, in every later one. Never remake these."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from sounds import tone

import handsetlab as hl
from handsetlab.degrade.files import journal
from handsetlab.runtime.folders import hold

SAMPLES = Path(__file__).parent / "samples"


def holds(new, old):
    """Whether `new` has all that `old` had; later releases may add keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("steps", "StepsResult"),
        ("population", "PopulationResult"),
        ("blame", "BlameResult"),
        ("sweep", "SweepResult"),
        ("gap", "GapResult"),
        ("handsets", "HandsetsResult"),
        ("compensation", "CompensationResult"),
        ("measurement", "Measurement"),
        ("fit-filter", "FilterFit"),
        ("fit-twin", "TwinFit"),
    ],
)
def test_results_open_whole(name, kind, tmp_path):
    stored = json.loads((SAMPLES / name / "results.json").read_text())
    opened = hl.load_result(SAMPLES / name, getattr(hl, kind))
    redrawn = hl.write_report(opened, tmp_path).with_name("results.json")
    assert holds(json.loads(redrawn.read_text()), stored)


def test_results_of_another_kind_or_a_later_release_are_refused(tmp_path):
    with pytest.raises(hl.HandsetlabError, match="study steps"):
        hl.load_result(SAMPLES / "steps", hl.PopulationResult)
    (tmp_path / "results.json").write_text('{"format_version": 2}')
    with pytest.raises(hl.HandsetlabError, match="Upgrade"):
        hl.load_result(tmp_path, hl.StepsResult)


def test_a_chain_with_each_kind_of_step_opens_whole():
    chain = hl.load_chain(SAMPLES / "chain-1")
    stored = tomllib.loads((SAMPLES / "chain-1/chain.toml").read_text())
    assert holds(chain.to_table(SAMPLES / "chain-1"), stored)
    assert np.isfinite(chain(tone(500)).samples).all()


def test_a_log_of_degrade_opens(tmp_path):
    shutil.copy(SAMPLES / "degrade.jsonl", tmp_path)
    with hold(tmp_path, "degrade") as folder:
        made = [entry for entry in folder.record.entries() if entry.note]
    assert [(entry.name, journal.origin_of(entry.note).key) for entry in made] == [("a.wav", "a")]


def test_a_loaded_fit_does_not_pass_for_its_model():
    with pytest.raises(hl.HandsetlabError, match="load_chain"):
        hl.load_result(SAMPLES / "fit-twin", hl.TwinFit).fitted(tone(500))
