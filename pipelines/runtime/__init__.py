"""What every step runs on: its settings, the Dask cluster, and writing blocks to a store."""
