"""The manual's commands and code, run as they stand on generated files."""

import re
import shlex
from pathlib import Path

import pytest

import firstsight
from firstsight.pipelines.images.encoders import name_vectors
from firstsight.pipelines.images.encoders import text as text_encoder
from firstsight.pipelines.images.fit import training
from firstsight.pipelines.images.ingest import encoding

from docs import manual_files, reference
from support.command_tree import parse
from support.picture_folders import Colours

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


def steps(page):
    """The page's `firstsight` commands as lists of words, and its Python blocks as text, in order."""
    text = (ROOT / page).read_text(encoding="utf-8")
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "python":
            yield block
        elif language in ("sh", ""):
            for line in re.findall(r"^(?:uv run )?firstsight (.*)", block.replace("\\\n", ""), re.MULTILINE):
                yield shlex.split(line.partition(" > ")[0], comments=True)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_has_only_commands_and_links_that_exist(page):
    for step in steps(page):
        compile(step, page, "exec") if isinstance(step, str) else parse(step)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text("utf-8")):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_reference_is_that_of_the_code():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "run tests/docs/reference.py"


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if page not in NOT_RUN and any(steps(page))])
def test_a_page_runs_from_top_to_bottom(page, cli, prefect_server, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(encoding, "picture_encoder", Colours)
    monkeypatch.setattr(text_encoder, "_encoder", lambda _: manual_files.Letters)
    monkeypatch.setattr(name_vectors, "is_paired", lambda _: False)
    monkeypatch.setattr(training, "encoders_installed", lambda: True)
    names = {}
    for needed in BRINGS.get(page, []):
        if needed == "trends":
            manual_files.trends(tmp_path, request.getfixturevalue("trend_run"))
        elif needed == "counts":
            firstsight.trends.ingest("dumps", "counts.zarr")
        else:
            names |= getattr(manual_files, needed)(tmp_path) or {}
    for step in steps(page):
        if isinstance(step, str):
            exec(compile(step, page, "exec"), names)
        else:
            result = cli(*step, *["--overwrite"] * (page in ALTERNATIVES))
            assert result.code == 0, f"firstsight {shlex.join(step)}\n{result.err}"
