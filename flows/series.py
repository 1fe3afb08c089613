"""The series steps as flows."""

import os
from typing import Any

import xarray as xr
from prefect import flow

from firstsight.flows.server.temporary import some_server
from firstsight.flows.steps import run_step
from firstsight.pipelines.runtime.run_folder import existing, full_path
from firstsight.pipelines.series.classify import classify
from firstsight.pipelines.series.distances import distances
from firstsight.pipelines.series.settings import ClassifySettings, DistancesSettings


@flow(name="firstsight-series-classify", persist_result=False)
def classify_flow(train: str, test: str, out: str, settings: ClassifySettings | None = None) -> None:
    """Label series by a vote of labelled ones.

    Args:
        train: Files of labelled series.
        test: The series to label.
        out: The store to write.
        settings: The options of the step.
    """
    run_step(
        "classify", classify, train, test, out, **(settings or ClassifySettings()).given(ClassifySettings)
    )


@flow(name="firstsight-series-distances", persist_result=False)
def distances_flow(
    queries: str, references: str, out: str, settings: DistancesSettings | None = None
) -> None:
    """Write the shifted distance from every query to every reference.

    Args:
        queries: Files of series of one length.
        references: Files of series at least as long.
        out: The store to write.
        settings: The options of the step.
    """
    options = (settings or DistancesSettings()).given(DistancesSettings)
    run_step("distances", distances, queries, references, out, **options)


def run(
    train: str | os.PathLike[str], test: str | os.PathLike[str], out: str | os.PathLike[str], **options: Any
) -> xr.Dataset:
    """Run `classify` as a flow, and open its store. The options are the fields of `ClassifySettings`."""
    if options.get("labels") is not None:
        options["labels"] = full_path(options["labels"], "labels")
    settings, store = ClassifySettings.parse(options), full_path(out, "out")
    known, new = existing(full_path(train, "train"))[0], existing(full_path(test, "test"))[0]
    with some_server():
        classify_flow(known, new, store, settings)
    result: xr.Dataset = xr.open_zarr(store)
    return result
