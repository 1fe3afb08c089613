"""L-BFGS, as both jobs use it to fit their weights."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController


def minimize_lbfgs(
    objective: Callable[[NDArray[Any]], tuple[float, NDArray[Any]]],
    start: NDArray[Any],
    bounds: Sequence[tuple[float | None, float | None]] | None = None,
    **options: float,
) -> NDArray[np.float64]:
    """The minimum that SciPy's L-BFGS-B finds from `start`. `objective` returns a value and its gradient."""
    from scipy.optimize import minimize  # here, so that a step that learns nothing starts without it

    # NumPy and SciPy each bring a BLAS. Called in turns, the idle threads of one slow the other down.
    with _thread_pools().limit(limits=1):
        result = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return np.asarray(result.x)


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()
