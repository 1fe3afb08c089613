"""Exact nearest neighbours, and the outlier scores that are built on them."""
