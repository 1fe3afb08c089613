"""Compare whole series with one another."""
