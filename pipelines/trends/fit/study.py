"""What fit and backtest share: a small dataset made from counts and their past trends."""

from collections.abc import Callable

import xarray as xr
from threadpoolctl import threadpool_limits

from firstsight.pipelines.runtime.blocks import deliver_whole
from firstsight.pipelines.runtime.cluster import use_cluster
from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.fit.past.history import History
from firstsight.pipelines.trends.fit.past.outcomes import OnsetsLike, onsets_table
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import PathLike
from firstsight.storage.schemas import Kind
from firstsight.storage.store.inputs import DatasetLike
from firstsight.storage.trends.verdicts import read_verdicts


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
        verdicts = read_verdicts(settings.verdicts) if settings.verdicts else None

        def build() -> xr.Dataset:
            with threadpool_limits(1):  # BLAS rounds differently on more threads, and gains nothing here
                return make(History.read(source, table, verdicts, settings))

        tables = ["" if rows is None else rows.to_csv() for rows in (table, verdicts)]
        inputs = fingerprint(source.input.version(), *tables)
        # Verdicts are input, as onsets are: new ones make a new model without asking for --overwrite.
        recorded = {name: value for name, value in settings.recorded().items() if name != "verdicts"}
        return deliver_whole(build, kind, recorded, inputs, out, settings.overwrite)
