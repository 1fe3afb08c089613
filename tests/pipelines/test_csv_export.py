"""Rows as CSV that a spreadsheet will not run."""

import pandas as pd

from firstsight.pipelines.reports.exports import as_csv


def test_a_negative_number_stays_a_number_and_a_formula_does_not_run():
    labels = pd.DataFrame({"label": ["-1", "-0.5", "-1+A1", "-", "=1"]})
    assert as_csv(labels).split() == ["label", "-1", "-0.5", "'-1+A1", "'-", "'=1"]
