"""Dumps in the shapes that APIs and other tools give them: envelopes, errors, odd headers and odd cells."""

import json

import pandas as pd
import pytest

from firstsight import InputError
from firstsight.storage.tables import formats
from firstsight.trends import ingest

from support.dump_files import at, cells, save, save_json, series

COUNTS = [{"day": "2024-03-13", "term": "owl", "n": 4}, {"day": "2024-03-14", "term": "owl", "n": 6}]
BARE = [{"day": row["day"], "n": row["n"]} for row in COUNTS]


def post(minutes, text="#owl", **more):
    return {"id": f"p{minutes}", "created_at": at(minutes).isoformat() + "Z", "text": text, **more}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"ok": True, "page": 1, "results": COUNTS}, indent=1),
        json.dumps({"timestamp": 1720000000, "count": 2, "body": {"a.b": COUNTS}}),
        json.dumps({"hits": {"hits": [{"_id": 1, "_source": row} for row in COUNTS]}}),
        "".join(json.dumps({"rows": [row]}) + '\n{"rows": []}\n' for row in COUNTS),
        json.dumps([{"row": row} for row in COUNTS]),
        f"const saved = {json.dumps({'query': 'owl', 'series': BARE})};\n",
        f"export default {json.dumps(COUNTS)};",
        f"callback({json.dumps({'rows': COUNTS})});",
        ":)\n"
        + "".join(f"event: update\ndata: {json.dumps(row)}\n\nevent: delete\ndata: 7\n\n" for row in COUNTS),
        "".join(
            json.dumps({"payload": json.dumps(row, indent=1)}) + '\n{"payload": "7"}\n' for row in COUNTS
        ),
    ],
)
def test_rows_are_found_inside_an_envelope(tmp_path, text):
    assert series(ingest(save(tmp_path / "x.json", text))) == {"owl": [4, 6]}


def test_a_document_may_be_longer_than_the_sample_and_than_a_line(tmp_path):
    rows = [post(n, "#owl " + "x" * formats.SAMPLE_BYTES) for n in range(17)]
    file = save(tmp_path / "x.json", json.dumps({"name": "a", "messages": [post(20), *rows]}))
    assert series(ingest(file, bin="1h")) == {"owl": [18]}


def test_records_chooses_among_several_lists(tmp_path):
    file = save(tmp_path / "x.json", json.dumps({"now": {"rows": COUNTS}, "then": {"rows": COUNTS[:1]}}))
    with pytest.raises(InputError, match=r'"now.rows", "then.rows".*--records'):
        ingest(file)
    assert series(ingest(file, records="now.rows")) == {"owl": [4, 6]}
    with pytest.raises(InputError, match='under --records "soon"'):
        ingest(file, records="soon")
    with pytest.raises(InputError, match="Bare arrays"):
        ingest(save(file, json.dumps({"data": {"values": [[1710288000, 4]]}})))
    with pytest.raises(InputError, match="stray comma"):
        ingest(save(file, json.dumps({"rows": COUNTS}).replace("]", ",]")))


@pytest.mark.parametrize(
    "page", [[], {"items": [], "next": None}, {"meta": {"result_count": 0}}, {"data": []}]
)
def test_an_empty_page_is_a_quiet_period(tmp_path, page):
    files = [save_json(tmp_path / "1.json", [page]), save_json(tmp_path / "2.json", [post(0)])]
    assert series(ingest(files, min_count=1)) == {"owl": [1]}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("page", "error"),
    [
        (lambda rows: [{"data": rows}], {"status": 503, "title": "Service Unavailable"}),
        (lambda rows: [{"items": rows}], {"error": {"code": 429}}),
        (lambda rows: [row | {"id_str": row["id"]} for row in rows], {"errors": [{"code": 88}]}),
        (lambda rows: rows, {"error": "Too many requests"}),
    ],
)
def test_the_time_lost_to_an_error_is_not_covered(tmp_path, page, error, order):
    early, late, retried = page([post(0), post(125)]), page([post(300)]), page([post(360)])
    file = save_json(tmp_path / "x.jsonl", [*early, error, *late, error, *retried, error][::order])
    counts = ingest(file, bin="1h", min_count=1)
    assert series(counts) == {"owl": [1, 0, 1, 0, 0, 1, 1]}
    assert counts["covered"].values.tolist() == [True, True, True, False, False, True, True]
    with pytest.raises(InputError, match="error message"):
        ingest(save_json(file, [error, error]))


