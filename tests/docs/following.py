"""Following a page of the manual as its reader would, on generated files."""

import re
import shlex

import firstsight
from firstsight.pipelines.images.encoders import name_vectors
from firstsight.pipelines.images.encoders import text as text_encoder
from firstsight.pipelines.images.fit import training
from firstsight.pipelines.images.ingest import encoding

from docs import manual_files
from support.command_tree import parse
from support.picture_folders import Colours


def steps(text):
    """A page's `firstsight` commands as lists of words, and its Python blocks as text, in order."""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "python":
            yield block
        elif language in ("sh", ""):
            for line in re.findall(r"^(?:uv run )?firstsight (.*)", block.replace("\\\n", ""), re.MULTILINE):
                yield shlex.split(line.partition(" > ")[0], comments=True)


def check_syntax(text):
    for step in steps(text):
        compile(step, "<page>", "exec") if isinstance(step, str) else parse(step)


def follow(text, brings, request, overwrite=False):
    """Run a page's steps in a new folder, which holds the files that the reader `brings`."""
    cli, folder, patch = map(request.getfixturevalue, ("cli", "tmp_path", "monkeypatch"))
    patch.chdir(folder)
    patch.setattr(encoding, "picture_encoder", Colours)
    patch.setattr(text_encoder, "_encoder", lambda _: manual_files.Letters)
    patch.setattr(name_vectors, "is_paired", lambda _: False)
    patch.setattr(training, "encoders_installed", lambda: True)
    names = {}
    for needed in brings:
        if needed == "trends":
            manual_files.trends(folder, request.getfixturevalue("trend_run"))
        elif needed == "counts":
            firstsight.trends.ingest("dumps", "counts.zarr")
        else:
            names |= getattr(manual_files, needed)(folder) or {}
    for step in steps(text):
        if isinstance(step, str):
            exec(compile(step, "<page>", "exec"), names)
        else:
            result = cli(*step, *["--overwrite"] * overwrite)
            assert result.code == 0, f"firstsight {shlex.join(step)}\n{result.err}"
