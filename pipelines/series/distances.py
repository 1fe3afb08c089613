"""`series distances`: the whole matrix, written tile by tile."""

from collections.abc import Sequence
from typing import Any

import xarray as xr
from numpy.typing import ArrayLike

from firstsight.kernels.checks import check_shapes, result_type
from firstsight.pipelines.series.settings import DistancesSettings
from firstsight.pipelines.series.sides import SeriesSet, as_series_set, deliver_with_parts, part_values
from firstsight.pipelines.series.tiling import distance_tile
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.matrices.axes import matched
from firstsight.storage.matrices.series import LabelHints
from firstsight.storage.schemas.series import DISTANCES
from firstsight.storage.store.plans import Block, Grid, Plan


def distances(
    queries: PathLike | ArrayLike,
    references: PathLike | ArrayLike,
    out: PathLike | None = None,
    **options: Any,
) -> xr.Dataset:
    """`shifted_distances` as a dataset. With an `out`, neither side nor the matrix has to fit in memory.

    Args:
        queries: Files of series, a row each, or a NumPy, Dask or xarray array.
        references: Likewise. An empty cell or NaN is unknown, so shorter series end in those.
        out: Where to write the matrix. With none, the result is lazy.
        options: The fields of `DistancesSettings`.
    """
    settings = DistancesSettings.parse(options)
    queries, references = matched(queries, references)

    def plan(folder: Location | None) -> tuple[Plan, Sequence[SeriesSet]]:
        sides = (
            as_series_set(queries, "queries", LabelHints(settings.first_column), folder),
            as_series_set(references, "references", LabelHints(settings.first_column), folder),
        )
        return _plan(*sides, settings), sides

    return deliver_with_parts(plan, DISTANCES, settings, out, "Comparing")


def _plan(queries: SeriesSet, references: SeriesSet, settings: DistancesSettings) -> Plan:
    try:
        check_shapes(queries.shape, references.shape, "queries", None)
    except ValueError as error:
        raise InputError(str(error)) from None
    dtype = result_type(queries.dtype, references.dtype)
    blocks = {
        f"{row}.{column}": Block(query_key + reference_key, _tile, (first, second))
        for row, (query_key, first) in enumerate(queries.parts)
        for column, (reference_key, second) in enumerate(references.parts)
    }
    grid = Grid(
        {"query": queries.shape[0], "reference": references.shape[0]},
        {"query": queries.rows, "reference": references.rows},
    )
    frame = DISTANCES.dataset(
        {"query": queries.labels, "reference": references.labels}, window=queries.shape[-1]
    )
    return Plan(DISTANCES, settings.recorded(), frame, grid, {"distance": dtype}, blocks)


def _tile(*sides: Any) -> dict[str, Any]:
    return {"distance": distance_tile(*map(part_values, sides))}
