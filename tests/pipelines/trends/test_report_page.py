"""The trends report in a real browser."""

import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import firstsight
from firstsight import trends
from firstsight.pipelines.trends.report import story_cards
from firstsight.storage.store.inputs import open_any

from support.browser import offline_page
from support.newsroom import BUCKET, START, STORIES, story_start, stream

MARKUP = '</script><img src=x onerror="document.title=1"> <b>bold</b>'
LINKS = {3: "javascript:document.title=1", 4: "file:///notes.txt", 5: "data:text/html,hello"}
WIDE, PHONE = {"width": 1280, "height": 800}, {"width": 340, "height": 700}


@pytest.fixture(scope="module")
def news(tmp_path_factory):
    """A run on posts, which end while the last two stories are rising."""
    folder, (posts, onsets) = tmp_path_factory.mktemp("news") / "a run", stream()
    posts = posts[posts["time"] < START + (story_start(STORIES - 1) + 6) * BUCKET].copy()
    about = posts["text"].str.extract(r"(?i)(?:place|event|person)(\d+)")[0].astype(float)
    posts.loc[about == 1, "text"] += " à São Tomé, Straße, Łódź"
    posts.loc[about == 2, "text"] += f" {MARKUP}"
    posts.loc[about == STORIES - 1, "text"] += " https://example.org/" + "long" * 40
    posts["url"] = about.map(LINKS).fillna(posts["url"])
    posts.to_csv(folder.parent / "wire.csv", index=False)
    run = SimpleNamespace(**{name: folder / f"{name}.zarr" for name in ("counts", "model", "scores")})
    trends.ingest(folder.parent / "wire.csv", run.counts, topics="words", bin="15min", min_count=1)
    trends.fit(run.counts, onsets[onsets["onset"] < posts["time"].max()], run.model, horizon="3h")
    trends.scan(run.counts, run.model, run.scores)
    run.file, run.stories = Path(write(run, folder.parent)), trends.stories(run.scores)
    return run


@pytest.fixture(scope="module")
def table_report(trend_run, tmp_path_factory):
    return write(trend_run, tmp_path_factory.mktemp("table"), trend_run.backtest)


def write(run, folder, backtest=None, **options):
    return trends.report(run.scores, run.counts, run.model, backtest, folder / "report.html", **options)


@pytest.fixture(scope="module")
def tab(news):
    with offline_page(news.file) as page:
        yield page


@pytest.fixture
def visit(tab):
    def open_report(file, size=WIDE):
        tab.set_viewport_size(size)
        tab.goto(Path(file).resolve().as_uri())
        return tab

    yield open_report
    faults, tab.faults = tab.faults, []
    assert faults == []


def titles(page):
    return page.locator(".row b").all_text_contents()


def chosen(page):
    """The pane's story, which must be that of the one marked row."""
    assert page.locator('.row[aria-current="true"] b').all_text_contents() == [page.text_content("#headline")]
    return page.text_content("#headline")


def story_on(news, topic):
    return news.stories[news.stories["topics"].str.contains(rf"\b{topic}\b")].iloc[0]


def assert_reads_plainly(page):
    text = page.inner_text("main")
    assert not re.search(
        r"\de[-+]\d|\s[-\u2212]\d|\b(nan|NaN|NaT|null|undefined|None|[Ss]core)\b(?! rule)", text
    )


