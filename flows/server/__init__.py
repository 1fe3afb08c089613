"""The Prefect server that flows run on where none is configured, and `firstsight serve`."""
