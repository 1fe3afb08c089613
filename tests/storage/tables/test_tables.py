"""The one way in for tables."""

import bz2
import gzip
import lzma

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from backports import zstd

from firstsight import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.tables.columns import find_column, require_column
from firstsight.storage.tables.table import read_table, scan_table

ROWS = [{"topic": "NA", "n": "007"}, {"topic": "null", "n": "1e5"}, {"topic": "é", "n": None}]
CSV = "topic,n\nNA,007\nnull,1e5\né,\n"
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(Location.of(tmp_path / name), header_words=["topic"], **options).to_pylist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        CSV.replace(",", "|"),
        CSV.replace("\n", "\r"),
        CSV.replace("\n", "\r\n", 2),
        CSV.replace("\n", "\n\n,\n  \n"),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        "My export\n\n" + CSV,
        "My export,\n,\n" + CSV,
        "% a % b % c % d % e % f % g % h  \n" * 15 + CSV,
        CSV.replace("\n", ",\n").replace("n,", "n", 1),
        "My export,March\n" + CSV,
        "Saved,2024-03-01\n,\n" + CSV,
        "\ufeff" + CSV.replace("null", "\ufefftopic,n\nnull"),
        CSV.replace("null", "topic,n\r\nnull"),
        CSV.replace(",", "\t").encode("utf-16"),
        '[{"topic": "NA", "n": "007"}, {"topic": "null", "n": "1e5"}]\n[]\n[{"topic": "é"}]\n',
        'var rows = [{"topic": "NA", "n": "007"}, {"topic": "null", "n": "1e5"}, {"topic": "é"}];\n',
        "sep=;\n" + CSV.replace(",", ";"),
        '{"topic": "NA", "n": "007"}\n\n{"topic": "null", "n": "1e5"}\n{"topic": "é"}\n',
        '\ufeff{"topic": "NA", "n": "007"}\r\n{"topic": "null", "n": "1e5"}\r\n{"topic": "é"}',
        '[{"topic": "NA", "n": "007"},\n{"topic": "null", "n": "1e5"}, {"topic": "é"}]',
    ],
)
def test_every_dialect_gives_the_same_text(read, text):
    assert read(text) == ROWS


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_is_read_unless_it_is_cut_short(read, suffix):
    assert read(PACKERS[suffix](CSV.encode()), f"t.csv.{suffix}") == ROWS
    packed = PACKERS[suffix]("".join(f"{n},{n * n}\n" for n in range(120_000)).encode())
    with pytest.raises(InputError, match="cut short"):
        read(packed[:-20], f"t.csv.{suffix}")


def test_a_wrong_gzip_checksum_is_refused_however_far_down(read):
    packed = gzip.compress(b"a,b\n" + b"1,2\n" * 600_000, 0)
    with pytest.raises(InputError, match="damaged"):
        read(packed[:-20] + packed[-20:].replace(b"1,2", b"1,9", 1), "t.csv.gz")


def test_zstd_may_have_a_long_window(read):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    assert read(packer.compress(CSV.encode()) + packer.flush(), "t.csv.zst") == ROWS


def test_a_file_name_is_never_a_pattern(read):
    read("other,table\n1,2\n", 'it\'s "a" 1.csv')
    assert read(CSV, 'it\'s "a" [1].csv') == ROWS


def test_a_table_on_s3_is_read(bucket):
    (file := Location(f"{bucket}/t.csv.gz")).write(gzip.compress(CSV.encode()))
    assert read_table(file).to_pylist() == ROWS


@pytest.mark.parametrize("before", [0, 300])
def test_tab_separated_text_may_be_unquoted(read, before):
    texts = ["plain"] * before + ['"Open', 'shut"', "end" if not before else '"so" it goes']
    assert read("n\ttext\n" + "".join(f"1\t{text}\n" for text in texts)) == [
        {"n": "1", "text": t} for t in texts
    ]


