"""What fit and backtest share: a small dataset made from counts and their past trends."""

from collections.abc import Callable

import xarray as xr
from threadpoolctl import threadpool_limits

from firstsight.pipelines.runtime.blocks import deliver_whole
from firstsight.pipelines.runtime.cluster import use_cluster
from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.fit.history import History
from firstsight.pipelines.trends.fit.outcomes import OnsetsLike, onsets_table
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import PathLike
from firstsight.storage.schemas import Kind
from firstsight.storage.store.inputs import DatasetLike


def study(
    make: Callable[[History], xr.Dataset],
    kind: Kind,
    counts: DatasetLike,
    onsets: OnsetsLike,
    out: PathLike | None,
    settings: TrendFitSettings,
) -> xr.Dataset:
    """The dataset that `make` gives, unless `out` already holds it for these inputs."""
    with use_cluster(settings):
        source = Counts(counts, settings)
        table = onsets_table(onsets, source, settings)
        trends = "" if table is None else fingerprint(table["topic"].tolist(), table["onset"].to_numpy())

        def build() -> xr.Dataset:
            with threadpool_limits(1):  # BLAS rounds differently on more threads, and gains nothing here
                return make(History.read(source, table, settings))

        inputs = fingerprint(source.input.version(), trends)
        return deliver_whole(build, kind, settings.recorded(), inputs, out, settings.overwrite)
