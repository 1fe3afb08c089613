"""The examples in docstrings are run."""

import doctest
import pkgutil
from importlib import import_module

import firstsight
import firstsight.flows  # turns telemetry off before anything imports Prefect


def test_every_example_gives_what_it_shows():
    modules = [
        import_module(found.name) for found in pkgutil.walk_packages(firstsight.__path__, "firstsight.")
    ]
    results = {module.__name__: doctest.testmod(module) for module in modules}
    assert [name for name, result in results.items() if result.failed] == []
    assert sum(result.attempted for result in results.values()) > 10
