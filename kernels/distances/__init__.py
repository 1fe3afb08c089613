"""Shifted distances and their votes. `shifted` has the entry points, and `routes` picks the algorithm."""
