"""The notebooks in examples/."""

from pathlib import Path

import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[2] / "examples").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all, as in examples/, so that the demo is computed once."""
    return tmp_path_factory.mktemp("examples")


@each_notebook
def test_a_notebook_is_stored_without_outputs(file):
    assert not any(cell.get("outputs") for cell in nbformat.read(file, 4).cells)


@pytest.mark.slow
@pytest.mark.timeout(900)
@each_notebook
def test_a_notebook_runs_with_no_warning(file, folder, monkeypatch):
    import nbclient

    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    notebook = nbclient.execute(nbformat.read(file, 4), cwd=folder)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert sum(output.output_type == "execute_result" for output in outputs) >= 5
