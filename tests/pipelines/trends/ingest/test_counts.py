"""Count tables into counts: layouts, steps, dialects and refusals."""

import csv
import gzip
import io
import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from firstsight import InputError
from firstsight.storage.trends.dumps import count_parts
from firstsight.trends import ingest

from support.dump_files import at, cells, save, save_counts, save_json, save_posts, series


def test_rows_add_up_whether_times_repeat_or_are_skipped(tmp_path):
    rows = [(15, "007", 3), (0, "NA", 1), (0, "NA", 2), (5, "007", 0), (5, "silent", 0)]
    counts = ingest(save_counts(tmp_path / "c.csv", rows))
    assert series(counts) == {"NA": [3, 0, 0, 0], "007": [0, 0, 0, 3], "silent": [0] * 4}
    assert counts["total"].values.tolist() == [3, 0, 0, 3]
    assert counts["covered"].all()
    assert series(ingest(tmp_path / "c.csv", bin="10min"))["007"] == [0, 3]


@pytest.mark.parametrize("count", [1, 2**31, 2**53 - 1, 0.125])
def test_a_single_count_of_any_size_is_exact(tmp_path, count):
    assert series(ingest(save_counts(tmp_path / "c.csv", [(0, "a", count)]))) == {"a": [count]}


def test_all_zeros_with_one_blip_keep_their_rows_whatever_the_topics_hold(tmp_path):
    rows = [(m, topic, 900 * (m == 7 and topic == "b")) for m in range(10) for topic in ("a\0", "b")]
    assert series(ingest(save_counts(tmp_path / "c.csv", rows))) == {
        "a\0": [0] * 10,
        "b": [0] * 7 + [900, 0, 0],
    }


def test_fractions_add_up_the_same_in_any_order(tmp_path):
    rows = [(0, "a", 0.1), (0, "a", 0.2), (0, "a", 0.3)]
    forward, back = (series(ingest(save_counts(tmp_path / "c.csv", rows[::way]))) for way in (1, -1))
    assert forward == back == {"a": [pytest.approx(0.6, abs=1e-15)]}


def test_a_wide_table_has_a_column_for_each_topic(tmp_path):
    text = f',"it\'s ""a""",A,a,1e5\n{at(0)},1,,2,NA\n{at(60)},3,4,5,6\n'
    expected = {'it\'s "a"': [1, 3], "A": [0, 4], "a": [2, 5], "1e5": [0, 6]}
    assert series(ingest(save(tmp_path / "c.csv", text))) == expected
    frame = pd.DataFrame({"count": [1, np.nan], "tag": [2, 3]}, index=[at(0), at(60)])
    frame.to_parquet(tmp_path / "c.parquet")
    assert series(ingest(tmp_path / "c.parquet", wide=True)) == {"count": [1, 0], "tag": [2, 3]}


def test_a_topic_that_first_appears_late_in_wide_json_is_kept(tmp_path):
    rows = [{"time": str(at(m)), "a": 1} for m in range(3000)] + [{"time": str(at(3000)), "z": 5}]
    assert cells(ingest(save_json(tmp_path / "c.jsonl", rows)))["z", 3000] == 5


def test_accents_are_one_topic_in_any_form_and_cases_are_two_with_a_warning(tmp_path, caplog):
    rows = [(0, "caf\u00e9", 1), (0, " cafe\u0301", 2), (0, "CAF\u00c9", 4)]
    assert series(ingest(save_counts(tmp_path / "c.csv", rows))) == {"caf\u00e9": [3], "CAF\u00c9": [4]}
    assert "differ only in case" in caplog.text


def test_commas_between_thousands_need_no_option_where_the_column_shows_them(tmp_path):
    file = save_counts(tmp_path / "c.csv", [(0, "a", 700), (1, "a", '"1,400"'), (2, "a", '"2,101"')])
    assert series(ingest(file)) == {"a": [700, 1400, 2101]}


def test_a_file_for_each_topic_is_named_by_it(tmp_path):
    for name in ("BRK.B.csv", "rain [1].csv"):
        save(tmp_path / "in" / name, f"timestamp,value\n{at(0)},1\n{at(5)},2\n")
    assert series(ingest(tmp_path / "in", tmp_path / "out [1]")) == {"BRK.B": [1, 2], "rain [1]": [1, 2]}


def test_a_file_for_each_time_shows_the_step(tmp_path):
    files = [save_counts(tmp_path / f"{m}.csv", [(m, "a", m)]) for m in (10, 20, 40)]
    counts = ingest(files)
    assert series(counts) == {"a": [10, 20, 0, 40]}
    assert counts["covered"].values.tolist() == [True, True, False, True]


