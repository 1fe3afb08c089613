"""`images ingest`: pictures, or dumps of features, into one store."""
