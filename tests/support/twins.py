"""Slow, obvious float64 versions of the kernels. They share no code with the product."""

import numpy as np
from scipy.special import logsumexp


def with_channels(series):
    series = np.asarray(series, np.float64)
    return series if series.ndim == 3 else series[:, None]


def distances(queries, references):
    queries, references = with_channels(queries), with_channels(references)
    window = queries.shape[2]
    best = np.full((len(queries), len(references)), np.inf)
    for shift in range(references.shape[2] - window + 1):
        gaps = queries[:, None] - references[None, :, :, shift : shift + window]
        best = np.fmin(best, (gaps**2).sum(axis=(2, 3)))
    return best


def votes(queries, references, labels, gamma):
    found = distances(queries, references)
    powers = np.where(np.isinf(found), -np.inf, -gamma * np.where(np.isinf(found), 0, found))
    return np.stack(
        [logsumexp(powers[:, np.asarray(labels) == name], axis=1) for name in sorted(set(labels))], 1
    )


def scan(streams, references, labels, window, gamma):
    streams, result = with_channels(streams), []
    for stream in streams:
        windows = np.stack([stream[:, t : t + window] for t in range(stream.shape[1] - window + 1)])
        result.append(votes(windows, references, labels, gamma))
        result[-1][np.isnan(windows).any(axis=(1, 2))] = np.nan
    return np.array(result)


def neighbors(queries, references, k):
    gaps = np.asarray(queries, np.float64)[:, None] - np.asarray(references, np.float64)
    found = np.sqrt((gaps**2).sum(axis=2))
    order = np.argsort(found, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(found, order, 1), order
