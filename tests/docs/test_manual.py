"""The manual's commands and code, run as they stand on generated files."""

import re
from pathlib import Path

import pytest

from docs import figures, reference
from docs.following import check_syntax, follow, steps

ROOT = Path(__file__).parents[2]
PAGES = [str(file.relative_to(ROOT)) for file in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]

# What each page's reader brings. A page that is not named here needs nothing.
BRINGS = {
    "README.md": ["trends", "features"],
    "docs/tutorial-trends.md": ["trends"],
    "docs/tutorial-images.md": ["pictures"],
    "docs/inputs.md": ["trends"],
    "docs/stories.md": ["trends"],
    "docs/report.md": ["trends"],
    "docs/words.md": ["trends"],
    "docs/updates.md": ["trends"],
    "docs/trends.md": ["trends", "counts"],
    "docs/images.md": ["features"],
    "docs/series.md": ["series"],
    "docs/arrays.md": ["series"],
}
# Their commands are parsed only: they need servers or real encoders, which their own tests start.
NOT_RUN = {
    "docs/chat.md",
    "docs/how-to-chat.md",
    "docs/clusters.md",
    "docs/operations.md",
    "docs/deployment.md",
    "docs/pictures.md",
    "docs/review.md",
}
# They show several ways to write one store.
ALTERNATIVES = {"docs/images.md"}


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES)
def test_a_page_has_only_commands_and_links_that_exist(page):
    check_syntax(text_of(page))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_reference_is_that_of_the_code():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "run tests/docs/reference.py"


def test_each_figure_is_drawn_and_shown():
    shown = {name for page in PAGES for name in re.findall(r"\]\(figures/(.*?)\)", text_of(page))}
    assert shown == {*figures.figures(), "report.png", "story.png"}
    assert shown == {file.name for file in figures.FOLDER.iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in NOT_RUN and any(steps(text_of(page)))]
)
def test_a_page_runs_from_top_to_bottom(page, request):
    follow(text_of(page), BRINGS.get(page, []), request, overwrite=page in ALTERNATIVES)
