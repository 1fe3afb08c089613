"""The entry points of the series deployments. They need nothing beyond the flows that `series.run` uses."""

from firstsight.flows.series import classify_flow, distances_flow

classify, distances = classify_flow, distances_flow
