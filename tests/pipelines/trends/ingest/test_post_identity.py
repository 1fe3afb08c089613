"""An id merges two posts only if they are the same post."""

import pytest

from firstsight import InputError
from firstsight.trends import ingest

from support.dump_files import at, save, save_json


@pytest.mark.parametrize(
    ("header", "first", "second", "posts"),
    [
        ("id,time,text", "1,00:00:05,#a", "1,00:00:05,#a", 1),
        ("id,time,text", "1,00:00:05,#a", "1,00:00:06,#a", 2),
        ("id,time,text", "1,00:00,red #a", "1,00:00,blue #a", 2),
        ("id,time,text", "1,00:00,red", "1,00:00,tan", 2),
        ("id,time,text", "1,00:00,#a is a long wo…", "1,00:00,#a is a long word", 1),
        ("id,time,text", "msg1,00:00,red #a", "msg1,00:00,blue #a", 2),
        ("id,time,text", "msg1,00:00:05,#a", "msg1,00:00:06,#a", 2),
        ("id,time,text", "msg1,00:00,#a", "msg1,00:00,#a", 1),
        ("id,time,text", "1767900000000000256,00:00,red #a", "1767900000000000256,00:00,blue #a", 2),
        ("id,time,text,user", "1,00:00,#a,ann", "1,00:00,#a,bob", 2),
        ("id,time,text,chat", "1,00:00,#a,x", "1,00:00,#a,y", 2),
        ("id,time,text,chat", "1,00:00:05,#a,x", "1,00:00:05,#a edited,x", 1),
        ("id,time,text", "1767912345678900000,00:00,red #a", "1767912345678900000,00:00,blue #a", 2),
        ("id,time,text", "1767912345678901234,00:00,#a", "1767912345678901234,00:00:30,#a edited", 1),
        (
            "id,time,text,uri",
            "7,00:00,#a,https://a.example/statuses/1",
            "9,00:00,#a,https://a.example/statuses/1",
            1,
        ),
    ],
)
def test_two_rows_with_one_id(tmp_path, header, first, second, posts):
    rows = [row.replace(",", ",2024-03-13 ", 1) for row in (first, second)]
    files = [save(tmp_path / f"{n}.csv", f"{header}\n{row}\n" + "\n" * n) for n, row in enumerate(rows)]
    assert ingest(files, min_count=1)["total"].values.tolist() == [posts]


def test_a_mastodon_post_is_one_on_every_server_and_the_run_says_so(tmp_path, cli):
    toot = {"created_at": str(at(0)), "content": "#a", "account": {}}
    pairs = [
        ("5", "https://a.example/statuses/1"),
        ("8", "https://a.example/statuses/1"),
        ("5", "https://b.example/statuses/1"),
    ]
    file = save_json(tmp_path / "x.jsonl", [toot | {"id": local, "uri": uri} for local, uri in pairs])
    assert ingest(file)["total"].values.tolist() == [2]
    assert "Merged 1 " in cli("trends", "ingest", file, "--out", tmp_path / "out").err


def test_ids_that_are_rounded_far_down_are_refused_and_the_advice_works(tmp_path):
    rows = [f"{10**18 + n},{at(0)},#a\n" for n in range(3000)] + [f"1E+18,{at(0)},#a\n"] * 2
    with pytest.raises(InputError, match=r"1E\+18.*row 3,001.*rounded.*--ignore-columns"):
        ingest(file := save(tmp_path / "x.csv", "id,time,text\n" + "".join(rows)))
    assert ingest(file, ignore_columns="id")["total"].values.tolist() == [3002]


@pytest.mark.parametrize(
    ("post_id", "posts"),
    [
        ("1767900000000000256", 2),
        ("1767900000000000300", 2),
        ("msg1", 2),
        ("-1", 2),
        ("N/A", 2),
        ("undefined", 2),
        ("1767900000000000257", 1),
    ],
)
def test_an_id_that_a_file_gives_to_two_texts_is_doubted_if_it_is_short_or_rounded(tmp_path, post_id, posts):
    rows = "".join(f"{post_id},{at(0)},{text} #a\n" for text in ("red", "blue", "red"))
    assert ingest(save(tmp_path / "x.csv", "id,time,text\n" + rows))["total"].values.tolist() == [posts]


def test_a_true_id_that_a_float_could_hold_merges_across_exports(tmp_path):
    rows = "id,time,text,user\n1767900000000000256,{0},#a,{1}\n1767900000000000257,{0},#a,{1}\n"
    files = [save(tmp_path / f"{user}.csv", rows.format(at(0), user)) for user in ("ann", "4711")]
    assert ingest(files)["total"].values.tolist() == [2]


@pytest.mark.parametrize(
    ("post_id", "first", "last", "posts"),
    [
        ("1767900000000000256", "red #a,", "blue #a,", 2),
        ("1767900000000000256", "red,", "blue,", 2),
        ("1767900000000000256", "#a,ann", "#a,bob", 2),
        ("1767900000000000256", "#a,ann", "#a,ann", 1),
        ("17679000000000100", "red #a,", "blue #a,", 2),
        ("1767900000000000257", "red #a,", "blue #a,", 1),
    ],
)
def test_a_rounded_id_among_exact_ones_is_doubted_however_far_apart_it_comes(
    tmp_path, post_id, first, last, posts
):
    # So long a text makes the batches as short as they can be, 2,048 rows.
    exact = [(10**18 + 1024 * n + 1, f"{'so ' * 6000 * (n == 0)}#b,") for n in range(2100)]
    rows = "".join(f"{n},{at(0)},{rest}\n" for n, rest in [(post_id, first), *exact, (post_id, last)])
    counts = ingest(save(tmp_path / "x.csv", "id,time,text,user\n" + rows))
    assert counts["total"].values.tolist() == [2100 + posts]
