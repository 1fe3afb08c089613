"""`trends fit`: finding past trends, training a model on them, and validating it."""
