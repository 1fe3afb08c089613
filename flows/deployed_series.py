"""The series jobs in production."""

import xarray as xr
from prefect import flow

from firstsight.flows.notices import logs_to_prefect, publish
from firstsight.flows.series import classify_flow, distances_flow
from firstsight.pipelines.runtime.cluster_class import Cluster, start_cluster
from firstsight.pipelines.runtime.run_folder import full_path
from firstsight.pipelines.runtime.settings import Url
from firstsight.pipelines.series.classify import classify_summary
from firstsight.pipelines.series.settings import ClassifySettings, DistancesSettings
from firstsight.pipelines.show import describe


@flow(name="firstsight-series-classify", persist_result=False)
def classify(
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
    with logs_to_prefect(), start_cluster(cluster, settings):
        classify_flow.fn(train, test, out, settings)
    publish("series-classify", {"Labels": classify_summary(xr.open_zarr(out, chunks=None)), "Outputs": out})


@flow(name="firstsight-series-distances", persist_result=False)
def distances(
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
    with logs_to_prefect(), start_cluster(cluster, settings):
        distances_flow.fn(queries, references, out, settings)
    publish("series-distances", {"Distances": describe(out), "Outputs": out})