def test_a_backslash_escapes_a_quote_only_where_nothing_else_can_be_meant(read):
    assert read('a,b\n"say \\"hi\\", c\\\\",1\n') == [{"a": 'say "hi", c\\', "b": "1"}]
    assert read('a,b\n"C:\\",1\n') == [{"a": "C:\\", "b": "1"}]


def test_a_value_that_is_a_usual_name_does_not_make_its_row_the_header(read):
    assert read("pic,kind\na.jpg,cat\nb.jpg,tag\nc.jpg,dog\n")[0] == {"pic": "a.jpg", "kind": "cat"}


def test_a_long_line_is_read_up_to_the_limit(read):
    assert len(read(f"a,b\n1,{'x' * 3_000_000}\n")[0]["b"]) == 3_000_000
    with pytest.raises(InputError, match="line 2 is over the limit"):
        read(f"a,b\n1,{'x' * 17_000_000}\n")


def test_a_table_may_have_no_header(read):
    assert read("1,2\n3,4\n", header=False) == [
        {"column0": "1", "column1": "2"},
        {"column0": "3", "column1": "4"},
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("<!DOCTYPE html>\n<html>Too many requests", "web page"),
        (b"PK\3\4\0\0", "not a table"),
        (b"PAR1 and no more", "cut short"),
        (CSV.encode("utf-16")[:-1], "cut short"),
        ('{"error": "Too many requests"}\n', "error message"),
        ("é,n\na,1\n".encode("latin-1"), "header.*not UTF-8"),
        (CSV.encode("latin-1"), "line 4.*not UTF-8"),
        (CSV + "Exported today\n", "line 5.*1 cells"),
        ("a,b\n1,2,3\n4,5\n6,7\n", "line 2.*3 cells"),
        ('a,b\n"x\ny",1\n"open,2\n3,4\n', "line 4.*quote"),
        ('{"a": 1}\n\n{"a": \n', "line 3.*JSON"),
        ('1}\n{"a": 1}\n{"a": 2}\n', "line 1.*JSON"),
        ('{"a": 1, "A": 2}', "differ only in case"),
        ('{"a\\u0000b": 1}', "u0000: rename it"),
        pytest.param("a," * 20_000 + "a", "limit is 20,000", id="columns"),
    ],
)
def test_a_broken_file_is_refused_with_its_place(read, content, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        read(content)


def test_a_full_disk_is_not_blamed_on_the_file(tmp_path):
    (tmp_path / "t.csv").write_text(CSV)

    def fill_the_disk(table):
        raise duckdb.IOException('IO Error: Could not write file "part": File too large')

    with pytest.raises(OSError, match="File too large"):
        scan_table(Location.of(tmp_path / "t.csv"), fill_the_disk)


def test_list_columns_stream_in_batches(tmp_path):
    vectors = [[n, n + 0.5] for n in range(5000)]
    pq.write_table(pa.table({"v": vectors}), tmp_path / "t.parquet")
    (tmp_path / "t.jsonl").write_text("".join(f'{{"v": {vector}}}\n' for vector in vectors))
    for name in ("t.parquet", "t.jsonl"):
        batches = scan_table(Location.of(tmp_path / name), lambda table: list(table.batches(2048)))
        assert len(batches) == 3
        assert [vector for batch in batches for vector in batch["v"].to_pylist()] == vectors


def test_a_column_is_found_in_any_case_or_the_error_lists_what_there_is():
    assert find_column(["Date", "Created At"], ["time", "created_at", "date"], "f") == "Created At"
    assert find_column(["a"], ["time"], "f") is None
    with pytest.raises(InputError, match='f has no "time" column, only "a": call it "time" in the header'):
        require_column(["a"], ["time"], "f")
    with pytest.raises(InputError, match='f has no "when" column, only "time": name it with --time-column'):
        find_column(["time"], ["time"], "f", "when", "--time-column")