def test_options_name_unusual_columns_and_a_date_joins_its_time_of_day(tmp_path):
    file = save(tmp_path / "c.csv", "Date,Time,Item,Sold\n13/03/2024,00:00,7,1\n13/03/2024,00:30,7,2\n")
    assert cells(ingest(file, topic_column="item", count_column="SOLD")) == {("7", 0): 1, ("7", 30): 2}


def test_running_totals_give_their_increases_across_files(tmp_path):
    first = save_counts(tmp_path / "1.csv", [(0, "a", 100), (1, "a", 103), (2, "a", 102)])
    second = save_counts(tmp_path / "2.csv", [(2, "a", 102), (40_000, "a", 110)])
    assert cells(ingest([second, first], cumulative=True)) == {("a", 1): 3, ("a", 40_000): 8}


def test_a_running_total_that_is_missing_or_read_twice_makes_no_spike(tmp_path):
    wide = save(tmp_path / "w.csv", f"time,a,b\n{at(0)},100,\n{at(1)},,\n{at(2)},110,\n")
    assert series(ingest(wide, cumulative=True)) == {"a": [0, 0, 10], "b": [0, 0, 0]}
    rows = [(m, "a", 100 + m) for m in (*range(0, 100, 5), 20, 40.1)]
    gains = series(ingest(save_counts(tmp_path / "c.csv", rows), cumulative=True))["a"]
    assert gains == pytest.approx([0] + [5] * 19, abs=0.11)
    regions = "".join(f"{at(m)},{place},a,{100 + m}\n" for m in (0, 1) for place in "xy")
    file = save(tmp_path / "r.csv", "time,region,topic,count\n" + regions)
    assert series(ingest(file, cumulative=True)) == {"a": [0, 2]}


def test_a_margin_of_sums_is_left_out_but_a_topic_called_total_is_not(tmp_path):
    file = save(tmp_path / "c.csv", f"time,a,b,Grand Total\n{at(0)},1,2,3\n{at(1)},,2,2\n")
    assert series(counts := ingest(file)) == {"a": [1, 0], "b": [2, 2]}
    assert counts["total"].values.tolist() == [3, 2]
    assert series(ingest(save(file, f"time,a,b,total\n{at(0)},1,2,3\n{at(1)},0,2,5\n")))["total"] == [3, 5]


@pytest.mark.parametrize(
    ("header", "times"), [("hour", ("9", "13")), ("Hour,Minute", ("9,0", "13,0")), ("time", ("9 AM", "1 PM"))]
)
def test_a_date_joins_its_hour(tmp_path, header, times):
    text = f"date,{header},a,b\n" + "".join(f"2024-03-13,{time},1,0\n" for time in times)
    assert cells(ingest(save(tmp_path / "c.csv", text), bin="1h")) == {("a", 540): 1, ("a", 780): 1}


def test_text_in_another_encoding_is_refused_until_that_is_named(tmp_path, cli):
    (file := tmp_path / "c.csv").write_bytes(
        f"time,topic,count\n{at(0)},caf\u00e9 \u20ac,1\n".encode("cp1252")
    )
    command = "trends", "ingest", file, "--out", tmp_path / "out"
    assert "--encoding" in cli(*command).err
    assert cli(*command, "--encoding", "cp1252").code == 0
    more = save_counts(tmp_path / "d.csv", [(0, "caf\u00e9 \u20ac", 2)])
    assert series(ingest(more, tmp_path / "out")) == {"caf\u00e9 \u20ac": [3]}


def test_a_decimal_comma_far_down_settles_the_rows_above_it(tmp_path, monkeypatch):
    monkeypatch.setattr(count_parts, "_CELLS_AT_ONCE", 1)
    text = "time,topic,count\n" + f"{at(0)},a,1.000\n" * 3000 + f'{at(1)},a,"0,5"\n'
    assert series(ingest(save(tmp_path / "c.csv", text))) == {"a": [3_000_000, 0.5]}


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (pd.date_range("2024-03-13 21:42:53", periods=30, freq="5min"), 300),
        (pd.date_range("2024-03-13", periods=30, freq="5min") + pd.to_timedelta([2, -1, 0] * 10, "s"), 300),
        (pd.date_range("2024-03-20", periods=30, freq="D", tz="Europe/London"), 86_400),
        (pd.date_range("2024-03-30", periods=3, freq="D", tz="Europe/Berlin"), 86_400),
        (pd.date_range("2024-03-10", periods=30, freq="7D"), 604_800),
        (pd.date_range("2024-03-10", periods=30, freq="s"), 1),
    ],
    ids=["off the minute", "jitter", "summer time", "three days", "weeks", "seconds"],
)
def test_each_row_of_a_regular_table_gets_a_bucket_of_its_own(tmp_path, times, step):
    values = list(range(1, len(times) + 1))
    pd.DataFrame({"time": times, "topic": "a", "count": values}).to_csv(tmp_path / "c.csv")
    counts = ingest(tmp_path / "c.csv")
    assert series(counts) == {"a": values}
    assert counts.attrs["bin_seconds"] == step
    assert counts["time"].values[0] == times[0].tz_localize(None).floor(f"{min(step, 86_400)}s")