def test_the_top_has_the_rising_stories_in_the_terminals_words_with_their_posts(visit, news, cli):
    page, terminal = visit(news.file), cli("show", news.scores, "--top", 100).out
    rising = [story_on(news, f"place{number}") for number in (STORIES - 2, STORIES - 1)]
    assert set(page.locator(".card h3").all_text_contents()) == {story.title for story in rising}
    for story in rising:
        card = page.locator(".card", has=page.get_by_role("button", name=story.title, exact=True))
        size, forecast, chance = card.locator("dd").all_text_contents()[:3]
        assert f"{size}\n    {forecast}; {chance}" in terminal.partition(story.id)[2]
        posts = card.locator(".posts bdi").all_text_contents()
        assert len(posts) == 2
        assert set(posts) <= set(story.example_text)
        assert card.locator(".tag").all_text_contents() == ["rising"]
    assert "wire.csv" in page.text_content("h1")
    assert "This page has no backtest" in page.inner_text("#record")
    assert_reads_plainly(page)

    page.fill("#search", "no such words")
    page.locator(".card h3 button").last.click()
    assert chosen(page) == page.locator(".card h3").last.text_content()


def test_search_ignores_case_and_accents_and_covers_every_example(visit, news):
    page, accented, story = visit(news.file), story_on(news, "place1"), story_on(news, "place7")
    for typed in ("sao tome", "SÃO", "Sa\u0303o", "strasse", "lodz", " #place1  tomé", accented.id):
        page.fill("#search", typed)
        assert set(titles(page)) == {chosen(page)} == {accented.title}
    # This word is in neither its title nor its topics.
    word = max(
        set(" ".join(story.example_text).split()) - set(story.title.split()), key=lambda w: (len(w), w)
    )
    assert word not in story.topics
    page.fill("#search", f"{story.id} {word}")
    assert titles(page) == [story.title]
    page.fill("#search", f"{story.id} {word}x")
    assert (titles(page), page.is_visible("#detail")) == ([], False)
    assert page.text_content("#place") == "No story matches."


def test_the_pane_follows_the_list_through_pages_and_orders(visit, news):
    page = visit(news.file)
    page.select_option("#order", "forecast")
    ranked = news.stories.sort_values(["forecast", "score"], ascending=False)["title"].tolist()
    assert (titles(page), chosen(page)) == (ranked[:12], ranked[0])
    page.click("#next")
    assert (titles(page), chosen(page)) == (ranked[12:24], ranked[12])
    page.locator(".row").nth(2).click()
    assert chosen(page) == ranked[14]
    page.select_option("#order", "time")
    assert chosen(page) in set(news.stories.nlargest(1, "time", keep="all")["title"])


@pytest.mark.parametrize("size", [WIDE, PHONE], ids=["wide", "phone"])
def test_the_keyboard_reaches_every_story_its_verdict_and_its_alerts(visit, news, size):
    page = visit(news.file, size)
    first, keys = titles(page), page.keyboard
    for key in ("/", "ArrowDown", "ArrowDown"):
        keys.press(key)
    assert chosen(page) == first[1] == page.text_content(":focus b")
    keys.press("PageDown")
    assert page.text_content("#place").startswith("13 to ")
    keys.press("End")
    assert chosen(page) == titles(page)[-1]
    keys.press("Home")
    assert chosen(page) == first[0]

    def tab_to(selector):
        for _ in range(12):
            keys.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return keys.press("Enter")
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("[value=wrong]")
    assert page.text_content("#marking code").endswith(" --wrong")
    before = page.text_content("#topics [aria-pressed=true]")
    tab_to("#topics [aria-pressed=false]")
    assert page.text_content("#topics [aria-pressed=true]") == page.text_content(":focus") != before


def test_the_pages_command_marks_the_story_and_the_next_page_shows_it(visit, news, cli, tmp_path, caplog):
    page, story = visit(news.file), story_on(news, "place7")
    page.fill("#search", story.id)
    page.click("[value=wrong]")
    verdicts = news.scores.with_name("verdicts.csv")
    try:
        assert cli(*shlex.split(page.text_content("#marking code"))[1:]).code == 0
        assert set(pd.read_csv(verdicts)["story"]) == {story.id}
        page = visit(write(news, tmp_path))
        page.fill("#search", story.id)
        assert page.locator(".row .tag").all_text_contents() == ["marked wrong"]
        verdicts.write_text("topic,time,verdict\na,2024-03-04,perhaps\n")
        write(news, tmp_path)
        assert "The report shows no verdicts" in caplog.text
    finally:
        verdicts.unlink(missing_ok=True)


