"""The later stages of ingest, which count the parts and keep the counts: tallies, rows and blocks."""
