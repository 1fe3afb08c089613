"""Times as people write them, through the onsets reader."""

import pandas as pd
import pytest

from firstsight import InputError
from firstsight.storage.tables.times import TimeOptions
from firstsight.storage.trends.onsets import read_onsets


@pytest.fixture
def read(tmp_path):
    def read(*times, **clock):
        (tmp_path / "o.csv").write_text("Topic,Onset\n" + "".join(f'007,"{time}"\n' for time in times))
        onsets = read_onsets(tmp_path / "o.csv", TimeOptions(**clock))
        assert set(onsets["topic"]) == {"007"}
        return [str(time) for time in onsets["onset"]]

    return read


@pytest.mark.parametrize(
    "time",
    [
        "2024-03-13T14:05:00Z",
        "2024-03-13t14:05:00z",
        "2024-03-13 14:05",
        " 2024-03-13 14:05:00.000 ",
        "2024-03-13T19:35:00+05:30",
        "2024-03-13T09:05-05:00",
        "2024-03-13 16:05:00 +0200",
        "2024-03-13 14:05:00 UTC",
        "2024-03-13 02:05:00 PM",
        "2024/3/13 14:05",
        "Wed Mar 13 2024 15:05:00 GMT+0100 (Central European Standard Time)",
        "Wed Mar 13 15:05:00 +0100 2024",
        "Wed, 13 Mar 2024 14:05:00 GMT",
        "March 13, 2024 at 2:05pm",
        "13/03/2024 14:05",
        "3/13/24 2:05 PM",
        "13.03.2024 14:05:00",
        "202403131405",
        "20240313T140500Z",
        "1710338700",
        "1710338700.0",
        "1710338700000",
        "1710338700000000",
        "1710338700000000000",
    ],
)
def test_every_form_gives_the_same_instant(read, time):
    assert read(time) == ["2024-03-13 14:05:00"]


@pytest.mark.parametrize(
    "time", ["soon", "2024-02-31", "45000.5", "infinity", "2024-03-13 14:05:00 CST", "0001-01-01", "01/02/24"]
)
def test_what_is_not_a_time_is_refused_with_its_line(read, time):
    with pytest.raises(InputError, match=f'o.csv line 3: "{time}" in "Onset"'):
        read("2024-03-13", time)


def test_the_whole_file_or_an_option_settles_day_and_month(read):
    assert read(*["01/02/2024"] * 3000, "13/02/2024")[0] == "2024-02-01 00:00:00"
    assert read("01/02/2024", "01/13/2024")[0] == "2024-01-02 00:00:00"
    assert read("01/02/2024", date_order="mdy") == ["2024-01-02 00:00:00"]
    assert read("24/03/01", date_order="ymd") == ["2024-03-01 00:00:00"]
    for dates in (["01/02/2024", "02/02/2024"], ["24/03/01", "24/03/02"], ["13/01/2024", "01/13/2024"]):
        with pytest.raises(InputError, match=r"ambiguous.*--date-order"):
            read(*dates)


def test_a_zone_applies_only_to_times_without_one(read):
    times = ["2024-07-01 14:00", "2024-07-01T12:00:00Z", "2024-07-01T08:00:00-04:00", "1719835200"]
    assert read(*times, timezone="Europe/Berlin") == ["2024-07-01 12:00:00"] * 4


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("night", ["2024-03-10", "2024-11-03"])
def test_clock_changes_lose_and_double_nothing(read, night, order):
    times = pd.date_range(night, periods=40, freq="20min", tz="UTC")[::order]
    local = times.tz_convert("America/New_York").tz_localize(None)
    assert read(*local, timezone="America/New_York") == [str(time) for time in times.tz_localize(None)]


def test_a_local_time_that_never_came_or_cannot_be_placed_is_refused(read):
    with pytest.raises(InputError, match="line 2"):
        read("2024-03-10 02:30", timezone="America/New_York")
    with pytest.raises(InputError, match="came twice"):
        read(*(f"2024-11-03 01:{minute}" for minute in (30, 10, 40, 20, 50)), timezone="America/New_York")


@pytest.mark.parametrize(
    "time", ["1 July 2024 2 PM", "7/1/24 2p.m.", "2024-07-01T14", "2024-07-01 14", "20240701T140000"]
)
def test_a_zone_applies_to_a_time_with_no_colon(read, time):
    assert read(time, timezone="Europe/Berlin", date_order="mdy") == ["2024-07-01 12:00:00"]


def test_the_zone_settles_its_own_abbreviations_and_no_other(read):
    times = ["Sun Nov 03 01:30:00 CST 2024", "2024-11-03 01:30:00 CDT", "3 November 2024 2 PM UTC"]
    expected = ["2024-11-03 07:30:00", "2024-11-03 06:30:00", "2024-11-03 14:00:00"]
    assert read(*times, timezone="America/Chicago") == expected
    assert read("2024-11-03 08:00 CST", timezone="Asia/Shanghai") == ["2024-11-03 00:00:00"]
    assert read("2012-01-01 04:00 MSK", timezone="Europe/Moscow") == ["2012-01-01 00:00:00"]
    for clock in ({}, {"timezone": "Europe/Berlin"}):
        with pytest.raises(InputError, match=r"abbreviation.*--timezone"):
            read(*times, **clock)


@pytest.mark.parametrize(
    ("time", "pattern", "expected"),
    [
        ("01.07.2024 14h05", "%d.%m.%Y %Hh%M", "12:05"),
        ("07/01/24", "%m/%d/%y", "00:00"),
        ("01/Jul/2024:14:05:00 -0100", "%d/%b/%Y:%H:%M:%S %z", "15:05"),
        ("14:05 CEST 2024-183", "%H:%M %Z %Y-%j", "12:05"),
        ("2024-07-01T09:00:00Z", "%d.%m.%Y %Hh%M", "09:00"),
    ],
)
def test_a_pattern_reads_what_the_usual_forms_do_not(read, time, pattern, expected):
    assert read(time, time_format=pattern, timezone="Europe/Berlin") == [f"2024-07-01 {expected}:00"]


@pytest.mark.parametrize(("pattern", "message"), [("%Y %q", "not a strptime"), ("dd.MM.yyyy", "has no year")])
def test_a_pattern_that_cannot_work_is_refused(read, pattern, message):
    with pytest.raises(InputError, match=message):
        read("01.07.2024", time_format=pattern)


@pytest.mark.parametrize("time", ["2024-01", "Jan 2024", "2024-Q1", "2024"])
def test_months_are_refused_as_such(read, time):
    with pytest.raises(InputError, match="at most a week"):
        read(time)


def test_a_data_frame_is_read_like_the_same_table_in_csv():
    frame = pd.DataFrame({"Hashtag": ["New\u00a0York ", "007", "never"], "Onset": ["13/07/2024 14:00"] * 3})
    frame.loc[2, "Onset"] = None
    berlin, noon = TimeOptions("Europe/Berlin"), pd.Timestamp("2024-07-13 12:00")
    expected = {"topic": ["New York", "007"], "onset": [noon, noon]}
    assert read_onsets(frame, berlin).to_dict("list") == expected
    stamped = frame.assign(Onset=pd.to_datetime([noon, noon, None], utc=True)).set_index("Hashtag")
    assert read_onsets(stamped, berlin).to_dict("list") == expected
    with pytest.raises(InputError, match=r'^the onsets table line 2: "soon"'):
        read_onsets(frame.assign(Onset="soon"))