def test_two_rows_that_happen_to_be_a_day_apart_keep_their_times_in_a_finer_store(tmp_path):
    fine = save_counts(tmp_path / "1.csv", [(0, "a", 0), (2, "a", 0)])
    sparse = save_counts(tmp_path / "2.csv", [(800, "b", 1), (2240, "b", 2)])
    assert cells(ingest([fine, sparse])) == {("b", 800): 1, ("b", 2240): 2}


def test_the_hour_that_clocks_repeat_keeps_both_its_counts(tmp_path):
    rows = "".join(f"2024-11-03 0{h}:00,{t},{n}\n" for n, h in enumerate((0, 1, 1, 2), 1) for t in "ab")
    counts = ingest(save(tmp_path / "c.csv", "time,topic,count\n" + rows), timezone="America/New_York")
    assert series(counts) == {"a": [1, 2, 3, 4], "b": [1, 2, 3, 4]}
    assert counts["time"].values[0] == pd.Timestamp("2024-11-03 04:00")


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["1,5", "1.234"], {}, [1.5, 1234]),
        (["1,234.5", "1,234"], {}, [1234.5, 1234]),
        (["1 234", "1'234'567"], {}, [1234, 1234567]),
        (["1.234", "2"], {"decimal": "comma"}, [1234, 2]),
        (["1e3", "2.0"], {}, [1000, 2]),
    ],
)
def test_the_column_settles_its_decimal_mark(tmp_path, values, options, expected):
    text = "time;topic;count\n" + "".join(f"{at(m)};a;{value}\n" for m, value in enumerate(values))
    assert series(ingest(save(tmp_path / "c.csv", text), **options)) == {"a": expected}


