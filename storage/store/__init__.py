"""The Zarr engine: a step's plan is written block by block, and published whole or not at all."""
