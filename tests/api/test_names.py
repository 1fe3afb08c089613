"""The public names, which are imported on first use."""

import subprocess
import sys

import pytest

import firstsight

MODULES = [firstsight, firstsight.trends, firstsight.images, firstsight.series]


@pytest.mark.parametrize("module", MODULES)
def test_each_name_is_there_and_no_other_is(module):
    assert module.__all__ == dir(module) != []
    assert [name for name in dir(module) if not hasattr(module, name)] == []
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        _ = module.nothing


@pytest.mark.slow
def test_a_type_checker_sees_the_signatures_and_a_misspelt_name(tmp_path):
    code = "import firstsight as f; f.trends.scan(1, 'model'); f.images.fit(1); f.series.clasify; f.show(1)"
    command = [sys.executable, "-m", "mypy", "-c", code]
    found = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    for name in ("scan", "fit", "show"):
        assert f'Argument 1 to "{name}" has incompatible type "int"' in found
    assert 'no attribute "clasify"' in found