def test_the_counts_of_several_queries_are_kept_apart_or_refused(tmp_path):
    def answer(query, hours, count):
        rows = [{"start": at(60 * hour).isoformat(), "tweet_count": count} for hour in hours]
        return {
            "data": rows,
            "__twarc": {"url": f"https://example.org/counts?query={query}&granularity=hour"},
        }

    answers = [
        answer("%23owl", (0, 1), 5),
        answer("barn+owl", (0, 1), 2),
        {"status": 429},
        answer("%23owl", (3,), 1),
    ]
    counts = ingest(save_json(file := tmp_path / "birds.jsonl", answers))
    assert series(counts) == {"#owl": [5, 5, 0, 1], "barn owl": [2, 2, 0, 0]}
    assert counts["covered"].values.tolist() == [True, True, False, True]
    assert series(ingest(save_json(file, answers[:1]))) == {"birds": [5, 5]}
    with pytest.raises(InputError, match="nothing tells their queries apart"):
        ingest(save_json(file, [{"data": one["data"]} for one in answers[:2]]))


@pytest.mark.parametrize("times", [("2024-03-13 00:00", "2024-03-13 01:00"), (1710288000, 1710291600)])
def test_a_table_with_no_header_keeps_its_first_row(tmp_path, times):
    file = save(tmp_path / "x.tsv", f"owl\t{times[0]}\t3\t\nowl\t{times[1]}\t4\tb\n")
    for options in ({}, {"time_column": str(times[0]), "topic_column": "owl", "count_column": "3"}):
        with pytest.raises(InputError, match=r"no header row.*--no-header.*--time-column 2"):
            ingest(file, **options)
    counts = ingest(file, no_header=True, time_column="2", topic_column="1", count_column="3")
    assert series(counts) == {"owl": [3, 4]}


@pytest.mark.parametrize("text", ["2024-03-13,owl,3\n", "2024-03-13,week,3\n2024-03-14,owl,4\n"])
def test_one_row_or_a_topic_called_like_a_column_is_no_header(tmp_path, text):
    with pytest.raises(InputError, match="no header row"):
        ingest(save(tmp_path / "x.csv", text))


def test_dates_may_be_the_columns(tmp_path):
    text = "Region,Bird,Weight,3/13/24,3/14/24\nN,owl,1.5,4,\nS,owl,1.5,1,2\nS,wren,0.1,<1,7\n"
    with pytest.raises(InputError, match=r'"Region", "Bird".*--topic-column'):
        ingest(file := save(tmp_path / "x.csv", text))
    expected = {"owl": [5, 2], "wren": [0.5, 7]}
    assert (
        series(ingest(file, topic_column="bird")) == series(ingest(file, ignore_columns="region")) == expected
    )
    with pytest.raises(InputError, match='line 4: "many"'):
        ingest(save(file, text.replace(",7", ",many")), topic_column="bird")


def test_a_wide_table_may_have_flags_and_words_for_small_counts(tmp_path):
    text = f"time,owl,wren,note,final\n{at(0)},undefined,<1,a,TRUE\n"
    text += f"{at(60)},null,<1,b,FALSE\n{at(120)},3,2,c,FALSE\n"
    with pytest.raises(InputError, match="--ignore-columns"):
        ingest(file := save(tmp_path / "x.csv", text))
    assert series(ingest(file, ignore_columns="note")) == {"owl": [0, 0, 3], "wren": [0.5, 0.5, 2]}


def test_a_bad_cell_that_is_set_aside_leaves_the_rest_of_its_row(tmp_path):
    text = f"time,a,b,c\n{at(0)},1,2,3\n{at(60)},?,5,-6\nsoon,1,1,1\n{at(120)},7,8,9\n"
    counts = ingest(save(tmp_path / "x.csv", text), set_aside=tmp_path / "bad.csv")
    assert series(counts) == {"a": [1, 0, 7], "b": [2, 5, 8], "c": [3, 0, 9]}
    assert [reason.split()[0] for reason in pd.read_csv(tmp_path / "bad.csv")["reason"]] == ["a", "c", "time"]


def test_setting_aside_is_not_advised_where_no_row_would_be_left(tmp_path):
    file = save(tmp_path / "x.csv", "time,topic,count\n13.03.2024 00h00,a,1\n13.03.2024 01h00,a,2\n")
    with pytest.raises(InputError, match="--time-format") as refusal:
        ingest(file)
    assert "--set-aside" not in str(refusal.value)
    assert series(ingest(file, tmp_path / "out", time_format="%d.%m.%Y %Hh%M")) == {"a": [1, 2]}
    assert series(ingest(save(tmp_path / "y.csv", file.read_text().replace(",a,", ",b,")), tmp_path / "out"))[
        "b"
    ] == [1, 2]


@pytest.mark.parametrize(
    ("header", "row", "minutes"),
    [
        ("date,time,unix_time", "13/03/2024,09:00,1710288000", 0),
        ("time,created_at", "2024-03-12 19:00:00,2024-03-13T00:00:00Z", 0),
        ("date,timestamp_ms", "2024-03-12,1710288000000", 0),
        ("date,time,timezone", "2024-03-13,05:30:00,+0530", 0),
        ("time,created_at", "2024-03-13 00:10:00,2024-03-13T03:21:17Z", 10),  # when the row was downloaded
    ],
)
def test_a_column_that_gives_the_instant_beats_local_time(tmp_path, header, row, minutes):
    assert cells(ingest(save(tmp_path / "x.csv", f"{header},text\n{row},#a\n"), min_count=1)) == {
        ("a", minutes): 1
    }


