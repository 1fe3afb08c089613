"""The series jobs in production."""

from prefect import flow

from firstsight.flows.notices import logs_to_prefect, publish
from firstsight.flows.steps import run_step
from firstsight.pipelines.cluster_class import Cluster, start_cluster
from firstsight.pipelines.series.distances import distances as all_distances
from firstsight.pipelines.series.settings import DistancesSettings
from firstsight.pipelines.settings import Url
from firstsight.pipelines.show import describe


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
        run_step("distances", all_distances, queries, references, out, **settings.given(DistancesSettings))
    publish("series-distances", {"Distances": describe(out), "Outputs": out})
