"""A program that follows the first release's manual still runs."""

from pathlib import Path

import pytest

from docs.following import check_syntax, follow, steps

_SECTIONS = Path(__file__).with_name("released.md").read_text("utf-8").split("\n## ")[1:]
PAGES = dict(section.split("\n", 1) for section in _SECTIONS)

# What each page's reader brings. The other pages need servers or real encoders, and are only parsed.
BRINGS = {
    "README.md": ["trends", "features"],
    "docs/tutorial-trends.md": ["trends"],
    "docs/tutorial-images.md": ["pictures"],
    "docs/inputs.md": ["trends"],
    "docs/trends.md": ["trends", "counts"],
    "docs/images.md": ["features"],
    "docs/series.md": ["series"],
    "docs/arrays.md": ["series"],
    "docs/paper-trends.md": [],
}


@pytest.mark.parametrize("page", PAGES)
def test_a_released_page_has_only_commands_that_still_exist(page):
    check_syntax(PAGES[page])


@pytest.mark.slow
@pytest.mark.parametrize("page", BRINGS)
def test_a_released_page_still_runs(page, request):
    today = Path(__file__).parents[2] / page
    if today.exists() and list(steps(today.read_text("utf-8"))) == list(steps(PAGES[page])):
        pytest.skip("the page has not changed, and test_manual.py runs it")
    # That one page shows several ways to write one store.
    follow(PAGES[page], BRINGS[page], request, overwrite=page == "docs/images.md")
