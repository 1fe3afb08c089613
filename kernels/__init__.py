"""numba kernels over plain arrays. Each runs on one thread and releases the GIL."""
