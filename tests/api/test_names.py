"""The public names, which are imported on first use."""

import inspect
import pkgutil
import subprocess
import sys

import pytest

import firstsight

# Users' programs hold these names, so the lists are written out and never made from the code.
DOCUMENTED = {
    "firstsight": """InputError LocalOutlierProbability ShiftVotingClassifier ZeroShotClassifier demo describe
        nearest_neighbors scan_votes shifted_distances shifted_votes show""",
    "firstsight:LocalOutlierProbability": """fit fit_predict outlier_probability score_samples
        decision_function predict""",
    "firstsight:ShiftVotingClassifier": "fit predict predict_proba votes neighbors",
    "firstsight:ZeroShotClassifier": "fit predict predict_unseen predict_proba confidence novelty embed",
    "firstsight:trends": """alerts backtest backtest_table fit ingest plot_alert plot_backtest plot_shapes
        report run scan shapes""",
    "firstsight:images": """cluster_summary discover evaluate evaluation_json evaluation_table extend fit
        ingest plot_confusions plot_curve plot_map plot_novelty predict prediction_summary report run
        search""",
    "firstsight:series": """LatentSources classify classify_summary distances gap nearest_bound
        observation_length required_gap run training_size voting_bound""",
    "firstsight:series.LatentSources": "random sample log_odds oracle",
    "firstsight.flows.series": "classify_flow distances_flow",
}
ENTRY_POINTS = {
    "deployed_trends.refit": ("firstsight-trends-refit", "sources out onsets"),
    "deployed_trends.update": ("firstsight-trends-update", "sources out model"),
    "deployed_images.fit": ("firstsight-images-fit", "sources out words"),
    "deployed_images.predict": ("firstsight-images-predict", "sources out model"),
    "deployed_series.classify": ("firstsight-series-classify", "train test out"),
    "deployed_series.distances": ("firstsight-series-distances", "queries references out"),
}
JOBS = [firstsight.trends, firstsight.images, firstsight.series]


@pytest.mark.parametrize("owner", DOCUMENTED)
def test_each_documented_name_can_be_called(owner):
    found = pkgutil.resolve_name(owner)
    assert [name for name in DOCUMENTED[owner].split() if not callable(getattr(found, name, None))] == []


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_each_entry_point_of_a_deployment_keeps_its_flow_name_and_parameters(entry_point):
    flow, (name, paths) = pkgutil.resolve_name(f"firstsight.flows.{entry_point}"), ENTRY_POINTS[entry_point]
    expected = [*paths.split(), "settings", "cluster"]
    assert flow.name == name
    assert list(inspect.signature(flow.fn).parameters)[: len(expected)] == expected


@pytest.mark.parametrize("module", [firstsight, *JOBS])
def test_each_name_in_a_stub_can_be_imported_and_a_misspelt_one_cannot(module):
    assert [name for name in module.__all__ if not hasattr(module, name)] == []
    with pytest.raises(AttributeError, match="nothing"):
        _ = module.nothing


def test_jobs_keep_their_own_steps_and_hide_no_name_of_the_package():
    assert "trends" in firstsight.trends.fit.__module__
    assert "images" in firstsight.images.fit.__module__
    assert "trends" in firstsight.trends.fit.__module__
    assert not hasattr(firstsight, "fit")
    assert {name for job in JOBS for name in job.__all__} & set(firstsight.__all__) == set()


@pytest.mark.slow
def test_a_type_checker_sees_the_signatures_and_a_misspelt_name(tmp_path):
    code = "import firstsight as f; f.trends.scan(1, 'model'); f.images.fit(1); f.series.clasify; f.show(1)"
    command = [sys.executable, "-m", "mypy", "-c", code]
    found = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    for name in ("scan", "fit", "show"):
        assert f'Argument 1 to "{name}" has incompatible type "int"' in found
    assert 'no attribute "clasify"' in found
