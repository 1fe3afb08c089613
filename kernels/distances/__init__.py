"""Shifted distances and their votes. `shifted` is the way in, and `routes` picks the algorithm."""
