"""The fastest other way to shifted distances: float32 matrix products over sliding windows, in blocks.

It has no input checks and no guard against cancellation, so it does less than the kernels do.
"""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from timing import race


def distances(queries, references, query_block, window_block):
    """(reference, query), for series of shape (n, channel, time)."""
    (count, channels, window), length = queries.shape, references.shape[2]
    shifts = length - window + 1
    if shifts == 1:
        norms = np.einsum("rct,rct->r", references, references)[:, None]
    else:
        sums = np.cumsum(np.pad(np.einsum("rct,rct->rt", references, references), ((0, 0), (1, 0))), axis=1)
        norms = sums[:, window:] - sums[:, :-window]
    windows = sliding_window_view(references, window, axis=2).transpose(0, 2, 1, 3)
    out = np.empty((len(references), count), np.float32)
    step = max(window_block // shifts, 1)
    for first in range(0, count, query_block):
        block = -2 * queries[first : first + query_block].reshape(-1, channels * window)
        own = np.einsum("qk,qk->q", block, block) / 4
        for at in range(0, len(references), step):
            target = out[at : at + step, first : first + query_block]
            rows = np.ascontiguousarray(windows[at : at + step]).reshape(-1, channels * window)
            if shifts == 1:
                np.matmul(rows, block.T, out=target)
                target += norms[at : at + step]
            else:
                products = (rows @ block.T).reshape(-1, shifts, len(block))
                products += norms[at : at + step, :, None]
                products.min(axis=1, out=target)
            target += own
    return out


def scan_votes(streams, references, labels, window, gamma, query_block, window_block):
    windows = sliding_window_view(streams, window, axis=2).transpose(0, 2, 1, 3)
    queries = windows.reshape(-1, *windows.shape[2:])
    classes = [references[labels == name] for name in np.unique(labels)]
    votes = np.empty((len(queries), len(classes)), np.float32)
    for first in range(0, len(queries), query_block):
        for column, members in enumerate(classes):
            found = distances(queries[first : first + query_block], members, query_block, window_block)
            least = found.min(axis=0)
            found -= least
            found *= -gamma
            weights = np.exp(np.maximum(found, -60, out=found), out=found).sum(axis=0)  # clear of denormals
            votes[first : first + query_block, column] = np.log(weights) - gamma * least
    return votes.reshape(*windows.shape[:2], -1)


def best_blocks(function, *args):
    """The block sizes at which the function is quickest on these arguments."""
    blocks = [(queries, windows) for queries in (256, 1024, 4096) for windows in (64, 256, 1024, 4096)]
    times = race(*(partial(function, *args, *pair) for pair in blocks), budget=0.5, rounds=1)
    return blocks[np.argmin(times)]
