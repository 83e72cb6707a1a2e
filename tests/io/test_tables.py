import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bidsqc.core.errors import DataError
from bidsqc.io import tables
from bidsqc.io.tables import read_numbers, read_table, tsv_text

CLEAN = "bids_name\tcjv\tsnr\n007\t0.5\t1234.5\nZürich\tn/a\t-2\n"


def read(folder, text, numeric=("cjv", "snr"), at_once=True):
    path = folder / "table.tsv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    table = read_table(path, ["bids_name"], lambda _: numeric if at_once else ())
    return table["bids_name"].tolist(), read_numbers(
        table, [n for n in numeric if n in table], path
    ).to_numpy()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\t", ";").replace(".", ","),
        CLEAN.replace("\t", ", "),
        CLEAN.replace("\n", "\t\t\n\t\t\n"),
        CLEAN.replace("bids_name\tcjv", " BIDS Name \tCJV"),
        CLEAN.replace("1234.5", "1,234.5").replace("-", "\u2212").replace("n/a", "#DIV/0!"),
        CLEAN.replace("0.5", "0,5").replace("1234.5", "1.234,5").replace("ü", "u\u0308"),
        "Scans, by bids_name; exported\n\n" + CLEAN + "Total\t0.5\t1232.5\n",
        f"```\n{CLEAN}```\n",
        'bids_name,cjv,snr\n"007","0,5","1234,5"\nbids_name,cjv,snr\nZürich,,-2\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    names, numbers = read(tmp_path, text)
    assert names == ["007", "Zürich"]
    np.testing.assert_array_equal(numbers, [[0.5, 1234.5], [np.nan, -2]])


@pytest.mark.parametrize(("other", "value"), [("0,5", 1.234), ("0.5", 1234)])
def test_the_other_cells_settle_an_ambiguous_number(tmp_path, other, value):
    assert read(tmp_path, f"bids_name;cjv;snr\na;{other};1,234\n")[1][0, 1] == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("\t", " "), "no header with a column named bids_name"),
        (CLEAN.replace("snr", "CJV"), "more than one column is named cjv"),
        (CLEAN.replace("\t", ",").replace(".", ","), "line 2: 5 cells under a header of 3"),
        (CLEAN.replace("n/a\t", ""), "line 3: 2 cells under a header of 3"),
        (CLEAN.replace("007", '"007'), "Check its quotes"),
        (CLEAN.replace("0.5", "about 0.5"), 'line 2, column cjv: "about 0.5" is not a number'),
        (CLEAN.replace("1234.5", "3.259.968"), "is not a number"),
        ("bids_name;cjv;snr\na;1;1,234\n", "could be a fraction or a thousand times that"),
    ],
)
def test_what_could_be_misread_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, text)


def test_a_table_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_MEGABYTES", 0)
    with pytest.raises(DataError, match="larger than"):
        read(tmp_path, CLEAN)


@settings(max_examples=100)
@given(
    st.lists(
        st.tuples(
            st.text("ab0 '\"=+-@,;é", min_size=1).filter(lambda text: text == text.strip()),
            st.floats(allow_infinity=False),
        ),
        min_size=1,
    )
)
def test_what_bidsqc_writes_reads_back_unchanged(tmp_path_factory, rows):
    table = pd.DataFrame(rows, columns=["bids_name", "cjv"])
    names, numbers = read(tmp_path_factory.getbasetemp(), tsv_text(table))
    assert names == table["bids_name"].tolist()
    np.testing.assert_array_equal(numbers[:, 0], table["cjv"])


def test_plain_numbers_are_never_held_as_text(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "ROWS_AT_ONCE", 1)
    (tmp_path / "t.tsv").write_text(CLEAN, encoding="utf-8")
    table = read_table(tmp_path / "t.tsv", numeric=lambda names: names[1:2])
    expected = {"bids_name": ["007", "Zürich"], "cjv": [0.5, np.nan], "snr": ["1234.5", "-2"]}
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected, index=[2, 3]))


PATCHES = st.text("\t\n\r,;.\"\0-+eEdD9x_ '") | st.sampled_from(["True", "inf", "nan", "NA", "9" * 25])


@settings(max_examples=200, deadline=2000)
@given(st.integers(0, len(CLEAN)), st.integers(0, 6), PATCHES | st.binary(max_size=4))
def test_a_mutated_table_gives_one_result_or_named_error_however_it_is_read(
    tmp_path_factory, start, length, patch
):
    content = bytearray(CLEAN.encode())
    content[start : start + length] = patch.encode() if isinstance(patch, str) else patch
    results = []
    for at_once in (True, False):
        try:
            names, numbers = read(tmp_path_factory.getbasetemp(), bytes(content), at_once=at_once)
        except DataError as error:
            results.append(str(error))
        else:
            assert len(names) == len(numbers)
            assert not np.isinf(numbers).any()
            results.append((names, numbers))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("other", ["2", "2,5", "none"])
def test_digits_joined_by_underscores_are_a_label_and_no_number(tmp_path, other):
    assert not tables.mostly_numbers(pd.Series(["2020_01_05", "12_1", other]))
    with pytest.raises(DataError, match='"1_5" is not a number'):
        read(tmp_path, f"bids_name\tcjv\na\t1_5\nb\t{other}\n")
