"""Flag and name images of unseen classes: ingest, fit, predict, evaluate."""
