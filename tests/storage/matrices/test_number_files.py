"""Series, their labels, and word vectors as people save them."""

import numpy as np
import pytest

from firstsight import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.images.word_files import word_entries
from firstsight.storage.matrices.feature_parts import make_part
from firstsight.storage.matrices.features import ColumnOptions, scan_features
from firstsight.storage.matrices.labels import read_labels
from firstsight.storage.matrices.reader import BATCH_ROWS
from firstsight.storage.matrices.series import LabelHints, scan_series

NAN = np.nan


@pytest.fixture
def saved(tmp_path):
    def saved(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Location.of(tmp_path / name)

    return saved


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.tsv", "up\t1234.5\tNaN\nc\u00f4t\u00e9\t-0.25\t2\n"),
        ("s.tsv", "up\t1234,5\tNaN\nco\u0302te\u0301\t-0,25\t2\n"),
        ("s.csv", "Run 1;;\nlabel;t1;t2\nup;1.234,5;\nc\u00f4t\u00e9;\u22120,25;2\n"),
        ("s.csv", 'label,t1,t2\nup,"1,234.5",\nc\u00f4t\u00e9, -0.25,2\n'),
        ("s.csv", '"","label","V1","V2"\n"1","up",1234.5,NA\n"2","c\u00f4t\u00e9",-0.25,2\n'),
        ("s.csv", "up;1234,5;#N/A\nc\u00f4t\u00e9;-0,25;2\n"),
        ("s.ts", "@classLabel true up c\u00f4t\u00e9\n@data\n1234.5,?:up\n-0.25, 2:c\u00f4t\u00e9\n"),
    ],
)
def test_series_in_any_spelling_are_the_same(saved, name, text):
    (piece,) = scan_series(saved(name, text), LabelHints(), list)
    assert piece.labels.tolist() == ["up", "c\u00f4t\u00e9"]
    np.testing.assert_array_equal(piece.values[:, 0], [[1234.5, NAN], [-0.25, 2]])


@pytest.mark.parametrize(("first", "value"), [("2.500", 2.5), ("0.5", 0.5)])
def test_between_semicolons_a_point_is_decimal_unless_it_may_mark_thousands(saved, first, value):
    (piece,) = scan_series(saved("s.csv", f"label;t1;t2\na;{first};1.234\n"), LabelHints(), list)
    assert piece.values.tolist() == [[[value, 1.234]]]


def test_labels_have_their_accents_composed_and_ids_stay_as_written(saved):
    ids, labels = read_labels(saved("l.csv", "id,label\ne\u0301.jpg, e\u0301\n007,NA\n"), None, None)
    assert (ids.tolist(), labels.tolist()) == (["e\u0301.jpg", "007"], ["\u00e9", "NA"])


def test_a_first_row_padded_with_nan_is_not_a_header(saved):
    (piece,) = scan_series(saved("a_TRAIN.tsv", "1\t2\tNaN\tNaN\n2\t0,5\t1,5\t2\n"), LabelHints(), list)
    np.testing.assert_array_equal(piece.values[:, 0], [[2, NAN, NAN], [0.5, 1.5, 2]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.csv", "label,t1,t2\na,1,2\nb,3,4\nTotal,4,6\n", 'line 4: "Total" reads as a summary'),
        ("s.csv", 'label,t1,t2\na,1,2\nb,"1,234",4\n', "line 3.*decimal mark or one between thousands"),
        ("s.csv", "label;t1;t2\na;987;2\nb;1.234;4\n", "line 3.*decimal mark or one between thousands"),
        ("s.ts", "@data\n1,2:3,4\n1,2:3,x\n", 'line 3: could not convert "x"'),
    ],
)
def test_a_doubtful_series_is_refused_with_its_line(saved, name, text, message):
    with pytest.raises(InputError, match=message):
        scan_series(saved(name, text), LabelHints(), list)


@pytest.mark.parametrize("header", ["", "2 2\n"])
@pytest.mark.parametrize(("ending", "encoding"), [("\r", "utf-8"), ("\r\n", "utf-8-sig"), ("\n", "utf-16")])
def test_word_vectors_may_have_any_line_ends_and_a_byte_order_mark(saved, header, ending, encoding):
    text = f"{header}voil\u00e0 1 2\nbig cat 3 4\n".replace("\n", ending)
    entries = word_entries(saved("w.txt", text.encode(encoding)), lambda _: True)
    assert {token: vector().tolist() for token, vector in entries} == {
        "voil\u00e0": [1, 2],
        "big cat": [3, 4],
    }


def test_the_name_of_an_id_column_tells_the_header_from_a_title_as_wide_as_the_table(saved):
    text = "Export,of,March\n{},f0,f1\na,1.5,2\nb,2.5,3\n"
    (images,) = scan_features(saved("x.csv", text.format("image")), ColumnOptions(), list)
    (series,) = scan_series(saved("s.csv", text.format("topic")), LabelHints(), list)
    assert images.ids.tolist() == series.ids.tolist() == ["a", "b"]
    assert images.values.tolist() == series.values[:, 0].tolist() == [[1.5, 2], [2.5, 3]]


