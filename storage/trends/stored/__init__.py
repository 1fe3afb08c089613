"""What ingest keeps inside a counts store: a part for each dump, and the cells of each block."""