def test_posts_stay_text_and_only_web_addresses_become_links(visit, news):
    page = visit(news.file)
    page.fill("#search", story_on(news, "place2").id)
    assert MARKUP in chosen(page)
    assert MARKUP in page.text_content("#detail .posts")
    assert page.locator("img, .posts b, h3 b").count() == 0
    links = page.locator("#detail a").evaluate_all("links => links.map(link => link.href)")
    assert links == list(story_on(news, "place2").example_link) != []
    for number in LINKS:
        page.fill("#search", story_on(news, f"place{number}").id)
        assert (page.locator("#detail .posts li").count(), page.locator("#detail a").count()) == (5, 0)


def test_a_count_tables_topics_stay_text_in_the_list_and_the_charts_key(visit, table_report, trend_run):
    page, alerts = visit(table_report), firstsight.show(trend_run.scores).set_index("story")
    assert set(alerts["looks_like"]) & set(trend_run.awkward[:3])
    is_awkward = alerts["looks_like"].isin(trend_run.awkward)
    for story, alert in alerts[is_awkward].drop_duplicates("looks_like").iterrows():
        page.fill("#search", story)
        assert chosen(page) == alert["topic"]
        assert f"like {alert['looks_like']}," in page.text_content("#detail .key")
    for name in trend_run.awkward:
        page.fill("#search", name[1:])
        assert name in titles(page)
    assert page.locator("main img, main a, .posts li").count() == 0
    assert "author" not in page.inner_text("#all")
    assert page.title() == "Stories · firstsight"


def test_the_track_record_opens_with_the_backtests_answer_and_agrees_with_it(visit, table_report, trend_run):
    page = visit(table_report)
    answer = page.text_content("#record h2 + p")
    assert answer == trends.backtest_table(open_any(trend_run.backtest)).partition("\n")[0]
    caught, lead, false = (
        cell.partition("\n")[0].strip() for cell in page.locator("td").all_inner_texts()[:3]
    )
    assert f"{caught} of trends flagged in time, {lead} of mean lead and {false}" in answer
    assert "When it was fitted" not in page.inner_text("main")
    for chart in ("alert", "shapes", "caught", "lead"):
        assert page.locator(f"#{chart} .scatterlayer path").count() > 1
        assert page.locator(f"#{chart} + .key li").count() > 1
    assert_reads_plainly(page)


def test_an_axis_counts_whole_posts_however_few(visit, news):
    page = visit(news.file)
    ticks = page.evaluate("""() => {
        const chart = alertChart(0);
        chart.data = [{...chart.data[0], y: [0, 1, 0]}, {...chart.data[3], y: [0, 0]}];
        plot("alert", chart);
        const ticks = axis => [...document.querySelectorAll(`#alert ${axis}`)].map(tick => tick.__data__.x);
        return [".ytick", ".y2tick"].map(ticks);
    }""")
    assert all(len(axis) > 1 and all(tick % 1 == 0 for tick in axis) for axis in ticks)


def test_nothing_overflows_or_overlaps_on_a_phone(visit, news, table_report):
    for file in (news.file, table_report):
        page = visit(file, PHONE)
        page.locator(".row").nth(1).click()
        page.click("[value=right]")
        too_wide = page.evaluate("""() => [...document.querySelectorAll("header *, main *")]
            .filter(one => !one.closest("svg") && one.getBoundingClientRect().right > innerWidth)
            .map(one => one.outerHTML.slice(0, 80))""")
        assert (too_wide, page.evaluate("document.documentElement.scrollWidth")) == ([], PHONE["width"])
        row, chart, below = (
            one.bounding_box()
            for one in (
                page.locator(".row").nth(1),
                page.locator("#alert svg").first,
                page.locator(".row").nth(2),
            )
        )
        assert row["y"] < chart["y"] < chart["y"] + chart["height"] < below["y"]


