from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import handsetlab as hl
from handsetlab.corpus.labels import rescale_labels
from handsetlab.degrade.chain_file import chain_path
from handsetlab.runtime.tables import read_table

COLUMNS = {"hz": ("frequency",), "db": ("gain",)}


@given(st.text("0123456789,;.\t \n\r\"'#-ehzdb|\0", max_size=60), st.booleans())
def test_any_text_is_a_table_or_our_error(tmp_path_factory, text, numeric):
    (path := tmp_path_factory.getbasetemp() / "fuzz.csv").write_text(text)
    with suppress(hl.HandsetlabError):
        assert all(
            abs(row.number("hz") + row.number("db")) < 1e200
            for row in read_table(path, COLUMNS, numeric=numeric)
        )


@given(
    st.lists(st.tuples(st.integers(0, 20000), st.integers(-9000, 9000)), min_size=1, max_size=5),
    st.sampled_from([",", ";", "\t", " ", ", ", " | "]),
    st.sampled_from(["", "Hz{0}dB\n", "A title, of sorts\n\nFrequency{0}Gain\n"]),
)
def test_numbers_survive_any_separator_and_header(tmp_path_factory, points, separator, header):
    rows = "".join(f"{hz}{separator}{db / 100}\n" for hz, db in points)
    (path := tmp_path_factory.getbasetemp() / "t.csv").write_text(header.format(separator) + rows)
    read = [(row.number("hz"), row.number("db")) for row in read_table(path, COLUMNS, numeric=True)]
    assert read == [(hz, db / 100) for hz, db in points]


@pytest.mark.parametrize("header", ["", "Speaker\n"])
def test_names_that_hold_a_headings_word_are_still_data(tmp_path, header):
    (tmp_path / "list").write_text(f"{header}speaker_a\nspeaker_b\n")
    rows = read_table(tmp_path / "list", {"speaker": ()})
    assert [row["speaker"] for row in rows] == ["speaker_a", "speaker_b"]


def test_a_cell_may_hold_a_line_break_and_a_missing_column_is_named(tmp_path):
    path, columns = tmp_path / "table.csv", {"file": (), "speaker": (), "role": ()}
    path.write_text('file,note,speaker,role\na.wav,"one,\n""two""",ann,test\nb.wav,5",bob,train\n')
    rows = read_table(path, columns)
    assert [(row["speaker"], row.place[-1]) for row in rows] == [("ann", "2"), ("bob", "4")]
    path.write_text("file,role,end\na.wav,test,3\n")
    with pytest.raises(hl.HandsetlabError, match="no column speaker"):
        read_table(path, columns)


