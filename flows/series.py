"""The series steps as flows, which are also their deployments."""

from typing import Any

import xarray as xr
from prefect import flow

from firstsight.flows.notices import deployed_run, publish
from firstsight.flows.server.configured import reports_to_prefect
from firstsight.flows.steps import run_step
from firstsight.pipelines.runtime.cluster_class import Cluster
from firstsight.pipelines.runtime.run_folder import PathLike, existing_path, full_path
from firstsight.pipelines.runtime.settings import Url
from firstsight.pipelines.series.classify import classify, classify_summary
from firstsight.pipelines.series.distances import distances
from firstsight.pipelines.series.settings import ClassifySettings, DistancesSettings
from firstsight.pipelines.show import describe


@flow(name="firstsight-series-classify", persist_result=False)
def classify_flow(
    train: Url, test: Url, out: Url, settings: ClassifySettings | None = None, cluster: Cluster | None = None
) -> None:
    """Label series by a vote of labelled ones.

    Args:
        train: Files of labelled series.
        test: The series to label.
        out: The Zarr store to write.
        settings: How the series are read, and how they vote.
        cluster: A Dask cluster to start for this run.
    """
    settings, out = settings or ClassifySettings(), full_path(out, "out")
    with deployed_run(cluster, settings):
        run_step("classify", classify, train, test, out, **settings.given(ClassifySettings))
    publish("series-classify", {"Labels": classify_summary(xr.open_zarr(out, chunks=None)), "Outputs": out})


@flow(name="firstsight-series-distances", persist_result=False)
def distances_flow(
    queries: Url,
    references: Url,
    out: Url,
    settings: DistancesSettings | None = None,
    cluster: Cluster | None = None,
) -> None:
    """Write the shifted distance from every query to every reference.

    Args:
        queries: Series of one length, a row each.
        references: Series at least as long.
        out: The Zarr store to write.
        settings: How the series are read.
        cluster: A Dask cluster to start for this run.
    """
    settings = settings or DistancesSettings()
    with deployed_run(cluster, settings):
        run_step("distances", distances, queries, references, out, **settings.given(DistancesSettings))
    publish("series-distances", {"Distances": describe(out), "Outputs": out})


def run(train: PathLike, test: PathLike, out: PathLike, **options: Any) -> xr.Dataset:
    """Run `classify` as a flow, and open its store. The options are the fields of `ClassifySettings`."""
    if options.get("labels") is not None:
        options["labels"] = full_path(options["labels"], "labels")
    settings, store = ClassifySettings.parse(options), full_path(out, "out")
    known, new = existing_path(train, "train"), existing_path(test, "test")
    if reports_to_prefect():
        classify_flow(known, new, store, settings)
    else:
        run_step("classify", classify, known, new, store, **settings.given(ClassifySettings))
    result: xr.Dataset = xr.open_zarr(store)
    return result
