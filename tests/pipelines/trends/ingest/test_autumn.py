"""However files cut the night on which clocks go back, each pass of its repeated hour keeps its counts."""

from itertools import pairwise

import pandas as pd
import pytest

from firstsight import InputError
from firstsight.trends import ingest

from support.dump_files import save, series

_TIMES = pd.date_range("2024-10-26 22:00Z", periods=12, freq="30min").tz_convert("Europe/Berlin")
_TABLE = pd.DataFrame({"time": _TIMES.tz_localize(None), "topic": "a", "count": range(1, 13)})


def save_pieces(folder, cuts, prefix=""):
    """The first pass is rows 4 and 5, and the second 6 and 7."""
    pieces = pairwise([0, *cuts, None])
    return [save(folder / f"{prefix}{a}.csv", _TABLE[a:b].to_csv(index=False)) for a, b in pieces]


@pytest.mark.parametrize("cuts", [[6], [7], [6, 8], [4, 6, 8], [4, 5, 6, 7, 8]])
def test_a_file_with_only_the_second_pass_is_not_added_to_the_first(tmp_path, cuts):
    for file in save_pieces(tmp_path / "in", cuts):
        counts = ingest(file, tmp_path / "out", timezone="Europe/Berlin", bin="30min")
    assert series(counts) == {"a": list(range(1, 13))}


def test_feeds_that_run_side_by_side_are_told_apart_by_their_names(tmp_path):
    save_pieces(tmp_path, [4, 6, 8], "north")
    for file in save_pieces(tmp_path, [4, 6, 8], "south"):
        save(file, file.read_text().replace(",a,", ",b,"))
    assert series(ingest(tmp_path, timezone="Europe/Berlin")) == {t: list(range(1, 13)) for t in "ab"}


def test_a_third_file_for_that_hour_is_refused(tmp_path):
    save_pieces(tmp_path, [4, 6, 8])
    save(tmp_path / "7.csv", _TABLE[6:8].assign(count=0).to_csv(index=False))
    with pytest.raises(InputError, match=r"7\.csv has only times in the hour that came twice"):
        ingest(tmp_path, timezone="Europe/Berlin")
