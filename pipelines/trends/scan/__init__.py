"""`trends scan`: scoring counts with a model, and raising alerts."""