def test_a_no_break_space_does_not_split_a_topic(tmp_path):
    text = f"time,topic\n{at(0)},barn owl\n{at(0)},barn\u00a0owl\u00a0\n"
    assert series(ingest(save(tmp_path / "x.csv", text))) == {"barn owl": [2]}


def test_the_advice_for_a_missing_header_takes_no_id_for_a_time(tmp_path):
    rows = "".join(f"146781036{n},Mon Apr 06 22:19:4{n} +0000 2009,#owl\n" for n in range(2))
    with pytest.raises(InputError, match="--time-column 2 "):
        ingest(save(tmp_path / "x.csv", rows))


def test_a_zone_s_name_in_a_column_of_its_own_is_followed(tmp_path):
    def first_time(zone, **options):
        file = save(tmp_path / "x.csv", f"date,time,timezone,text\n2024-07-01,10:00:00,{zone},#owl\n")
        return ingest(file, **options)["time"].values[0]

    assert first_time("America/New_York") == pd.Timestamp("2024-07-01 14:00")
    assert first_time("EDT", timezone="America/New_York") == pd.Timestamp("2024-07-01 14:00")
    with pytest.raises(InputError, match="abbreviation"):
        first_time("EDT")


def test_a_time_that_is_an_object_is_shown_and_can_be_read_by_its_format(tmp_path):
    file = save_json(
        tmp_path / "x.jsonl", [{"created_at": {"$date": "2024-03-13T14:00:00Z"}, "text": "#owl"}]
    )
    with pytest.raises(InputError, match=r"\$date.* is not a time.*--time-format"):
        ingest(file)
    assert series(ingest(file, time_format='{"$date":"%Y-%m-%dT%H:%M:%S%z"}', min_count=1)) == {"owl": [1]}


@pytest.mark.parametrize(
    ("text", "tags", "topics"),
    [
        ("a day with #rain", "['Rain', 'owl']", {"rain", "owl"}),
        ("#rain and #ow…", "['rain', 'ow']", {"rain"}),
        ("#rain", "1", {"rain"}),
        ("<p><a href='x'>#<span>rain</span></a><span style='color:#ff0000'>!</span></p>", "", {"rain"}),
        (r"b'#caf\xc3\xa9 #Wor\xe2\x80\xa6'", "", {"café"}),
    ],
)
def test_a_table_s_list_of_hashtags_is_added_and_its_markup_undone(tmp_path, text, tags, topics):
    file = save(tmp_path / "x.csv", f'time,text,hashtags\n{at(0)},"{text}","{tags}"\n')
    assert set(series(ingest(file, min_count=1))) == topics


@pytest.mark.parametrize("flag", ["isPartial", "ispartial", "is_estimated", "HasGaps"])
@pytest.mark.parametrize("cells", [("False", "True"), ("0", "1"), ("0.0", "1.0"), ("no", "yes")])
def test_a_flag_is_no_topic_but_a_quiet_topic_is_one(tmp_path, flag, cells):
    rows = "".join(f"{at(60 * n)},{n % 2},{2 * (n == 59)},{cells[n == 59]}\n" for n in range(60))
    counts = ingest(save(tmp_path / "x.csv", f"date,island,is_it_over,{flag}\n{rows}"))
    assert sorted(series(counts)) == ["is_it_over", "island"]


@pytest.mark.parametrize("none", [0, {}, False, None])
def test_an_empty_page_that_reports_no_error_loses_no_time(tmp_path, none):
    pages = [{"error": none, "items": rows} for rows in ([post(0)], [], [post(60), post(180)])]
    assert ingest(save_json(tmp_path / "x.jsonl", pages), bin="15m", min_count=1)["covered"].values.all()


def test_an_error_among_counts_shifts_neither_the_repeated_hour_nor_the_bad_cell(tmp_path):
    clock = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    rows = [{"time": f"2024-10-27 {time}", "topic": "owl", "count": n} for n, time in enumerate(clock, 1)]
    rows.insert(1, {"error": "Too many requests"})
    counts = ingest(file := save_json(tmp_path / "x.jsonl", rows), timezone="Europe/Berlin", bin="30m")
    assert series(counts) == {"owl": [1, 2, 3, 4, 5, 6]}
    rows[-1]["count"] = -7
    with pytest.raises(InputError, match='line 7: "-7" in "count" is negative'):
        ingest(save_json(file, rows))


def test_a_row_that_is_set_aside_is_no_formula_to_a_spreadsheet(tmp_path):
    file = save(tmp_path / "x.csv", f"text,time\n=1+1,never\n#owl,{at(0)}\n")
    ingest(file, tmp_path / "out", set_aside=tmp_path / "bad.csv", min_count=1)
    assert pd.read_csv(tmp_path / "bad.csv")["row"].tolist() == ["'=1+1,never"]
