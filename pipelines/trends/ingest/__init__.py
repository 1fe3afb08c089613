"""`trends ingest`, with a module for each stage: `dumps`, `tallies`, `rows` and `blocks`."""