@pytest.mark.parametrize(
    "first",
    ["cat,0.5,0.3,,,,,,", "big cat,5,3,4,,,,,", "cat,5,3", "1,5,3,NA,NA,NA,NA,NA,NA", "cat;0,5;1;;;;;;"],
)
def test_a_short_first_series_is_not_lost_as_a_title_or_a_header(saved, first):
    rest = "dog,1,2,3,4,5,6,7,9\n".replace(",", ";" if ";" in first else ",")
    with pytest.raises(InputError, match="line 1 may be a header or a series"):
        scan_series(saved("s.csv", f"{first}\n{rest * 3}"), LabelHints(), list)


@pytest.mark.parametrize("header", ["label,400,410.5,420", "Year,2024\nlabel,t1,t2,t3", "label,1,2,3"])
def test_steps_may_have_numbers_for_names(saved, header):
    (piece,) = scan_series(saved("s.csv", f"{header}\ncat,5,3,4\ndog,1,2,7\n"), LabelHints(), list)
    assert (piece.labels.tolist(), piece.values[:, 0].tolist()) == (["cat", "dog"], [[5, 3, 4], [1, 2, 7]])


@pytest.mark.parametrize("gap", [" ", "  "])
def test_series_with_spaces_between_their_steps_may_be_padded_with_nan(saved, gap):
    text = f"1 {'123 ' * 60}NaN\n2 {'456 ' * 60}7\n".replace(" ", gap)
    (piece,) = scan_series(saved("a_TRAIN.txt", text), LabelHints(), list)
    np.testing.assert_array_equal(piece.values[:, 0], [[123] * 60 + [NAN], [456] * 60 + [7]])


def test_a_long_row_of_numbers_that_ends_in_a_word_is_refused_at_once(saved):
    with pytest.raises(InputError, match='"cat"'):
        scan_series(saved("s.txt", f"{'123 ' * 60}cat\n" * 2), LabelHints(), list)


def test_a_column_of_lists_is_the_series_whatever_stands_beside_it(saved):
    file = saved("s.jsonl", '{"split": "train", "values": [1, 2], "length": 2}\n')
    assert scan_series(file, LabelHints(), list)[0].values.tolist() == [[[1, 2]]]
    with pytest.raises(InputError, match='"a" holds list'):
        scan_series(saved("s.jsonl", '{"a": [1], "b": [2], "split": "train"}\n'), LabelHints(), list)


def test_a_bare_list_of_labels_may_start_with_a_sign(saved):
    assert read_labels(saved("y.txt", "+\n-\n+\n"), None, None)[1].tolist() == ["+", "-", "+"]


@pytest.mark.parametrize(
    ("lines", "count", "labels"), [("y n y", 3, "y n y"), ("y n y", 2, "n y"), ("y a b", 3, "a b")]
)
def test_a_first_label_that_comes_again_is_no_header_if_it_is_needed(saved, lines, count, labels):
    assert (
        read_labels(saved("y.txt", lines.replace(" ", "\n")), None, None, count)[1].tolist() == labels.split()
    )


@pytest.mark.parametrize("first", ["0.5,0.2", "cat.jpg,0.5", "0.5,0.2,,,,"])
def test_a_first_row_of_features_that_was_cut_is_not_lost_as_a_title(saved, first):
    with pytest.raises(InputError, match="line 1 may be a header or a row of features"):
        scan_features(saved("x.csv", first + "\n0.1,0.2,0.3,0.4,0.5,0.6" * 3), ColumnOptions(), list)


@pytest.mark.parametrize(
    ("first", "last", "value"), [("0,5", "1.234", 1234), ("0,5", "1,234", 1.234), ("0.5", "1.234", 1.234)]
)
def test_the_decimal_mark_of_the_first_rows_holds_for_the_whole_table(saved, first, last, value):
    text = f"label;t1;t2\na;{first};2\n" + "a;1;2\n" * BATCH_ROWS + f"a;{last};2\n"
    assert scan_series(saved("s.csv", text), LabelHints(), list)[-1].values[-1, 0, 0] == value


@pytest.mark.parametrize(("first", "last"), [("1.234", "0,5"), ("0,5", "0.5")])
def test_a_decimal_mark_that_changes_far_down_a_table_is_refused(saved, first, last):
    text = f"label\tt1\tt2\na\t{first}\t2\n" + "a\t1\t2\n" * BATCH_ROWS + f"a\t{last}\t2\n"
    with pytest.raises(InputError, match=f'line {BATCH_ROWS + 3}: "{last}".*earlier rows'):
        scan_series(saved("s.tsv", text), LabelHints(), list)


def test_a_total_below_features_with_labels_alone_is_no_image(saved):
    with pytest.raises(InputError, match='line 4: "Total" reads as a summary'):
        scan_features(saved("x.csv", "label,f0,f1\na,1.5,2\nb,2.5,3\nTotal,4,5\n"), ColumnOptions(), list)


def test_a_part_whose_features_were_cut_short_is_made_again(saved, tmp_path):
    file, parts = saved("x.csv", "f0,f1\n1.5,2\n2.5,3\n"), Location.of(tmp_path / "parts")
    part = make_part(file, "digest", ColumnOptions(), None, parts)
    (parts / part.name / "features").write(b"")
    again = make_part(file, "digest", ColumnOptions(), None, parts)
    assert again.features(parts, 0, 2).tolist() == [[1.5, 2], [2.5, 3]]
