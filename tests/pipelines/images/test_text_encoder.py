"""Names embedded by a real sentence encoder."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from firstsight import InputError
from firstsight.pipelines.images.encoders import loading as encoders
from firstsight.pipelines.images.encoders.text import embed_texts
from firstsight.storage.images.class_vectors import class_vectors

SMALL = "sentence-transformers/all-MiniLM-L6-v2"


def test_without_the_extra_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(encoders, "_LIBRARIES", ["not_installed"])
    with pytest.raises(InputError, match=r"uv sync --extra encoders.*--words"):
        embed_texts(["cat"])


@pytest.mark.encoders
def test_a_description_lies_nearest_to_its_name():
    vectors = embed_texts(
        ["cat", "truck", "a small furry pet that purrs", "A big vehicle that hauls freight."]
    )
    assert (vectors[2:] @ vectors[:2].T).argmax(axis=1).tolist() == [0, 1]
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.encoders
def test_the_default_gives_the_vectors_that_the_figures_were_measured_with(data):
    names = ["apple", "lawn_mower", "cat"]
    assert embed_texts(names) == pytest.approx(
        class_vectors(data / "words/mpnet_768d.txt.gz", names), abs=2e-4
    )


@pytest.mark.encoders
def test_an_encoder_loads_quietly_from_the_root_of_a_clone():
    script = (
        f"from firstsight.pipelines.images.encoders.text import *; print(embed_texts(['a'], {SMALL!r}).shape)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3], capture_output=True)
    assert (done.stdout.strip(), done.stderr) == (b"(1, 384)", b"")


@pytest.mark.encoders
def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="could not be loaded"):
        embed_texts(["cat"], str(tmp_path))
