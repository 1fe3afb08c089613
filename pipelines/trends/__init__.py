"""Forecast trends: ingest, fit, scan."""
