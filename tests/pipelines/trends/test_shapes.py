"""Clustering past trends by their shape."""

import numpy as np
import pytest
from sklearn.metrics import silhouette_score

from firstsight.pipelines.trends.report.shapes import _silhouette


@pytest.mark.parametrize("seed", range(10))
def test_the_silhouette_is_that_of_scikit_learn_with_lone_curves_and_copies(seed):
    random = np.random.default_rng(seed)
    points = random.integers(1 + seed, size=12).astype(np.float32)
    distances, labels = abs(points[:, None] - points), np.append(random.integers(4, size=11), 4)
    expected = silhouette_score(distances, labels, metric="precomputed")
    assert _silhouette(distances, labels) == pytest.approx(expected, abs=1e-6)
    assert (_silhouette(distances, labels * 0), _silhouette(distances, np.arange(12))) == (-1, 0)
