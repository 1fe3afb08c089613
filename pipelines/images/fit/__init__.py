"""`images fit`: training a model, with its settings chosen by cross-validation."""
