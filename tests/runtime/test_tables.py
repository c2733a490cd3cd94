from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import handsetlab as hl
from handsetlab.runtime.tables import read_table

COLUMNS = {"hz": ("frequency",), "db": ("gain",)}


@given(st.text("0123456789,;.\t \n\r\"'#-ehzdb|\0", max_size=60))
def test_any_text_is_a_table_or_our_error(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "fuzz.csv").write_text(text)
    with suppress(hl.HandsetlabError):
        assert all(
            abs(row.number("hz") + row.number("db")) < 1e200 for row in read_table(path, COLUMNS)
        )


@given(
    st.lists(st.tuples(st.integers(0, 20000), st.integers(-9000, 9000)), min_size=1, max_size=5),
    st.sampled_from([",", ";", "\t", " ", ", ", " | "]),
    st.sampled_from(["", "Hz{0}dB\n", "A title, of sorts\n\nFrequency{0}Gain\n"]),
)
def test_numbers_survive_any_separator_and_header(tmp_path_factory, points, separator, header):
    rows = "".join(f"{hz}{separator}{db / 100}\n" for hz, db in points)
    (path := tmp_path_factory.getbasetemp() / "t.csv").write_text(header.format(separator) + rows)
    read = [(row.number("hz"), row.number("db")) for row in read_table(path, COLUMNS)]
    assert read == [(hz, db / 100) for hz, db in points]


@pytest.mark.parametrize("header", ["", "Speaker\n"])
def test_names_that_hold_a_headings_word_are_still_data(tmp_path, header):
    (tmp_path / "list").write_text(f"{header}speaker_a\nspeaker_b\n")
    rows = read_table(tmp_path / "list", {"speaker": ()})
    assert [row["speaker"] for row in rows] == ["speaker_a", "speaker_b"]
