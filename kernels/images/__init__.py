"""The loops of the images job."""
