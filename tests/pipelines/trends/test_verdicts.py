"""Verdicts: how `mark` records them, and what a fit learns from them."""

import shutil

import pandas as pd
import pytest

from firstsight import InputError
from firstsight.storage.trends.verdicts import read_verdicts
from firstsight.trends import alerts, fit, ingest, mark, scan, stories

from support.dump_files import save
from support.newsroom import BUCKET, START, stream

POSTS, ONSETS = stream()
PROMOTED = [START + step * BUCKET for step in (335, 480, 615, 760, 895, 1035, 1150)]


def refit(folder, onsets=ONSETS, **options):
    model = fit(folder / "counts.zarr", onsets, horizon="3h", alerts_per_day=10, **options)
    scan(folder / "counts.zarr", model, folder / "scores.zarr", overwrite=True)
    return model, alerts(folder / "scores.zarr")


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """The newsroom's stream, with a promotion that comes back now and then."""
    folder = tmp_path_factory.mktemp("verdicts")
    promotion = [
        (time + n * BUCKET / 4, f"author{n}", f"Giveaway {n}") for time in PROMOTED for n in range(8)
    ]
    posts = pd.concat([POSTS, pd.DataFrame(promotion, columns=["time", "author", "text"])])
    posts.to_csv(folder / "posts.csv", index=False)
    ingest(folder / "posts.csv", folder / "counts.zarr", topics="words", bin="15min")
    refit(folder)
    return folder


@pytest.fixture
def run(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "run")


def test_a_verdict_on_a_story_marks_its_alerts_and_the_last_one_counts(run, cli):
    story = stories(run / "scores.zarr").query("alerts == 3").iloc[0]
    assert cli("trends", "mark", run, story["id"], "--wrong").code == 0
    file = run / "verdicts.csv"
    pd.read_csv(file).assign(Note="seen").to_csv(file, sep=";", index=False)  # as a spreadsheet saves it
    mark(run / "scores.zarr", story["lead_alert"], right=True)
    assert pd.read_csv(file).columns.tolist() == ["id", "story", "topic", "time", "verdict", "Note"]
    verdicts = read_verdicts(file).set_index("topic")["right"]
    assert verdicts[story["topics"].split(", ")].tolist() == [True, False, False]
    for options in ({}, {"right": True, "wrong": True}):
        with pytest.raises(InputError, match="--right or --wrong"):
            mark(run, story["id"], **options)
    with pytest.raises(InputError, match="no story or alert"):
        mark(run, "abc", right=True)


def test_marking_keeps_the_verdicts_of_a_file_with_other_column_names(run):
    (run / "verdicts.csv").write_text("Keyword,Timestamp,Verdict\nolder,2024-01-02 03:00,wrong\n")
    added = mark(run, stories(run / "scores.zarr")["id"].iloc[0], right=True)
    assert read_verdicts(run / "verdicts.csv")["topic"].tolist() == ["older", *added["topic"]]


def test_a_story_that_was_marked_wrong_stops_coming_back_and_the_trends_stay(run):
    before = alerts(run / "scores.zarr")
    promoted = before.query("topic == 'giveaway'")
    assert len(promoted) >= 5
    for story in promoted["story"][:4]:
        mark(run, story, wrong=True)
    _, after = refit(run, verdicts=str(run / "verdicts.csv"))
    assert "giveaway" not in set(after["topic"])
    assert set(before["topic"]) & set(ONSETS["topic"]) <= set(after["topic"])


def test_verdicts_add_and_remove_past_trends_and_leave_the_unmarked_alone(run, caplog):
    listed, (wrong, *_) = ONSETS[:-1], ONSETS.itertuples()
    missing = ONSETS.iloc[-1]
    rows = [(wrong.topic, wrong.onset - BUCKET, "wrong"), ("gone", wrong.onset, "wrong")]
    rows.append((missing["topic"], missing["onset"] - BUCKET, "right"))
    pd.DataFrame(rows, columns=["topic", "time", "verdict"]).to_csv(file := run / "marks.csv", index=False)
    model = fit(run / "counts.zarr", listed, horizon="3h", verdicts=str(file))
    assert set(model["topic"].values) == set(ONSETS["topic"]) - {wrong.topic}
    assert model["penalised_topic"].values.tolist() == [wrong.topic]
    assert 'topics that the counts lack: "gone"' in caplog.text


def test_verdicts_are_read_as_people_type_them(tmp_path):
    rows = "Topic, Time, Verdict\nfire, 2024-03-14 10:15, right\n fire, 2024-03-14T10:15Z, Wrong.\n"
    found = read_verdicts(save(tmp_path / "typed.csv", rows + "'=1, 2024-03-15, RIGHT\nrain, 2024-03-15,\n"))
    assert found.to_numpy().tolist() == [
        ["fire", pd.Timestamp("2024-03-14 10:15"), False],
        ["=1", pd.Timestamp("2024-03-15"), True],
    ]
    with pytest.raises(InputError, match=r'line 2: "maybe" is no verdict'):
        read_verdicts(save(tmp_path / "bad.csv", "topic,time,verdict\nfire,2024-03-14,maybe\n"))


@pytest.mark.parametrize("text", ["\n", "topic,time,verdict\n"])
def test_a_file_that_was_emptied_holds_no_verdicts(run, text):
    file = save(run / "verdicts.csv", text)
    assert not fit(run / "counts.zarr", ONSETS, horizon="3h", verdicts=str(file)).sizes["penalised_topic"]
    mark(run, alerts(run / "scores.zarr")["id"][0], right=True)
    assert read_verdicts(file)["right"].tolist() == [True]
