import json

import handsetlab as hl
from handsetlab.degrade.twin.blocks import Curve
from handsetlab.fit.twin.chains import twin_of


def test_the_demo_shows_the_loss_and_a_twin_that_is_nearer_than_a_filter(tmp_path, cli):
    printed = cli("demo", cwd=tmp_path).stdout
    saved = json.loads((tmp_path / "demo/results.json").read_text())
    clean, *_, telephone = (each["accuracy_pct"] for each in saved["conditions"])
    assert clean >= 95
    assert telephone <= clean - 8
    handset, linear, twin, blind = (each["real_trained_pct"] for each in saved["models"])
    assert abs(twin - handset) < abs(linear - handset) - 1
    # The accuracies are good to about five points.
    assert abs(blind - handset) < 6
    to_clean, _, to_fit = (match["distance"] for match in saved["likeness"]["matches"])
    assert to_fit < to_clean / 4
    assert hl.load_chain(tmp_path / "demo/calls").impairments
    assert twin_of(hl.load_chain(tmp_path / "demo/twin")).handset.names(Curve)
    assert "synthetic" in printed
    assert "synthetic" in (tmp_path / "demo/report.html").read_text()
    assert hl.load_chain(tmp_path / "demo/twin").speech_db == 88
