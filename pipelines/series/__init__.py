"""Whole series: their distances, a voting classifier, and the latent source model with its error bounds."""
