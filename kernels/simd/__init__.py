"""The vector type that the fast kernels are written in, and the memory layouts that suit it."""
