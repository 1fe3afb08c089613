"""The steps of each job: datasets in, datasets out, on Dask."""
