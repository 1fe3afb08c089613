"""Digests differ in just the rows and steps in which two tables do."""

import numpy as np

from firstsight.kernels.trends.digests import add_digests


def digests(*pieces):
    by_row, by_step = np.zeros((2, 6), np.uint64), np.zeros((2, 20), np.uint64)
    for shift, piece in pieces:
        add_digests(piece.copy(), shift, 2, 0, 4, 15, by_row, by_step)
    return by_row, by_step


def test_digests_differ_where_the_counts_do_however_they_are_cut():
    random = np.random.default_rng(0)
    for _ in range(50):
        old = random.poisson(1, (6, 25)).astype(np.int32)
        new = np.where(random.random(old.shape) < 0.05, random.permutation(old), old).astype(float)
        differs = (old != new)[:, 1:21] & (np.arange(20) >= 2)
        rows, steps = map(np.not_equal, digests((-1, old)), digests((8, new[:, 9:]), (-1, new[:, :9])))
        np.testing.assert_array_equal(rows, [differs[:, :15].any(axis=1), differs[:, 15:].any(axis=1)])
        np.testing.assert_array_equal(steps, [differs[:4].any(axis=0), differs[4:].any(axis=0)])
