"""Readers, dataset schemas and safe publishing, on any fsspec URL."""