_TIMES = [str, lambda t: t.strftime("%d/%m/%Y %H:%M"), lambda t: t.strftime("%m/%d/%Y %I:%M:%S %p")]
_TIMES += [lambda t: t.tz_localize("UTC").tz_convert("Asia/Kolkata").isoformat(), lambda t: t.value // 10**6]
_TOPICS = ["NA", "null", "007", "1e5", "a,b", "a;b", 'say "hi"', "it's", "two\nlines", "東京", "#tag", "a|b"]


@settings(max_examples=25, phases=[Phase.generate])
@given(
    rows=st.lists(st.tuples(st.integers(0, 9), st.sampled_from(_TOPICS), st.integers(0, 99)), min_size=1),
    form=st.sampled_from([",", ";", "\t", "|", "json", "parquet"]),
    order=st.permutations(range(3)),
    header=st.sampled_from([("time", "topic", "count"), ("Date Time", "HASHTAG", "Value")]),
    spell=st.sampled_from(_TIMES),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from(
        [[], [["Export"], []], [["Export", "", ""], ["", "", ""]], [["Export", "of", "today"]]]
    ),
    flags=st.sets(st.sampled_from(["bom", "blanks", "gzip", "halves", "utf-16"])),
)
def test_a_table_in_any_dialect_gives_the_same_counts(
    tmp_path_factory, rows, form, order, header, spell, quoting, ending, title, flags
):
    rows = [*rows, (0, "NA", 0), (1, "NA", 0)]  # these show the step
    scale = 0.5 if "halves" in flags else 1
    expected = Counter()
    for minutes, topic, count in rows:
        expected[topic, minutes] += count * scale
    number = (lambda n: str(n).replace(".", ",")) if form == ";" else (lambda n: n)
    table = [(spell(at(minutes)), topic, number(count * scale)) for minutes, topic, count in rows]
    table = [[row[n] for n in order] for row in (header, *table)]
    text = io.StringIO()
    if form == "json":
        text.writelines(json.dumps(dict(zip(table[0], row, strict=True))) + ending for row in table[1:])
    elif form != "parquet":
        writer = csv.writer(text, delimiter=form, quoting=quoting, lineterminator=ending)
        writer.writerows([*title, *table[:2], *[[], [""] * 3] * ("blanks" in flags), *table[2:]])
    content = text.getvalue().encode(
        "utf-16" if "utf-16" in flags else "utf-8-sig" if "bom" in flags else "utf-8"
    )
    if form == "parquet":
        content = pd.DataFrame(table[1:], columns=table[0]).to_parquet()
    file = tmp_path_factory.mktemp("dialect") / ("c.gz" if "gzip" in flags else "c")
    file.write_bytes(gzip.compress(content) if "gzip" in flags else content)
    assert cells(ingest(file)) == +expected


_GOOD = "time,topic,count\n" + "".join(f"{at(m)},a,1\n" for m in (0, 60, 120))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (None, {}, "c.csv: no such file"),
        ("time,topic,count\n", {}, "no posts or counts are in .*c.csv"),
        (_GOOD + "\nsoon,a,1\nlater,a,1\n", {}, 'c.csv line 6: "soon" in "time" is not a time.*line 7'),
        (_GOOD + f"{at(0)},a,-2\n", {}, 'line 5: "-2" in "count" is negative'),
        (_GOOD + f"{at(0)},a,many\n", {}, 'line 5: "many" in "count" is not a number'),
        (_GOOD + f"{at(0)},a,\n", {}, 'line 5: "" in "count" is not a number'),
        (_GOOD + f"{at(0)},a,{2**53 + 1}\n", {}, "line 5.*limit"),
        (_GOOD + f"{at(0)},,2\n", {}, 'line 5: "" in "topic"'),
        (_GOOD + f'{at(0)},a,"1,234"\n', {}, 'line 5: "1,234".*--decimal'),
        (_GOOD.replace("count", "count,count").replace(",1", ",1,2"), {}, 'two columns called "count"'),
        ("time,count\n45364.375,1\n", {}, "line 2.*serial number"),
        (_GOOD, {"encoding": "klingon"}, "--encoding"),
        (_GOOD + "Total: 3\n", {}, "line 5.*--set-aside"),
        (_GOOD, {"bin": "2min"}, "finer than the step.*1h"),
        (_GOOD, {"bin": "90min"}, "not a multiple of the step"),
        (_GOOD, {"bin": "2w"}, "a second to a week"),
        (_GOOD, {"timezone": "Mars/Olympus"}, "--timezone"),
        (_GOOD, {"count_column": "sold"}, 'no "sold" column.*--count-column'),
        ("date,a\n2024-01-01,1\n2024-02-01,1\n2024-03-01,1\n", {}, "at most a week"),
        (_GOOD.replace("time", "when"), {}, 'no "time" column.*--time-column'),
        (_GOOD.replace("count", "sold"), {}, "not clear.*--count-column"),
        (_GOOD.replace("topic", "item"), {}, "not clear.*--topic-column"),
        (f"time,item,sold\n{at(0)},1,5\n{at(0)},2,6\n", {}, "not clear"),
        (f"time,a,b\n{at(0)},1,2\n{at(1)},3,-4\n", {}, 'line 3: "-4" in "b"'),
        (f"time,text\n{at(0)},a\n{at(10**6)},b\n", {"bin": "1s"}, "60,000,001 buckets.*limit"),
    ],
)
def test_bad_input_is_refused_clearly_and_leaves_nothing(tmp_path, text, options, message):
    if text is not None:
        save(tmp_path / "c.csv", text)
    with pytest.raises(InputError, match=message):
        ingest(tmp_path / "c.csv", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_bad_rows_can_be_set_aside(tmp_path, cli):
    save(tmp_path / "in/c.csv", _GOOD + f"soon,a,1\nbroken\n{at(0)},a,-2\n{at(60)},a,4\n")
    posts = save_posts(tmp_path / "in/p.jsonl", [(0, "#b"), (-99_000_000, "#b"), (60, "#b")])
    save(posts, '{"time": \n' + posts.read_text())
    aside = tmp_path / "in/bad.csv"
    for expected in ("5 bad rows set aside", "no new files"):
        run = cli(
            "trends",
            "ingest",
            tmp_path / "in",
            "--out",
            tmp_path / "out",
            "--set-aside",
            aside,
            "--min-count",
            1,
        )
        assert (run.code, expected in run.err) == (0, True)
    assert series(ingest(posts, tmp_path / "out")) == {"a": [1, 5, 1], "b": [1, 1, 0]}
    listed = {(row.file[-5:], row.place): row.row for row in pd.read_csv(aside).itertuples()}
    assert listed.keys() == {("c.csv", f"line {n}") for n in (5, 6, 7)} | {
        ("jsonl", f"line {n}") for n in (1, 3)
    }
    assert listed["c.csv", "line 5"] == "soon,a,1"
    with pytest.raises(InputError, match="not a list of bad rows"):
        ingest(posts, set_aside=tmp_path / "in/c.csv")


def test_real_counts_agree_with_pandas(data):
    file = data / "trends/ticker_tweets/counts.csv.gz"
    table = pd.read_csv(file, parse_dates=["time"])
    expected = table.pivot_table("count", "topic", table["time"].dt.floor("5min"), "sum", fill_value=0)
    counts = ingest(file)
    np.testing.assert_array_equal(counts["time"], expected.columns)
    np.testing.assert_array_equal(counts["count"].sel(topic=list(expected.index)), expected)