def test_a_finger_on_a_chart_scrolls_the_page(visit, news):
    page = visit(news.file, PHONE)
    browser = page.context.new_cdp_session(page)
    browser.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    page.reload()
    page.evaluate("document.getElementById('alert').scrollIntoView({block: 'end'})")
    box, before = page.locator("#alert .nsewdrag").first.bounding_box(), page.evaluate("scrollY")
    for step, kind in enumerate(["touchStart", *["touchMove"] * 8]):
        finger = {"x": box["x"] + 50, "y": box["y"] + 100 - 20 * step}
        browser.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    browser.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    browser.send("Emulation.setTouchEmulationEnabled", {"enabled": False})
    page.wait_for_function(f"scrollY > {before} + 100", timeout=10_000)


def test_a_page_that_is_full_keeps_the_rising_stories_and_says_so(visit, news, tmp_path, monkeypatch):
    monkeypatch.setattr(story_cards, "MAX_ALERTS", 12)
    page = visit(write(news, tmp_path))
    assert page.locator(".card").count() == 2
    assert 2 < len(titles(page)) < 12
    assert f"The page lists {len(titles(page))}," in page.text_content("#all h2")


def test_top_recent_and_mute_choose_stories(visit, news, tmp_path):
    ranked = news.stories.sort_values(["forecast", "score"], ascending=False)
    page = visit(write(news, tmp_path, top=3, mute=ranked["topics"].iloc[0]))
    assert set(titles(page)) == set(ranked["title"][1:4])
    page = visit(write(news, tmp_path, recent="3h"))
    assert set(titles(page)) == set(page.locator(".card h3").all_text_contents())
    assert page.text_content("#all h2").endswith("in the last 3h.")


def test_a_scan_with_no_alerts_gives_a_calm_page(visit, news, tmp_path):
    quiet = SimpleNamespace(counts=news.counts, model=open_any(news.model), scores=tmp_path / "scores.zarr")
    quiet.model = quiet.model.assign_attrs(threshold=1e6)
    trends.scan(quiet.counts, quiet.model, quiet.scores)
    page = visit(write(quiet, tmp_path))
    assert "Nothing is rising" in page.inner_text("#now")
    assert page.inner_text("#all") == "All stories 0 stories from 0 alerts."
    assert_reads_plainly(page)


def test_the_papers_method_gives_a_page(visit, trend_run, tmp_path):
    run = SimpleNamespace(counts=trend_run.counts, scores=tmp_path / "scores.zarr")
    options = {"window": 10, "history": 24, "smoothing": 6, "gamma": 1, "persistence": 2, "theta": 1}
    run.model = trends.fit(run.counts, trend_run.onsets, method="paper", **options)
    trends.scan(run.counts, run.model, run.scores)
    page = visit(write(run, tmp_path))
    assert chosen(page) in trend_run.table
    assert "forecast range" in page.text_content("#detail .key")
    assert_reads_plainly(page)


def test_stores_of_format_version_1_give_a_page_without_forecasts(visit, trend_run, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "formats/v1.zip", tmp_path)
    run = SimpleNamespace(counts=tmp_path / "counts.zarr", scores=tmp_path / "scores.zarr")
    run.model = tmp_path / "trend-model.zarr"
    page = visit(write(run, tmp_path, tmp_path / "backtest.zarr"))
    assert chosen(page) in set(trends.alerts(run.scores)["topic"])
    assert "chance of a trend" in page.inner_text("#detail")
    assert "forecast" not in page.inner_text("#detail")
    assert "12 held-out trends" in page.text_content("#answer")
    assert_reads_plainly(page)
    run.scores = trend_run.scores
    with pytest.raises(firstsight.InputError, match="another model"):
        write(run, tmp_path)
