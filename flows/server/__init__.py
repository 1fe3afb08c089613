"""Finding the Prefect server, and `firstsight serve`, which starts one where none is configured."""