EXPORTS = {
    "miniDSP": '"Sens Factor =-1.2dB, SERNO: 7000001"\n100\t-3.5\n1000\t0.0\n4000\t2.0\n',
    "open quotes": '"Sens Factor =-1dB\r\n"Auto-generated 90-degree file\r\n'
    "100\t-3.5\t1.0\r\n1000\t0.0\t2.0\r\n4000\t2.0\t3.0\r\n",
    "Dayton": "*1000Hz\t-38.1\n\n100\t-3.5\n1000\t0.0\n4000\t2.0\n",
    "Dayton, spaces": "*1000Hz -38.1\n100 -3.5\n1000 0.0\n4000 2.0\n",
    "Dayton, no star": "1000Hz -38.1\n100 -3.5\n1000 0.0\n4000 2.0\n",
    "Room EQ Wizard": "* Measurement data measured by REW V5.20\n* Source: USB, In 1\n"
    "* Dated: 21 Feb, 2023\n* Note: ; \n* Frequency response: on\n* Start Frequency: 10 Hz\n*\n"
    "* Freq(Hz) SPL(dB) Phase(degrees)\n100, -3.5, 64.2\n1000, 0.0, 63.4\n4000, 2.0, 62.3\n",
    "FRD": "; made by hand, twice\n1.0E+02 -3.5 10\n1.0E+03 0 -20\n4.0E+03 2 -170\n* end\n",
    "sensitivity": "Model M23\nSensitivity\t-38.1 dBFS\n100\t-3,5\n1000\t0\n4000\t2\n",
    "title": "Measured microphone frequency response\n100 -3.5 1\n1000 0 2\n4000 2 3\n",
    "Audio Precision": '"RMS Level",\nCh1,\nX,Y\nHz,dBSPL\n100,-3.5\n1000,0\n4000,2\n',
    "coherence": "100\t-3.5\t1\t0.9\n1000\t0\t2\t1\n4000\t2\t3\t1\n",
    "Klippel": "SourceDesc='x';\nCurve=[\n100 -3.5\n1000 0\n4000 2\n];\n",
    "typed": "100 Hz -3.5 dB  # doubtful\n1k 0 dB\n4kHz 2dB\n",
    "dated, with a footer": "03.04.2021 12:30\n100\t-3.5\n1000\t0\n4000\t2\nEnd of file\n\x1a",
    "from 0 Hz": "0.0 -inf\n100 -3.5\n1000 0\n4000 2\n",
    "decimal commas": "* Frequenz\n100,0 -3,5\n1000,0 0,0\n4000,0 2,0\n",
    "Audacity": "Frequency (Hz)\tLevel (dB)\n100\t-3.5\n1000\t0\n4000\t2\n",
    "AutoEq": "error,frequency,raw\n9,100,-3.5\n9,1000,0\n9,4000,2\n",
    "loss": '"Frequency (Hz)   Loss (dB)"\n100\t3.5\n1000\t0\n4000\t-2\n',
}


def heard_through(path):
    click = hl.Audio(np.eye(1, 4000, 2000)[0], 16000)
    step = hl.Response(file=path) if path else hl.Response(points=((100, -3.5), (1e3, 0), (4e3, 2)))
    return hl.Chain([step])(click).samples


@pytest.mark.parametrize("tool", EXPORTS)
def test_curves_as_measuring_tools_export_them(tmp_path, tool):
    (tmp_path / "curve.txt").write_bytes(EXPORTS[tool].encode())
    np.testing.assert_array_equal(heard_through(tmp_path / "curve.txt"), heard_through(None))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("* Freq(Hz) Phase(deg)\n100 -3\n1000 0\n", "line 1.*not a number"),
        ("Pegel;Frequenz\n3;100\n0;1000\n", "line 1.*not a number"),
        ("1OO,-3\n1000,0\n4000,2\n", "line 1.*not a number"),
        ("100,-3\nn/a,0\n4000,2\n", "line 2.*not a number"),
        ("Hz,Magnitude (Pa)\n100,0.7\n1000,1\n", "must be in dB"),
        ("100,3,5\n1000,0,5\n", "more cells than columns"),
    ],
)
def test_a_doubtful_curve_is_refused(tmp_path, text, cause):
    (tmp_path / "curve.txt").write_text(text)
    with pytest.raises(hl.HandsetlabError, match=cause):
        heard_through(tmp_path / "curve.txt")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_chain_as_powershell_saves_it(tmp_path, encoding):
    text = "\ufeff# ± 3 dB\n" + chain_path("ntimit").read_text("utf-8")
    (tmp_path / "my.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert hl.load_chain(tmp_path / "my.toml").steps == hl.load_chain("ntimit").steps


@pytest.mark.parametrize(
    ("content", "cause"), [(b"ann\njos\xe9\n", "line 2: the byte 0xE9"), (b"a\0\n\0", "zero bytes")]
)
def test_other_encodings_are_named_and_never_patched(tmp_path, content, cause):
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(hl.HandsetlabError, match=f"list: .*{cause}.*Save it as UTF-8"):
        read_table(tmp_path / "list", {"speaker": ()})


def test_labels_that_powershell_saved_follow_a_change_of_rate():
    saved = "0 16000 caf\u00e9\r\n".encode("utf-16")
    assert rescale_labels(saved, 16000, 8000, ".wrd").decode() == "0 8000 caf\u00e9\n"
    assert rescale_labels(saved, 8000, 8000, ".wrd") == saved
